use std::slice;
use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use itertools::{Either, Itertools};
use warper_core::{Estimate, Filter, fingerprint};

use super::cache::{FilterResult, Scaling};
use super::opaque::{BudgetedFilter, affordable_rows};
use super::table::TableSketch;
use crate::filter;

/// With this many hits the count is within 10%, and the histograms add little.
const ENOUGH_HITS: usize = 100;

/// If independent filters are expected to pass this many sampled rows, they pass none only once in
/// 150 times.
const SURE_HITS: f64 = 5.0;

/// The rows of one table that pass some filters.
pub(super) struct FilteredSample<'a> {
    pub table: &'a TableSketch,
    /// The sampled rows that pass, or `None` if there are no filters.
    pub hits: Option<Vec<u32>>,
    pub scaling: Scaling,
}

impl<'a> FilteredSample<'a> {
    /// `None` if a filter cannot be evaluated on the sample.
    pub fn new(table: &'a TableSketch, filters: &[Filter]) -> Option<Self> {
        if filters.is_empty() {
            return Some(Self {
                table,
                hits: None,
                scaling: as_sampled(table.rows, 0.0),
            });
        }
        let (typed, opaque): (Vec<_>, Vec<_>) = filters.iter().partition_map(|filter| match filter
            .opaque()
        {
            Some(opaque) => {
                Either::Right(BudgetedFilter::new(table, opaque).map(|run| (filter, run)))
            }
            None => Either::Left(filter),
        });
        let opaque: Vec<_> = opaque.into_iter().collect::<Option<_>>()?;
        let FilterResult { passing, scaling } = if opaque.is_empty() {
            outcome(table, &typed, opaque)?
        } else {
            // The hash of a distance filter omits the expression that is run, so that is hashed
            // too.
            let key = fingerprint(&(filters, filters.iter().map(Filter::opaque).collect_vec()));
            table
                .cache
                .filters
                .get_or_make(key, || outcome(table, &typed, opaque))?
        };
        let mut hits = Vec::with_capacity(passing.count_set_bits());
        hits.extend(passing.set_indices_u32());
        Some(Self {
            table,
            hits: Some(hits),
            scaling,
        })
    }
}

fn as_sampled(rows: f64, variance: f64) -> Scaling {
    Scaling {
        rows,
        variance,
        thinning_variance: 0.0,
        scale: 1.0,
        spread: 0.0,
    }
}

/// Runs the typed filters, and then each opaque one, cheapest first, on the rows that are left.
fn outcome(
    table: &TableSketch,
    typed: &[&Filter],
    mut opaque: Vec<(&Filter, BudgetedFilter)>,
) -> Option<FilterResult> {
    let masks = typed
        .iter()
        .map(|&filter| Some((filter, mask(table, filter)?)));
    let mut masks: Vec<_> = masks.collect::<Option<_>>()?;
    let all = BooleanBuffer::new_set(table.sampled_rows());
    let mut passing = masks.iter().fold(all.clone(), |all, (_, one)| &all & one);
    let mut seen = SampleCount::new(table, &passing);

    opaque.sort_by(|(_, a), (_, b)| a.nanos_per_row.total_cmp(&b.nanos_per_row));
    let (conditions, mut thinning_variance) = (opaque.len(), 0.0);
    for (_, filter) in &mut opaque {
        filter.allowed = affordable_rows(filter.nanos_per_row, seen.rows, conditions);
        passing = filter.among(&passing)?;
        thinning_variance += filter.variance;
        seen = SampleCount::new(table, &passing);
    }

    let mut scaling = as_sampled(seen.rows, seen.variance(table));
    if !table.is_whole() && seen.uncertain_hits < ENOUGH_HITS {
        for (filter, mut run) in opaque {
            // On all rows this filter may raise an error that the other filters guard against. Its
            // outcome on the remaining rows is then guessed.
            let alone = run.among(&all).or_else(|| {
                run.allowed = 0;
                run.among(&all)
            });
            masks.push((filter, alone?));
        }
        scaling = blend(table, &seen, &masks);
    }
    scaling.thinning_variance = thinning_variance;
    Some(FilterResult { passing, scaling })
}

/// Moves a count that rests on few hits towards the product of the filters' own selectivities.
fn blend(table: &TableSketch, seen: &SampleCount, masks: &[(&Filter, BooleanBuffer)]) -> Scaling {
    let shares = masks.iter().map(|(f, mask)| share(table, f, mask));
    let prior = table.rows * shares.product::<f64>();

    // The weight of the prior, in sampled rows. The assumption of independence is worth about one
    // row. A single filter needs no such assumption.
    let trust: f64 = if masks.len() == 1 { 30.0 } else { 1.0 };
    let hits = seen.uncertain_hits as f64;
    let expected = prior * table.weights.len() as f64 / table.rows;
    let pull = trust / (trust + expected.max(hits));
    let mut rows = (seen.rows + pull * (prior - seen.rows)).max(seen.hits as f64);
    let mut variance = (hits + trust.sqrt()).recip();

    if seen.hits == 0 && expected > SURE_HITS {
        // The filters almost exclude each other. The estimate's range still reaches the weight of
        // one sampled row.
        let surprise = (expected / SURE_HITS).powi(2);
        rows /= surprise;
        variance += (surprise.ln() / Estimate::Z_95).powi(2);
    }

    let unseen = (rows - seen.hits as f64) / (1.0 + hits);
    Scaling {
        spread: unseen / table.rows,
        scale: (rows - unseen) / seen.rows.max(1.0),
        ..as_sampled(rows, variance)
    }
}

fn mask(table: &TableSketch, filter: &Filter) -> Option<BooleanBuffer> {
    let column = table.sampled(*filter.columns().first()?)?;
    filter::mask(
        slice::from_ref(filter),
        &|_| Arc::clone(column),
        column.len(),
    )
    .ok()
}

/// The share of the table's rows that pass one filter.
fn share(table: &TableSketch, filter: &Filter, mask: &BooleanBuffer) -> f64 {
    let seen = SampleCount::new(table, mask);
    let sampled = seen.rows / table.rows;
    let one_row = (table.weights.len() as f64).recip();
    let summary = filter.columns().first().map(|&at| &table.columns[at]);
    let Some(summarised) = summary.and_then(|column| column.selectivity(filter)) else {
        return sampled.max(one_row / 2.0);
    };
    // The column's summary assumes that rare values are equally frequent, so it is trusted only
    // within the sample's noise.
    let noise = 2.0 * one_row * (1.0 + (seen.hits as f64).sqrt());
    summarised.clamp(sampled - noise, sampled + noise)
}

/// Some sampled rows, scaled up to the table.
struct SampleCount {
    rows: f64,
    hits: usize,
    /// The hits that stand for more rows than themselves.
    uncertain_hits: usize,
    sampling_variance: f64,
}

impl SampleCount {
    /// Every estimate runs this, so it sums in lanes and with no branch on a row.
    fn new(table: &TableSketch, passing: &BooleanBuffer) -> Self {
        let (mut rows, mut squares, mut uncertain) = ([0.0; 64], [0.0; 64], [0u32; 64]);
        let words = passing.bit_chunks();
        filter::vectorized(
            #[inline(always)]
            || {
                let blocks = words.iter_padded().zip(table.weights.chunks(64));
                for (word, weights) in blocks.filter(|(word, _)| *word != 0) {
                    for (lane, &weight) in weights.iter().enumerate().take(64) {
                        let weight = f64::from(weight) * f64::from((word >> lane) as u32 & 1);
                        rows[lane] += weight;
                        squares[lane] += weight * (weight - 1.0);
                        uncertain[lane] += u32::from(weight > 1.0);
                    }
                }
            },
        );
        Self {
            rows: rows.iter().sum(),
            hits: passing.count_set_bits(),
            uncertain_hits: uncertain.iter().sum::<u32>() as usize,
            sampling_variance: squares.iter().sum(),
        }
    }

    fn variance(&self, table: &TableSketch) -> f64 {
        let failing = (1.0 - self.rows / table.rows.max(1.0)).max(0.0);
        self.sampling_variance * failing / self.rows.max(1.0).powi(2)
    }
}
