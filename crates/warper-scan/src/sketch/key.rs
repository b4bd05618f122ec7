use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use itertools::{Itertools, izip};
use serde::{Deserialize, Serialize};

use super::bins::{DomainBins, NULL_BIN};
use super::lookup::BinLookup;
use crate::Result;
use crate::join::KeyCodes;

/// How many sampled rows of a bin it takes to outweigh what the other bins suggest.
const PRIOR_ROWS: f32 = 0.5;

/// A family of bins with fewer sampled rows borrows from all the bins.
const MIN_FAMILY_ROWS: f32 = 12.0;
/// The family that stands for all bins but that of NULL keys.
const ALL_KEYS: u8 = 0;
const NULL_KEYS: u8 = 1;
const MAX_FAMILIES: u8 = 64;

/// One join key of one table, in the bins of its domain.
///
/// A sum over a bin's rows is estimated in three parts. Each sampled row counts once. Some of the
/// unsampled rows are treated as copies of the sampled ones. The rest are `borrowed`: they take the
/// mean of the bin's family. So the estimate is exact without a filter, and smooth where samples
/// are few.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct KeySketch {
    pub columns: Vec<usize>,
    pub domain: u64,
    /// For each sampled row, its bin.
    pub bins: Vec<u16>,
    /// For each sampled row, how many rows it stands for: itself and its copies.
    pub weights: Vec<f32>,
    pub rows: Vec<f32>,
    pub unsampled: Vec<f32>,
    pub borrowed: Vec<f32>,
    /// Bins are of one family if their keys occur in the same tables.
    families: Vec<u8>,
    /// For each bin, the variance of its estimate for each row that passes a rare filter.
    pub noise: Vec<f32>,
    /// For each bin, 1 divided by its number of keys, or 0 if it has no keys.
    pub per_key: Vec<f32>,
    /// Lets guests find these bins. Only a large table has it, and it is lost when the sketch is
    /// saved and loaded.
    #[serde(skip)]
    pub lookup: Option<Arc<BinLookup>>,
}

impl KeySketch {
    /// `row_weights` says how many of the table's rows each sampled row stands for.
    pub fn new(
        sample: &RecordBatch,
        row_weights: &[f32],
        domain: &DomainBins,
        member: usize,
    ) -> Result<Self> {
        let columns = domain.members[member].columns.clone();
        let codes = KeyCodes::new(columns.iter().map(|&at| sample.column(at)))?;
        let bins: Vec<u16> = codes.iter().map(|code| domain.bin(code)).collect();
        let rows: Vec<f32> = (domain.rows_per_bin[member].iter().map(|&n| n as f32)).collect();

        let (mut sampled, mut copies) = (vec![0.0f32; rows.len()], vec![0.0f32; rows.len()]);
        for (&bin, weight) in bins.iter().zip(row_weights) {
            sampled[usize::from(bin)] += 1.0;
            copies[usize::from(bin)] += weight - 1.0;
        }
        let each_bin = |value: &dyn Fn(usize) -> f32| (0..rows.len()).map(value).collect();
        let unsampled: Vec<f32> = each_bin(&|bin| (rows[bin] - sampled[bin]).max(0.0));
        // Where the sample's weights fall short of the bin, the rest is borrowed and not copied.
        let borrowed: Vec<f32> = each_bin(&|bin| {
            let prior = unsampled[bin] * PRIOR_ROWS / (1.0 + sampled[bin]);
            let prior = prior.max(unsampled[bin] - copies[bin]);
            unsampled[bin] * prior / (prior + copies[bin]).max(f32::MIN_POSITIVE)
        });
        let weights = bins.iter().zip(row_weights).map(|(&bin, weight)| {
            let bin = usize::from(bin);
            let share = (weight - 1.0) / copies[bin].max(f32::MIN_POSITIVE);
            1.0 + share * (unsampled[bin] - borrowed[bin])
        });
        Ok(Self {
            columns,
            domain: domain.id,
            families: families(domain, &sampled),
            weights: weights.collect(),
            noise: each_bin(&|bin| unsampled[bin] / (1.0 + sampled[bin])),
            per_key: per_key(&domain.keys_per_bin),
            lookup: None,
            bins,
            rows,
            unsampled,
            borrowed,
        })
    }

    /// The key of a guest: a table that fits entirely in `sample`, and uses bins built without it.
    pub fn guest(sample: &RecordBatch, columns: &[usize], lookup: &BinLookup) -> Result<Self> {
        let codes = KeyCodes::new(columns.iter().map(|&at| sample.column(at)))?;
        let bins: Vec<u16> = codes.iter().map(|code| lookup.bin(code)).collect();
        let zeros = vec![0.0; lookup.keys_per_bin.len()];
        let mut rows = zeros.clone();
        bins.iter().for_each(|&bin| rows[usize::from(bin)] += 1.0);
        Ok(Self {
            columns: columns.to_vec(),
            domain: lookup.domain,
            weights: vec![1.0; bins.len()],
            bins,
            rows,
            families: vec![ALL_KEYS; zeros.len()],
            unsampled: zeros.clone(),
            borrowed: zeros.clone(),
            noise: zeros,
            per_key: per_key(&lookup.keys_per_bin),
            lookup: None,
        })
    }

    /// Whether this is a guest's key. A guest borrows no rows, so only a guest lacks a family for
    /// its NULL keys.
    pub fn is_guest(&self) -> bool {
        self.families[usize::from(NULL_BIN)] != NULL_KEYS
    }

    /// Whether the bins can estimate the join of the two keys. They cannot for two guests, since
    /// the bins do not say which keys the guests share.
    pub fn is_binned_with(&self, other: &Self) -> bool {
        self.domain == other.domain && !(self.is_guest() && other.is_guest())
    }

    /// For each bin, the mean value of a row in its family, given each bin's weighted sum.
    pub fn family_means(&self, sums: impl Iterator<Item = f64>) -> impl Fn(usize) -> f64 {
        // For each family: the sum, the rows that it stands for, and the rows sampled.
        let mut totals = [[0.0; 3]; MAX_FAMILIES as usize];
        for (bin, sum) in sums.enumerate() {
            let [covered, sampled] =
                [&self.borrowed, &self.unsampled].map(|rest| f64::from(self.rows[bin] - rest[bin]));
            let mut add = |family: u8| {
                izip!(&mut totals[usize::from(family)], [sum, covered, sampled])
                    .for_each(|(total, more)| *total += more);
            };
            add(self.families[bin]);
            if self.families[bin] > NULL_KEYS {
                add(ALL_KEYS);
            }
        }
        let mean = |[sum, rows, _]: [f64; 3]| sum / rows.max(1.0);
        let overall = mean(totals[usize::from(ALL_KEYS)]);
        // A family with no hit may still have passing rows, so each family's mean is pulled a
        // little towards the overall mean.
        let lean = |sampled: f64| f64::from(PRIOR_ROWS) / (1.0 + sampled);
        let means = totals.map(|own| mean(own) + lean(own[2]) * (overall - mean(own)));
        move |bin| means[usize::from(self.families[bin])]
    }

    pub fn bytes(&self) -> usize {
        let lookup = self.lookup.as_ref().map_or(0, |lookup| lookup.bytes());
        lookup
            + size_of_val(&*self.bins)
            + size_of_val(&*self.weights)
            + 5 * size_of_val(&*self.rows)
    }

    fn total(&self) -> f64 {
        self.rows
            .iter()
            .map(|&n| f64::from(n))
            .sum::<f64>()
            .max(1.0)
    }
}

fn per_key(keys_per_bin: &[f64]) -> Vec<f32> {
    let share = |&keys: &f64| {
        if keys == 0.0 {
            0.0
        } else {
            keys.recip() as f32
        }
    };
    keys_per_bin.iter().map(share).collect()
}

fn families(domain: &DomainBins, sampled: &[f32]) -> Vec<u8> {
    let tables_with = |bin: usize| {
        domain
            .rows_per_bin
            .iter()
            .map(|rows| rows[bin] > 0.0)
            .collect_vec()
    };
    let mut rows = BTreeMap::<_, f32>::new();
    (0..sampled.len()).for_each(|bin| *rows.entry(tables_with(bin)).or_default() += sampled[bin]);
    let large = rows
        .into_iter()
        .filter(|(_, rows)| *rows >= MIN_FAMILY_ROWS);
    let ids: BTreeMap<_, u8> = large
        .map(|(tables, _)| tables)
        .zip(NULL_KEYS + 1..MAX_FAMILIES)
        .collect();
    let family = |bin| ids.get(&tables_with(bin)).copied().unwrap_or(ALL_KEYS);
    let mut families = (0..sampled.len()).map(family).collect_vec();
    families[usize::from(NULL_BIN)] = NULL_KEYS;
    families
}

/// How the rows of two join keys pair up, before any filter.
pub struct KeyOverlap<'a> {
    left: &'a KeySketch,
    right: &'a KeySketch,
}

impl<'a> KeyOverlap<'a> {
    pub(super) fn new(left: &'a KeySketch, right: &'a KeySketch) -> Option<Self> {
        left.is_binned_with(right).then_some(Self { left, right })
    }

    /// The share of all pairs of rows whose keys are equal.
    pub fn selectivity(&self) -> f64 {
        self.mean_over_left(|partners| partners) / self.right.total()
    }

    /// The share of left rows that have a partner, if each right row is kept with chance `kept`.
    pub fn matched(&self, kept: f64) -> f64 {
        let lost = 1.0 - kept.clamp(0.0, 1.0);
        self.mean_over_left(|partners| partners.min(1.0) * (1.0 - lost.powf(partners.max(1.0))))
    }

    fn mean_over_left(&self, value: impl Fn(f64) -> f64) -> f64 {
        let bins = usize::from(NULL_BIN) + 1..self.left.rows.len();
        let sums = bins.map(|bin| {
            let partners = self.right.rows[bin] * self.right.per_key[bin];
            f64::from(self.left.rows[bin]) * value(partners.into())
        });
        sums.sum::<f64>() / self.left.total()
    }
}
