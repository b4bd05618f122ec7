use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{JoinSide, JoinType, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::{HashJoinExec, HashJoinExecBuilder, PartitionMode};
use datafusion::physical_plan::metrics::Time;
use futures::stream::{self, StreamExt, TryStreamExt};

use super::feed::Feed;
use super::split::{Part, Side};
use super::table::{Table, peak_bytes};
use crate::batches::{Batches, replay};
use crate::memory::{Allowance, Size};

/// Enough splits to bring a terabyte down to megabytes. Past this, parts are joined in chunks.
const MAX_DEPTH: u64 = 8;

/// Whether the join emits build rows after it has seen the whole probe side.
pub fn tracks_build_rows(join_type: JoinType) -> bool {
    use JoinType::*;
    matches!(join_type, Left | LeftSemi | LeftAnti | LeftMark | Full)
}

/// Joins spilled parts, one after another, for one output partition.
pub struct PartJoiner {
    pub join: Arc<HashJoinExec>,
    pub left: Side,
    pub right: Side,
    pub max_fan_out: usize,
    pub allowance: Arc<Allowance>,
    pub context: Arc<TaskContext>,
    pub time: Time,
}

impl PartJoiner {
    /// Joins the matching parts of two inputs that were split at `depth`.
    pub fn join_all(self: Arc<Self>, left: Vec<Part>, right: Vec<Part>, depth: u64) -> Batches {
        let rows = |parts: &[Part]| parts.iter().map(|part| part.size.rows).sum::<usize>();
        let (left_rows, right_rows) = (rows(&left), rows(&right));
        let pairs = stream::iter(left.into_iter().zip(right));
        let join = move |(left, right): (Part, Part)| {
            // A part that kept nearly all the rows of both sides is one key.
            let kept = |part: &Part, all: usize| part.size.rows > all / 8 * 7;
            let splits = depth < MAX_DEPTH && !(kept(&left, left_rows) && kept(&right, right_rows));
            Arc::clone(&self).join_pair(left, right, splits.then_some(depth + 1))
        };
        pairs.then(join).try_flatten().boxed()
    }

    async fn join_pair(
        self: Arc<Self>,
        left: Part,
        right: Part,
        depth: Option<u64>,
    ) -> Result<Batches> {
        let join_type = self.join.join_type;
        let (left_peak, right_peak) = (peak_bytes(left.size), peak_bytes(right.size));
        let smaller = match left_peak <= right_peak {
            true => JoinSide::Left,
            false => JoinSide::Right,
        };
        let peak = left_peak.min(right_peak);
        if self.allowance.try_hold(peak) {
            let (left, right) = (self.left.read(&left), self.right.read(&right));
            return self.hash_join(join_type, left, right, smaller);
        }
        if let Some(depth) = depth {
            let needed = 2 * peak.div_ceil(self.allowance.budget().max(1));
            // The pool may have refused what the budget allows, so split well even then.
            let fan_out = needed.max(8).min(self.max_fan_out);
            let split = async |side: &Side, part: Part| {
                side.split(side.read(&part), fan_out, depth, &self.allowance)
                    .await
            };
            let (left, right) = (
                split(&self.left, left).await?,
                split(&self.right, right).await?,
            );
            return Ok(self.join_all(left, right, depth));
        }
        // Each chunk meets the whole of the other side, so only the chunked side's rows can be
        // known to be matched or not.
        Ok(match join_type {
            JoinType::Inner => self.in_chunks(join_type, left, right, smaller),
            JoinType::Full => self.full_in_chunks(left, right),
            _ if tracks_build_rows(join_type) => {
                self.in_chunks(join_type, left, right, JoinSide::Left)
            }
            _ => self.in_chunks(join_type, left, right, JoinSide::Right),
        })
    }

    /// A full join is a left join, and the right rows that match nothing.
    fn full_in_chunks(self: Arc<Self>, left: Part, right: Part) -> Batches {
        let (left_again, right_again) = (left.clone(), right.clone());
        let matched = Arc::clone(&self).in_chunks(JoinType::Left, left, right, JoinSide::Left);
        let unmatched = async move {
            let anti = JoinType::RightAnti;
            let rows = Arc::clone(&self).in_chunks(anti, left_again, right_again, JoinSide::Right);
            self.hash_join(JoinType::Full, replay(Vec::new()), rows, JoinSide::Left)
        };
        matched.chain(stream::once(unmatched).try_flatten()).boxed()
    }

    /// Builds on as much of one side as fits at a time, and probes each with all of the other.
    fn in_chunks(
        self: Arc<Self>,
        join_type: JoinType,
        left: Part,
        right: Part,
        build: JoinSide,
    ) -> Batches {
        let input = match build {
            JoinSide::Left => self.left.read(&left),
            _ => self.right.read(&right),
        };
        let joiner = Arc::clone(&self);
        let chunks = stream::try_unfold(input.fuse().boxed(), move |input| {
            next_chunk(input, Arc::clone(&joiner.allowance))
        });
        let join = move |chunk: Result<Vec<RecordBatch>>| {
            let chunk = replay(chunk?);
            match build {
                JoinSide::Left => self.hash_join(join_type, chunk, self.right.read(&right), build),
                _ => self.hash_join(join_type, self.left.read(&left), chunk, build),
            }
        };
        chunks.map(join).try_flatten().boxed()
    }

    /// Runs DataFusion's join, in memory that the allowance already holds.
    fn hash_join(
        &self,
        join_type: JoinType,
        left: Batches,
        right: Batches,
        build: JoinSide,
    ) -> Result<Batches> {
        let table = Table::new(Arc::clone(&self.allowance), &self.context);
        let (left, right) = match build {
            JoinSide::Left => (left, table.probe(right)),
            _ => (table.probe(left), right),
        };
        let like = &self.join;
        // The unmatched rows of a full join keep all their columns until they are padded.
        let projection = match (like.join_type, join_type) {
            (JoinType::Full, JoinType::RightAnti) => None,
            _ => like.projection.clone(),
        };
        let (left, right) = (
            Feed::of(like.left.schema(), left),
            Feed::of(like.right.schema(), right),
        );
        let join = HashJoinExecBuilder::new(left, right, like.on.clone(), join_type)
            .with_filter(like.filter.clone())
            .with_projection_ref(projection)
            .with_null_equality(like.null_equality)
            .with_partition_mode(PartitionMode::CollectLeft)
            .build()?;
        let join: Arc<dyn ExecutionPlan> = match build {
            JoinSide::Left => Arc::new(join),
            _ => join.swap_inputs(PartitionMode::CollectLeft)?,
        };
        let (mut batches, time) = (table.execute(join.as_ref(), 0)?, self.time.clone());
        let timed = stream::poll_fn(move |cx| {
            let _timer = time.timer();
            batches.poll_next_unpin(cx)
        });
        Ok(timed.boxed())
    }
}

/// Reads at least one batch, and on until a table of them would not fit.
async fn next_chunk(
    mut input: Batches,
    allowance: Arc<Allowance>,
) -> Result<Option<(Vec<RecordBatch>, Batches)>> {
    let (mut chunk, mut size) = (Vec::new(), Size::default());
    while let Some(batch) = input.try_next().await? {
        size = size.plus(&batch)?;
        chunk.push(batch);
        if !allowance.try_hold(peak_bytes(size)) {
            break;
        }
    }
    Ok((!chunk.is_empty()).then_some((chunk, input)))
}
