//! The key of an entry: its store, file version, column and row group.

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
    /// The local file system, by its name and root, since every `RuntimeEnv` has its own instance.
    Local(String),
    /// Any other store, by its address in memory, since stores do not reveal their endpoints or
    /// credentials.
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
    /// The version that a listing describes. `None` if the file changed so recently that a later
    /// version could have the same time. The listing may be stale, so nothing is served or cached
    /// before [`Self::confirm`] succeeds.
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

    /// Asks the store for the file, and returns its stamp if the store still has this version.
    pub(crate) async fn confirm(&self, store: &dyn ObjectStore) -> Option<Stamp> {
        let head = GetOptions::new().with_head(true);
        let found = store.get_opts(&self.path, head).await.ok()?;
        let now = &found.meta;
        let changed = SystemTime::from(now.last_modified);
        let is_same = match (&self.e_tag, &now.e_tag) {
            // S3 gives times in milliseconds in a listing, but in seconds for a single file. Some
            // stores quote the ETag in only one of the two.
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

/// The time at which a local file's inode last changed (`ctime`). A program can set a file's
/// modification time back, as `cp -p` does, but not this time. Listings do not include it.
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
    /// The row group's row count, and the offset and length of each leaf column. These come from
    /// DataFusion's cache of footers, which may confuse two versions of a file. With them in the
    /// key, values decoded with a wrong footer are never served to a scan that has the right one.
    pub extent: Vec<i64>,
}

impl Key {
    /// Roughly the bytes of the key and its slot in the cache, if it shares nothing with other
    /// keys.
    pub fn bytes(&self) -> usize {
        512 + self.file.path.as_ref().len() + 24 * self.column.leaves.len()
    }
}
