use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use itertools::Itertools;
use warper_core::TableId;

use super::PlanUse;
use crate::snapshot::Snapshot;

/// A query must have run this often before DataFusion's plan for it is tried.
const RUNS_BEFORE_TRIAL: u32 = 5;
/// DataFusion's plan is not tried if it is estimated to cost this many times ours.
const MAX_TRIAL_LOSS: f64 = 3.0;
/// DataFusion's plan wins if it is this many times faster, and faster by more than the noise.
const MIN_WIN: f64 = 1.2;
const NOISE: Duration = Duration::from_millis(2);
const MAX_QUERIES: usize = 4096;

/// The run times of repeated queries, under our plans and DataFusion's.
#[derive(Default)]
pub(super) struct History(HashMap<u64, Record>);

struct Record {
    tables: Arc<[TableId]>,
    order: String,
    runs: u32,
    ours: Duration,
    stock: Option<Duration>,
}

#[derive(Debug, PartialEq)]
enum Verdict {
    Ours,
    TryStock,
    Stock,
}

impl Record {
    /// The fastest run stands for each plan, since noise only ever adds time.
    fn add(&mut self, stock: bool, elapsed: Duration, gain: f64) -> Verdict {
        if stock {
            self.stock = Some(self.stock.map_or(elapsed, |best| best.min(elapsed)));
        } else {
            (self.runs, self.ours) = (self.runs.saturating_add(1), self.ours.min(elapsed));
        }
        match self.stock {
            Some(stock) if stock.mul_f64(MIN_WIN) + NOISE < self.ours => Verdict::Stock,
            None if self.runs >= RUNS_BEFORE_TRIAL
                && gain < MAX_TRIAL_LOSS
                && self.ours > 2 * NOISE =>
            {
                Verdict::TryStock
            }
            _ => Verdict::Ours,
        }
    }
}

impl History {
    pub fn record(
        &mut self,
        plan: PlanUse,
        elapsed: Duration,
        tables: &Arc<[TableId]>,
        draft: &mut Snapshot,
    ) {
        if self.0.len() >= MAX_QUERIES {
            // Queries that never repeat make room first.
            self.0.retain(|_, record| record.runs > 1);
            if self.0.len() >= MAX_QUERIES / 2 {
                self.0.clear();
                draft.stock_plans = Arc::default();
            }
        }
        let record = self.0.entry(plan.key).or_insert_with(|| Record {
            tables: Arc::clone(tables),
            order: String::new(),
            runs: 0,
            ours: Duration::MAX,
            stock: None,
        });
        let order = plan
            .reorderings
            .iter()
            .map(|change| &change.chosen)
            .join(", ");
        if !plan.stock && order != record.order {
            for change in &plan.reorderings {
                let what = format!(
                    "{} to {}, estimated {:.1} times cheaper",
                    change.written, change.chosen, change.gain
                );
                Arc::make_mut(&mut draft.journal).plan(Arc::clone(tables), "reordered", what);
            }
            (record.order, record.runs, record.ours) = (order, 0, Duration::MAX);
        }

        let gain = plan
            .reorderings
            .iter()
            .map(|change| change.gain)
            .fold(1.0, f64::max);
        let first_trial = plan.stock && record.stock.is_none();
        let verdict = record.add(plan.stock, elapsed, gain);
        if verdict == Verdict::Stock && first_trial {
            let what = format!(
                "DataFusion's plan took {elapsed:.1?}, and Warper's {:.1?}",
                record.ours
            );
            Arc::make_mut(&mut draft.journal).plan(Arc::clone(tables), "reverted", what);
        }
        match (
            verdict == Verdict::Ours,
            draft.stock_plans.contains(&plan.key),
        ) {
            (true, true) => drop(Arc::make_mut(&mut draft.stock_plans).remove(&plan.key)),
            (false, false) => drop(Arc::make_mut(&mut draft.stock_plans).insert(plan.key)),
            _ => {}
        }
    }

    /// Times on other data say nothing of which plan is faster now.
    pub fn forget(&mut self, table: &TableId, draft: &mut Snapshot) {
        for (key, _) in self.0.extract_if(|_, record| record.tables.contains(table)) {
            if draft.stock_plans.contains(&key) {
                Arc::make_mut(&mut draft.stock_plans).remove(&key);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_runs(gain: f64, stock_ms: u64) -> (Vec<bool>, Snapshot) {
        let (mut history, mut draft) = (History::default(), Snapshot::default());
        let tables: Arc<[TableId]> = Arc::new(["t".into()]);
        let plans = (0..8).map(|_| {
            let stock = draft.stock_plans.contains(&7);
            let reorderings = vec![crate::analyse::Reordering {
                written: "(a b)".into(),
                chosen: "(b a)".into(),
                gain,
            }];
            let elapsed = Duration::from_millis(if stock { stock_ms } else { 100 });
            history.record(
                PlanUse {
                    key: 7,
                    stock,
                    reorderings,
                },
                elapsed,
                &tables,
                &mut draft,
            );
            stock
        });
        (plans.collect(), draft)
    }

    #[test]
    fn a_plan_that_proves_slower_is_reverted_for_good() {
        let (stock, draft) = after_runs(1.5, 50);
        assert_eq!(stock, [false, false, false, false, false, true, true, true]);
        assert_eq!(draft.journal.plans.back().unwrap().kind, "reverted");
    }

    #[test]
    fn a_slower_stock_plan_is_tried_once() {
        assert_eq!(
            after_runs(1.5, 150)
                .0
                .iter()
                .filter(|&&stock| stock)
                .count(),
            1
        );
    }

    #[test]
    fn a_stock_plan_that_looks_far_worse_is_never_tried() {
        assert!(!after_runs(50.0, 50).0.contains(&true));
    }
}
