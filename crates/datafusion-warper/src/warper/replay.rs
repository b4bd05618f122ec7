//! What a simulation needs to take a Warper through a workload, on a clock of its own.

use std::cell::LazyCell;
use std::sync::Arc;
use std::time::Duration;

use datafusion::catalog::Session;
use datafusion::logical_expr::LogicalPlan;
use foldhash::HashMap;
use itertools::Itertools;
use warper_core::{
    Annotator, Estimate, Estimator, Query, RelationSet, Subplans, TableId, owned_subplans,
};

use super::Warper;
use crate::bind::named_plainly;
use crate::error::Result;
use crate::options::WarperOptions;
use crate::plan::{NodeRows, Report};
use crate::simulation::Spent;
use crate::snapshot::Snapshot;
use crate::stages::Task;

/// # For simulations and tests
///
/// An app needs none of these methods. See [`simulation`](crate::simulation).
impl Warper {
    /// Moves a [manual clock](super::WarperBuilder::manual_clock) on, and does one round of the
    /// background work that is then due, within its budgets. Says what all rounds have spent.
    pub async fn advance(&self, time: Duration) -> Result<Spent> {
        self.0.clock.advance(time);
        self.inbox().ask_for_round();
        self.in_background(|worker| worker.spent()).await
    }

    /// Learns from `plan` as if it had run. `counts` gives the rows of each input and output of its
    /// joins, and sees tables as an app's own [`Estimator`] does.
    pub fn observe(
        &self,
        session: &dyn Session,
        plan: &LogicalPlan,
        counts: &dyn Annotator,
    ) -> Result<()> {
        let mut report = self.report_of(session, plan)?;
        let queries = report.nodes.iter().flat_map(|node| &node.subplan);
        let queries: Vec<_> = queries
            .map(|subplan| named_plainly(subplan.to_query()))
            .collect();
        (report.nodes.iter_mut().zip(counts.count(&queries)))
            .for_each(|(node, rows)| node.rows = rows);
        self.inbox().report(report);
        Ok(())
    }

    /// A frozen copy of Warper's sketches and models, which knows tables by their registered names.
    /// It does not change as Warper learns more, and uses no observed count.
    pub fn estimator(&self) -> Arc<dyn Estimator> {
        let tables = self
            .tables()
            .all()
            .into_iter()
            .filter(|table| !table.is_dropped());
        Arc::new(Frozen {
            snapshot: self.snapshot(),
            ids: tables
                .map(|table| (table.name().into(), table.id.clone()))
                .collect(),
        })
    }

    /// The sub-plans that a run of `plan` would report, without their counts.
    pub(super) fn report_of(&self, session: &dyn Session, plan: &LogicalPlan) -> Result<Report> {
        let (snapshot, options) = (self.snapshot(), WarperOptions::default());
        let task = Task {
            rewrite: Some(&options),
            ..Task::ESTIMATE
        };
        let analysis = self.analyse(plan, session, &snapshot, task)?;
        self.request(&analysis.needs, &snapshot, session);
        let nodes = analysis.nodes.into_iter().chain([analysis.root]);
        let nodes = nodes
            .filter(|node| node.subplan.is_some())
            .unique_by(|node| node.key);
        Ok(Report {
            has_unread_table: self.has_unread_table(&analysis.needs.tables),
            table_rows: analysis.needs.table_rows,
            tables: analysis.needs.tables,
            nodes: nodes.map(|node| NodeRows::uncounted(&node)).collect(),
            events: Vec::new(),
        })
    }
}

struct Frozen {
    snapshot: Arc<Snapshot>,
    ids: HashMap<TableId, TableId>,
}

impl Estimator for Frozen {
    fn estimate(&self, query: &Query) -> Option<Estimate> {
        self.subplans(query)(query.all())
    }

    /// Estimates of sub-plans share their work, as they do when a query is planned.
    fn subplans<'a>(&'a self, query: &'a Query) -> Subplans<'a> {
        let (mut query, mut known) = (query.clone(), RelationSet::EMPTY);
        for (at, relation) in query.relations.iter_mut().enumerate() {
            if let Some(id) = self.ids.get(&relation.table) {
                relation.table = id.clone();
                known |= RelationSet::of(at);
            }
        }
        let mut sketched = owned_subplans(&*self.snapshot, query.clone());
        let mut counted = LazyCell::new(|| owned_subplans(&*self.snapshot.feedback, query));
        Box::new(move |relations| {
            if !known.covers(relations) {
                return None;
            }
            sketched(relations).or_else(|| counted(relations))
        })
    }
}
