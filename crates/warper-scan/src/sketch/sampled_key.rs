//! Computes a key on a table's sample, and finds the [`Frequencies`] of its values.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Field};
use foldhash::HashMap;
use itertools::Itertools;
use warper_core::{Filter, Opaque, fingerprint};

use super::frequencies::{Frequencies, MAX_COMMON};
use super::opaque::{self, affordable_rows};
use super::selection::FilteredSample;
use super::table::TableSketch;
use crate::join::{KeyCodes, mix};
use crate::row_filter;

/// A value is listed as common only with this many sampled rows, since fewer may be chance.
const MIN_HITS: usize = 4;

/// If fewer sampled rows than this pass the filters, the whole sample describes the key better.
const MIN_ROWS: usize = 100;

/// Which values of a table's rows make a key.
#[derive(Clone, Copy)]
pub struct SampledKey<'a> {
    /// Only the rows that pass these count.
    pub filters: &'a [Filter],
    /// Computes the key, through [`RowFilter::values`](crate::RowFilter::values).
    pub expression: &'a Opaque<usize>,
    /// Whether the expression gives lists, whose items are the key.
    pub is_unnested: bool,
    /// The most values that the key can have, if that is known.
    pub most_values: Option<f64>,
    /// Whether the key has exactly `most_values` values, as a stored column does.
    pub has_most_values: bool,
}

impl TableSketch {
    /// `None` if the key cannot be computed on the sample.
    pub fn frequencies(&self, key: SampledKey) -> Option<Arc<Frequencies>> {
        let conditions = key.filters.iter().map(Filter::opaque).collect_vec();
        let identity = (key.filters, conditions, key.expression, key.is_unnested);
        let identity = (
            identity,
            key.most_values.map(f64::to_bits),
            key.has_most_values,
        );
        (self.cache.frequencies).get_or_make(fingerprint(&identity), || {
            self.count_frequencies(key).map(Arc::new)
        })
    }

    fn count_frequencies(&self, key: SampledKey) -> Option<Frequencies> {
        let (filter, columns) = (row_filter(key.expression).ok()?, &key.expression.columns);
        let hits = FilteredSample::new(self, key.filters).and_then(|passing| passing.hits);
        let hits = hits.filter(|hits| hits.len() >= MIN_ROWS || self.is_whole());
        let mut rows = hits.unwrap_or_else(|| (0..self.sampled_rows() as u32).collect());
        let weight = |&row: &u32| f64::from(self.weights[row as usize]);
        let table_rows: f64 = rows.iter().map(weight).sum();
        let widths: Vec<_> = columns
            .iter()
            .map(|&at| self.width(at))
            .collect::<Option<_>>()?;
        let affordable = affordable_rows(filter.nanos_per_row(&widths), table_rows, 1);
        if affordable < rows.len() {
            rows.sort_unstable_by_key(|&row| mix(row.into()));
            rows.truncate(affordable);
        }

        let taken = UInt32Array::from(rows.clone());
        let column = |&at: &usize| {
            let (values, declared) = opaque::values(self, at, Some(&taken))?;
            cast(&values, &declared).ok()
        };
        let columns: Vec<_> = columns.iter().map(column).collect::<Option<_>>()?;
        let mut values = filter.values(&columns, rows.len()).ok()?;
        let tried: f64 = rows.iter().map(weight).sum();
        if key.is_unnested {
            (values, rows) = items_of(&values, &rows)?;
        }
        let weights = rows.iter().map(|row| weight(row) * table_rows / tried);
        let codes = KeyCodes::new([&values]).ok()?;
        let mut frequencies = summarise(codes.iter().zip(weights), key);
        frequencies.per_row = rows.iter().map(weight).sum::<f64>() / tried;
        (tried > 0.0).then_some(frequencies)
    }
}

/// The items of `lists`, and for each the one of `rows` that it is from.
fn items_of(lists: &ArrayRef, rows: &[u32]) -> Option<(ArrayRef, Vec<u32>)> {
    let (DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _)) =
        lists.data_type()
    else {
        return None;
    };
    let item = Field::new_list_field(item.data_type().clone(), true);
    let lists = cast(lists, &DataType::LargeList(Arc::new(item))).ok()?;
    let lists = lists.as_list::<i64>();
    let (mut items, mut owners) = (Vec::new(), Vec::new());
    for (at, ends) in lists.value_offsets().windows(2).enumerate() {
        if lists.is_valid(at) {
            items.extend(ends[0] as u32..ends[1] as u32);
            owners.resize(items.len(), rows[at]);
        }
    }
    let items = take(lists.values(), &UInt32Array::from(items), None).ok()?;
    Some((items, owners))
}

/// What the sampled rows of one value add up to.
#[derive(Default)]
struct ValueTally {
    hits: usize,
    rows: f64,
    /// The pairs of rows that arise only from pairing each hit with itself. They are subtracted
    /// when the pairs of equal values are estimated.
    self_pairs: f64,
}

/// `sampled` has each row's code, or `None` for NULL, and how many rows it stands for.
fn summarise(sampled: impl Iterator<Item = (Option<u64>, f64)>, key: SampledKey) -> Frequencies {
    let (mut tallies, mut nulls) = (HashMap::<u64, ValueTally>::default(), 0.0);
    let (mut all_rows, mut hits) = (0.0, 0.0);
    for (code, weight) in sampled {
        (all_rows, hits) = (all_rows + weight, hits + 1.0);
        let Some(code) = code else {
            nulls += weight;
            continue;
        };
        let tally = tallies.entry(code).or_default();
        tally.hits += 1;
        tally.rows += weight;
        tally.self_pairs += weight * (weight - 1.0).max(0.0);
    }
    let is_whole = hits + 0.5 >= all_rows;
    let all_rows = all_rows.max(f64::MIN_POSITIVE);
    let mut tallies = Vec::from_iter(tallies);
    tallies.sort_unstable_by(|a, b| b.1.rows.total_cmp(&a.1.rows).then(a.0.cmp(&b.0)));
    let is_common = |(_, tally): &&(u64, ValueTally)| is_whole || tally.hits >= MIN_HITS;
    let common = tallies.iter().filter(is_common).take(MAX_COMMON);
    let common = BTreeMap::from_iter(common.map(|(code, own)| (*code, own.rows / all_rows)));
    let rest = tallies
        .iter()
        .filter(|(code, _)| !common.contains_key(code));
    let rest = rest.map(|(_, tally)| tally).collect_vec();

    // Chao's estimator (Scandinavian Journal of Statistics 11, 1984).
    let with_hits = |hits| rest.iter().filter(|tally| tally.hits == hits).count() as f64;
    let (seen, lone) = (tallies.len() as f64, with_hits(1));
    let unseen_values = lone * (lone - 1.0) / (2.0 * (with_hits(2) + 1.0));
    let most = key
        .most_values
        .unwrap_or(f64::INFINITY)
        .min(all_rows - nulls)
        .max(seen);
    let distinct = match (is_whole, key.has_most_values) {
        (true, _) => seen,
        (false, true) if lone > 0.0 && key.filters.is_empty() => most,
        (false, _) => most.min(seen + unseen_values),
    };

    // `by_pairs` is the number of equally frequent values that would give as many equal pairs as
    // the remaining values do.
    let rest_rows: f64 = rest.iter().map(|tally| tally.rows).sum();
    let pairs = rest.iter().map(|own| own.rows * own.rows - own.self_pairs);
    let by_pairs = rest_rows * rest_rows / pairs.sum::<f64>().max(1.0);
    Frequencies {
        rest: rest_rows / all_rows,
        rest_values: by_pairs.min(distinct - common.len() as f64),
        // Rows are sampled at even steps, so a run of equal values can lie between two of them.
        unseen: if is_whole || key.has_most_values {
            0.0
        } else {
            hits.recip()
        },
        nulls: nulls / all_rows,
        per_row: 1.0,
        distinct,
        common,
    }
}
