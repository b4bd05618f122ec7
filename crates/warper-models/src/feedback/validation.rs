//! Recent counts that no fit sees. They set the width of ranges, and decide what is published.

use std::ops::Range;

use warper_core::{Estimate, Estimator, q_error, size_class};

use super::formula::Formula;
use super::history::{History, Observation};
use super::model::{FeedbackModel, Spreads};
use super::predictor::{Prediction, Predictor};

/// Counts are held out in runs of this many, as the sub-plans of one query share their literals.
const HELD_OUT_RUN: u64 = 8;
/// One run in this many is held out, while it is recent.
const HELD_OUT_EVERY: u64 = 6;
/// The error charged for no answer, as a logarithm: about what DataFusion's own estimates have.
const UNANSWERED: f64 = 4.0;
/// At most this many counts are recent, so that 200 are held out.
const RECENT: usize = 1200;
/// A held-out count has half its weight in comparing models once this many are newer. Arbitrary.
const JUDGING_AGE: f64 = 32.0;
/// The quantiles of the errors that set the ranges. Their mean is steadier than the 90th
/// percentile, and a little above it, since new counts are a little harder than held-out ones.
const TAIL: Range<f64> = 0.86..0.97;
/// The spread before any count is held out: about what 150 travel queries need.
const USUAL_SPREAD: f64 = 0.5;
/// The least measured spread, since errors of zero do not promise that the next is zero. Arbitrary.
const MIN_SPREAD: f64 = 0.05;
/// An expected spread weighs as much as this many errors. At 20, coverage swung more among folds.
const EXPECTATION_COUNTS: f64 = 60.0;
/// A held-out count has full weight while its tables have changed by less than this. Arbitrary.
const MAX_CURRENT_CHANGE: f64 = 0.12;
/// The weight of a held-out count whose tables have changed by more. Arbitrary.
const STALE_WEIGHT: f64 = 0.1;

/// The counts to train on, and those held out, both newest first.
pub(super) fn split(history: &History) -> (Vec<&Observation>, Vec<&Observation>) {
    let recent = (history.len() * 2 / 3).min(RECENT);
    let (mut training, mut held_out) = (Vec::new(), Vec::new());
    for (age, (arrival, observation)) in history.iter().rev().enumerate() {
        // A query without filters is never held out, since no similar query could teach the same.
        let mut relations = observation.query.relations.iter();
        let is_filtered = relations.any(|relation| !relation.filters.is_empty());
        if is_filtered
            && !observation.is_repeat
            && age < recent
            && arrival / HELD_OUT_RUN % HELD_OUT_EVERY == HELD_OUT_EVERY - 1
        {
            held_out.push(observation);
        } else {
            training.push(observation);
        }
    }
    (training, held_out)
}

/// The factors on `model`'s uncertainties that make its 90% ranges cover the held-out counts.
pub(super) fn spreads(model: &FeedbackModel, held_out: &[&Observation]) -> Spreads {
    let error_of = |observation: &&Observation| {
        let Observation { query, count, .. } = observation;
        if !count.is_exact() {
            return None;
        }
        let prediction = at_count_time(model, observation)?;
        let error = q_error(prediction.log_rows.exp(), count.rows(), 1.0).ln();
        Some((
            size_class(query.relations.len()),
            error / prediction.uncertainty,
        ))
    };
    spreads_of(&Vec::from_iter(held_out.iter().filter_map(error_of)))
}

/// The spreads for `errors`, each with its size class, and the newest first.
fn spreads_of(errors: &[(usize, f64)]) -> Spreads {
    let values = |errors: &[(usize, f64)]| errors.iter().map(|&(_, error)| error).collect();
    let overall = spread(values(errors), USUAL_SPREAD);
    // After a drift, even a few older errors can fill the tail. The newer half alone is too noisy,
    // so the level lies halfway between its spread and that of all errors.
    let lately = spread(values(&errors[..errors.len() / 2]), overall);
    std::array::from_fn(|class| {
        let own = errors.iter().filter(|(own, _)| *own == class);
        spread(own.map(|&(_, error)| error).collect(), overall) * (lately / overall).sqrt()
    })
}

/// The standard deviation that the tail of `errors` implies, drawn to `expected` if they are few.
fn spread(mut errors: Vec<f64>, expected: f64) -> f64 {
    errors.sort_unstable_by(f64::total_cmp);
    let count = errors.len() as f64;
    let tail = &errors[(count * TAIL.start) as usize..(count * TAIL.end).ceil() as usize];
    let measured = tail.iter().sum::<f64>() / tail.len().max(1) as f64 / Estimate::Z_95;
    // Blend in logarithms, or the expected spread would swamp a far smaller measured one.
    let trust = count / (count + EXPECTATION_COUNTS);
    expected * (measured.max(MIN_SPREAD) / expected).powf(trust)
}

/// Whether `candidate` errs no more than `published` on the held-out counts.
pub(super) fn is_no_worse(
    candidate: &FeedbackModel,
    published: &FeedbackModel,
    held_out: &[&Observation],
) -> bool {
    let gains = held_out.iter().enumerate().map(|(age, observation)| {
        let Observation { query, count, .. } = observation;
        let (mut rows, mut weight) = (count.rows(), 1.0 / (JUDGING_AGE + age as f64));
        // A stale count would favour the stale model, so it is scaled by the change in the
        // candidate's estimate since then.
        let change = candidate.vocabulary.change(observation);
        if change > 0.0
            && let Some(then) = at_count_time(candidate, observation)
            && let Some(now) = candidate.estimate(query)
        {
            rows *= now.rows.max(1.0) / then.log_rows.exp().max(1.0);
            weight *= if change < MAX_CURRENT_CHANGE {
                1.0
            } else {
                STALE_WEIGHT
            };
        }
        let error = |model: &FeedbackModel| match model.estimate(query) {
            Some(estimate) if !count.is_exact() && estimate.rows >= rows => 0.0,
            Some(estimate) => q_error(estimate.rows, rows, 1.0).ln(),
            None => UNANSWERED,
        };
        weight * (error(published) - error(candidate))
    });
    gains.sum::<f64>() >= 0.0
}

/// The prediction for a count's query, on the data that was counted.
fn at_count_time(model: &FeedbackModel, observation: &Observation) -> Option<Prediction> {
    let Observation { query, tables, .. } = observation;
    let formula = Formula::new(query, Some(tables), &model.vocabulary);
    Predictor::new(formula, &model.weights).predict(query.all())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 200 errors from 0 to 0.2, of which the last `old` are ten times as large.
    fn spread_with(old: usize) -> f64 {
        let size = |age: usize| if age + old < 200 { 0.01 } else { 0.1 };
        let errors = (0..200).map(|age| (0, (age % 20) as f64 * size(age)));
        spreads_of(&Vec::from_iter(errors))[0]
    }

    #[test]
    fn ranges_narrow_before_the_last_errors_of_a_drift_have_left() {
        assert!(spread_with(200) > 5.0 * spread_with(0));
        assert!(spread_with(100) < 0.7 * spread_with(200));
    }
}
