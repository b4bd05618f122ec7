use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::compute::take_record_batch;
use datafusion::common::{JoinSide, Result};
use datafusion::execution::memory_pool::MemoryReservation;

use super::condition::{Bounds, Condition, Spans};
use super::index::SpanIndex;

/// Each side's rows that are paired with all of the other's, to compare two pairs of bounds.
const SAMPLE_ROWS: usize = 64;
/// Another index is built only if it finds this many times fewer pairs than one that is there.
const GAIN_OF_NEW: usize = 2;

/// The build side, indexed by one pair of bounds.
pub struct Indexed {
    pub bounds: Bounds,
    pub index: SpanIndex,
    pub is_exact: bool,
}

/// The build side's indexes. Each is built when a probe batch first finds its bounds the narrowest.
pub struct Indexes {
    batch: RecordBatch,
    candidates: Vec<Candidate>,
    /// It has room for the first index already.
    reservation: MemoryReservation,
}

struct Candidate {
    bounds: Bounds,
    sample: Spans,
    indexed: OnceLock<Arc<Indexed>>,
}

impl Indexes {
    pub fn new(
        condition: &Condition,
        batch: RecordBatch,
        reservation: MemoryReservation,
    ) -> Result<Self> {
        let sample = sample_of(&batch)?;
        let candidates = condition.bounds().map(|bounds| Candidate {
            bounds,
            sample: condition.spans(bounds, JoinSide::Left, &sample),
            indexed: OnceLock::new(),
        });
        Ok(Self {
            candidates: candidates.collect(),
            batch,
            reservation,
        })
    }

    /// The index that finds about the fewest pairs for `probe`.
    pub fn narrowest(&self, condition: &Condition, probe: &RecordBatch) -> Result<Arc<Indexed>> {
        let mut ranked = Vec::from_iter(&self.candidates);
        if ranked.len() > 1 {
            let sample = sample_of(probe)?;
            ranked.sort_by_cached_key(|candidate| {
                let spans = condition.spans(candidate.bounds, JoinSide::Right, &sample);
                let pairs = 1 + candidate.sample.pairs_with(&spans);
                match candidate.indexed.get() {
                    Some(_) => pairs,
                    None => GAIN_OF_NEW * pairs,
                }
            });
        }
        let (best, bytes) = (ranked[0], self.batch.num_rows() * SpanIndex::BYTES_PER_ROW);
        if let Some(built) = ranked.iter().find_map(|candidate| candidate.indexed.get())
            && (best.indexed.get().is_some() || self.reservation.try_grow(bytes).is_err())
        {
            return Ok(Arc::clone(built));
        }
        Ok(Arc::clone(best.indexed.get_or_init(|| {
            let spans = condition.spans(best.bounds, JoinSide::Left, &self.batch);
            Arc::new(Indexed {
                bounds: best.bounds,
                index: SpanIndex::new(spans.rows),
                is_exact: spans.are_exact,
            })
        })))
    }
}

fn sample_of(batch: &RecordBatch) -> Result<RecordBatch> {
    // An odd step is less likely to keep time with a pattern in the rows.
    let step = (batch.num_rows() / SAMPLE_ROWS) | 1;
    let rows = UInt32Array::from_iter_values((0..batch.num_rows() as u32).step_by(step));
    Ok(take_record_batch(batch, &rows)?)
}
