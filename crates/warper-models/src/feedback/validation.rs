//! Recent counts that no fit sees. They set the width of ranges, and decide what is published.

use std::ops::Range;

use warper_core::{Estimate, Estimator, q_error};

use super::formula::Formula;
use super::history::{History, Observation};
use super::model::{FeedbackModel, Predictor, SIZES, Spreads, size_class};

/// Counts are held out in runs of this many, as the sub-plans of one query share their literals.
const RUN: u64 = 8;
/// One run in this many is held out, while it is recent.
const PERIOD: u64 = 6;
/// The error charged for no answer, as a logarithm: about what DataFusion's own estimates have.
const UNANSWERED: f64 = 4.0;
/// At most this many counts are recent, so that 200 are held out.
const RECENT: usize = 1200;
/// A held-out count judges half as much once this many are newer. Arbitrary.
const JUDGING_AGE: f64 = 32.0;
/// The errors that set the ranges. Their mean is steadier than the 90th percentile, and a little
/// above it, since new counts are a little harder than held-out ones.
const TAIL: Range<f64> = 0.86..0.97;
/// The spread before any count is held out: about what the travel queries need.
const USUAL_SPREAD: f64 = 0.6;
/// An expected spread weighs as much as this many errors. Arbitrary.
const EXPECTATION_COUNTS: f64 = 20.0;
/// A count judges a model only while its tables have changed by less than this. Arbitrary.
const CURRENT: f64 = 0.12;

/// The counts to train on, and those held out, both newest first.
pub(super) fn split(history: &History) -> (Vec<&Observation>, Vec<&Observation>) {
    let recent = (history.len() * 2 / 3).min(RECENT);
    let (mut training, mut held_out) = (Vec::new(), Vec::new());
    for (age, (arrival, observation)) in history.iter().rev().enumerate() {
        // A query without filters has no like, so nothing else would teach what it does.
        let mut relations = observation.query.relations.iter();
        let is_filtered = relations.any(|relation| !relation.filters.is_empty());
        if is_filtered
            && !observation.is_repeat
            && age < recent
            && arrival / RUN % PERIOD == PERIOD - 1
        {
            held_out.push(observation);
        } else {
            training.push(observation);
        }
    }
    (training, held_out)
}

/// The factors on `model`'s doubts with which its 90% ranges hold the held-out counts.
pub(super) fn spreads(model: &FeedbackModel, held_out: &[&Observation]) -> Spreads {
    let mut errors: [Vec<f64>; SIZES] = Default::default();
    for observation in held_out.iter().filter(|o| o.count.is_exact()) {
        let Observation {
            query,
            count,
            tables,
            ..
        } = observation;
        let formula = Formula::new(query, Some(tables), &model.vocabulary);
        if let Some(prediction) = Predictor::new(formula, &model.weights).predict(query.all()) {
            let error = q_error(prediction.log_rows.exp(), count.rows(), 1.0).ln();
            errors[size_class(query.all())].push(error / prediction.doubt);
        }
    }
    let overall = spread(errors.concat(), USUAL_SPREAD);
    errors.map(|errors| spread(errors, overall))
}

/// The standard deviation that the tail of `errors` implies, drawn to `expected` if they are few.
fn spread(mut errors: Vec<f64>, expected: f64) -> f64 {
    errors.sort_unstable_by(f64::total_cmp);
    let count = errors.len() as f64;
    let tail = &errors[(count * TAIL.start) as usize..(count * TAIL.end).ceil() as usize];
    let measured = tail.iter().sum::<f64>() / tail.len().max(1) as f64 / Estimate::Z_95;
    (count * measured + EXPECTATION_COUNTS * expected) / (count + EXPECTATION_COUNTS)
}

/// Whether `candidate` errs no more than `published` on the held-out counts that are still true.
pub(super) fn is_no_worse(
    candidate: &FeedbackModel,
    published: &FeedbackModel,
    held_out: &[&Observation],
) -> bool {
    let is_current =
        |observation: &&&Observation| candidate.vocabulary.change(observation) < CURRENT;
    let loss = |model: &FeedbackModel| -> f64 {
        let errors = held_out.iter().filter(is_current).map(|observation| {
            let Observation { query, count, .. } = observation;
            model.estimate(query).map_or(UNANSWERED, |estimate| {
                let is_met = !count.is_exact() && estimate.rows >= count.rows();
                if is_met {
                    0.0
                } else {
                    q_error(estimate.rows, count.rows(), 1.0).ln()
                }
            })
        });
        let weighted = errors
            .enumerate()
            .map(|(age, error)| error / (JUDGING_AGE + age as f64));
        weighted.sum()
    };
    loss(candidate) <= loss(published)
}
