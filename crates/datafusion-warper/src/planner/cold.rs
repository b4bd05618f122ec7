use std::time::Duration;

use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};
use foldhash::HashMap;
use warper_core::TableId;

use crate::compat::ScanColumns;
use crate::operator::declared_rows;
use crate::snapshot::Snapshot;
use crate::tables::{Storage, TableUse};
use crate::warper::Warper;

/// New tables with under this share of a statement's rows seldom change its plan by their
/// sketches, as their sizes alone do. Arbitrary.
const SMALL_SHARE: f64 = 0.1;
/// A tenth of what a join costs for each row of its tables, and the wait where those are unknown.
const WAIT_PER_ROW: Duration = Duration::from_nanos(2);
const BLIND_WAIT: Duration = Duration::from_millis(30);
/// No sketch is ready sooner than this.
const MIN_WAIT: Duration = Duration::from_millis(2);

/// The tables of a statement that have no sketch.
#[derive(Default)]
pub(super) struct ColdTables {
    /// The sizes that stand in for sketches.
    pub rows: HashMap<TableId, f64>,
    /// Those of them that are of whole tables, which Warper may not read.
    pub whole_rows: Vec<(TableId, f64)>,
    /// The rows of the other tables.
    warm_rows: f64,
    /// The rows of those that are to be sketched; infinite if they are files.
    awaited_rows: f64,
}

impl ColdTables {
    pub async fn of(
        statement: &LogicalPlan,
        session: &dyn Session,
        warper: &Warper,
        snapshot: &Snapshot,
    ) -> Self {
        let (mut cold, mut in_memory) = (Self::default(), Vec::new());
        for (scan, used) in cold.scans(statement, session, warper, snapshot) {
            let table = &used.table;
            match (table.storage, warper.may_sketch(table)) {
                (Storage::Memory, true) => {
                    let rows = scanned_rows(&scan, session).await.unwrap_or(f64::INFINITY);
                    cold.awaited_rows += rows;
                    in_memory.push((table.id.clone(), rows));
                }
                (_, true) => cold.awaited_rows = f64::INFINITY,
                // Planning such a provider's scan could already have effects.
                (Storage::Unknown, false) => {}
                (_, false) if table.described_rows().is_some() => {}
                (_, false) => {
                    let rows = scanned_rows(&scan, session).await;
                    let rows = rows.map(|rows| (table.id.clone(), rows));
                    (cold.whole_rows).extend(rows.clone().filter(|_| !may_skip_files(&scan)));
                    cold.rows.extend(rows);
                }
            }
        }
        // Large tables get DataFusion's plan until they are sketched, which is safer than a guess.
        if cold.are_small() {
            cold.rows.extend(in_memory);
        }
        cold
    }

    /// The scans of tables without sketches. The rows of the others are added up.
    fn scans(
        &mut self,
        statement: &LogicalPlan,
        session: &dyn Session,
        warper: &Warper,
        snapshot: &Snapshot,
    ) -> Vec<(TableScan, TableUse)> {
        let mut scans = Vec::new();
        let visited = statement.apply_with_subqueries(|node| {
            if let LogicalPlan::TableScan(scan) = node
                && scan.fetch.is_none()
                && let Ok(provider) = source_as_provider(&scan.source)
                && let Some(table) = warper.tables().track(&provider, &scan.table_name, session)
            {
                let used = TableUse::new(&table);
                match snapshot.sketch(&used) {
                    Some(sketch) => self.warm_rows += sketch.rows(),
                    None => scans.push((scan.clone(), used)),
                }
            }
            Ok(match node {
                LogicalPlan::RecursiveQuery(_) => TreeNodeRecursion::Jump,
                _ => TreeNodeRecursion::Continue,
            })
        });
        debug_assert!(visited.is_ok());
        scans
    }

    fn are_small(&self) -> bool {
        self.awaited_rows < SMALL_SHARE * self.warm_rows
    }

    /// How long a statement with so many `joins` may wait for sketches. A bad order can cost any
    /// amount, and a bad side only a few times the statement's scans.
    pub fn worth_waiting(&self, joins: usize) -> Duration {
        let wait = match self.warm_rows + self.awaited_rows {
            _ if joins > 1 && !self.are_small() => Duration::MAX,
            rows if rows.is_finite() => WAIT_PER_ROW.mul_f64(rows),
            _ => BLIND_WAIT,
        };
        if wait < MIN_WAIT {
            Duration::ZERO
        } else {
            wait
        }
    }
}

/// Whether a scan has a filter on a partition column.
fn may_skip_files(scan: &TableScan) -> bool {
    let provider = source_as_provider(&scan.source).ok();
    let files = (provider.as_ref()).and_then(|provider| provider.downcast_ref::<ListingTable>());
    let mut filtered = scan.filters.iter().flat_map(Expr::column_refs);
    files.is_some_and(|files| {
        let partitions = &files.options().table_partition_cols;
        filtered.any(|column| partitions.iter().any(|(name, _)| *name == column.name))
    })
}

/// The rows that DataFusion expects of a scan. It lists no file that the statement itself will not.
async fn scanned_rows(scan: &TableScan, session: &dyn Session) -> Option<f64> {
    let provider = source_as_provider(&scan.source).ok()?;
    let filters =
        datafusion::logical_expr::expr_rewriter::unnormalize_cols(scan.filters.iter().cloned());
    let plan = provider
        .scan(
            session,
            scan.projection
                .as_ref()
                .map(|columns| columns as &ScanColumns),
            &filters,
            None,
        )
        .await
        .ok()?;
    Some(declared_rows(plan.as_ref())? as f64)
}
