//! Turns the planner's decisions into the `Statement` that the physical rules read.

use std::sync::Arc;

use datafusion::execution::SessionState;
use itertools::Itertools;
use warper_core::fingerprint;

use super::admit::{Request, scanning_cost};
use super::again::{Replanner, is_sorted, query_of};
use super::decide::Decisions;
use super::explain::describe;
use crate::bind::can_fail;
use crate::cost::planning_cost;
use crate::fallback::{Effort, Fallback, Terms, Verdict};
use crate::observe::Run;
use crate::physical::{Choices, KeyTests, Memory, Split, Statement};
use crate::plan::{ChangeKind, PlanEvent, Report};
use crate::simulation::ForcedSwitch;
use crate::stages::Analysis;
use crate::tables::Storage;

/// DataFusion's plan gets no trial run if it is estimated to cost this many times as much as
/// Warper's.
const MAX_TRIAL_LOSS: f64 = 3.0;

/// A running plan may do unexpected work for this many times as long as planning takes, before it
/// is planned again. So planning again adds little, even if it finds no better plan.
const GRACE_PER_PLANNING: f64 = 2.0;

impl Request<'_> {
    pub fn instructions(&self, decisions: &Decisions) -> Statement {
        let (analysis, verdict) = (decisions.analysis.as_ref(), decisions.verdict);
        let (ours, failed) = (verdict == Verdict::Ours, verdict == Verdict::Failed);
        let has_unread_table =
            |own: &Analysis| self.planner.warper.has_unread_table(&own.needs.tables);
        let choices = Choices {
            side: ours && self.options.build_side,
            algorithm: ours && self.options.join_type,
            similarity_join: !failed && self.options.join_type,
            range_join: ours && self.options.range_join,
            windows: !failed && self.options.windows,
            batch_top_k: !failed && self.options.batch_top_k,
            may_prune_less: self.has_large_top_k
                && !can_fail(
                    self.statement,
                    &self.planner.warper.conditions(self.session),
                ),
            memory: ours,
            key_tests: match analysis {
                None => KeyTests::Never,
                Some(_) if !(ours && self.options.key_filters) => KeyTests::Never,
                Some(own) if self.learn && decisions.counts.is_none() && has_unread_table(own) => {
                    KeyTests::OnceCounted
                }
                Some(_) => KeyTests::Always,
            },
        };
        let memory = Memory {
            spills: self.memory.spills && !failed,
            ..self.memory
        };
        let run = (self.learn || self.may_switch()).then(|| self.run(analysis));
        let explained = if self.explain { analysis } else { None };
        Statement {
            choices,
            costs: self.costs,
            memory,
            retry: self.retry.clone(),
            fallback: (self.fallback(decisions, (choices, memory), run.clone())).map(Arc::new),
            rewritten: analysis.is_some_and(|analysis| analysis.rewritten),
            sorted: is_sorted(self.statement),
            vectors: Arc::clone(&decisions.snapshot.vectors),
            run,
            explain: explained.map(|own| (own.root.clone(), self.reasons(own, decisions))),
            split: self.cluster.as_ref().map(|_| Split::of(self.plan)),
            sends_rows_early: false.into(),
        }
    }

    fn run(&self, analysis: Option<&Analysis>) -> Arc<Run> {
        let warper = &self.planner.warper;
        let tables = analysis.map_or(&self.tables, |analysis| &analysis.needs.tables);
        let outline = Report {
            tables: tables.clone(),
            table_rows: (analysis.map(|own| own.needs.table_rows.clone())).unwrap_or_default(),
            has_unread_table: analysis.is_some() && warper.has_unread_table(tables),
            ..Report::default()
        };
        let inbox = (self.learn && analysis.is_some()).then(|| warper.inbox());
        // A replacement plan continues the run of the plan that it replaces, so the shape does not
        // count it as another run.
        let shape = self.switch.is_none().then(|| Arc::clone(&self.shape));
        let run = Run::new(outline, self.written.clone(), shape, move |report| {
            if let Some(inbox) = &inbox {
                inbox.report(report);
            }
        });
        if self.explain {
            return run;
        }
        for change in analysis.iter().flat_map(|analysis| &analysis.changes) {
            let ids = Vec::from_iter(tables.iter().map(|used| used.incarnation));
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
        decisions: &Decisions,
        ours: (Choices, Memory),
        run: Option<Arc<Run>>,
    ) -> Option<Fallback> {
        if !self.is_planned || !self.retry.is_possible() {
            return None;
        }
        let session = self.session.as_any().downcast_ref::<SessionState>()?;
        let (warper, query) = (&self.planner.warper, query_of(self.statement)?);
        let analysis = decisions.analysis.as_ref();
        let changes = || analysis.into_iter().flat_map(|analysis| &analysis.changes);
        // A trial that loses has read its tables for nothing. Reading a table of the app's own
        // provider may cost money, so that needs the app's permission.
        let mut tables = self.tables.iter().map(|used| &used.table);
        let may_try = self.learn
            && !self.explain
            && self.switch.is_none()
            && std::ptr::eq(query, self.statement)
            && changes().all(|change| change.gain < MAX_TRIAL_LOSS)
            && tables.all(|table| table.storage != Storage::Unknown || warper.may_sketch(table));
        let kinds = changes()
            .map(|change| change.kind.names().1)
            .unique()
            .join(", ");
        Some(Fallback {
            plans: Box::new(Replanner::new(self, query, session, decisions, ours)),
            history: Arc::clone(warper.history()),
            key: decisions.key,
            shape: Arc::clone(&self.shape),
            effort: self.effort(decisions),
            may_try,
            uses_cache: self.options.cache && warper.cache().is_some(),
            allowance: self.allowance(decisions),
            changes: if kinds.is_empty() {
                "with its own joins".into()
            } else {
                kinds
            },
            run,
            cluster: self.cluster.clone(),
        })
    }

    fn effort(&self, decisions: &Decisions) -> Effort {
        let Some(analysis) = &decisions.analysis else {
            return Effort::Spared;
        };
        let (sizes, changes) = (&analysis.sizes, &analysis.changes);
        let gain = changes.iter().map(|change| change.gain).fold(1.0, f64::max);
        let mut saved_elsewhere = sizes.saved_below_joins(self.costs);
        // Only a new order saves nothing but the work of joins. Any other change may save about as
        // much as it costs to read the tables.
        if changes.iter().any(|own| own.kind != ChangeKind::Order) {
            saved_elsewhere +=
                scanning_cost(&self.tables, &decisions.snapshot, self.costs).unwrap_or(0.0);
        }
        match sizes.joining(self.costs) {
            Some(work) if decisions.counts.is_none() && decisions.verdict == Verdict::Ours => {
                Effort::Full {
                    stock_work: work * gain + saved_elsewhere,
                    scanning: self.costs.scan(sizes.scanned_rows),
                }
            }
            _ => Effort::Unusual,
        }
    }

    fn allowance(&self, decisions: &Decisions) -> Option<Terms> {
        if !self.may_switch() || decisions.verdict != Verdict::Ours {
            return None;
        }
        // The cost of starting again: a new plan would read the tables a second time, and may need
        // sketches first.
        let starting_again = match &decisions.analysis {
            Some(analysis) => {
                let is_unseen = |used| !decisions.snapshot.knows(used);
                let is_cold = analysis.needs.tables.iter().any(is_unseen);
                let sketching = if is_cold {
                    decisions.cold.sketching_cost(self.costs)
                } else {
                    0.0
                };
                self.costs.scan(analysis.sizes.scanned_rows) + sketching
            }
            None => self.shape.scanning(),
        };
        let has_own_model = self.planner.warper.models(self.session).are_set();
        let forced = self.session.config().get_extension::<ForcedSwitch>();
        Some(Terms {
            costs: self.costs,
            grace: GRACE_PER_PLANNING * planning_cost(self.joins) + starting_again,
            trusts_estimates: !has_own_model || decisions.counts.is_some(),
            forced_after: forced.map(|forced| forced.after_rows),
        })
    }
}
