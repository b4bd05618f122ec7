//! The cost of all the joins of a plan. It uses the formulas that count the work of a running plan,
//! so the two can be compared.

use foldhash::HashSet;

use super::{CostModel, JoinWork, Size};
use crate::plan::{AnnotatedNode, RowEstimate, RowKey, Scans};

/// The sizes of a plan's scans and joins.
#[derive(Debug, Default)]
pub(crate) struct PlanSizes {
    pub scanned_rows: f64,
    /// For each join, the row key and the mean estimated rows of its two inputs and of its output.
    joins: Vec<[(Option<RowKey>, Option<f64>); 3]>,
    /// For each input of a join, the fraction of its rows that have no partner, and its scans.
    unmatched: Vec<(f64, Scans)>,
}

impl PlanSizes {
    pub fn add(&mut self, node: &AnnotatedNode) {
        let sized = |own: &RowEstimate| {
            let mean = own.estimate.map(|rows| Size::new(rows, own.width).rows);
            (own.key, mean)
        };
        if let [left, right] = &node.inputs[..] {
            self.joins.push([left, right, &node.output].map(sized));
            let unmatched = |own: &RowEstimate| Some((1.0 - own.keys.matched?, own.scans));
            self.unmatched
                .extend([left, right].map(unmatched).into_iter().flatten());
        }
    }

    /// The work of the filters, groupings and sorts below the joins that key filters may save.
    pub fn saved_below_joins(&self, costs: CostModel) -> f64 {
        let each = self.unmatched.iter().map(|&(unmatched, scans)| {
            unmatched * costs.blocking(scans)
                + costs.going_first_gain(scans.filtering, 1.0 - unmatched)
        });
        each.sum()
    }

    /// The work of the joins, if each builds on its smaller side. `None` if an estimate is missing.
    pub fn joining(&self, costs: CostModel) -> Option<f64> {
        self.joining_on(costs, &HashSet::default())
    }

    /// Like `joining`, but a join with just one input in `build_sides` is known to build on that
    /// input.
    pub fn joining_on(&self, costs: CostModel, build_sides: &HashSet<RowKey>) -> Option<f64> {
        let is_built = |key: Option<RowKey>| key.is_some_and(|key| build_sides.contains(&key));
        let each = self.joins.iter().map(|&[left, right, (_, output)]| {
            let [build, probe] = match (is_built(left.0), is_built(right.0)) {
                (true, false) => [left.1?, right.1?],
                (false, true) => [right.1?, left.1?],
                _ => [left.1?.min(right.1?), left.1?.max(right.1?)],
            };
            let work = [
                (JoinWork::Build, build),
                (JoinWork::Probe, probe),
                (JoinWork::Output, output?),
            ];
            Some(
                work.map(|(kind, rows)| costs.join_work(kind, rows))
                    .iter()
                    .sum::<f64>(),
            )
        });
        each.sum()
    }
}
