use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

/// A source of random values that is the same on every platform.
pub struct Draw(Xoshiro256PlusPlus);

impl Draw {
    pub fn new(seed: u64, stream: u64) -> Self {
        let seed = Xoshiro256PlusPlus::seed_from_u64(seed).random::<u64>();
        Self(Xoshiro256PlusPlus::seed_from_u64(seed ^ stream))
    }

    pub fn unit(&mut self) -> f64 {
        self.0.random()
    }

    pub fn normal(&mut self) -> f64 {
        self.0.sample(StandardNormal)
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.unit() < probability
    }

    pub fn between(&mut self, low: i32, high: i32) -> i32 {
        self.0.random_range(low..=high)
    }

    /// An index below `len`. The higher `skew` is above 1, the likelier the low ones are.
    pub fn skewed(&mut self, len: usize, skew: i32) -> usize {
        (self.unit().powi(skew) * len as f64) as usize
    }

    /// One of the words in `list`, which are separated by `|`. Earlier ones are likelier.
    pub fn word(&mut self, list: &'static str) -> &'static str {
        let index = self.skewed(list.bytes().filter(|&b| b == b'|').count() + 1, 2);
        list.split('|').nth(index).unwrap_or(list)
    }

    /// One of `choices`, in proportion to its weight.
    pub fn weighted<T: Copy>(&mut self, choices: &[(T, u32)]) -> T {
        let mut left = self
            .0
            .random_range(0..choices.iter().map(|c| c.1).sum::<u32>());
        let chosen = choices.iter().find(|(_, weight)| {
            let found = left < *weight;
            left = left.saturating_sub(*weight);
            found
        });
        chosen.unwrap_or(&choices[0]).0
    }

    /// A value with the given minimum, deciles and maximum. Within each tenth, small values are
    /// likelier.
    pub fn deciles(&mut self, deciles: &[i32; 11]) -> i32 {
        let position = self.unit() * 10.0;
        let [low, high] = [0, 1].map(|i| f64::from(deciles[position as usize + i]));
        (low * (high / low).powf(position.fract())).round() as i32
    }

    /// An id with the real table's `deciles`, folded into a table of `rows` rows.
    pub fn id(&mut self, deciles: &[i32; 11], rows: usize) -> i32 {
        (self.deciles(deciles) - 1) % rows as i32 + 1
    }

    /// Something that looks like an MD5 sum.
    pub fn digest(&mut self) -> String {
        format!("{:032x}", self.0.random::<u128>())
    }
}
