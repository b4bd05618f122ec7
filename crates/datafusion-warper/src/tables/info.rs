use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Once};

use datafusion::common::TableReference;
use datafusion::datasource::TableProvider;

type ListFiles = dyn Fn() -> Vec<(String, u64)> + Send + Sync;
type ListCommits = dyn Fn() -> Vec<(i128, u64)> + Send + Sync;

/// What an app knows of a table that its provider does not tell. See
/// [`WarperBuilder::table_info`](crate::WarperBuilder::table_info).
#[derive(Clone)]
#[must_use]
pub struct TableInfo {
    pub(super) identity: String,
    pub(super) version: i128,
    pub(super) rows: Option<u64>,
    pub(super) files: Option<Arc<ListFiles>>,
    pub(super) commits: Option<Arc<ListCommits>>,
    pub(super) allows_scans: bool,
    pub(crate) claims_counts: bool,
    /// The name that the hook was asked about.
    pub(super) asked_as: Option<TableReference>,
}

impl TableInfo {
    /// Providers with the same `identity`, name and schema are one table, and share all that is
    /// known of it, samples included. So give a different identity to a provider that shows other
    /// rows, such as one tenant's or an earlier version's. `version` is any number that changes
    /// with each commit.
    pub fn new(identity: impl Into<String>, version: impl Into<i128>) -> Self {
        Self {
            identity: identity.into(),
            version: version.into(),
            rows: None,
            files: None,
            commits: None,
            allows_scans: false,
            claims_counts: false,
            asked_as: None,
        }
    }

    /// The table's rows. They need not be exact.
    pub fn with_rows(mut self, rows: u64) -> Self {
        self.rows = Some(rows);
        self
    }

    /// Lists the path and size of each data file, which shows how much a commit has changed.
    /// `list` is called off the query path, once for each version.
    pub fn with_files(
        mut self,
        list: impl Fn() -> Vec<(String, u64)> + Send + Sync + 'static,
    ) -> Self {
        self.files = Some(Arc::new(list));
        self
    }

    /// Lists the latest versions, oldest first, each with the number of rows that its commit added,
    /// deleted or updated. A compaction changes no rows, so Warper keeps what it has learned,
    /// although every file is replaced.
    ///
    /// This needs [`with_rows`](Self::with_rows). It is used instead of the list of files as long
    /// as it reaches back to the version that Warper last saw. `list` is called off the query path.
    pub fn with_commits<V: Into<i128>>(
        mut self,
        list: impl Fn() -> Vec<(V, u64)> + Send + Sync + 'static,
    ) -> Self {
        let widened = move || Vec::from_iter(list().into_iter().map(|(v, rows)| (v.into(), rows)));
        self.commits = Some(Arc::new(widened));
        self
    }

    /// Lets Warper read the table, as [`Warper::allow_scans`](crate::Warper::allow_scans) does.
    pub fn allow_scans(mut self) -> Self {
        self.allows_scans = true;
        self
    }

    /// Takes over the counts that an earlier release stored for a table of this name and schema,
    /// when no hook described that table. The counts go to the first table that claims them, and
    /// are then saved as its own.
    pub fn claim_stored_counts(mut self) -> Self {
        self.claims_counts = true;
        self
    }
}

impl fmt::Debug for TableInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TableInfo")
            .field("version", &self.version)
            .field("rows", &self.rows)
            .finish_non_exhaustive()
    }
}

type Describe = dyn Fn(&TableReference, &Arc<dyn TableProvider>) -> Option<TableInfo> + Send + Sync;

/// The app's way to describe its tables, if it has one.
#[derive(Clone, Default)]
pub(crate) struct TableHook(pub Option<Arc<Describe>>);

impl TableHook {
    pub fn ask(
        &self,
        name: &TableReference,
        provider: &Arc<dyn TableProvider>,
    ) -> Option<TableInfo> {
        let describe = self.0.as_ref()?;
        let mut info = shielded(|| describe(name, provider))??;
        info.asked_as = Some(name.clone());
        Some(info)
    }
}

/// Calls the app's code. If that panics, this gives `None`, so that no query fails.
pub(super) fn shielded<T>(call: impl FnOnce() -> T) -> Option<T> {
    static WARNED: Once = Once::new();
    let warn = || {
        tracing::warn!(
            "the table_info hook or a catalog panicked; Warper goes on without its answer"
        )
    };
    let answer = catch_unwind(AssertUnwindSafe(call));
    answer.inspect_err(|_| WARNED.call_once(warn)).ok()
}
