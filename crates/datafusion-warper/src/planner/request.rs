use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::common::config::ExtensionOptions;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use warper_core::fingerprint;

use super::cold::ColdTables;
use super::stock::{is_sorted, marked_root, query_of, stock_planner, stock_statement};
use super::{WarperPlanner, explain};
use crate::bind::{can_fail, relies_on_retry, retry_of};
use crate::cluster::{Cluster, cluster_of};
use crate::compat::HAS_MATERIALIZED_CTES;
use crate::cost::Size;
use crate::fallback::{Fallback, Verdict};
use crate::observe::Run;
use crate::operator::Plan;
use crate::options::WarperOptions;
use crate::physical::{Choices, KeyTests, MIN_TOP_K, Memory, Split, Statement};
use crate::plan::{
    Change, PlanEvent, Report, Retry, RowEstimate, StatisticsNeeded, TimingKey, unmarked,
};
use crate::snapshot::Snapshot;
use crate::stages::{Analysis, Task};
use crate::tables::{Storage, Table};
use crate::warper::{costs_of, memory_of};

/// From this many joins on, their choices take about these nanoseconds for each pair of joins,
/// because each is rebuilt with the columns of those below it.
const MANY_JOINS: usize = 16;
const CHOOSING_PER_PAIR: f64 = 10_000.0;

/// One plan to be made.
pub(super) struct Request<'a> {
    planner: &'a WarperPlanner,
    plan: &'a LogicalPlan,
    /// The plan, or what it explains.
    statement: &'a LogicalPlan,
    session: &'a dyn Session,
    options: WarperOptions,
    memory: Memory,
    joins: usize,
    has_large_top_k: bool,
    explain: bool,
    learn: bool,
    /// The table that the statement changes.
    written: Option<Arc<Table>>,
    pub retry: Retry,
    pub cluster: Option<Arc<dyn Cluster>>,
}

/// What is handed to DataFusion's physical planner.
pub(super) struct Prepared {
    /// The plan with its markers, if it needs any.
    pub plan: Option<LogicalPlan>,
    pub statement: Arc<Statement>,
    pub root: RowEstimate,
}

impl<'a> Request<'a> {
    /// `None` if Warper has nothing to do with the plan.
    pub fn new(
        planner: &'a WarperPlanner,
        plan: &'a LogicalPlan,
        session: &'a dyn Session,
    ) -> Option<Self> {
        let (warper, explained) = (&planner.warper, explain::explained(plan));
        let statement = explained.unwrap_or(plan);
        let written = match statement {
            LogicalPlan::Dml(dml) => source_as_provider(&dml.target).ok(),
            _ => None,
        };
        let written = written.and_then(|provider| warper.tables().find(&provider));
        written.iter().for_each(|table| table.note_change());

        let options = session.config_options().extensions.get::<WarperOptions>();
        let mut options = Some(options.cloned().unwrap_or_default()).filter(|own| own.enabled)?;
        let cluster = cluster_of(session);
        // Both pass rows between nodes through memory.
        options.key_filters &= cluster.is_none();
        options.shared_subplans &= cluster.is_none() && HAS_MATERIALIZED_CTES;
        let (mut joins, mut has_large_top_k) = (0, false);
        let counted = statement.apply_with_subqueries(|node| {
            joins += usize::from(matches!(node, LogicalPlan::Join(_)));
            has_large_top_k |=
                matches!(node, LogicalPlan::Sort(sort) if sort.fetch >= Some(MIN_TOP_K));
            Ok(TreeNodeRecursion::Continue)
        });
        let learn = options.learning && warper.config().learning;
        counted
            .ok()
            .filter(|_| joins > 0 || has_large_top_k || explained.is_some() || learn)?;
        let retry = match session.as_any().is::<SessionState>() {
            _ if joins == 0 => Retry::Always,
            // A cluster splits the plan with its sink, which leaves no place for a retry.
            _ if cluster.is_some()
                && matches!(statement, LogicalPlan::Dml(_) | LogicalPlan::Copy(_)) =>
            {
                Retry::Never("it writes, on a cluster".into())
            }
            true => retry_of(statement, &|scan| warper.is_one_shot(scan, session)).ok()?,
            false => Retry::Never("the session is not a SessionState".into()),
        };
        let mut memory = memory_of(session);
        memory.spills &= options.spill;
        Some(Self {
            planner,
            plan,
            statement,
            session,
            options,
            memory,
            joins,
            has_large_top_k,
            explain: explained.is_some(),
            learn,
            written,
            retry,
            cluster,
        })
    }

    /// A rewrite may have moved what can fail below a join, so the `marked` plan counts too.
    pub fn relies_on_retry(&self, marked: Option<&LogicalPlan>) -> bool {
        let conditions = self.planner.warper.conditions(self.session);
        let relies = |plan: &LogicalPlan| relies_on_retry(plan, &conditions);
        let rewritten =
            marked.map(|plan| unmarked(explain::explained(plan).unwrap_or(plan).clone()));
        relies(self.statement)
            || rewritten.is_some_and(|plan| plan.map_or(true, |plan| relies(&plan)))
    }

    /// Whether the statement's scans may be planned a second time. That can already drain a queue.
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

    /// DataFusion's plan, with our guards if it can be planned with them.
    pub async fn stock_plan(&self) -> Result<Plan> {
        let inner = &self.planner.inner;
        let guarded = || {
            let rules = Arc::new(stock_statement(self.statement, self.session));
            explain::in_place_of(self.plan, marked_root(self.statement.clone(), &rules)?)
        };
        if let (1.., Ok(guarded)) = (self.joins, guarded()) {
            let planned = inner.create_physical_plan(&guarded, self.session).await;
            if planned.is_ok() || !self.may_scan_again() {
                return explain::without_markers(planned?, guarded);
            }
        }
        inner.create_physical_plan(self.plan, self.session).await
    }

    /// `None` after any failure, which leaves the statement to DataFusion.
    pub async fn prepare(&self) -> Option<Prepared> {
        let warper = &self.planner.warper;
        let (mut snapshot, mut cold) = (warper.snapshot(), ColdTables::default());
        if self.joins > 0 || self.explain {
            cold = ColdTables::of(self.statement, self.session, warper, &snapshot).await;
        }
        let mut analysis = self.analyse(&snapshot, &cold, Verdict::Ours)?;
        if warper.request(&analysis.needs, &snapshot, self.session) && self.joins > 0 {
            let most = Duration::from_millis(self.options.sketch_wait_ms);
            let wait = if self.explain {
                most
            } else {
                most.min(cold.worth_waiting(self.joins))
            };
            if warper.wait_for_sketches(&analysis.needs.tables, wait).await {
                snapshot = warper.snapshot();
                analysis = self.analyse(&snapshot, &cold, Verdict::Ours)?;
            }
        }
        let key = (self.joins > 0).then(|| self.timing_key(&analysis.needs, &snapshot));
        let verdict = key.map_or(Verdict::Ours, |key| warper.history().verdict(key));
        if verdict != Verdict::Ours {
            analysis = self.analyse(&snapshot, &cold, verdict)?;
        }

        if self.is_too_cheap_to_choose(&analysis) {
            analysis.plan = None;
        }

        let statement = Arc::new(self.for_the_rules(&analysis, &snapshot, key, verdict));
        let needs_rules =
            analysis.plan.is_some() || self.has_large_top_k || self.joins > 0 || self.explain;
        let marked = || {
            let plan = analysis.plan.unwrap_or_else(|| self.statement.clone());
            explain::in_place_of(self.plan, marked_root(plan, &statement)?)
        };
        Some(Prepared {
            plan: needs_rules.then(marked).transpose().ok()?,
            statement,
            root: analysis.root,
        })
    }

    /// Whether the statement's many joins run in less time than their choices would take. It then
    /// gets no markers, so that the rules leave each join as DataFusion plans it.
    fn is_too_cheap_to_choose(&self, analysis: &Analysis) -> bool {
        let known = analysis.nodes.iter().map(|node| {
            let estimate = node.estimate.filter(|_| !node.blind)?;
            Some(Size::new(estimate, node.width).rows + node.scans.rows)
        });
        let choosing = CHOOSING_PER_PAIR * (self.joins * self.joins) as f64;
        self.joins >= MANY_JOINS
            && !analysis.rewritten
            && !self.memory.is_limited
            && (known.sum::<Option<f64>>())
                .is_some_and(|rows| costs_of(self.session).scan(rows) < choosing)
    }

    /// Why the statement keeps its written order, if it must.
    fn why_as_written(&self, verdict: Verdict) -> Option<&'static str> {
        let may_run_out =
            self.memory.is_limited && !self.memory.spills && self.retry != Retry::Always;
        Some(match verdict {
            Verdict::Reverted => "DataFusion's plan proved faster",
            Verdict::Failed => "Warper's plan failed in an earlier run",
            _ if !self.session.config_options().optimizer.join_reordering => {
                "datafusion.optimizer.join_reordering is false"
            }
            _ if may_run_out => {
                "the pool is finite and joins cannot spill; turn on warper.spill and the disk manager"
            }
            Verdict::Ours => return None,
        })
    }

    fn analyse(
        &self,
        snapshot: &Snapshot,
        cold: &ColdTables,
        verdict: Verdict,
    ) -> Option<Analysis> {
        let warper = &self.planner.warper;
        let why_no_sketch = |table: &Table| match warper.config().sketches {
            false => "sketches are switched off",
            true if warper.may_sketch(table) => {
                "it is being made or cannot be read; Warper::prepare waits for it"
            }
            true => "Warper may not read it until allow_scans says so",
        };
        let task = Task {
            wants_rows: self.joins > 0 || self.explain,
            rewrite: (self.joins > 0 && self.why_as_written(verdict).is_none())
                .then_some(&self.options),
            retry: &self.retry,
            table_rows: Some(&cold.rows),
            explain: self.explain.then_some(&why_no_sketch),
        };
        let analyse = || warper.analyse(self.statement, self.session, snapshot, task);
        let mut analysis = catch_unwind(AssertUnwindSafe(analyse)).ok()?.ok()?;
        (analysis.needs.table_rows).extend(cold.whole_rows.iter().cloned());
        Some(analysis)
    }

    /// Times on other data say nothing of which plan is faster now, so the key follows the data.
    fn timing_key(&self, needs: &StatisticsNeeded, snapshot: &Snapshot) -> TimingKey {
        let tables = needs.tables.iter().map(|used| {
            let version = snapshot
                .sketch(used)
                .map_or(used.changes, |sketch| sketch.rows() as u64);
            (used.incarnation, version)
        });
        let partitions = self.session.config_options().execution.target_partitions;
        let switches = self.options.entries().into_iter().map(|entry| entry.value);
        let workers = costs_of(self.session).workers() as usize;
        let settings = (
            partitions,
            workers,
            self.memory.limit,
            Vec::from_iter(switches),
        );
        TimingKey(fingerprint(&(
            self.statement,
            Vec::from_iter(tables),
            settings,
            Arc::as_ptr(&self.planner.warper.models(self.session)).addr(),
        )))
    }

    fn for_the_rules(
        &self,
        analysis: &Analysis,
        snapshot: &Snapshot,
        key: Option<TimingKey>,
        verdict: Verdict,
    ) -> Statement {
        let (ours, failed) = (verdict == Verdict::Ours, verdict == Verdict::Failed);
        let choices = Choices {
            side: ours && self.options.build_side,
            algorithm: ours && self.options.join_type,
            similarity_join: !failed && self.options.join_type,
            range_join: ours && self.options.range_join,
            batch_top_k: !failed && self.options.batch_top_k,
            may_prune_less: self.has_large_top_k
                && !can_fail(
                    self.statement,
                    &self.planner.warper.conditions(self.session),
                ),
            memory: ours,
            key_tests: match self.planner.warper.has_unread_table(&analysis.needs.tables) {
                _ if !(ours && self.options.key_filters) => KeyTests::Never,
                _ if self.is_too_cheap_to_choose(analysis) => KeyTests::Never,
                true if self.learn => KeyTests::OnceCounted,
                _ => KeyTests::Always,
            },
        };
        let memory = Memory {
            spills: self.memory.spills && !failed,
            ..self.memory
        };
        let run = self.learn.then(|| self.run(analysis));
        let fallback =
            key.and_then(|key| self.fallback(key, analysis, (choices, memory), run.clone()));
        Statement {
            choices,
            costs: costs_of(self.session),
            memory,
            retry: self.retry.clone(),
            fallback: fallback.map(Arc::new),
            rewritten: analysis.rewritten,
            sorted: is_sorted(self.statement),
            vectors: Arc::clone(&snapshot.vectors),
            run,
            explain: self
                .explain
                .then(|| (analysis.root.clone(), self.reasons(analysis, verdict))),
            split: self.cluster.as_ref().map(|_| Split::of(self.plan)),
            sends_rows_early: false.into(),
        }
    }

    fn run(&self, analysis: &Analysis) -> Arc<Run> {
        let (warper, tables) = (&self.planner.warper, &analysis.needs.tables);
        let inbox = warper.inbox();
        let outline = Report {
            tables: tables.clone(),
            table_rows: analysis.needs.table_rows.clone(),
            has_unread_table: warper.has_unread_table(tables),
            ..Report::default()
        };
        let ids = fingerprint(&Vec::from_iter(tables.iter().map(|used| used.incarnation)));
        let run = Run::new(outline, self.written.clone(), move |report| {
            inbox.report(report)
        });
        for change in analysis.changes.iter().filter(|_| !self.explain) {
            run.tell(PlanEvent {
                kind: change.kind.names().1,
                detail: describe(change),
                identity: fingerprint(&(ids, &change.written, &change.chosen)),
            });
        }
        run
    }

    fn fallback(
        &self,
        key: TimingKey,
        analysis: &Analysis,
        ours: (Choices, Memory),
        run: Option<Arc<Run>>,
    ) -> Option<Fallback> {
        let session = self.session.as_any().downcast_ref::<SessionState>();
        let (warper, session) = (
            &self.planner.warper,
            session.filter(|_| self.retry.is_possible())?,
        );
        let query = query_of(self.statement)?;
        // A trial that loses has read its tables for nothing, and those of the app may be metered.
        let mut tables = analysis.needs.tables.iter().map(|used| &used.table);
        let may_reread =
            tables.all(|table| table.storage != Storage::Unknown || warper.may_sketch(table));
        Some(Fallback {
            plan: Box::new(stock_planner(query, session, &self.planner.inner, ours)),
            history: Arc::clone(warper.history()),
            key,
            may_try: self.learn
                && !self.explain
                && may_reread
                && std::ptr::eq(query, self.statement)
                && analysis
                    .changes
                    .iter()
                    .all(|change| change.gain < MAX_TRIAL_LOSS),
            run,
            cluster: self.cluster.clone(),
        })
    }

    /// What `EXPLAIN` says of the whole statement.
    fn reasons(&self, analysis: &Analysis, verdict: Verdict) -> Vec<String> {
        let changes = analysis.changes.iter();
        let mut reasons: Vec<_> = changes
            .map(|change| format!("{}=[{}]", change.kind.names().0, describe(change)))
            .collect();
        let switches = [
            (self.options.join_order, "order", "join_order"),
            (
                self.options.outer_join_order,
                "outer joins",
                "outer_join_order",
            ),
            (self.options.build_side, "sides", "build_side"),
            (self.options.join_type, "algorithms", "join_type"),
        ];
        let off = switches
            .into_iter()
            .filter(|(on, ..)| !on && self.joins > 0);
        reasons.extend(
            off.map(|(_, what, name)| {
                format!("kept=[DataFusion's {what}: warper.{name} is false]")
            }),
        );
        if self.is_too_cheap_to_choose(analysis) {
            reasons.push(
                "kept=[DataFusion's plan: its joins take less time than their choices would]"
                    .into(),
            );
        }
        match self.why_as_written(verdict) {
            Some(why) if self.joins > 0 => {
                reasons.push(format!("kept=[DataFusion's order: {why}]"))
            }
            None if self.joins > 1 && reasons.is_empty() => {
                reasons.push("order=[as written: no order that is allowed and has estimates is clearly cheaper]".into());
            }
            _ => {}
        }
        reasons
    }
}

/// DataFusion's plan is not tried if it is estimated to cost this many times ours.
const MAX_TRIAL_LOSS: f64 = 3.0;

fn describe(change: &Change) -> String {
    let Change {
        written,
        chosen,
        gain,
        ..
    } = change;
    format!("{written} to {chosen}, estimated {gain:.1} times cheaper")
}
