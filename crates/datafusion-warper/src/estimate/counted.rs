//! Carries the counted rows of some joins over to the estimates of the larger joins that contain
//! them.

use itertools::Itertools;
use warper_core::{Estimate, RelationSet};

use super::RegionEstimates;
use super::profile::times;

/// The most sets of leaves that are checked for a count. Smaller sets are checked first.
const MAX_SEARCHED: usize = 4096;

impl RegionEstimates<'_> {
    /// For each set of leaves that has a count, records the factor by which its estimate missed.
    /// The factor leaves out the misses of the smaller sets within it.
    pub(super) fn find_misses(&self) {
        let Some(counts) = self.knowledge.counts else {
            return;
        };
        let all = Vec::from_iter(self.bound.order.leaves());
        let sets = (2..=all.len()).flat_map(|size| all.iter().copied().combinations(size));
        for leaves in sets.take(MAX_SEARCHED).map(RelationSet::from_iter) {
            let Some(key) = self.key(leaves).filter(|key| counts.keys().contains(key)) else {
                continue;
            };
            let estimate = self.uncounted_rows(leaves);
            if let Some((before, now)) = estimate.zip(counts.corrected(key, estimate)) {
                let factor = now.rows.max(1.0) / before.rows.max(1.0);
                let factor = Estimate::log_normal(factor, now.sigma(), now.source);
                self.misses.borrow_mut().push((leaves, factor));
            }
        }
    }

    /// `rows` of the join of `leaves`, scaled by the misses of the joins within it.
    pub(super) fn after_misses(&self, leaves: RelationSet, rows: Estimate) -> Estimate {
        let misses = self.misses.borrow();
        let within = misses.iter();
        let within = within.filter(|(own, _)| *own != leaves && leaves.covers(*own));
        within.fold(rows, |rows, (_, factor)| times(rows, *factor))
    }
}
