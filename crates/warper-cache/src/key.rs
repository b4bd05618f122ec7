//! What an entry belongs to.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use datafusion::arrow::datatypes::DataType;
use datafusion::object_store::path::Path;
use datafusion::object_store::{GetOptions, GetResultPayload, ObjectMeta, ObjectStore};

/// Some file systems keep times in steps of 2 s, so a file could change unseen within that.
const CLOCK_STEP: Duration = Duration::from_secs(2);

/// Tells object stores apart.
#[derive(Clone, Debug)]
pub enum StoreKey {
    /// Every runtime has its own instance of the file system, so this goes by its name and root.
    Local(String),
    /// No other store shows its endpoint or credentials, so only an instance equals itself.
    Instance(Weak<dyn ObjectStore>),
}

impl StoreKey {
    /// The key of `store`.
    pub fn of(store: &Arc<dyn ObjectStore>) -> Self {
        match store.to_string() {
            name if name.starts_with("LocalFileSystem(") => Self::Local(name),
            _ => Self::Instance(Arc::downgrade(store)),
        }
    }

    fn identity(&self) -> (&str, usize) {
        match self {
            Self::Local(name) => (name, 0),
            Self::Instance(store) => ("", store.as_ptr().addr()),
        }
    }
}

impl PartialEq for StoreKey {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for StoreKey {}

impl Hash for StoreKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

/// One version of one file.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct StoredFile {
    store: StoreKey,
    path: Path,
    size: u64,
    changed: SystemTime,
    e_tag: Option<String>,
}

impl StoredFile {
    /// The version that a listing names, unless it is too recent to be told from a later one.
    /// The listing may be old, so nothing is served or kept before [`Self::confirm`] agrees.
    pub(crate) fn listed(store: StoreKey, listed: &ObjectMeta) -> Option<Self> {
        let changed = SystemTime::from(listed.last_modified);
        (changed.elapsed().ok()? > CLOCK_STEP).then(|| Self {
            store,
            path: listed.location.clone(),
            size: listed.size,
            changed,
            e_tag: listed.e_tag.clone(),
        })
    }

    /// The store that has the file.
    pub fn store(&self) -> &StoreKey {
        &self.store
    }

    /// The file's path in its store.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// `None` unless the store has this version now.
    pub(crate) async fn confirm(&self, store: &dyn ObjectStore) -> Option<Stamp> {
        let head = GetOptions::new().with_head(true);
        let found = store.get_opts(&self.path, head).await.ok()?;
        let now = &found.meta;
        let changed = SystemTime::from(now.last_modified);
        let is_same = match (&self.e_tag, &now.e_tag) {
            // S3 lists times in milliseconds, and gives one file's in seconds. Some stores quote
            // a tag in only one of the two.
            (Some(listed), Some(now)) => {
                let apart = (self.changed.duration_since(changed)).unwrap_or_else(|e| e.duration());
                listed.trim_matches('"') == now.trim_matches('"') && apart < Duration::from_secs(1)
            }
            _ => self.changed == changed,
        };
        if !is_same || self.size != now.size {
            return None;
        }
        Stamp::of(&found.payload)
    }
}

/// When a local file's inode last changed. A program can set a file's time back, as `cp -p` does,
/// but not this one. No listing shows it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Stamp(i64, i64);

impl Stamp {
    fn of(found: &GetResultPayload) -> Option<Self> {
        match found {
            #[cfg(unix)]
            GetResultPayload::File(file, _) => {
                use std::os::unix::fs::MetadataExt;
                let status = file.metadata().ok()?;
                Some(Self(status.ctime(), status.ctime_nsec()))
            }
            _ => Some(Self::default()),
        }
    }
}

/// A column of a file, or some fields of a struct, as it is decoded.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct DecodedColumn {
    /// Positions among the file's leaf columns.
    pub leaves: Vec<usize>,
    pub data_type: DataType,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub file: Arc<StoredFile>,
    pub column: Arc<DecodedColumn>,
    pub group: usize,
    /// The rows, and each leaf's offset and length. They come from DataFusion's cache of footers,
    /// which may take one version for another. What a wrong footer decodes then serves no right one.
    pub extent: Vec<i64>,
}

impl Key {
    /// About what the key and its place in the cache take, if it shares nothing with other keys.
    pub fn bytes(&self) -> usize {
        512 + self.file.path.as_ref().len() + 24 * self.column.leaves.len()
    }
}
