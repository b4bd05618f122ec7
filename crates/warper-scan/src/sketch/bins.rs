//! Groups the keys of a domain into bins. A key's degree is its number of rows in a table.
//!
//! The most frequent keys get a bin each. The others share a bin when their rounded log-degrees
//! agree in every table, so that within a bin all keys are alike and joins are products of sums.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashMapExt};
use warper_core::{TableId, fingerprint};

use crate::join::{KeyCodes, KeyNumbers, mix};
use crate::source::Projected;
use crate::{JoinKey, Result, ScanError, Sources};

const HEAVY_BINS: usize = 128;
/// Every estimate loops over the bins, so rarer degree patterns are merged.
const PATTERN_BINS: usize = 640;
/// Bounds the memory of a build to about 100 MB, and 16 MB for each table of the domain.
const MAX_TRACKED_KEYS: usize = 1 << 22;
/// However little memory there is, this many keys are tracked, in about a megabyte.
const MIN_TRACKED_KEYS: usize = 1 << 14;
/// The bytes of a key in the hash table and in the arrays that assign its bin, without its degrees.
const BYTES_PER_KEY: usize = 40;

/// Of the keys beyond the tracked ones, one in this many is counted, to estimate how often they
/// match.
const OVERFLOW_SAMPLING: u64 = 256;

/// The bin of rows whose key is NULL. It counts as having no keys.
pub(super) const NULL_BIN: u16 = 0;
/// The bin of keys first seen after all those that are tracked.
pub(super) const OVERFLOW_BIN: u16 = 1;

/// Why a domain has no bins.
pub(super) enum BinError {
    Unreadable(TableId, ScanError),
    /// A key is of a type that has no codes.
    KeyType,
}

/// The bins of one key domain. It lives only while sketches are built.
pub(super) struct DomainBins {
    /// Equal for two key sketches only if their bins are the same.
    pub id: u64,
    pub members: Vec<JoinKey>,
    pub keys_per_bin: Vec<f64>,
    /// For each member, its rows in each bin.
    pub rows_per_bin: Vec<Vec<f64>>,
    /// Code to bin.
    bins: KeyNumbers,
}

impl DomainBins {
    pub fn build(
        domain: &BTreeSet<JoinKey>,
        sources: &Sources,
        max_bytes: usize,
    ) -> Result<Self, BinError> {
        let affordable = max_bytes / (BYTES_PER_KEY + size_of::<u32>() * domain.len());
        let mut degrees = Degrees {
            max_keys: affordable.clamp(MIN_TRACKED_KEYS, MAX_TRACKED_KEYS),
            ..Degrees::default()
        };
        for key in domain {
            degrees.read(key, sources)?;
        }
        let keys = degrees.ids.len();
        for member in &mut degrees.members {
            member.tracked.resize(keys, 0);
        }
        let bin_of_key = degrees.assign_bins();
        let bin_count = usize::from(*bin_of_key.iter().max().unwrap_or(&OVERFLOW_BIN)) + 1;

        let mut keys_per_bin = vec![0.0; bin_count];
        keys_per_bin[usize::from(OVERFLOW_BIN)] = degrees.overflow_keys();
        (bin_of_key.iter()).for_each(|&bin| keys_per_bin[usize::from(bin)] += 1.0);
        let rows_per_bin = degrees.members.iter().map(|member| {
            let mut rows = vec![0.0; bin_count];
            rows[usize::from(NULL_BIN)] = member.nulls;
            rows[usize::from(OVERFLOW_BIN)] = member.overflow;
            for (&bin, &degree) in bin_of_key.iter().zip(&member.tracked) {
                rows[usize::from(bin)] += f64::from(degree);
            }
            rows
        });
        let rows_per_bin = rows_per_bin.collect();
        let mut bins = degrees.ids;
        bins.renumber(|id| bin_of_key[id as usize].into());
        Ok(Self {
            id: fingerprint(&(domain, bin_of_key)),
            members: domain.iter().cloned().collect(),
            keys_per_bin,
            rows_per_bin,
            bins,
        })
    }

    pub fn bin(&self, code: Option<u64>) -> u16 {
        code.map_or(NULL_BIN, |code| {
            self.bins.get(code).map_or(OVERFLOW_BIN, |bin| bin as u16)
        })
    }

    /// The code and bin of each tracked key.
    pub fn tracked(&self) -> impl Iterator<Item = (u64, u16)> {
        self.bins.iter().map(|(code, bin)| (code, bin as u16))
    }

    /// For each bin, the fraction of the likely joins' output that one of `member`'s rows in that
    /// bin accounts for. The likely joins are the one with each other member, and the one with all.
    pub fn importance(&self, member: usize) -> Vec<f64> {
        let degree = |other: usize, bin: usize| {
            self.rows_per_bin[other][bin] / self.keys_per_bin[bin].max(1.0)
        };
        let bins = 0..self.keys_per_bin.len();
        let members = 0..self.members.len();
        let others = members.filter(|&other| other != member || self.members.len() == 1);
        let with_all = |bin| {
            others
                .clone()
                .map(|o| 1.0 + degree(o, bin))
                .product::<f64>()
        };
        let mut joins: Vec<Vec<f64>> = (others.clone())
            .map(|other| bins.clone().map(|bin| degree(other, bin)).collect())
            .collect();
        joins.push(bins.clone().map(with_all).collect());

        let mut importance = vec![0.0; bins.len()];
        for mut partners in joins {
            partners[usize::from(NULL_BIN)] = 0.0;
            let rows = self.rows_per_bin[member].iter();
            let total: f64 = rows.zip(&partners).map(|(rows, each)| rows * each).sum();
            if total.is_normal() {
                bins.clone()
                    .for_each(|b| importance[b] += partners[b] / total);
            }
        }
        importance
    }
}

/// How many rows each key has in each member of the domain.
#[derive(Default)]
struct Degrees {
    /// Code to position in [`MemberDegrees::tracked`].
    ids: KeyNumbers,
    members: Vec<MemberDegrees>,
    max_keys: usize,
}

#[derive(Default)]
struct MemberDegrees {
    tracked: Vec<u32>,
    nulls: f64,
    overflow: f64,
    overflow_sample: HashMap<u64, f64>,
}

impl Degrees {
    fn read(&mut self, key: &JoinKey, sources: &Sources) -> Result<(), BinError> {
        let unreadable = |error| BinError::Unreadable(key.table.clone(), error);
        let mut member = MemberDegrees::default();
        member.tracked.resize(self.ids.len(), 0);
        let columns = Projected::new(&key.columns);
        let source = sources.get(&key.table).map_err(unreadable)?;
        for batch in source.scan(columns.as_slice()).map_err(unreadable)? {
            let batch = batch.map_err(unreadable)?;
            let codes = KeyCodes::new(key.columns.iter().map(|&at| columns.get(&batch, at)));
            for code in codes.map_err(|_| BinError::KeyType)?.iter() {
                let Some(code) = code else {
                    member.nulls += 1.0;
                    continue;
                };
                if let Some(id) = self.ids.get(code) {
                    let degree = &mut member.tracked[id as usize];
                    *degree = degree.saturating_add(1);
                } else if self.ids.len() < self.max_keys {
                    self.ids.add(code);
                    member.tracked.push(1);
                } else {
                    member.overflow += 1.0;
                    if mix(code).is_multiple_of(OVERFLOW_SAMPLING) {
                        *member.overflow_sample.entry(code).or_default() += 1.0;
                    }
                }
            }
        }
        self.members.push(member);
        Ok(())
    }

    /// The number of equally frequent keys that would make the overflow's joins as large as they are.
    fn overflow_keys(&self) -> f64 {
        let samples = || self.members.iter().map(|member| &member.overflow_sample);
        let (mut pairs, mut matches) = (0.0, 0.0);
        for (at, left) in samples().enumerate() {
            for right in samples().skip(at + usize::from(self.members.len() > 1)) {
                pairs += left.values().sum::<f64>() * right.values().sum::<f64>();
                let both = left
                    .iter()
                    .filter_map(|(code, n)| Some(n * right.get(code)?));
                matches += both.sum::<f64>();
            }
        }
        let members = self.members.iter();
        if pairs > 0.0 {
            OVERFLOW_SAMPLING as f64 * pairs / matches.max(0.5)
        } else {
            members.map(|member| member.overflow).sum()
        }
    }

    /// Each key's share of the members' self-joins, summed.
    fn heaviness(&self) -> Vec<f32> {
        let mut heaviness = vec![0.0; self.ids.len()];
        for member in &self.members {
            let squares = member.tracked.iter().map(|&d| f64::from(d).powi(2));
            let total = squares.clone().sum::<f64>().max(1.0);
            for (sum, square) in heaviness.iter_mut().zip(squares) {
                *sum += (square / total) as f32;
            }
        }
        heaviness
    }

    fn assign_bins(&self) -> Vec<u16> {
        let heaviness = self.heaviness();
        let keys = heaviness.len();
        let mut patterns = vec![0; keys];
        for member in &self.members {
            for (pattern, &degree) in patterns.iter_mut().zip(&member.tracked) {
                *pattern = mix(*pattern).wrapping_add(rounded_log(degree));
            }
        }

        let mut order: Vec<u32> = (0..keys as u32).collect();
        if keys > HEAVY_BINS {
            let weight = |key: &u32| heaviness[*key as usize];
            order.select_nth_unstable_by(HEAVY_BINS, |a, b| weight(b).total_cmp(&weight(a)));
        }
        // In a uniform domain no key stands out, and its own bin would only split the sample.
        let mean = self.members.len() as f32 / keys as f32;
        let heavy = order.into_iter().take(HEAVY_BINS).map(|key| key as usize);
        for key in heavy.filter(|&key| keys <= HEAVY_BINS || heaviness[key] > 8.0 * mean) {
            patterns[key] = mix(!(key as u64));
        }

        let mut weights = HashMap::<u64, f32>::new();
        for (&pattern, &weight) in patterns.iter().zip(&heaviness) {
            *weights.entry(pattern).or_default() += weight;
        }
        let mut ranked: Vec<_> = weights.into_iter().collect();
        ranked.sort_unstable_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
        ranked.truncate(HEAVY_BINS + PATTERN_BINS);
        let bins = ranked.iter().zip(OVERFLOW_BIN + 1..);
        let bins: HashMap<u64, u16> = bins.map(|(&(pattern, _), bin)| (pattern, bin)).collect();

        let first_merged = OVERFLOW_BIN + 1 + bins.len() as u16;
        let merged = |key: usize| {
            let degrees = self.members.iter().map(|member| member.tracked[key]);
            first_merged + rounded_log(degrees.fold(0, u32::saturating_add)) as u16
        };
        let patterns = patterns.iter().enumerate();
        patterns
            .map(|(key, pattern)| bins.get(pattern).copied().unwrap_or_else(|| merged(key)))
            .collect()
    }
}

/// 0 for 0, then one more for each doubling.
fn rounded_log(degree: u32) -> u64 {
    (u32::BITS - degree.leading_zeros()).into()
}
