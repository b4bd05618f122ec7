use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::datasource::source_as_provider;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;

use crate::analyse::Analysis;
use crate::describe::may_fail_in_another_plan;
use crate::learn::{PlanUse, RunHeader};
use crate::physical::{Planning, is_nested, with_planning};
use crate::snapshot::Snapshot;
use crate::tables::Table;
use crate::warper::Task;
use crate::{Decision, Warper, WarperOptions};

/// Orders a query's joins, and leaves its estimates for the physical rules.
#[derive(Debug)]
pub(crate) struct WarperPlanner {
    pub warper: Warper,
    pub inner: Arc<dyn QueryPlanner + Send + Sync>,
}

#[async_trait]
impl QueryPlanner for WarperPlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let options = session.config_options().extensions.get::<WarperOptions>();
        let request = Request::new(
            plan,
            session,
            &self.warper,
            options.cloned().unwrap_or_default(),
        );
        if let Some((rewritten, planning)) = request.prepare().await {
            let planned = self
                .plan(rewritten.as_ref().unwrap_or(plan), Some(planning), session)
                .await;
            if planned.is_ok() || !request.has_joins {
                return planned;
            }
            let stock = self.plan(plan, None, session).await?;
            tracing::warn!("Warper could not plan a query, which DataFusion has planned alone");
            planned.inspect_err(|error| tracing::debug!(%error)).ok();
            return Ok(stock);
        }
        self.plan(plan, None, session).await
    }
}

impl WarperPlanner {
    async fn plan(
        &self,
        plan: &LogicalPlan,
        planning: Option<Planning>,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        with_planning(planning, self.inner.create_physical_plan(plan, session)).await
    }
}

/// One plan to be made.
struct Request<'a> {
    plan: &'a LogicalPlan,
    /// The plan, or what it explains.
    query: &'a LogicalPlan,
    session: &'a dyn Session,
    warper: &'a Warper,
    options: WarperOptions,
    has_joins: bool,
    explain: bool,
    learn: bool,
}

impl<'a> Request<'a> {
    fn new(
        plan: &'a LogicalPlan,
        session: &'a dyn Session,
        warper: &'a Warper,
        options: WarperOptions,
    ) -> Self {
        let (query, explain) = match plan {
            LogicalPlan::Explain(explain) => (explain.plan.as_ref(), true),
            LogicalPlan::Analyze(analyze) => (analyze.input.as_ref(), true),
            _ => (plan, false),
        };
        let has_joins = query.apply_with_subqueries(|node| match node {
            LogicalPlan::Join(_) => Ok(TreeNodeRecursion::Stop),
            _ => Ok(TreeNodeRecursion::Continue),
        });
        Self {
            plan,
            query,
            session,
            warper,
            has_joins: matches!(has_joins, Ok(TreeNodeRecursion::Stop)),
            explain,
            learn: options.learning && warper.config().learning && !is_nested(),
            options,
        }
    }

    /// The plan with its joins reordered, and the notes for the rules. `None` leaves the query
    /// to DataFusion, which is also the answer to any failure here.
    async fn prepare(&self) -> Option<(Option<LogicalPlan>, Planning)> {
        let written = self.written_table();
        written.iter().for_each(|table| table.note_change());
        if !self.options.enabled || !(self.has_joins || self.explain || self.learn) {
            return None;
        }
        let allowed = &self.warper.config().allowed_functions;
        let fixed = self.has_joins && may_fail_in_another_plan(self.query, allowed).ok()?;
        let reorder = !fixed
            && self.options.join_order
            && self.session.config_options().optimizer.join_reordering;
        let mut snapshot = self.warper.snapshot();
        let mut analysis = self.analyse(self.query, &snapshot, Decision::JoinOrder, reorder)?;
        if self
            .warper
            .request(&analysis.found, &snapshot, self.session)
            && self.has_joins
        {
            let most = Duration::from_millis(self.options.sketch_wait_ms);
            self.warper
                .wait_for_sketches(&analysis.found.tables, most)
                .await;
            snapshot = self.warper.snapshot();
            analysis = self.analyse(self.query, &snapshot, Decision::JoinOrder, reorder)?;
        }

        let key = analysis.root.note.key.or(analysis
            .root
            .landmarks
            .last()
            .and_then(|top| top.output.key));
        let key = key.filter(|_| self.has_joins && !self.explain && !fixed);
        let stock = self.learn && key.is_some_and(|key| snapshot.stock_plans.contains(&key));
        if stock {
            analysis = self.analyse(self.query, &snapshot, Decision::JoinOrder, false)?;
        }
        self.add_overrides(&mut analysis, &snapshot)?;

        let Analysis { root, found } = analysis;
        let run = self.learn.then(|| RunHeader {
            inbox: self.warper.inbox(),
            tables: found.tables,
            written,
            plan: key.map(|key| PlanUse {
                key,
                stock,
                reorderings: found.reorderings,
            }),
        });
        let planning = Planning {
            landmarks: root.landmarks,
            root: root.note,
            choose_build_side: self.options.build_side && !stock && !fixed,
            choose_join_type: self.options.join_type && !stock && !fixed,
            choose_similarity_join: self.options.join_type && !stock,
            memory_limit: match self.session.runtime_env().memory_pool.memory_limit() {
                MemoryLimit::Finite(bytes) if self.options.spill => Some(bytes),
                _ => None,
            },
            spill_only_if_forced: fixed,
            vectors: Arc::clone(&snapshot.vectors),
            explain: self.explain,
            run: run.map(Arc::new),
        };
        Some((
            root.rewritten.and_then(|query| self.around(query)),
            planning,
        ))
    }

    fn analyse(
        &self,
        plan: &LogicalPlan,
        snapshot: &Snapshot,
        decision: Decision,
        reorder: bool,
    ) -> Option<Analysis> {
        let task = Task {
            decision: Some(decision),
            estimate: self.has_joins || self.explain,
            reorder,
        };
        let analyse = || self.warper.analyse(plan, self.session, snapshot, task);
        match catch_unwind(AssertUnwindSafe(analyse)) {
            Ok(Ok(analysis)) => return Some(analysis),
            Ok(Err(error)) => tracing::debug!(%error, "cannot analyse a query"),
            Err(_) => {
                tracing::warn!("Warper panicked on a query, which DataFusion now plans alone")
            }
        }
        None
    }

    /// If the app gave some decisions their own models, estimates the ordered plan once for each.
    fn add_overrides(&self, analysis: &mut Analysis, snapshot: &Snapshot) -> Option<()> {
        if self.warper.config().overrides.is_empty() {
            return Some(());
        }
        let root = &mut analysis.root;
        for decision in [Decision::BuildSide, Decision::JoinType, Decision::Spill] {
            let plan = root.rewritten.as_ref().unwrap_or(self.query);
            let other = self
                .analyse(plan, snapshot, decision, false)?
                .root
                .landmarks;
            let notes = root
                .landmarks
                .iter_mut()
                .flat_map(|landmark| landmark.notes_mut());
            for (note, own) in notes.zip(other.iter().flat_map(|landmark| landmark.notes())) {
                note.overrides.push((decision, own.estimate));
            }
        }
        Some(())
    }

    /// A rewritten query, inside the `EXPLAIN` that the original was in.
    fn around(&self, query: LogicalPlan) -> Option<LogicalPlan> {
        if !self.explain {
            return Some(query);
        }
        let plan = self
            .plan
            .clone()
            .map_children(|_| Ok(Transformed::yes(query.clone())));
        Some(plan.ok()?.data)
    }

    fn written_table(&self) -> Option<Arc<Table>> {
        let LogicalPlan::Dml(statement) = self.query else {
            return None;
        };
        self.warper
            .tables()
            .find(&source_as_provider(&statement.target).ok()?)
    }
}
