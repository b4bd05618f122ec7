//! Small summaries of tables, from which filters and joins are estimated.
//!
//! | File | Job |
//! | --- | --- |
//! | `bins` | groups a domain's keys by how many rows they have in each table |
//! | `focus` | finds a workload's rare filters |
//! | `chances` | favours rows that have many partners, or pass rare filters |
//! | `sample` | draws a table's weighted sample, and summarises its columns on the way |
//! | `column` | histograms, distinct counts and widths |
//! | `key` | weights that scale a sample up to each bin of one key |
//! | `refresh` | decides what to rebuild after a change |
//! | `selection` | estimates one table's filters |
//! | `estimate` | estimates joins, by the counting algorithm on samples and bins |

mod bins;
mod chances;
mod column;
mod distinct;
mod estimate;
mod focus;
mod key;
mod refresh;
mod sample;
mod selection;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};
use warper_core::{Estimate, Estimator, Query, Subplans, TableId};

use self::column::ColumnSummary;
use self::estimate::QuerySketch;
pub use self::key::KeyOverlap;
use self::key::KeySketch;
use crate::{JoinKey, KeyDomains};

/// The size of sketches, and the seed of their samples.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SketchOptions {
    /// The most rows sampled from one table.
    pub sample_rows: usize,
    /// The most bytes sampled from one table. The widest columns are left out to stay within it.
    pub sample_bytes: usize,
    /// Seeds the samples.
    pub seed: u64,
}

impl Default for SketchOptions {
    fn default() -> Self {
        Self {
            sample_rows: 16_384,
            sample_bytes: 16 << 20,
            seed: 0,
        }
    }
}

/// The summary of one table.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableSketch {
    rows: f64,
    /// Has all the table's columns; those left out are of the null type.
    #[serde(with = "sample::as_ipc")]
    sample: RecordBatch,
    /// How many of the table's rows each sampled row stands for.
    weights: Vec<f32>,
    columns: Vec<ColumnSummary>,
    keys: Vec<KeySketch>,
}

impl TableSketch {
    /// The table's rows.
    pub fn rows(&self) -> f64 {
        self.rows
    }

    /// The rows in the sample.
    pub fn sampled_rows(&self) -> usize {
        self.weights.len()
    }

    /// The memory that the sketch holds.
    pub fn bytes(&self) -> usize {
        let keys = self.keys.iter().map(KeySketch::bytes);
        let columns = self.columns.iter().map(ColumnSummary::bytes);
        let sample = self.sample.get_array_memory_size() + size_of_val(&*self.weights);
        sample + keys.chain(columns).sum::<usize>()
    }

    /// About how many values a column has, NULL aside.
    pub fn distinct(&self, column: usize) -> Option<f64> {
        self.columns.get(column)?.distinct
    }

    /// The mean bytes that a value of the column takes in memory.
    pub fn width(&self, column: usize) -> Option<f64> {
        Some(self.columns.get(column)?.width)
    }

    fn key(&self, columns: &[usize]) -> Option<&KeySketch> {
        self.keys.iter().find(|key| key.columns == columns)
    }

    fn is_whole(&self) -> bool {
        self.weights.len() as f64 >= self.rows
    }
}

/// The sketches of some tables, with bins for the keys on which they join. Clones share memory.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sketches {
    tables: BTreeMap<TableId, Arc<TableSketch>>,
    domains: KeyDomains,
}

impl Sketches {
    /// The sketch of one table.
    pub fn table(&self, table: &TableId) -> Option<&TableSketch> {
        self.tables.get(table).map(Arc::as_ref)
    }

    /// The keys that the sketches were built for.
    pub fn domains(&self) -> &KeyDomains {
        &self.domains
    }

    /// Drops the sketches of the tables that fail `keep`.
    pub fn retain(&mut self, mut keep: impl FnMut(&TableId) -> bool) {
        self.tables.retain(|table, _| keep(table));
        self.domains.retain(|key| keep(&key.table));
    }

    /// These sketches, with those of `other` in place of any of the same tables.
    pub fn overlaid_with(&self, other: &Self) -> Self {
        let mut merged = self.clone();
        merged.retain(|table| other.table(table).is_none());
        merged.tables.extend(other.tables.clone());
        merged.domains.merge(&other.domains);
        merged
    }

    /// How the rows of two keys pair up, if they were binned together.
    pub fn overlap(&self, left: &JoinKey, right: &JoinKey) -> Option<KeyOverlap<'_>> {
        let sketch = |key: &JoinKey| self.table(&key.table)?.key(&key.columns);
        KeyOverlap::new(sketch(left)?, sketch(right)?)
    }
}

impl Estimator for Sketches {
    fn estimate(&self, query: &Query) -> Option<Estimate> {
        QuerySketch::new(self, query).estimate(query.all())
    }

    fn subplans<'a>(&'a self, query: &'a Query) -> Subplans<'a> {
        let mut sketch = QuerySketch::new(self, query);
        Box::new(move |relations| sketch.estimate(relations))
    }
}
