//! Gathers the facts that limit what Warper may do with a statement, before anything is estimated.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use warper_core::fingerprint;

use super::WarperPlanner;
use super::census::Census;
use crate::bind::{relies_on_retry, retry_of};
use crate::cluster::{Cluster, cluster_of};
use crate::compat::HAS_MATERIALIZED_CTES;
use crate::cost::{CostModel, PlanningBudget, planning_cost};
use crate::options::WarperOptions;
use crate::physical::Memory;
use crate::plan::{Counts, Retry, TimingKey, unmarked};
use crate::shapes::{Outline, Shape};
use crate::snapshot::Snapshot;
use crate::tables::{Table, TableUse};
use crate::warper::{costs_of, memory_of};

/// The most times that a running plan is replaced in one execution.
pub(super) const MAX_SWITCHES: usize = 2;

/// A request to plan one statement.
pub(super) struct Request<'a> {
    pub planner: &'a WarperPlanner,
    pub plan: &'a LogicalPlan,
    /// `plan` itself, or the statement inside it if `plan` is an `EXPLAIN`.
    pub statement: &'a LogicalPlan,
    pub session: &'a dyn Session,
    pub options: WarperOptions,
    pub memory: Memory,
    pub costs: CostModel,
    pub joins: usize,
    /// Whether Warper chooses how the statement runs. If not, Warper only observes it.
    pub is_planned: bool,
    pub has_analytics: bool,
    pub has_large_top_k: bool,
    pub explain: bool,
    pub learn: bool,
    /// The table that the statement changes.
    pub written: Option<Arc<Table>>,
    pub retry: Retry,
    pub cluster: Option<Arc<dyn Cluster>>,
    /// The table of each scan, if it is tracked.
    pub tables: Vec<TableUse>,
    pub shape: Arc<Shape>,
    /// A hash of the statement's shape together with its literals.
    pub identity: u64,
    /// Set if this plan is to replace one that is running.
    pub switch: Option<Switch>,
}

/// What is known from the earlier plans of this execution, when a running plan is to be replaced.
#[derive(Clone)]
pub(super) struct Switch {
    /// 1 for the first switch.
    pub number: usize,
    pub counts: Arc<Counts>,
    /// Whether one of those plans was DataFusion's.
    pub has_left_stock: bool,
    /// What the joins of the latest plan have cost, in nanoseconds.
    pub work: f64,
}

impl<'a> Request<'a> {
    /// Makes the request for `plan`, or gives `None` if Warper has nothing to do with it. `shape`
    /// is passed if it is known already.
    pub fn admit(
        planner: &'a WarperPlanner,
        plan: &'a LogicalPlan,
        session: &'a dyn Session,
        shape: Option<Arc<Shape>>,
    ) -> Option<Self> {
        let (warper, explained) = (&planner.warper, explained(plan));
        let statement = explained.unwrap_or(plan);
        let written = match statement {
            LogicalPlan::Dml(dml) => source_as_provider(&dml.target).ok(),
            _ => None,
        };
        let written = written.and_then(|provider| warper.tables().find(&provider));
        if let Some(table) = &written {
            table.note_change();
        }

        let options = session.config_options().extensions.get::<WarperOptions>();
        let mut options = options.cloned().unwrap_or_default();
        if !options.enabled {
            return None;
        }
        let cluster = cluster_of(session);
        // These features share memory between operators, so they need a single process.
        options.key_filters &= cluster.is_none();
        options.replan &= cluster.is_none();
        options.shared_subplans &= cluster.is_none() && HAS_MATERIALIZED_CTES;
        let census = Census::of(statement).ok()?;
        let Census {
            joins,
            has_large_top_k,
            is_recursive,
            ..
        } = census;
        let learn = options.learning && warper.config().learning;
        if !(census.has_choices() || explained.is_some() || learn) {
            return None;
        }
        let mut memory = memory_of(session);
        memory.spills &= options.spill;

        let (mut tables, mut identities, costs) = (Vec::new(), Vec::new(), costs_of(session));
        let outline = Outline::of(statement, |scan| {
            // Start to track a table only if it will be sketched, since its provider is kept alive
            // until then.
            let provider = source_as_provider(&scan.source).ok();
            let table = provider.and_then(|provider| match scan.fetch {
                None if !is_recursive => {
                    warper.tables().track(&provider, &scan.table_name, session)
                }
                _ => warper.tables().find_in(&provider, session.runtime_env()),
            });
            let used = table.as_ref().map(TableUse::new);
            let identity = used.as_ref().map(|used| used.incarnation);
            tables.extend(used);
            let identity =
                identity.unwrap_or_else(|| fingerprint(&(&scan.table_name, session.session_id())));
            identities.push(identity);
            identity
        });
        let outline = outline.ok()?;
        // A plain grouping or top-k over small tables is too cheap to repay even a little planning.
        let is_large = || {
            let scanning = scanning_cost(&tables, &warper.snapshot(), costs);
            scanning.is_some_and(|own| PlanningBudget::for_saving(own).allows(planning_cost(1)))
        };
        let is_planned = joins > 0 || census.has_analytics || census.has_summary && is_large();
        let retry = match session.as_any().is::<SessionState>() {
            _ if !is_planned => Retry::Always,
            // A cluster splits the plan with its sink, which leaves no place for a retry.
            _ if cluster.is_some()
                && matches!(statement, LogicalPlan::Dml(_) | LogicalPlan::Copy(_)) =>
            {
                Retry::Never("it writes, on a cluster".into())
            }
            true => retry_of(statement, &|scan| warper.is_one_shot(scan, session)).ok()?,
            false => Retry::Never("the session is not a SessionState".into()),
        };
        let settings = (
            session.config_options().execution.target_partitions,
            costs.workers() as usize,
            memory.limit,
            options.switches(),
            Arc::as_ptr(&warper.models(session)).addr(),
        );
        let key = fingerprint(&(outline.shape, settings));
        let new_shape = || Shape::new(Outline::text(statement), identities);
        Some(Self {
            planner,
            plan,
            statement,
            session,
            options,
            memory,
            costs,
            joins,
            is_planned,
            has_analytics: census.has_analytics,
            has_large_top_k,
            explain: explained.is_some(),
            learn,
            written,
            retry,
            cluster,
            shape: shape.unwrap_or_else(|| warper.shapes().get_or_add(key, new_shape)),
            tables,
            identity: fingerprint(&(key, outline.literals)),
            switch: None,
        })
    }

    /// Whether the plan can be replaced if it outgrows its estimates.
    pub fn may_switch(&self) -> bool {
        let switches = self.switch.as_ref().map_or(0, |switch| switch.number);
        self.joins > 0 && self.options.replan && self.retry.is_possible() && switches < MAX_SWITCHES
    }

    /// The key under which the statement's run times are recorded. It includes the tables'
    /// versions, since runs on other data say nothing about which plan is faster.
    pub fn timing_key(&self, snapshot: &Snapshot) -> TimingKey {
        let version = |used| snapshot.sketch(used).map(|sketch| sketch.rows() as u64);
        let versions = (self.tables.iter()).map(|used| version(used).unwrap_or(used.changes));
        TimingKey(fingerprint(&(self.identity, Vec::from_iter(versions))))
    }

    /// Whether an expression at or below a join can fail. The `marked` plan is checked too, since a
    /// rewrite may have moved such an expression below a join.
    pub fn relies_on_retry(&self, marked: Option<&LogicalPlan>) -> bool {
        let conditions = self.planner.warper.conditions(self.session);
        let relies = |plan: &LogicalPlan| relies_on_retry(plan, &conditions);
        let rewritten = marked.map(|plan| unmarked(explained(plan).unwrap_or(plan).clone()));
        relies(self.statement)
            || rewritten.is_some_and(|plan| plan.map_or(true, |plan| relies(&plan)))
    }

    /// Whether the statement's scans may be planned a second time. For a table that can be read
    /// only once, such as a queue, even planning a scan may consume rows.
    pub fn may_scan_again(&self) -> bool {
        let warper = &self.planner.warper;
        let one_shot = self.statement.apply_with_subqueries(|node| match node {
            LogicalPlan::TableScan(scan) if warper.is_one_shot(scan, self.session) => {
                Ok(TreeNodeRecursion::Stop)
            }
            _ => Ok(TreeNodeRecursion::Continue),
        });
        matches!(one_shot, Ok(TreeNodeRecursion::Continue))
    }
}

/// The time to read `tables`, unless one of them has no sketch.
pub(super) fn scanning_cost(
    tables: &[TableUse],
    snapshot: &Snapshot,
    costs: CostModel,
) -> Option<f64> {
    let sizes = tables
        .iter()
        .map(|used| Some(snapshot.sketch(used)?.rows()));
    Some(costs.scan(sizes.sum::<Option<f64>>()?))
}

/// The statement that `plan` explains, if it does.
pub(super) fn explained(plan: &LogicalPlan) -> Option<&LogicalPlan> {
    match plan {
        LogicalPlan::Explain(explain) => Some(&explain.plan),
        LogicalPlan::Analyze(analyze) => Some(&analyze.input),
        _ => None,
    }
}
