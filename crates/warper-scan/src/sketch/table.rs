use arrow::array::{ArrayRef, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

use super::cache::SampleCache;
use super::column::ColumnSummary;
use super::key::KeySketch;
use crate::held_bytes;

/// The metadata entry that records the original key type of a dictionary that the sample widened.
pub(super) const DECLARED_KEYS: &str = "declared_keys";

/// The summary of one table.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableSketch {
    pub(super) rows: f64,
    /// Has all the table's columns; those left out are of the null type.
    #[serde(with = "super::ipc")]
    pub(super) sample: RecordBatch,
    /// How many of the table's rows each sampled row stands for.
    pub(super) weights: Vec<f32>,
    pub(super) columns: Vec<ColumnSummary>,
    pub(super) keys: Vec<KeySketch>,
    #[serde(skip)]
    pub(super) cache: SampleCache,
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
        let sample = held_bytes(self.sample.columns()) + size_of_val(&*self.weights);
        sample + SampleCache::max_bytes(self.weights.len()) + keys.chain(columns).sum::<usize>()
    }

    /// About how many values a column has, NULL aside.
    pub fn distinct(&self, column: usize) -> Option<f64> {
        self.columns.get(column)?.distinct
    }

    /// The mean bytes that a value of the column takes in memory.
    pub fn width(&self, column: usize) -> Option<f64> {
        Some(self.columns.get(column)?.width)
    }

    /// The sampled values of a column, unless it was left out.
    pub(super) fn sampled(&self, column: usize) -> Option<&ArrayRef> {
        (self.sample.columns().get(column)).filter(|values| !values.data_type().is_null())
    }

    /// The type that a sampled column has in the table.
    pub(super) fn declared_type(&self, column: usize) -> DataType {
        let field = self.sample.schema_ref().field(column);
        let keys = field.metadata().get(DECLARED_KEYS);
        match (field.data_type(), keys.and_then(|keys| keys.parse().ok())) {
            (DataType::Dictionary(_, values), Some(keys)) => {
                DataType::Dictionary(Box::new(keys), values.clone())
            }
            (own, _) => own.clone(),
        }
    }

    /// How many of the table's rows some sampled rows stand for.
    pub(super) fn weight_of(&self, rows: &BooleanBuffer) -> f64 {
        rows.set_indices()
            .map(|row| f64::from(self.weights[row]))
            .sum()
    }

    pub(super) fn key(&self, columns: &[usize]) -> Option<&KeySketch> {
        self.keys.iter().find(|key| key.columns == columns)
    }

    pub(super) fn is_whole(&self) -> bool {
        self.weights.len() as f64 >= self.rows
    }
}
