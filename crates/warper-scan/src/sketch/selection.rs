use std::slice;
use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use warper_core::{Estimate, Filter};

use super::TableSketch;
use crate::filter;

/// From this many sampled rows on, their count is within 10%, and the histograms add little.
const ENOUGH_HITS: usize = 100;

/// Independent filters that should hit this many sampled rows hit none once in 150 times.
const SURE_HITS: f64 = 5.0;

/// The rows of one table that pass some filters.
pub(super) struct Selection<'a> {
    pub table: &'a TableSketch,
    /// The sampled rows that pass, or `None` if there are no filters.
    pub hits: Option<Vec<u32>>,
    pub rows: f64,
    /// The variance of the logarithm of `rows`.
    pub variance: f64,
    /// What the hits' weights are multiplied by, so that with `spread` they add up to `rows`.
    pub scale: f64,
    /// The share of all rows that is taken to pass without having been seen.
    pub spread: f64,
}

impl<'a> Selection<'a> {
    /// `None` if a filter cannot be evaluated on the sample.
    pub fn new(table: &'a TableSketch, filters: &[Filter]) -> Option<Self> {
        let mut selection = Self {
            table,
            hits: None,
            rows: table.rows,
            variance: 0.0,
            scale: 1.0,
            spread: 0.0,
        };
        if filters.is_empty() {
            return Some(selection);
        }
        let masks = filters.iter().map(|filter| mask(table, filter));
        let masks: Vec<_> = masks.collect::<Option<_>>()?;
        let passing = masks[1..]
            .iter()
            .fold(masks[0].clone(), |all, one| &all & one);
        let mut hits = Vec::with_capacity(passing.count_set_bits());
        hits.extend(passing.set_indices_u32());

        let seen = Seen::new(table, &passing);
        (selection.rows, selection.variance) = (seen.rows, seen.variance(table));
        if !table.is_whole() && seen.uncertain_hits < ENOUGH_HITS {
            selection.blend(&seen, filters, &masks);
        }
        selection.hits = Some(hits);
        Some(selection)
    }

    /// Moves a count from few hits towards the product of the filters' own selectivities.
    fn blend(&mut self, seen: &Seen, filters: &[Filter], masks: &[BooleanBuffer]) {
        let table = self.table;
        let shares = filters.iter().zip(masks);
        let prior = table.rows
            * shares
                .map(|(f, mask)| share(table, f, mask))
                .product::<f64>();

        // In sampled rows. Independence is worth about one; a lone filter needs no such assumption.
        let trust = if filters.len() == 1 { 30.0 } else { 1.0 };
        let hits = seen.uncertain_hits as f64;
        let expected = prior * table.weights.len() as f64 / table.rows;
        let pull = trust / (trust + expected.max(hits));
        self.rows = (seen.rows + pull * (prior - seen.rows)).max(seen.hits as f64);
        self.variance = (hits + trust.sqrt()).recip();

        if seen.hits == 0 && expected > SURE_HITS {
            // The filters all but exclude each other. The range still reaches one sampled row.
            let surprise = (expected / SURE_HITS).powi(2);
            self.rows /= surprise;
            self.variance += (surprise.ln() / Estimate::Z_95).powi(2);
        }

        let unseen = (self.rows - seen.hits as f64) / (1.0 + hits);
        self.spread = unseen / table.rows;
        self.scale = (self.rows - unseen) / seen.rows.max(1.0);
    }
}

fn mask(table: &TableSketch, filter: &Filter) -> Option<BooleanBuffer> {
    let sample = &table.sample;
    let sampled = |&at: &usize| {
        sample
            .columns()
            .get(at)
            .is_some_and(|c| !c.data_type().is_null())
    };
    if !filter.columns().iter().all(sampled) {
        return None;
    }
    let column = |at| Arc::clone(sample.column(at));
    filter::mask(slice::from_ref(filter), &column, sample.num_rows()).ok()
}

/// The share of the table's rows that pass one filter.
fn share(table: &TableSketch, filter: &Filter, mask: &BooleanBuffer) -> f64 {
    let seen = Seen::new(table, mask);
    let sampled = seen.rows / table.rows;
    let one_row = (table.weights.len() as f64).recip();
    let summary = filter.columns().first().map(|&at| &table.columns[at]);
    let Some(summarised) = summary.and_then(|column| column.selectivity(filter)) else {
        return sampled.max(one_row / 2.0);
    };
    // A summary takes rare values to be equally frequent. Believe it within the sample's noise.
    let noise = 2.0 * one_row * (1.0 + (seen.hits as f64).sqrt());
    summarised.clamp(sampled - noise, sampled + noise)
}

/// Some sampled rows, scaled up to the table.
struct Seen {
    rows: f64,
    hits: usize,
    /// The hits that stand for more rows than themselves.
    uncertain_hits: usize,
    sampling_variance: f64,
}

impl Seen {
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
