use super::coverage::{CoverageWindow, Outcome, Scales};
use crate::{Estimate, Estimator, Example, Query, Subplans, THETA};

/// The share of counts that may lie beyond each bound.
const TAIL: f64 = 0.05;

/// The fewest errors that a band needs for its 5% tails to be measurable.
const MIN_BAND_ERRORS: usize = 19;

/// Beyond this many bands, a band gets up to twice as many errors before more bands are made.
/// Arbitrary.
const COARSE_BANDS: usize = 4;

/// The largest factor by which the log errors on generated queries are stretched to match those on
/// real queries. Arbitrary.
const MAX_STRETCH: f64 = 2.0;

/// If a model's own upper bound exceeds its estimate by more than `WIDE_RANGE`, the model may know
/// that the query is unlike the arrivals. Such a range keeps at least `MIN_WIDE_RANGE_SCALE` of its
/// width, in logarithms. Both are arbitrary.
const WIDE_RANGE: f64 = 1.5;
const MIN_WIDE_RANGE_SCALE: f64 = 0.6;

/// A published model, with calibrated ranges. If the model gives only one number, its errors on
/// held-out queries supply the range. Both those ranges and the model's own are scaled to contain
/// nine in ten of the latest arrivals' counts.
///
/// Models miss small counts by far more than large ones, so estimates are divided by size into
/// bands, and each band has its own errors.
#[derive(Clone, Debug)]
pub struct Calibrated<M> {
    model: M,
    /// In ascending order of size.
    bands: Vec<Band>,
    scales: Scales,
}

#[derive(Clone, Copy, Debug)]
struct Band {
    /// The largest estimate in the band.
    up_to: f64,
    low: f64,
    high: f64,
}

impl<M: Estimator> Calibrated<M> {
    /// Measures `model`'s errors on examples that it was not trained on. The `generated` ones add
    /// detail, but they resemble the training set, so their errors are stretched to match those of
    /// the `real` ones.
    pub fn new(model: M, real: &[Example], generated: &[Example]) -> Self {
        let miss = |example: &Example| {
            let rows = model.estimate(&example.query)?.checked()?.rows.max(THETA);
            Some((rows, (example.rows.max(THETA) / rows).ln()))
        };
        let [mut misses, easier] =
            [real, generated].map(|set| set.iter().filter_map(miss).collect::<Vec<_>>());
        let mean = |set: &[(f64, f64)]| {
            set.iter().map(|miss| miss.1.abs()).sum::<f64>() / set.len() as f64
        };
        let stretch = Some(mean(&misses) / mean(&easier)).filter(|ratio| *ratio > 1.0);
        let stretch = stretch.unwrap_or(1.0).min(MAX_STRETCH);
        misses.extend(
            easier
                .into_iter()
                .map(|(rows, error)| (rows, error * stretch)),
        );
        misses.sort_by(|a, b| a.0.total_cmp(&b.0));

        let band = |misses: &mut [(f64, f64)]| {
            let up_to = misses[misses.len() - 1].0;
            misses.sort_by(|a, b| a.1.total_cmp(&b.1));
            // The split-conformal rank, which errs towards a wide range when there are few errors.
            let beyond = ((TAIL * (misses.len() + 1) as f64) as usize).saturating_sub(1);
            Band {
                up_to,
                low: misses[beyond].1.min(0.0).exp(),
                high: misses[misses.len() - 1 - beyond].1.max(0.0).exp(),
            }
        };
        let fit = misses.len() / MIN_BAND_ERRORS;
        let size = misses
            .len()
            .div_ceil(fit.clamp(1, COARSE_BANDS).max(fit / 2))
            .max(1);
        let (mut bands, mut rest) = (Vec::new(), &mut misses[..]);
        while !rest.is_empty() {
            // An estimate finds its band by its size, so equal estimates must share one.
            let up_to = rest[size.min(rest.len()) - 1].0;
            let end = rest.partition_point(|miss| miss.0 <= up_to);
            let leaves_too_few = rest.len() - end < size / 2;
            let end = if leaves_too_few { rest.len() } else { end };
            let (own, larger) = rest.split_at_mut(end);
            bands.push(band(own));
            rest = larger;
        }
        Self {
            bands,
            scales: Scales::default(),
            model,
        }
    }

    /// The model itself.
    pub fn inner(&self) -> &M {
        &self.model
    }

    pub(super) fn scales(&self) -> Scales {
        self.scales
    }

    pub(super) fn with_scales(self, scales: Scales) -> Self {
        Self { scales, ..self }
    }

    /// The scales at which this model's ranges would contain 90% of the counts in `window`.
    pub(super) fn scales_for(&self, window: &CoverageWindow) -> Scales {
        window.scales(|outcome| self.scale_needed(*outcome))
    }

    pub(super) fn outcome(&self, example: &Example) -> Option<Outcome> {
        Some(Outcome {
            estimate: self.model.estimate(&example.query)?.checked()?,
            rows: example.rows,
        })
    }

    /// The scale at which the estimate's range would just hold the count, if there is a range.
    fn scale_needed(&self, Outcome { estimate, rows }: Outcome) -> Option<f64> {
        let (band, floor) = match own_band(estimate) {
            Some(own) => (own, estimate.rows.min(1.0)),
            None => (*self.band(estimate)?, THETA),
        };
        let miss = (rows.max(floor) / estimate.rows.max(floor)).ln();
        let bound = if miss < 0.0 { band.low } else { band.high };
        Some(if miss == 0.0 {
            0.0
        } else {
            (miss / bound.ln()).abs()
        })
    }

    fn band(&self, estimate: Estimate) -> Option<&Band> {
        if estimate.low < estimate.high {
            return None;
        }
        let band = self.bands.iter().find(|band| estimate.rows <= band.up_to);
        band.or(self.bands.last())
    }

    fn widen(&self, estimate: Estimate, relations: usize) -> Estimate {
        let (band, scale, floor, reach) = match (own_band(estimate), self.band(estimate)) {
            (Some(own), _) => {
                let least = MIN_WIDE_RANGE_SCALE * f64::from(own.high > WIDE_RANGE);
                let scale = self.scales.own(relations).max(least);
                (own, scale, 1.0, estimate.rows)
            }
            (None, Some(band)) => (*band, self.scales.measured, THETA, estimate.rows.max(THETA)),
            (None, None) => return estimate,
        };
        let low = estimate.rows * band.low.powf(scale);
        Estimate {
            low: if low > floor { low } else { 0.0 },
            high: reach * band.high.powf(scale),
            ..estimate
        }
    }
}

/// The model's own range as factors of its estimate, if it gives a range.
fn own_band(
    Estimate {
        rows, low, high, ..
    }: Estimate,
) -> Option<Band> {
    (low < high && rows > 0.0).then(|| Band {
        up_to: rows,
        low: low / rows,
        high: high / rows,
    })
}

impl<M: Estimator> Estimator for Calibrated<M> {
    fn estimate(&self, query: &Query) -> Option<Estimate> {
        Some(self.widen(self.model.estimate(query)?, query.relations.len()))
    }

    fn subplans<'a>(&'a self, query: &'a Query) -> Subplans<'a> {
        let mut subplans = self.model.subplans(query);
        Box::new(move |relations| Some(self.widen(subplans(relations)?, relations.len())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Source, TableId};

    /// Reads its estimate from the table's name.
    struct Named;

    impl Estimator for Named {
        fn estimate(&self, query: &Query) -> Option<Estimate> {
            Some(Estimate::point(
                query.relations[0].table.as_str().parse().ok()?,
                Source::Model,
            ))
        }
    }

    #[test]
    fn a_models_own_range_is_stretched_to_hold_the_arrivals_and_keeps_its_doubt() {
        struct Unsure;
        impl Estimator for Unsure {
            fn estimate(&self, _: &Query) -> Option<Estimate> {
                let sigma = 2_f64.ln() / Estimate::Z_95;
                Some(Estimate::log_normal(1000.0, sigma, Source::Sketch))
            }
        }
        let query = Query::single("t".into(), Vec::new());
        let range_after = |rows| {
            let (model, query) = (Calibrated::new(Unsure, &[], &[]), query.clone());
            let arrival = Example { query, rows };
            let mut window = CoverageWindow::default();
            (0..100).for_each(|_| window.push(1, model.outcome(&arrival).unwrap()));
            let scales = model.scales_for(&window);
            let estimate = model.with_scales(scales).estimate(&arrival.query).unwrap();
            [estimate.low.round(), estimate.high.round()]
        };
        assert_eq!(
            (range_after(4000.0), range_after(1000.0)),
            ([250.0, 4000.0], [660.0, 1516.0])
        );
    }

    #[test]
    fn all_the_errors_of_equal_estimates_set_their_range() {
        let query = Query::single("1".into(), Vec::new());
        let example = |rows| Example {
            query: query.clone(),
            rows,
        };
        let held_out = [[0.0; MIN_BAND_ERRORS], [500.0; MIN_BAND_ERRORS]].concat();
        let held_out: Vec<_> = held_out.into_iter().map(example).collect();
        let model = Calibrated::new(Named, &held_out, &[]);
        assert_eq!(model.estimate(&query).unwrap().high.round(), 500.0);
    }

    #[test]
    fn large_estimates_do_not_pay_for_the_errors_of_small_ones() {
        let query = |rows: f64| Query::single(TableId::from(rows.to_string().as_str()), Vec::new());
        let example = |(estimate, rows)| Example {
            query: query(estimate),
            rows,
        };
        let held_out: Vec<_> = [(100.0, 5000.0), (1e6, 2e6)]
            .repeat(MIN_BAND_ERRORS)
            .into_iter()
            .map(example)
            .collect();
        let model = Calibrated::new(Named, &held_out, &[]);
        let high = |rows| model.estimate(&query(rows)).unwrap().high.round();
        assert_eq!((high(50.0), high(3e6)), (2500.0, 6e6));
    }
}
