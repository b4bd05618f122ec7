use std::time::Duration;

use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};
use foldhash::HashMap;
use tracing::Instrument;
use warper_core::TableId;

use super::admit::Request;
use crate::compat::ScanColumns;
use crate::cost::CostModel;
use crate::operator::declared_rows;
use crate::options::WarperOptions;
use crate::snapshot::Snapshot;
use crate::tables::{Storage, TableUse};
use crate::warper::Warper;

/// Tables without sketches count as small if they have under this fraction of the rows of the
/// statement's other tables. Their sizes then suffice, since their sketches would seldom change the
/// plan. Arbitrary.
const SMALL_SHARE: f64 = 0.1;
/// About the nanoseconds that a rough sketch takes, and so the shortest wait that is of any use.
const ROUGH_SKETCH: f64 = 20e6;
/// A statement waits for sketches for at most this fraction of the cost of its scans. A statement
/// that cannot switch plans may wait for the whole cost, since its first plan is its last.
const WAIT_SHARE: f64 = 0.1;
/// A running plan that is held back waits for sketches for at most this many times the work of its
/// joins so far.
const HELD_WAIT: f64 = 4.0;

/// The tables of a statement that have no sketch.
#[derive(Default)]
pub(super) struct ColdTables {
    /// The row counts that estimates use in place of the missing sketches.
    pub rows: HashMap<TableId, f64>,
    /// The entries of `rows` for tables that Warper may not scan, if the count covers the whole
    /// table.
    pub whole_rows: Vec<(TableId, f64)>,
    /// The total rows of the tables that have sketches.
    warm_rows: f64,
    /// The total rows of the tables that are about to be sketched, as far as they are known.
    awaited_rows: f64,
    /// Whether any table that is about to be sketched is not in memory.
    awaits_files: bool,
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
                    let rows = scanned_rows(&scan, session).await;
                    cold.awaited_rows += rows.unwrap_or(0.0);
                    in_memory.extend(rows.map(|rows| (table.id.clone(), rows)));
                }
                (Storage::Unknown, true) => {
                    cold.awaits_files = true;
                    cold.awaited_rows += table.described_rows().unwrap_or(0.0);
                }
                (_, true) => {
                    cold.awaits_files = true;
                    cold.awaited_rows += scanned_rows(&scan, session).await.unwrap_or(0.0);
                }
                // For an unknown provider, even planning a scan could have side effects.
                (Storage::Unknown, false) => {}
                (_, false) if table.described_rows().is_some() => {}
                (_, false) => {
                    let rows = scanned_rows(&scan, session).await;
                    let rows = rows.map(|rows| (table.id.clone(), rows));
                    if !may_skip_files(&scan) {
                        cold.whole_rows.extend(rows.clone());
                    }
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

    /// Gives the scans of the tables without sketches, and adds the rows of the other tables to
    /// `warm_rows`.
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
        !self.awaits_files && self.awaited_rows < SMALL_SHARE * self.warm_rows
    }

    /// What it would take to get sketches, and to read those tables again for another plan.
    pub fn sketching_cost(&self, costs: CostModel) -> f64 {
        ROUGH_SKETCH + costs.scan(self.awaited_rows)
    }
}

impl Request<'_> {
    /// Waits for the first sketches of `tables` if that is worth it, and says whether it did.
    pub async fn wait_for_sketches(&self, cold: &ColdTables, tables: &[TableUse]) -> bool {
        let (setting, is_held) = (self.options.sketch_wait_ms, self.switch.is_some());
        let mut most = Duration::from_millis(setting);
        // A user who raises `sketch_wait_ms` wants even the first query to be planned from
        // sketches.
        let is_asked_for = self.explain || setting > WarperOptions::default().sketch_wait_ms;
        if let Some(switch) = &self.switch {
            most = most.min(Duration::from_nanos((HELD_WAIT * switch.work) as u64));
        } else if !is_asked_for {
            let share = if self.may_switch() { WAIT_SHARE } else { 1.0 };
            let affordable = share * self.costs.scan(cold.warm_rows + cold.awaited_rows);
            if affordable < ROUGH_SKETCH {
                return false;
            }
            most = most.min(Duration::from_nanos(affordable as u64));
        }
        let waiting = (self.planner.warper).wait_for_sketches(tables, most, is_held);
        self.joins > 0
            && waiting
                .instrument(tracing::debug_span!("warper.wait"))
                .await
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

/// The rows that DataFusion expects of a scan. The scan is planned with its filters, so this lists
/// only the files that the statement itself will list.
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
