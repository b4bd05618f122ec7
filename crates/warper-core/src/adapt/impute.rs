//! Estimated counts for the real queries that the budget of labels left uncounted.

use super::mixture::Mixture;
use super::pool::{Label, Pool, Record};
use crate::{Estimator, Example, Random, THETA, gmq};

/// The training steps to fit a mixture from scratch, and the fewest to adjust one to changed data.
/// Arbitrary.
const FIT_STEPS: usize = 2000;
const MOVE_STEPS: usize = 300;

/// The present workload's examples are repeated until there is one for this many past examples.
/// Arbitrary.
const PAST_PER_PRESENT: usize = 4;

/// Estimates the `uncounted` records with a [`Mixture`] that is fitted to the pool's counts.
/// `model` will be trained on the result, so nothing is returned unless the mixture beats `model`
/// on `held_out`.
pub fn impute(
    pool: &Pool,
    uncounted: &[&Record],
    (model, held_out): (&dyn Estimator, &[Example]),
    random: &mut Random,
) -> Vec<Example> {
    let trainable = |(_, record): (_, &Record)| {
        if record.held_out {
            None
        } else {
            record.example()
        }
    };
    let present: Vec<_> = pool.present().filter_map(trainable).collect();
    let past: Vec<_> = pool.past().filter_map(trainable).collect();
    let stale: Vec<_> = pool.records().filter_map(stale_example).collect();
    let repeats = (past.len() / PAST_PER_PRESENT).max(present.len());
    let fresh: Vec<_> = present.iter().cycle().take(repeats).chain(&past).collect();

    let counted = fresh.iter().copied().chain(&stale);
    let mut before = Mixture::new(counted, pool.records().map(|r| &r.query), random);
    before.fit(&stale.iter().collect::<Vec<_>>(), FIT_STEPS, random);
    // A few fresh counts should adjust what the stale ones taught, and not replace it.
    let steps = if fresh.len() < stale.len() {
        MOVE_STEPS.max(FIT_STEPS * fresh.len() / stale.len())
    } else {
        FIT_STEPS
    };
    let mut now = before.clone();
    now.fit(&fresh, steps, random);
    if gmq(&now, held_out) >= gmq(model, held_out) {
        return Vec::new();
    }

    let stand_in = |record: &&Record| {
        let query = record.query.clone();
        // The mixture probably misses by the same factor as it did before the data changed.
        let missed = match record.label {
            Label::Stale(rows) => rows.max(THETA) / before.estimate(&query)?.rows.max(THETA),
            _ => 1.0,
        };
        let rows = now.estimate(&query)?.rows * missed;
        Some(Example { query, rows })
    };
    uncounted.iter().filter_map(stand_in).collect()
}

fn stale_example(record: &Record) -> Option<Example> {
    let (Label::Stale(rows), false) = (record.label, record.held_out) else {
        return None;
    };
    let query = record.query.clone();
    Some(Example { query, rows })
}

#[cfg(test)]
mod tests {
    use std::ops::Bound;

    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::{Estimate, Filter, Origin, Query, Source, Value};

    /// Rows lie evenly on a grid of 100 by 100, but only below a limit in the first column.
    struct Grid(i128);

    impl Estimator for Grid {
        fn estimate(&self, query: &Query) -> Option<Estimate> {
            let width = |(filter, limit): (&Filter, i128)| match filter {
                Filter::Range {
                    low: Bound::Included(Value::Int(low)),
                    high: Bound::Included(Value::Int(high)),
                    ..
                } => (limit.min(high + 1) - low).max(0) as f64,
                _ => unreachable!(),
            };
            let widths = query.relations[0].filters.iter().zip([self.0, 100]);
            let rows = 50.0 * widths.map(width).product::<f64>();
            Some(Estimate::point(rows, Source::Model))
        }
    }

    fn examples(grid: &Grid, count: usize, random: &mut Random) -> Vec<Example> {
        let mut range = |column| {
            let [a, b] = [(); 2].map(|()| random.random_range(0..100));
            Filter::between(column, Value::Int(a.min(b)), Value::Int(a.max(b)))
        };
        let queries = (0..count).map(|_| Query::single("t".into(), vec![range(0), range(1)]));
        let example = |query| Example {
            rows: grid.estimate(&query).unwrap().rows,
            query,
        };
        queries.map(example).collect()
    }

    #[test]
    fn a_few_fresh_counts_repair_many_stale_ones_unless_the_model_is_better() {
        let random = &mut Random::seed_from_u64(0);
        let (old, new) = (Grid(100), Grid(50));
        let mut pool = Pool::of_training(examples(&old, 2000, random));
        pool.invalidate(&"t".into());
        for Example { query, rows } in examples(&new, 100, random) {
            pool.add(query, Label::Fresh(rows), Origin::Arrival);
        }
        let stale: Vec<_> = pool.records().filter(|r| r.needs_label()).collect();
        let held_out = examples(&new, 30, random);

        let imputed = impute(&pool, &stale, (&old, &held_out), random);
        assert_eq!(imputed.len(), stale.len());
        let errors = [&new, &old].map(|grid| gmq(grid, &imputed).unwrap());
        assert!(errors[0] < 2.0 && errors[1] > 8.0, "{errors:?}");
        assert!(impute(&pool, &stale, (&new, &held_out), random).is_empty());
    }
}
