use serde::{Deserialize, Serialize};

/// Histograms are made from this many times more rows than the sample has.
const HISTOGRAM_ROWS_PER_SAMPLED: usize = 8;

/// The bytes that a column takes per row of its histogram: the value, and as much in the reader.
const COLUMN_BYTES_PER_ROW: usize = 16;

/// The most bytes for the columns of one table that are read in one pass. By default that is 128
/// columns of a large table.
const MAX_PASS_BYTES: usize = 256 << 20;

/// The size of sketches, and the seed of their samples.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SketchOptions {
    /// The most rows sampled from one table.
    pub sample_rows: usize,
    /// The most bytes sampled from one table. The widest columns are left out to stay within it.
    pub sample_bytes: usize,
    /// About the most memory that building sketches may take, beside the finished ones.
    ///
    /// Half is for counting join keys, a quarter for samples, and a quarter for the columns being
    /// read: a wide table is read a few columns at a time. There is no limit by default.
    pub working_bytes: usize,
    /// Seeds the samples.
    pub seed: u64,
}

impl Default for SketchOptions {
    fn default() -> Self {
        Self {
            sample_rows: 16_384,
            sample_bytes: 16 << 20,
            working_bytes: usize::MAX,
            seed: 0,
        }
    }
}

impl SketchOptions {
    pub(super) fn histogram_rows(&self) -> usize {
        (self.sample_rows.max(1)).saturating_mul(HISTOGRAM_ROWS_PER_SAMPLED)
    }

    pub(super) fn max_sample_bytes(&self) -> usize {
        self.sample_bytes.min(self.working_bytes / 4)
    }

    pub(super) fn columns_per_pass(&self, rows: usize) -> usize {
        let column = rows
            .clamp(1, self.histogram_rows())
            .saturating_mul(COLUMN_BYTES_PER_ROW);
        ((self.working_bytes / 4).min(MAX_PASS_BYTES) / column).max(1)
    }

    pub(super) fn tables_at_once(&self) -> usize {
        (self.working_bytes / 2 / MAX_PASS_BYTES.saturating_add(self.sample_bytes)).max(1)
    }

    pub(super) fn bytes_per_domain(&self, domains: usize) -> usize {
        self.working_bytes / 2 / domains.max(1)
    }
}
