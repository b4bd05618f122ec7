use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, WriteOp};
use warper_core::fingerprint;

use super::WarperPlanner;
use super::admit::{MAX_SWITCHES, Request, Switch};
use super::decide::Decisions;
use crate::cluster::cluster_of;
use crate::compat::declared_cte;
use crate::fallback::{OtherPlans, Purpose, Replacement, Retrying};
use crate::observe::Estimated;
use crate::operator::{JoinView, Plan, Wrapper};
use crate::options::WarperOptions;
use crate::physical::{Choices, Memory, Split, Statement, with_stand_ins};
use crate::plan::{Counts, Progress, Retry, marked, unmarked};
use crate::rewrite::map_inputs;
use crate::shapes::Shape;
use crate::simulation::ForcedSwitch;
use crate::stages::Task;
use crate::warper::{costs_of, memory_of};

/// A running plan is replaced only if its remaining work costs this many times as much as a new
/// plan. The margin is wide, since both costs come from estimates that have just proved wrong.
const MIN_SWITCH_GAIN: f64 = 1.5;

/// The query of `statement`: the statement itself, or the input of an `INSERT` or a `COPY`. Other
/// statements that change a table, such as `DELETE`, hand their input to the table's provider, and
/// give `None`.
pub(super) fn query_of(statement: &LogicalPlan) -> Option<&LogicalPlan> {
    match statement {
        LogicalPlan::Dml(dml) => matches!(dml.op, WriteOp::Insert(_)).then_some(&dml.input),
        LogicalPlan::Copy(copy) => Some(&copy.input),
        query => Some(query),
    }
}

/// Puts a marker on the query of `plan`, which carries `statement` to the physical rules.
pub(super) fn marked_root(plan: LogicalPlan, statement: &Arc<Statement>) -> Result<LogicalPlan> {
    let mark = |query: &LogicalPlan| marked(query.clone(), Arc::clone(statement));
    match query_of(&plan) {
        None => Ok(plan),
        Some(query) if std::ptr::eq(query, &plan) => mark(query),
        Some(_) => Ok(map_inputs(&plan, |query| mark(query).map(Some))?.unwrap_or(plan)),
    }
}

/// Whether the query orders its result with an `ORDER BY`.
pub(super) fn is_sorted(mut query: &LogicalPlan) -> bool {
    loop {
        query = match (query, &query.inputs()[..]) {
            (LogicalPlan::Sort(_), _) => return true,
            (LogicalPlan::Aggregate(_), _) => return false,
            (_, [_, rest]) if declared_cte(query).is_some() => rest,
            (_, [input]) => input,
            _ => return false,
        }
    }
}

/// A `Statement` that tells the physical rules to add only their guards to DataFusion's plan of
/// `query`.
pub(super) fn stock_statement(query: &LogicalPlan, session: &dyn Session) -> Statement {
    Statement {
        choices: Choices::default(),
        costs: costs_of(session),
        memory: Memory {
            spills: false,
            ..memory_of(session)
        },
        retry: Retry::BeforeFirstRow,
        fallback: None,
        rewritten: false,
        sorted: is_sorted(query),
        vectors: Arc::default(),
        run: None,
        explain: None,
        split: cluster_of(session).map(|_| Split::default()),
        sends_rows_early: false.into(),
    }
}

/// Plans a running query again. It starts from the same optimized logical plan as the running plan
/// did, so `now()` has the same value.
pub(super) struct Replanner {
    planner: WarperPlanner,
    session: SessionState,
    query: LogicalPlan,
    /// The marked query that the running plan was made from, if it was rewritten.
    rewritten: Option<LogicalPlan>,
    ours: (Choices, Memory),
    shape: Arc<Shape>,
    explain: bool,
    /// What the plans before the running one have shown.
    earlier: Switch,
}

impl Replanner {
    pub fn new(
        request: &Request,
        query: &LogicalPlan,
        session: &SessionState,
        decisions: &Decisions,
        ours: (Choices, Memory),
    ) -> Self {
        let analysis = decisions.analysis.as_ref();
        let rewritten = analysis.filter(|analysis| analysis.rewritten);
        let rewritten = rewritten.and_then(|analysis| query_of(analysis.plan.as_ref()?).cloned());
        let switch = request.switch.as_ref();
        Self {
            planner: request.planner.clone(),
            session: session.clone(),
            query: query.clone(),
            earlier: Switch {
                number: switch.map_or(0, |switch| switch.number),
                counts: decisions.counts.clone().unwrap_or_default(),
                has_left_stock: switch.is_some_and(|switch| switch.has_left_stock),
                work: switch.map_or(0.0, |switch| switch.work),
            },
            rewritten,
            ours,
            shape: Arc::clone(&request.shape),
            explain: request.explain,
        }
    }

    /// The total cost of the running plan's joins, estimated again with the counts so far.
    fn running_cost(
        &self,
        request: &Request,
        decisions: &Decisions,
        progress: &Progress,
    ) -> Option<f64> {
        let running = match &self.rewritten {
            Some(rewritten) => &unmarked(rewritten.clone()).ok()?,
            None => &self.query,
        };
        let task = Task {
            table_rows: Some(&decisions.cold.rows),
            counts: decisions.counts.as_deref(),
            ..Task::ESTIMATE
        };
        let warper = &self.planner.warper;
        let analysis = warper.analyse(running, &self.session, &decisions.snapshot, task);
        (analysis.ok()?.sizes).joining_on(request.costs, &progress.build_sides)
    }
}

#[async_trait]
impl OtherPlans for Replanner {
    async fn stock(&self, purpose: Purpose) -> Result<Plan> {
        let mut statement = stock_statement(&self.query, &self.session);
        if purpose == Purpose::Trial {
            statement.choices.similarity_join = self.ours.0.similarity_join;
            statement.memory = self.ours.1;
        }
        let plan = marked(self.query.clone(), Arc::new(statement))?;
        let mut session = self.session.clone();
        if let Some(options) = session
            .config_mut()
            .options_mut()
            .extensions
            .get_mut::<WarperOptions>()
        {
            options.cache &= purpose == Purpose::Trial;
        }
        with_stand_ins(
            self.planner
                .inner
                .create_physical_plan(&plan, &session)
                .await?,
        )
    }

    #[tracing::instrument(name = "warper.replan", level = "debug", skip_all)]
    async fn better(&self, running: &Plan, progress: Progress) -> Option<Replacement> {
        let mut counts = Counts::clone(&self.earlier.counts);
        counts.add(&progress.counts);
        let (counts, number) = (Arc::new(counts), self.earlier.number + 1);
        let has_left_stock = self.earlier.has_left_stock || self.rewritten.is_none();
        let shape = Some(Arc::clone(&self.shape));
        let mut request = Request::admit(&self.planner, &self.query, &self.session, shape)?;
        request.explain = self.explain;
        request.switch = Some(Switch {
            number,
            counts: Arc::clone(&counts),
            has_left_stock,
            work: progress.work,
        });
        let decisions = request.decide().await?;
        let is_forced = self
            .session
            .config()
            .get_extension::<ForcedSwitch>()
            .is_some();
        let mut why = "a test asked for it".to_owned();
        if !is_forced {
            let (sizes, done) = (&decisions.analysis.as_ref()?.sizes, progress.work);
            // Remote files and costly filters take far longer to scan than the cost model knows.
            let measured = progress.surprised_after.as_nanos() as f64;
            let scanning = request.costs.scan(sizes.scanned_rows).max(measured);
            let new = scanning + sizes.joining(request.costs)?;
            // Assume that the running plan is at most halfway, even if it has outrun the new
            // estimates too.
            let all = self.running_cost(&request, &decisions, &progress);
            let rest = all.map_or(done, |all| done.max(all - done));
            if rest < MIN_SWITCH_GAIN * new {
                return None;
            }
            why = format!(
                "its joins outgrew their estimates, and the rest was estimated at {:.1} times a new plan",
                rest / new
            );
        }
        // Two of Warper's plans have outgrown their estimates, so DataFusion's plan is a better bet
        // than a third.
        let plan = if number == MAX_SWITCHES && !has_left_stock {
            why += "; DataFusion's plan took over";
            self.stock(Purpose::Trial).await.ok()?
        } else {
            request.physical_plan(Some(decisions)).await.ok()??
        };
        (is_forced || operators(&plan) != operators(running)).then_some(Replacement {
            plan,
            counts,
            why,
        })
    }
}

/// A hash of a plan's operators and its joins' keys. It leaves out the counters and the fallback
/// node, and all state that changes as the plan runs.
#[recursive::recursive]
fn operators(node: &Plan) -> u64 {
    let inputs = Vec::from_iter(node.children().into_iter().map(operators));
    if Estimated::of(node.as_ref()).is_some() || Retrying::of(node.as_ref()).is_some() {
        return inputs[0];
    }
    let join = JoinView::of(node.as_ref()).map(|join| (join.join_type, join.algorithm, join.on));
    fingerprint(&(node.name(), join, inputs))
}
