//! Turns adaptation towards the counts that decide plans.
//!
//! A planner asks about every sub-plan of a query, and only the large ones cost it time. A model
//! that is trained evenly on whole queries spends most of its capacity on small counts.

use rand::RngExt;
use rand::seq::IndexedRandom;

use crate::{Example, Query, Random, THETA};

/// The fraction of generated joins that are replaced by one of their sub-plans.
const SUBPLAN_SHARE: f64 = 0.5;

/// A join of this many rows takes about a millisecond, so an example this large is always kept.
const COSTLY_ROWS: f64 = 1e5;

/// An example with fewer rows is kept with probability `(rows / COSTLY_ROWS)` to this power. So a
/// count a tenth as large is kept half as often, and the model still learns which joins are small.
const KEEP_EXPONENT: f64 = 0.3;

/// Replaces some of the joins among `queries` by one of their sub-plans.
pub fn mix_in_subplans(queries: &mut [Query], random: &mut Random) {
    for query in queries.iter_mut().filter(|own| own.relations.len() > 1) {
        if random.random_bool(SUBPLAN_SHARE)
            && let Some(part) = query.connected_parts().choose(random)
        {
            *query = query.restrict(*part);
        }
    }
}

/// Drops examples at random, the more often the smaller their counts are. It never drops them all.
pub fn favour_large_counts(examples: &mut Vec<Example>, random: &mut Random) {
    let chance = |rows: f64| (rows.max(THETA) / COSTLY_ROWS).powf(KEEP_EXPONENT).min(1.0);
    let best = (examples.iter().map(|own| chance(own.rows))).fold(0.0, f64::max);
    examples.retain(|own| random.random_bool(chance(own.rows) / best));
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    fn kept(counts: &[f64]) -> Vec<usize> {
        let example = |&rows| Example {
            query: Query::single("t".into(), Vec::new()),
            rows,
        };
        let mut examples = Vec::from_iter(counts.repeat(1000).iter().map(example));
        favour_large_counts(&mut examples, &mut Random::seed_from_u64(0));
        let count = |rows: &f64| examples.iter().filter(|own| own.rows == *rows).count();
        counts.iter().map(count).collect()
    }

    #[test]
    fn large_counts_all_stay_and_small_ones_thin_out() {
        let [empty, middling, large, huge] = kept(&[0.0, 1e4, 1e5, 1e9])[..] else {
            unreachable!()
        };
        assert!((30..100).contains(&empty) && (450..550).contains(&middling));
        assert_eq!((large, huge), (1000, 1000));
        assert_eq!(kept(&[0.0]), [1000]);
    }
}
