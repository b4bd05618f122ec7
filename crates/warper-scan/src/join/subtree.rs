use super::rows::{KeyIds, NULL_ID};
use crate::filter::{Mask, vectorized};

/// Rows that are looked up together, so that their cache misses overlap. Arbitrary.
const BLOCK: usize = 1024;
const WORD_BITS: usize = u64::BITS as usize;

/// A relation, joined with some others. Each row's weight is how many rows of that join it is in.
pub struct Subtree<'a> {
    /// The rows that pass the relation's filters. All other rows have weight 0.
    passing: Mask<'a>,
    /// The keys on which a row has at most one match, each with a bitmap of the ids that have one.
    partners: Vec<(&'a KeyIds, Vec<u64>)>,
    /// The children's sums that multiply the weights, each with the key by which it is looked up.
    factors: Vec<(&'a KeyIds, Sums)>,
}

impl<'a> Subtree<'a> {
    pub fn new(passing: Mask<'a>) -> Self {
        Self {
            passing,
            partners: Vec::new(),
            factors: Vec::new(),
        }
    }

    pub fn join(&mut self, key: &'a KeyIds, child: Subtree<'_>, child_key: &KeyIds) {
        // A bitmap is enough for a unique key, and is more likely to stay in the CPU cache.
        if child_key.is_unique && child.factors.is_empty() {
            self.partners.push((key, child.keys(child_key)));
        } else {
            self.factors.push((key, child.sums(child_key)));
        }
    }

    /// The summed weights of each subtree.
    pub fn totals(subtrees: &[&Self]) -> Vec<f64> {
        let mut totals = vec![0.0; subtrees.len()];
        let longest = subtrees.iter().map(|own| own.passing.stretches()).max();
        for at in 0..longest.unwrap_or(0) {
            let pairs = subtrees.iter().zip(&mut totals);
            for (own, total) in pairs.filter(|(own, _)| at < own.passing.stretches()) {
                if own.factors.is_empty() {
                    let rows = own.surviving_rows(at).1.into_iter().map(u64::count_ones);
                    *total += f64::from(rows.sum::<u32>());
                } else {
                    own.for_each_block(at, |_, weights| *total += weights.iter().sum::<f64>());
                }
            }
        }
        totals
    }

    /// The first row of a stretch, and a bit for each of its rows that passes and has its partners.
    fn surviving_rows(&self, stretch: usize) -> (usize, Vec<u64>) {
        let (start, passing) = self.passing.stretch(stretch);
        let mut words: Vec<_> = passing.bit_chunks().iter_padded().collect();
        for (key, keys) in &self.partners {
            retain(&mut words, &key.rows[start..], keys);
        }
        (start, words)
    }

    /// A bitmap of the ids that `key` has in rows with a nonzero weight.
    fn keys(&self, key: &KeyIds) -> Vec<u64> {
        let mut keys = vec![0u64; key.count.div_ceil(WORD_BITS)];
        for at in 0..self.passing.stretches() {
            let (start, words) = self.surviving_rows(at);
            for (word, ids) in words.into_iter().zip(key.rows[start..].chunks(WORD_BITS)) {
                for id in ones(word).map(|row| ids[row] as usize) {
                    keys[id / WORD_BITS] |= 1 << (id % WORD_BITS);
                }
            }
        }
        keys[0] &= !(1 << NULL_ID);
        keys
    }

    fn sums(&self, key: &KeyIds) -> Sums {
        let mut sums = vec![0.0; key.count];
        for at in 0..self.passing.stretches() {
            self.for_each_block(at, |rows, weights| {
                let weighted = rows.iter().zip(weights);
                weighted.for_each(|(&row, weight)| sums[key.rows[row] as usize] += weight);
            });
        }
        sums[NULL_ID as usize] = 0.0;
        if sums.iter().all(|&sum| sum <= u8::MAX.into()) {
            Sums::Small(sums.iter().map(|&sum| sum as u8).collect())
        } else {
            Sums::Large(sums)
        }
    }

    fn for_each_block(&self, stretch: usize, mut visit: impl FnMut(&[usize], &[f64])) {
        let (start, words) = self.surviving_rows(stretch);
        let (mut rows, mut weights) = (Vec::new(), Vec::new());
        for (at, &word) in words.iter().enumerate() {
            ones(word).for_each(|row| rows.push(start + at * WORD_BITS + row));
            if rows.len() < BLOCK && at + 1 < words.len() {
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

/// Clears the bit of each row whose id has no bit in `keys`.
fn retain(words: &mut [u64], ids: &[u32], keys: &[u64]) {
    vectorized(
        #[inline(always)]
        || {
            for (word, ids) in words.iter_mut().zip(ids.chunks(WORD_BITS)) {
                let mut kept = 0;
                for row in ones(*word) {
                    let id = ids[row] as usize;
                    kept |= (keys[id / WORD_BITS] >> (id % WORD_BITS) & 1) << row;
                }
                *word = kept;
            }
        },
    );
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

/// A subtree's weight for each key id. They are stored as bytes if possible, to fit the CPU cache.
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
