//! A catalog of Delta tables, which it describes to Warper.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use datafusion::catalog::{SchemaProvider, TableProvider};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_warper::{TableInfo, Warper, WarperBuilder, WarperSessionExt};
use deltalake_core::DeltaTable;
use deltalake_core::kernel::CommitInfo;
use futures::TryStreamExt;
use url::Url;

use crate::script::entries;

/// Warper is told of this many of a table's commits. If it misses more than that, it compares the
/// table's files instead.
const KEPT_COMMITS: usize = 100;

/// Each query gets the latest version of each table.
#[derive(Debug)]
pub struct Lake(Mutex<BTreeMap<String, Snapshot>>);

#[derive(Clone, Debug)]
struct Snapshot {
    table: DeltaTable,
    provider: Arc<dyn TableProvider>,
    /// `None` if some file has no statistics.
    rows: Option<u64>,
    /// The latest versions, oldest first, with the rows that each changed.
    commits: Arc<[(u64, u64)]>,
}

impl Snapshot {
    async fn of(table: DeltaTable, earlier: &[(u64, u64)]) -> Result<Self> {
        let (version, files) = (table.snapshot()?.version(), table.snapshot()?.log_data());
        let rows = files.iter().map(|file| {
            let deleted = file
                .deletion_vector_descriptor()
                .map_or(0, |vector| vector.cardinality);
            Some((file.num_records()? as u64).saturating_sub(deleted as u64))
        });
        let rows = rows.sum();

        let unseen = earlier
            .last()
            .map_or(version + 1, |(seen, _)| version.saturating_sub(*seen));
        let wanted = KEPT_COMMITS.min(unseen as usize);
        let history: Vec<_> = table.history(Some(wanted)).try_collect().await?;
        let mut commits = Vec::new();
        // A commit need not have a `CommitInfo`. If one is missing, the versions of the others
        // cannot be told.
        if history.len() == wanted {
            commits.extend((0..=version).rev().zip(history.iter().map(changed_rows)));
            commits.extend(earlier.iter().rev().take(KEPT_COMMITS - wanted));
            commits.reverse();
        }
        Ok(Self {
            provider: table.table_provider().await?,
            table,
            rows,
            commits: commits.into(),
        })
    }

    fn info(&self) -> Option<TableInfo> {
        let (table, commits) = (self.table.clone(), Arc::clone(&self.commits));
        let info = TableInfo::new(table.table_url().as_str(), table.version()?)
            .with_commits(move || commits.to_vec())
            .with_files(move || {
                let files = table
                    .snapshot()
                    .into_iter()
                    .flat_map(|state| state.log_data());
                files
                    .map(|file| (file.path().into_owned(), file.size() as u64))
                    .collect()
            });
        Some(match self.rows {
            Some(rows) => info.with_rows(rows),
            None => info,
        })
    }
}

/// The rows that a commit changed, by the metrics that deltalake writes. A commit without them is
/// assumed to change every row.
fn changed_rows(commit: &CommitInfo) -> u64 {
    let names: &[&str] = match commit.operation.as_deref() {
        Some("OPTIMIZE" | "VACUUM START" | "VACUUM END" | "SET TBLPROPERTIES") => &[],
        Some("WRITE") => &["num_added_rows"],
        Some("DELETE") => &["num_deleted_rows"],
        Some("UPDATE") => &["num_updated_rows"],
        Some("MERGE") => &[
            "num_target_rows_inserted",
            "num_target_rows_updated",
            "num_target_rows_deleted",
        ],
        _ => return u64::MAX,
    };
    let metric = |name: &&str| commit.info.get("operationMetrics")?.get(name)?.as_u64();
    names
        .iter()
        .map(metric)
        .sum::<Option<u64>>()
        .unwrap_or(u64::MAX)
}

impl Lake {
    /// Each folder within `folder` that has a Delta log is a table.
    pub async fn open(folder: &Path) -> Result<Arc<Self>> {
        let mut tables = BTreeMap::new();
        for (name, path) in entries(folder)? {
            if path.join("_delta_log").is_dir() {
                let url = Url::from_directory_path(&path);
                let url =
                    url.map_err(|()| exec_datafusion_err!("{} has no URL", path.display()))?;
                tables.insert(
                    name,
                    Snapshot::of(deltalake_core::open_table(url).await?, &[]).await?,
                );
            }
        }
        if tables.is_empty() {
            return exec_err!("{} has no folder with a _delta_log", folder.display());
        }
        Ok(Arc::new(Self(Mutex::new(tables))))
    }

    /// A Warper that follows these tables from one version to the next.
    pub fn warper(self: &Arc<Self>, allow_scans: bool) -> WarperBuilder {
        let lake = Arc::clone(self);
        Warper::builder().table_info(move |_, provider| {
            // Another schema or session may have a table of the same name.
            let tables = lake.tables();
            let info = tables
                .values()
                .find(|own| Arc::ptr_eq(&own.provider, provider))?
                .info()?;
            Some(if allow_scans {
                info.allow_scans()
            } else {
                info
            })
        })
    }

    /// A session whose default schema is this lake.
    pub fn session(
        self: &Arc<Self>,
        config: SessionConfig,
        warper: Warper,
    ) -> Result<SessionContext> {
        let builder = SessionStateBuilder::new_with_default_features().with_config(config);
        let ctx = SessionContext::new_with_state(builder.with_warper(warper).build());
        if let Some(catalog) = ctx.catalog("datafusion") {
            catalog.register_schema("public", Arc::clone(self) as _)?;
        }
        Ok(ctx)
    }

    fn tables(&self) -> MutexGuard<'_, BTreeMap<String, Snapshot>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl SchemaProvider for Lake {
    fn table_names(&self) -> Vec<String> {
        self.tables().keys().cloned().collect()
    }

    fn table_exist(&self, name: &str) -> bool {
        self.tables().contains_key(name)
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let Some(mut known) = self.tables().get(name).cloned() else {
            return Ok(None);
        };
        let mut latest = known.table.clone();
        latest.update_state().await?;
        if latest.version() != known.table.version() {
            known = Snapshot::of(latest, &known.commits).await?;
            self.tables().insert(name.to_owned(), known.clone());
        }
        Ok(Some(known.provider))
    }
}
