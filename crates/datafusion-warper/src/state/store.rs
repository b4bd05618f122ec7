use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use url::Url;

use super::format::{self, Unreadable};
use super::options::{self, Timeouts};
use super::{StateError, Stored, local};

/// How many snapshots are kept, so that a reader can fall back on an older one if the newest is
/// damaged.
const KEPT: usize = 3;
/// A larger file is not read. The default budgets give at most a quarter of this.
const MAX_BYTES: u64 = 4 << 30;
/// How often a load lists the snapshots again, if writers keep pruning those that it has listed.
const READ_ATTEMPTS: usize = 8;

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
    timeouts: Timeouts,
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
            timeouts: Timeouts::default(),
        }
    }

    /// A local folder, which is made at the first save. Only its owner can read the files.
    pub fn folder(path: impl AsRef<std::path::Path>) -> Result<Self, StateError> {
        let invalid = |error: &dyn fmt::Display| {
            StateError::Location(format!("{}: {error}", path.as_ref().display()))
        };
        let root = local::absolute(path.as_ref()).map_err(|error| invalid(&error))?;
        if root.is_file() {
            return Err(invalid(&"it is a file, not a folder"));
        }
        let prefix = Path::from_absolute_path(&root).map_err(|error| invalid(&error))?;
        Ok(Self {
            location: root.display().to_string(),
            local: Some(root.join(FOLDER)),
            ..Self::new(Arc::new(LocalFileSystem::new()), prefix)
        })
    }

    /// A folder, or a URL such as `s3://bucket/prefix` with the options of its store
    /// (`aws_endpoint`, `aws_access_key_id` and so on). S3 needs this crate's `s3` feature.
    ///
    /// An unknown key is refused, unless it is the name of an environment variable. The
    /// environment is not read: pass `std::env::vars()` for that. With no credentials among the
    /// options, an S3 store asks the EC2 instance metadata service.
    pub fn open(
        location: &str,
        options: impl IntoIterator<Item = (String, String)>,
    ) -> Result<Self, StateError> {
        let mut options = Vec::from_iter(options);
        if !location.contains("://") {
            options::check(None, &options)?;
            return Self::folder(location);
        }
        let url = Url::parse(location).map_err(|error| StateError::Location(error.to_string()))?;
        if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
            let why = "give credentials as options, not in the URL";
            return Err(StateError::Location(why.into()));
        }
        if url.scheme() == "memory" {
            let why = "memory:// would keep nothing past this process; name a folder or a bucket";
            return Err(StateError::Location(why.into()));
        }
        options::check(Some(&url), &options)?;
        if let ("file", Ok(path)) = (url.scheme(), url.to_file_path()) {
            return Self::folder(path);
        }
        let timeouts = options::agree_timeouts(&mut options)?;
        let opened = object_store::parse_url_opts(&url, options);
        let (store, prefix) =
            opened.map_err(|error| StateError::Location(format!("{url}: {error}")))?;
        Ok(Self {
            location: url.into(),
            timeouts,
            ..Self::new(store.into(), prefix)
        })
    }

    /// The newest snapshot's number, and the newest undamaged snapshot with a number above `known`.
    pub(crate) async fn read_newest(
        &self,
        known: u64,
    ) -> Result<(u64, Option<Stored>), StateError> {
        'listing: for _ in 0..READ_ATTEMPTS {
            let snapshots = self.list().await?;
            let newest = snapshots.first().map_or(0, |(number, _)| *number);
            let newest = newest.max(known);
            for (number, size) in snapshots.into_iter().take_while(|(n, _)| *n > known) {
                let decoded = match size {
                    ..=MAX_BYTES => match self.read(number).await? {
                        Some(bytes) => format::decode(bytes.as_ref()),
                        // The snapshot was pruned, so there is a newer one.
                        None => continue 'listing,
                    },
                    _ => Err(Unreadable::Damaged),
                };
                match decoded {
                    Ok(stored) => return Ok((newest, Some(stored))),
                    Err(Unreadable::Newer(version)) => {
                        let location = self.location.clone();
                        return Err(StateError::NewerFormat { location, version });
                    }
                    Err(Unreadable::Damaged) => tracing::warn!(
                        "snapshot {number} of the state at {} is damaged, and is passed over",
                        self.location
                    ),
                }
            }
            return Ok((newest, None));
        }
        Err(self.failure("read", "its snapshots kept vanishing"))
    }

    async fn read(&self, number: u64) -> Result<Option<impl AsRef<[u8]>>, StateError> {
        let read = async { self.store.get(&self.path(number)).await?.bytes().await };
        let read = async { unless_missing(read.await) };
        self.call("read", self.timeouts.transfer, read).await
    }

    /// Writes a snapshot whole or not at all. False if another writer has taken the number.
    pub(crate) async fn write(&self, number: u64, stored: &Stored) -> Result<bool, StateError> {
        let bytes = format::encode(stored).map_err(|error| self.failure("save", error))?;
        let create = self.create(number, bytes);
        if !self.call("save", self.timeouts.transfer, create).await? {
            return Ok(false);
        }

        let snapshots = self.list().await?;
        for (old, _) in snapshots.iter().skip(KEPT) {
            // A failed delete is ignored, since the next save tries again.
            self.delete(*old).await.ok();
        }
        self.remove_unfinished(number.saturating_sub(KEPT as u64))
            .ok();
        // The number may have been free only because its snapshot had been pruned. The write has
        // then failed.
        Ok(snapshots.iter().take(KEPT).any(|(kept, _)| *kept == number))
    }

    async fn create(&self, number: u64, bytes: Vec<u8>) -> object_store::Result<bool> {
        if let Some(folder) = self.local.clone() {
            let create = move || local::create(&folder, &file_name(number), &bytes);
            let created = tokio::task::spawn_blocking(create).await?;
            return created.map_err(|error| object_store::Error::Generic {
                store: "file system",
                source: error.into(),
            });
        }
        let (path, mode) = (self.path(number), PutMode::Create);
        match self.store.put_opts(&path, bytes.into(), mode.into()).await {
            Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
            other => other.map(|_| true),
        }
    }

    /// Deletes every snapshot before `number`, including damaged and unfinished ones.
    pub(crate) async fn erase_before(&self, number: u64) -> Result<(), StateError> {
        for (old, _) in self.list().await? {
            if old < number {
                self.delete(old).await?;
            }
        }
        self.remove_unfinished(number)
            .map_err(|error| self.failure("prune", error))
    }

    async fn delete(&self, number: u64) -> Result<(), StateError> {
        let delete = async { unless_missing(self.store.delete(&self.path(number)).await) };
        self.call("prune", self.timeouts.list, delete).await?;
        Ok(())
    }

    fn remove_unfinished(&self, up_to: u64) -> std::io::Result<()> {
        let is_obsolete = |name: &str| number_of(name).is_some_and(|number| number <= up_to);
        let mut folder = self.local.iter();
        folder.try_for_each(|folder| local::remove_unfinished(folder, is_obsolete))
    }

    pub(crate) fn busy(&self) -> StateError {
        self.failure("save", "other writers kept getting ahead")
    }

    /// The number and size of each snapshot, newest first.
    async fn list(&self) -> Result<Vec<(u64, u64)>, StateError> {
        let listing = self.store.list_with_delimiter(Some(&self.folder));
        let files = self
            .call("read", self.timeouts.list, listing)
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
            Err(_) => format!("no answer in {} s", time.as_secs_f64()),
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

/// The snapshot number in a file name. `None` if no writer would give that name, or if the number
/// is too large to count on from.
fn number_of(name: &str) -> Option<u64> {
    let number: u64 = name.strip_suffix(EXTENSION)?.parse().ok()?;
    (name == file_name(number) && number < u64::MAX / 2).then_some(number)
}

/// Turns `NotFound` into `None`, since another writer may prune a snapshot at any moment.
fn unless_missing<T>(outcome: object_store::Result<T>) -> object_store::Result<Option<T>> {
    match outcome {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        other => other.map(Some),
    }
}
