use crate::{Estimate, Estimator, Example, Query, Subplans, THETA};

/// The share of counts that may lie beyond each bound.
const TAIL: f64 = 0.05;

/// A published model. Where it gives one number, its held-out errors supply the range.
#[derive(Clone, Debug)]
pub struct Calibrated<M> {
    model: M,
    low: f64,
    high: f64,
}

impl<M: Estimator> Calibrated<M> {
    /// Measures `model`'s errors on examples that it was not trained on.
    pub fn new(model: M, held_out: &[Example]) -> Self {
        let ratio = |example: &Example| {
            let estimate = model.estimate(&example.query)?.checked()?;
            Some(example.rows.max(THETA) / estimate.rows.max(THETA))
        };
        let mut ratios: Vec<_> = held_out.iter().filter_map(ratio).collect();
        ratios.sort_by(f64::total_cmp);
        // The split-conformal rank, which errs towards a wide range when there are few errors.
        let beyond = ((TAIL * (ratios.len() + 1) as f64) as usize).saturating_sub(1);
        Self {
            low: ratios.get(beyond).map_or(1.0, |r| r.min(1.0)),
            high: ratios.iter().nth_back(beyond).map_or(1.0, |r| r.max(1.0)),
            model,
        }
    }

    /// The model itself.
    pub fn inner(&self) -> &M {
        &self.model
    }

    fn widen(&self, estimate: Estimate) -> Estimate {
        if estimate.low < estimate.high {
            return estimate;
        }
        let low = estimate.rows * self.low;
        Estimate {
            low: if low > THETA { low } else { 0.0 },
            high: estimate.rows.max(THETA) * self.high,
            ..estimate
        }
    }
}

impl<M: Estimator> Estimator for Calibrated<M> {
    fn estimate(&self, query: &Query) -> Option<Estimate> {
        Some(self.widen(self.model.estimate(query)?))
    }

    fn subplans<'a>(&'a self, query: &'a Query) -> Subplans<'a> {
        let mut subplans = self.model.subplans(query);
        Box::new(move |relations| Some(self.widen(subplans(relations)?)))
    }
}
