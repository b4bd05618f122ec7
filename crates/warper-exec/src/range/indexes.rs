use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::compute::take_record_batch;
use datafusion::common::{JoinSide, Result};
use datafusion::execution::memory_pool::MemoryReservation;

use super::branches::Branch;
use super::condition::{Bounds, Condition, Spans};
use super::index::{Entry, SpanIndex};
use crate::join::Hashes;

/// About this many rows of each side are sampled, to compare choices of bounds by their pairs.
const SAMPLE_ROWS: usize = 64;
/// Another index is built only if it finds this many times fewer pairs than an existing one.
const GAIN_OF_NEW: usize = 2;

/// The build side, indexed by one pair of bounds.
pub struct Indexed {
    pub bounds: Bounds,
    /// An index for each branch of the condition.
    pub branches: Vec<SpanIndex>,
    pub is_exact: bool,
}

/// How one probe batch finds its pairs.
pub struct Lookup {
    pub indexed: Arc<Indexed>,
    /// The batch's hashes for each of those indexes.
    pub hashes: Vec<Hashes>,
    pub spans: Spans,
}

/// The build side's indexes, one for each choice of bounds. Each is built lazily, when its bounds
/// first prove the most selective for a probe batch.
pub struct Indexes {
    batch: RecordBatch,
    /// The build rows' hashes for each branch. `None` if a key could not be computed.
    hashes: Option<Vec<Hashes>>,
    candidates: Vec<Candidate>,
    /// Already includes the memory for the first index that is built.
    reservation: MemoryReservation,
}

struct Candidate {
    bounds: Bounds,
    sample: Spans,
    keyed: OnceLock<Arc<Indexed>>,
    /// An index that ignores the keys, for when evaluating a key fails. The join must not fail
    /// then, since the nested loop might never evaluate the key for that row.
    unkeyed: OnceLock<Arc<Indexed>>,
}

impl Indexes {
    pub fn new(
        condition: &Condition,
        batch: RecordBatch,
        reservation: MemoryReservation,
    ) -> Result<Self> {
        let sample = sample_of(&batch)?;
        let candidates = condition.bounds().into_iter().map(|bounds| Candidate {
            bounds,
            sample: condition.spans(bounds, JoinSide::Left, &sample),
            keyed: OnceLock::new(),
            unkeyed: OnceLock::new(),
        });
        Ok(Self {
            candidates: candidates.collect(),
            hashes: hashes_of(&condition.branches, JoinSide::Left, &batch).ok(),
            batch,
            reservation,
        })
    }

    pub fn lookup(&self, condition: &Condition, probe: &RecordBatch) -> Result<Lookup> {
        let candidate = self.narrowest(condition, probe)?;
        let index = |hashes: &[Hashes]| {
            let spans = condition.spans(candidate.bounds, JoinSide::Left, &self.batch);
            let index = |hashes| SpanIndex::new(&Vec::from_iter(entries(hashes, &spans)));
            Arc::new(Indexed {
                bounds: candidate.bounds,
                branches: hashes.iter().map(index).collect(),
                is_exact: spans.are_exact,
            })
        };
        let no_keys = |batch: &RecordBatch| vec![vec![Some(0); batch.num_rows()]];
        let hashes = hashes_of(&condition.branches, JoinSide::Right, probe);
        let (indexed, hashes) = match (&self.hashes, hashes) {
            (Some(own), Ok(hashes)) => (candidate.keyed.get_or_init(|| index(own)), hashes),
            _ => {
                let indexed = candidate
                    .unkeyed
                    .get_or_init(|| index(&no_keys(&self.batch)));
                (indexed, no_keys(probe))
            }
        };
        Ok(Lookup {
            spans: condition.spans(candidate.bounds, JoinSide::Right, probe),
            indexed: Arc::clone(indexed),
            hashes,
        })
    }

    /// The bounds that find about the fewest pairs for `probe`.
    fn narrowest(&self, condition: &Condition, probe: &RecordBatch) -> Result<&Candidate> {
        let is_built = |own: &Candidate| own.keyed.get().or(own.unkeyed.get()).is_some();
        let mut ranked = Vec::from_iter(&self.candidates);
        if ranked.len() > 1 {
            let sample = sample_of(probe)?;
            ranked.sort_by_cached_key(|candidate| {
                let spans = condition.spans(candidate.bounds, JoinSide::Right, &sample);
                let pairs = 1 + candidate.sample.pairs_with(&spans);
                if is_built(candidate) {
                    pairs
                } else {
                    GAIN_OF_NEW * pairs
                }
            });
        }
        let bytes = self.batch.num_rows() * condition.branches.len() * SpanIndex::BYTES_PER_ROW;
        Ok(match ranked.iter().find(|candidate| is_built(candidate)) {
            Some(built) if is_built(ranked[0]) || self.reservation.try_grow(bytes).is_err() => {
                built
            }
            _ => ranked[0],
        })
    }
}

/// An entry for each row that can match.
pub fn entries(hashes: &Hashes, spans: &Spans) -> impl Iterator<Item = Option<Entry>> {
    hashes.iter().zip(&spans.rows).map(|(&hash, &span)| {
        Some(Entry {
            hash: hash?,
            span: span?,
        })
    })
}

fn hashes_of(branches: &[Branch], side: JoinSide, batch: &RecordBatch) -> Result<Vec<Hashes>> {
    let hashes = branches.iter().map(|branch| branch.hashes(side, batch));
    hashes.collect()
}

fn sample_of(batch: &RecordBatch) -> Result<RecordBatch> {
    // An odd step is less likely to coincide with a periodic pattern in the rows.
    let step = (batch.num_rows() / SAMPLE_ROWS) | 1;
    let rows = UInt32Array::from_iter_values((0..batch.num_rows() as u32).step_by(step));
    Ok(take_record_batch(batch, &rows)?)
}
