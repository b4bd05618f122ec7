use arrow::buffer::BooleanBuffer;

use super::rows::{KeyIds, NULL_ID};
use crate::filter::vectorized;

/// Rows that are looked up together, so that their cache misses overlap. Arbitrary.
const BLOCK: usize = 1024;
const WORD_BITS: usize = u64::BITS as usize;

/// A relation, joined with some others. Each row's weight is how many rows of that join it is in.
pub struct Subtree<'a> {
    /// A bit for each row. The others weigh nothing.
    passing: Vec<u64>,
    /// What multiplies the weights, each with the key by which it is looked up.
    factors: Vec<(&'a KeyIds, Sums)>,
}

impl<'a> Subtree<'a> {
    pub fn new(passing: &BooleanBuffer) -> Self {
        Self {
            passing: passing.bit_chunks().iter_padded().collect(),
            factors: Vec::new(),
        }
    }

    pub fn join(&mut self, key: &'a KeyIds, child: Subtree<'_>, child_key: &KeyIds) {
        // A row then has one partner or none. A bit for each key stays in the cache.
        if child_key.is_unique && child.factors.is_empty() {
            self.retain(key, &child.keys(child_key));
        } else {
            self.factors.push((key, child.sums(child_key)));
        }
    }

    pub fn total(&self) -> f64 {
        if self.factors.is_empty() {
            let rows = self.passing.iter().map(|word| u64::from(word.count_ones()));
            return rows.sum::<u64>() as f64;
        }
        let mut total = 0.0;
        self.for_each_block(|_, weights| total += weights.iter().sum::<f64>());
        total
    }

    fn retain(&mut self, key: &KeyIds, keys: &[u64]) {
        vectorized(
            #[inline(always)]
            || {
                for (word, ids) in self.passing.iter_mut().zip(key.rows.chunks(WORD_BITS)) {
                    for row in ones(*word) {
                        let id = ids[row] as usize;
                        let has_no_partner = !keys[id / WORD_BITS] >> (id % WORD_BITS) & 1;
                        *word ^= has_no_partner << row;
                    }
                }
            },
        );
    }

    /// A bit for each key of a passing row.
    fn keys(&self, key: &KeyIds) -> Vec<u64> {
        let mut keys = vec![0u64; key.count.div_ceil(WORD_BITS)];
        for (&word, ids) in self.passing.iter().zip(key.rows.chunks(WORD_BITS)) {
            for id in ones(word).map(|row| ids[row] as usize) {
                keys[id / WORD_BITS] |= 1 << (id % WORD_BITS);
            }
        }
        keys[0] &= !(1 << NULL_ID);
        keys
    }

    fn sums(&self, key: &KeyIds) -> Sums {
        let mut sums = vec![0.0; key.count];
        self.for_each_block(|rows, weights| {
            let weighted = rows.iter().zip(weights);
            weighted.for_each(|(&row, weight)| sums[key.rows[row] as usize] += weight);
        });
        sums[NULL_ID as usize] = 0.0;
        match sums.iter().all(|&sum| sum <= u8::MAX.into()) {
            true => Sums::Small(sums.iter().map(|&sum| sum as u8).collect()),
            false => Sums::Large(sums),
        }
    }

    fn for_each_block(&self, mut visit: impl FnMut(&[usize], &[f64])) {
        let (mut rows, mut weights) = (Vec::new(), Vec::new());
        for (at, &word) in self.passing.iter().enumerate() {
            ones(word).for_each(|row| rows.push(at * WORD_BITS + row));
            if rows.len() < BLOCK && at + 1 < self.passing.len() {
                continue;
            }
            weights.resize(rows.len(), 1.0);
            for (key, sums) in &self.factors {
                sums.multiply(&mut weights, rows.iter().map(|&row| key.rows[row] as usize));
            }
            visit(&rows, &weights);
            rows.clear();
            weights.clear();
        }
    }
}

/// The places of a word's set bits.
#[inline(always)]
fn ones(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (word != 0).then(|| word.trailing_zeros() as usize)?;
        word &= word - 1;
        Some(lowest)
    })
}

/// A subtree's weight for each key id. Those that fit a byte are more likely to fit the cache.
enum Sums {
    Small(Vec<u8>),
    Large(Vec<f64>),
}

impl Sums {
    fn multiply(&self, weights: &mut [f64], ids: impl Iterator<Item = usize>) {
        let pairs = weights.iter_mut().zip(ids);
        match self {
            Self::Small(sums) => pairs.for_each(|(w, id)| *w *= f64::from(sums[id])),
            Self::Large(sums) => pairs.for_each(|(w, id)| *w *= sums[id]),
        }
    }
}
