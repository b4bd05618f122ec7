use rand::seq::{SliceRandom, index};

use crate::Random;

/// Bands of error that picks are spread over. The paper's k; it gives no value.
const STRATA: usize = 5;

/// Counted neighbours whose errors place a candidate in a band. Arbitrary.
const NEIGHBOURS: usize = 3;

/// Up to `count` distinct positions, each drawn in proportion to its weight.
///
/// The paper draws with replacement, but a query that is counted twice teaches nothing new.
pub fn weighted(weights: &[f32], count: usize, random: &mut Random) -> Vec<usize> {
    let weight = |i: usize| weights[i].max(f32::EPSILON);
    let drawn = index::sample_weighted(random, weights.len(), weight, count.min(weights.len()));
    drawn.map(index::IndexVec::into_vec).unwrap_or_default()
}

/// Up to `count` positions in `candidates`, spread evenly over bands of the error that their
/// nearest `counted` neighbours have. Large errors are rare, so they get more than their share.
pub fn stratified(
    candidates: &[Vec<f32>],
    counted: &[(Vec<f32>, f64)],
    count: usize,
    random: &mut Random,
) -> Vec<usize> {
    let errors: Vec<_> = candidates
        .iter()
        .map(|c| nearby_error(c, counted))
        .collect();
    let largest = errors.iter().copied().fold(f64::EPSILON, f64::max);
    let mut strata = vec![Vec::new(); STRATA];
    for (candidate, error) in errors.into_iter().enumerate() {
        strata[((error / largest * STRATA as f64) as usize).min(STRATA - 1)].push(candidate);
    }
    strata
        .iter_mut()
        .for_each(|stratum| stratum.shuffle(random));
    let rounds = 0..candidates.len();
    let in_turn = rounds.flat_map(|round| strata.iter().rev().filter_map(move |s| s.get(round)));
    in_turn.copied().take(count).collect()
}

fn nearby_error(point: &[f32], counted: &[(Vec<f32>, f64)]) -> f64 {
    let distance = |other: &[f32]| {
        point
            .iter()
            .zip(other)
            .map(|(a, b)| (a - b) * (a - b))
            .sum()
    };
    let mut nearest: Vec<(f32, f64)> = counted.iter().map(|(z, e)| (distance(z), *e)).collect();
    if nearest.len() > NEIGHBOURS {
        nearest.select_nth_unstable_by(NEIGHBOURS, |a, b| a.0.total_cmp(&b.0));
        nearest.truncate(NEIGHBOURS);
    }
    nearest.iter().map(|(_, error)| error).sum::<f64>() / nearest.len().max(1) as f64
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn a_rare_region_of_large_errors_gets_half_the_picks() {
        let candidates: Vec<_> = (0..100).map(|i| vec![f32::from(i >= 90)]).collect();
        let counted: Vec<_> = (0..8u8)
            .map(|i| (vec![f32::from(i % 2)], f64::from(i % 2)))
            .collect();
        let picks = stratified(&candidates, &counted, 10, &mut Random::seed_from_u64(0));
        assert_eq!(picks.iter().filter(|pick| **pick >= 90).count(), 5);
    }

    #[test]
    fn confident_candidates_are_picked_first() {
        let mut picks = weighted(&[0.0, 0.9, f32::NAN, 0.8], 2, &mut Random::seed_from_u64(0));
        picks.sort_unstable();
        assert_eq!(picks, [1, 3]);
    }
}
