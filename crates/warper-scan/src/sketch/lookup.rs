use itertools::Itertools;

use super::bins::{DomainBins, NULL_BIN, OVERFLOW_BIN};
use crate::join::mix;

/// The most keys that are listed, at 8 bytes each.
const MAX_LISTED_KEYS: f64 = 262_144.0;

const BIN_MASK: u64 = u16::MAX as u64;

/// Finds a key's bin after its domain was built, so that a small table can use the same bins.
///
/// It lists the keys of the smallest bins, which are the unusual ones. If it cannot list them all,
/// any other key is taken to be in one of the remaining bins.
#[derive(Debug)]
pub(super) struct BinLookup {
    pub domain: u64,
    pub keys_per_bin: Vec<f64>,
    /// Sorted. Each is a key's hash, with its bin in place of the lowest bits.
    listed: Vec<u64>,
    /// The bins that are not listed, with the running total of their keys.
    unlisted: Vec<(u16, f64)>,
}

impl BinLookup {
    pub fn new(domain: &DomainBins) -> Self {
        let keys = |bin: &u16| domain.keys_per_bin[usize::from(*bin)];
        let bins = (0..domain.keys_per_bin.len() as u16).filter(|bin| keys(bin) > 0.0);
        let mut is_listed = vec![false; domain.keys_per_bin.len()];
        let (mut unlisted, mut totals) = (Vec::new(), [0.0; 2]);
        for bin in bins.sorted_by(|a, b| keys(a).total_cmp(&keys(b))) {
            if bin != OVERFLOW_BIN && totals[0] + keys(&bin) <= MAX_LISTED_KEYS {
                totals[0] += keys(&bin);
                is_listed[usize::from(bin)] = true;
            } else {
                totals[1] += keys(&bin);
                unlisted.push((bin, totals[1]));
            }
        }
        let mut listed = Vec::with_capacity(totals[0] as usize);
        let tracked = domain
            .tracked()
            .filter(|&(_, bin)| is_listed[usize::from(bin)]);
        listed.extend(tracked.map(|(code, bin)| mix(code) & !BIN_MASK | u64::from(bin)));
        listed.sort_unstable();
        Self {
            domain: domain.id,
            keys_per_bin: domain.keys_per_bin.clone(),
            listed,
            unlisted,
        }
    }

    pub fn bin(&self, code: Option<u64>) -> u16 {
        let Some(hash) = code.map(|code| mix(code) & !BIN_MASK) else {
            return NULL_BIN;
        };
        let next = (self.listed).get(self.listed.partition_point(|&key| key < hash));
        match (next, self.unlisted.last()) {
            (Some(&key), _) if key & !BIN_MASK == hash => key as u16,
            (_, Some(&(_, keys))) => {
                let place = hash as f64 / u64::MAX as f64 * keys;
                self.unlisted[self.unlisted.partition_point(|&(_, total)| total < place)].0
            }
            // No table of the domain has this key. The overflow bin is empty, so the key matches
            // nothing.
            (_, None) => OVERFLOW_BIN,
        }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.listed) + size_of_val(&*self.unlisted) + size_of_val(&*self.keys_per_bin)
    }
}
