use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use url::Url;

use super::format::{self, Unreadable};
use super::{StateError, Stored};

/// Snapshots that are kept, so that a damaged one has others to fall back on.
const KEPT: usize = 3;
/// A larger file is not read. The default budgets give at most a quarter of this.
const MAX_BYTES: u64 = 4 << 30;
/// Learning pauses while the store is used, so a store that hangs is given up on.
const LIST_TIME: Duration = Duration::from_secs(5);
const TRANSFER_TIME: Duration = Duration::from_secs(60);

const FOLDER: &str = "snapshots";
const EXTENSION: &str = ".warper";

/// Where Warper keeps what it has learned. Any number of processes can share one location.
#[derive(Clone)]
pub struct StateStore {
    store: Arc<dyn ObjectStore>,
    folder: Path,
    /// The same folder, if it is local.
    local: Option<PathBuf>,
    location: String,
}

impl fmt::Debug for StateStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StateStore").field(&self.location).finish()
    }
}

impl StateStore {
    /// A prefix in any object store that supports [`PutMode::Create`].
    pub fn new(store: Arc<dyn ObjectStore>, prefix: Path) -> Self {
        Self {
            location: format!("{store}/{prefix}"),
            store,
            folder: prefix.join(FOLDER),
            local: None,
        }
    }

    /// A local folder, which is made at the first save. Only its owner can read the files.
    pub fn folder(path: impl AsRef<std::path::Path>) -> Result<Self, StateError> {
        let invalid = |error: &dyn fmt::Display| {
            StateError::Location(format!("{}: {error}", path.as_ref().display()))
        };
        let root = absolute(path.as_ref()).map_err(|error| invalid(&error))?;
        if root.is_file() {
            return Err(invalid(&"it is a file, not a folder"));
        }
        let prefix = Path::from_absolute_path(&root).map_err(|error| invalid(&error))?;
        Ok(Self {
            location: root.display().to_string(),
            local: Some(root.join(FOLDER)),
            ..Self::new(Arc::new(LocalFileSystem::new().with_fsync(true)), prefix)
        })
    }

    /// A folder, or a URL such as `s3://bucket/prefix` with the options of its store
    /// (`aws_endpoint`, `aws_access_key_id` and so on). S3 needs this crate's `s3` feature.
    pub fn open(
        location: &str,
        options: impl IntoIterator<Item = (String, String)>,
    ) -> Result<Self, StateError> {
        if !location.contains("://") {
            return Self::folder(location);
        }
        let url = Url::parse(location).map_err(|error| StateError::Location(error.to_string()))?;
        if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
            let why = "give credentials as options, not in the URL";
            return Err(StateError::Location(why.into()));
        }
        if let ("file", Ok(path)) = (url.scheme(), url.to_file_path()) {
            return Self::folder(path);
        }
        let opened = object_store::parse_url_opts(&url, options);
        let (store, prefix) =
            opened.map_err(|error| StateError::Location(format!("{url}: {error}")))?;
        Ok(Self {
            location: url.into(),
            ..Self::new(store.into(), prefix)
        })
    }

    /// The newest snapshot's number, and the newest sound snapshot after `known`.
    pub(crate) async fn read_newest(
        &self,
        known: u64,
    ) -> Result<(u64, Option<Stored>), StateError> {
        let snapshots = self.list().await?;
        let newest = snapshots
            .first()
            .map_or(0, |(number, _)| *number)
            .max(known);
        for (number, bytes) in snapshots
            .into_iter()
            .take_while(|(number, _)| *number > known)
        {
            let read = async { self.store.get(&self.path(number)).await?.bytes().await };
            let decoded = match bytes {
                ..=MAX_BYTES => format::decode(&self.call("read", TRANSFER_TIME, read).await?),
                _ => Err(Unreadable::Damaged),
            };
            match decoded {
                Ok(stored) => return Ok((newest, Some(stored))),
                Err(Unreadable::Newer(version)) => {
                    let location = self.location.clone();
                    return Err(StateError::NewerFormat { location, version });
                }
                Err(Unreadable::Damaged) => {
                    tracing::warn!(
                        "snapshot {number} of the state at {} is damaged, and is passed over",
                        self.location
                    );
                }
            }
        }
        Ok((newest, None))
    }

    /// Writes a snapshot whole or not at all. False if another writer has taken the number.
    pub(crate) async fn write(&self, number: u64, stored: &Stored) -> Result<bool, StateError> {
        let bytes = format::encode(stored).map_err(|error| self.failure("save", error))?;
        self.restrict(None)
            .map_err(|error| self.failure("save", error))?;
        let path = self.path(number);
        let put = async {
            match self
                .store
                .put_opts(&path, bytes.into(), PutMode::Create.into())
                .await
            {
                Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
                other => other.map(|_| true),
            }
        };
        if !self.call("save", TRANSFER_TIME, put).await? {
            return Ok(false);
        }

        let snapshots = self.list().await?;
        for (kept, _) in snapshots.iter().take(KEPT) {
            // An earlier save may have ended before this step. The folder is private in any case.
            self.restrict(Some(*kept)).ok();
        }
        for (old, _) in snapshots.iter().skip(KEPT) {
            // Another writer may have pruned it first.
            self.call("prune", LIST_TIME, self.store.delete(&self.path(*old)))
                .await
                .ok();
        }
        self.remove_unfinished(number).ok();
        // The number may have been free only because newer snapshots had pruned it.
        Ok(snapshots.iter().take(KEPT).any(|(kept, _)| *kept == number))
    }

    /// Removes what killed writers left of snapshots that would be pruned by now.
    /// The local store writes to `NAME#N` first, and does not list such files.
    fn remove_unfinished(&self, newest: u64) -> std::io::Result<()> {
        for entry in self
            .local
            .iter()
            .flat_map(|folder| folder.read_dir())
            .flatten()
        {
            let entry = entry?;
            let name = entry.file_name();
            let staged = name.to_str().and_then(|name| name.split_once('#'));
            let number = staged.and_then(|(name, _)| number_of(name));
            if number.is_some_and(|number| number + KEPT as u64 <= newest) {
                std::fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }

    pub(crate) fn busy(&self) -> StateError {
        self.failure("save", "other writers kept getting ahead")
    }

    /// The number and size of each snapshot, newest first.
    async fn list(&self) -> Result<Vec<(u64, u64)>, StateError> {
        let listing = self.store.list_with_delimiter(Some(&self.folder));
        let files = self
            .call("read", LIST_TIME, listing)
            .await?
            .objects
            .into_iter();
        let mut snapshots: Vec<(u64, u64)> = files
            .filter_map(|file| Some((number_of(file.location.filename()?)?, file.size)))
            .collect();
        snapshots.sort_unstable_by(|a, b| b.cmp(a));
        Ok(snapshots)
    }

    fn path(&self, number: u64) -> Path {
        self.folder.clone().join(file_name(number))
    }

    /// Makes the local folder, or one snapshot in it, private. The folder comes first, so that
    /// no file is ever within others' reach.
    fn restrict(&self, snapshot: Option<u64>) -> std::io::Result<()> {
        let Some(folder) = &self.local else {
            return Ok(());
        };
        std::fs::create_dir_all(folder)?;
        #[cfg(unix)]
        {
            use std::os::unix::fs::PermissionsExt;
            let (path, mode) = snapshot.map_or((folder.clone(), 0o700), |n| {
                (folder.join(file_name(n)), 0o600)
            });
            std::fs::set_permissions(path, std::fs::Permissions::from_mode(mode))?;
        }
        Ok(())
    }

    async fn call<T>(
        &self,
        action: &'static str,
        time: Duration,
        request: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T, StateError> {
        use object_store::Error::{NotFound, PermissionDenied, Unauthenticated};
        // A server's own words can quote the access key, so only the kind of failure is passed on.
        let cause = match tokio::time::timeout(time, request).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(error)) if self.local.is_some() => error.to_string(),
            Ok(Err(PermissionDenied { .. } | Unauthenticated { .. })) => "access was denied".into(),
            Ok(Err(NotFound { .. })) => "it was not found".into(),
            Ok(Err(_)) => "the store is down, full or refused the request".into(),
            Err(_) => format!("no answer in {} s", time.as_secs()),
        };
        Err(self.failure(action, cause))
    }

    fn failure(&self, action: &'static str, cause: impl fmt::Display) -> StateError {
        StateError::Store {
            action,
            location: self.location.clone(),
            cause: cause.to_string(),
        }
    }
}

fn file_name(number: u64) -> String {
    format!("{number:010}{EXTENSION}")
}

fn number_of(file_name: &str) -> Option<u64> {
    let number: u32 = file_name.strip_suffix(EXTENSION)?.parse().ok()?;
    Some(number.into())
}

/// The path without `..`, which object stores refuse. It need not exist yet.
fn absolute(path: &std::path::Path) -> std::io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let existing = path.ancestors().find(|part| part.exists()).unwrap_or(&path);
    let mut resolved = existing.canonicalize()?;
    resolved.extend(path.components().skip(existing.components().count()));
    Ok(resolved)
}
