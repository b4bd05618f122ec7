use std::collections::VecDeque;

use crate::{Estimate, SIZE_CLASSES, size_class};

/// The fraction of true counts that should lie within their ranges.
const TARGET: f64 = 0.9;

/// How many arrivals are remembered. With this many, the measured coverage has a standard error of
/// 2.2 percentage points.
const WINDOW: usize = 180;

/// With fewer arrivals than this, too few lie outside their ranges to judge by. Arbitrary.
const MIN_ARRIVALS: usize = 40;

/// The least and most that ranges are scaled by, in logarithms. Arbitrary.
const SCALE_LIMITS: (f64, f64) = (0.25, 3.0);

/// The factors by which ranges are widened or narrowed, on a logarithmic scale.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scales {
    /// For ranges that come from held-out errors.
    pub measured: f64,
    own: [f64; SIZE_CLASSES],
}

impl Default for Scales {
    fn default() -> Self {
        CoverageWindow::default().scales(|_| None)
    }
}

impl Scales {
    /// The scale for a model's own range, on a join of this number of `relations`.
    pub fn own(&self, relations: usize) -> f64 {
        self.own[size_class(relations)]
    }
}

/// What the published model said of an arrival, before any scaling, and what was counted.
#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    pub estimate: Estimate,
    pub rows: f64,
}

/// Checks ranges against arrivals, which no model has seen when they arrive.
///
/// Held-out queries are few or generated, and early stopping uses them, so their errors can
/// mislead. Each published model gets new bands of such errors, which may mislead in another way.
/// So the window keeps estimates and counts, and not the scales that earlier bands needed.
#[derive(Clone, Debug, Default)]
pub struct CoverageWindow {
    all: RecentOutcomes,
    by_size: [RecentOutcomes; SIZE_CLASSES],
}

impl CoverageWindow {
    /// Records the outcome of an arrival that joins this number of `relations`.
    pub fn push(&mut self, relations: usize, outcome: Outcome) {
        self.all.push(outcome);
        self.by_size[size_class(relations)].push(outcome);
    }

    /// The scales at which the ranges would have contained 90% of the latest counts. `needed` gives
    /// the smallest scale at which one outcome's range contains its count.
    pub fn scales(&self, needed: impl Fn(&Outcome) -> Option<f64>) -> Scales {
        let measured = self.all.scale(&needed).unwrap_or(1.0);
        let own = |latest: &RecentOutcomes| latest.scale(&needed).unwrap_or(measured.max(1.0));
        Scales {
            measured,
            own: self.by_size.each_ref().map(own),
        }
    }
}

#[derive(Clone, Debug, Default)]
struct RecentOutcomes(VecDeque<Outcome>);

impl RecentOutcomes {
    fn push(&mut self, outcome: Outcome) {
        if self.0.len() == WINDOW {
            self.0.pop_front();
        }
        self.0.push_back(outcome);
    }

    fn scale(&self, needed: impl Fn(&Outcome) -> Option<f64>) -> Option<f64> {
        let mut needed = Vec::from_iter(self.0.iter().filter_map(needed));
        (needed.len() >= MIN_ARRIVALS).then(|| {
            needed.sort_by(f64::total_cmp);
            let rank = (TARGET * (needed.len() + 1) as f64).ceil() as usize;
            needed[rank - 1].clamp(SCALE_LIMITS.0, SCALE_LIMITS.1)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Source;

    /// An outcome that [`scales`] takes to need a scale of `rows`.
    fn needing(rows: f64) -> Outcome {
        let estimate = Estimate::point(1.0, Source::Model);
        Outcome { estimate, rows }
    }

    fn scales(window: &CoverageWindow) -> Scales {
        window.scales(|outcome| Some(outcome.rows))
    }

    #[test]
    fn the_scale_holds_nine_in_ten_of_the_latest_arrivals() {
        let mut window = CoverageWindow::default();
        (1..MIN_ARRIVALS).for_each(|_| window.push(1, needing(2.5)));
        assert_eq!(scales(&window).measured, 1.0);
        (0..WINDOW).for_each(|_| window.push(1, needing(2.5)));
        assert_eq!(scales(&window).measured, 2.5);
        (1..=WINDOW).for_each(|i| window.push(1, needing(i as f64 / WINDOW as f64)));
        assert!((0.9..0.91).contains(&scales(&window).measured));
    }

    #[test]
    fn a_models_own_range_is_narrowed_only_for_a_size_that_has_arrived() {
        let mut window = CoverageWindow::default();
        (0..MIN_ARRIVALS).for_each(|_| window.push(5, needing(2.0)));
        (0..WINDOW).for_each(|_| window.push(1, needing(0.1)));
        let own = [1, 2, 9].map(|relations| scales(&window).own(relations));
        assert_eq!(own, [SCALE_LIMITS.0, 1.0, 2.0]);
    }
}
