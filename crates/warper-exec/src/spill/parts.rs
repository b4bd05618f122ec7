use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{JoinSide, JoinType, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::{HashJoinExecBuilder, PartitionMode};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};

use super::layout::{Layout, tracks_build_rows};
use super::need::peak_bytes;
use super::prepaid::prepaid;
use super::split::{Part, Side, fan_out};
use crate::batches::{Batches, replay};
use crate::feed::Feed;
use crate::memory::{Allowance, Size};

/// Enough splits to bring a terabyte down to megabytes. Past this, parts are joined in chunks.
const MAX_DEPTH: u64 = 8;

/// The outputs of successive hash joins, called runs. Each run must be dropped before the next is
/// requested. In an ordered layout, each run is in the order of the probe side.
pub type Runs = BoxStream<'static, Result<Batches>>;

/// Joins spilled parts, one after another, for one output partition.
pub struct PartJoiner {
    pub layout: Arc<Layout>,
    pub left: Side,
    pub right: Side,
    pub allowance: Arc<Allowance>,
    pub context: Arc<TaskContext>,
}

impl PartJoiner {
    /// Joins the matching parts of two inputs that were split at `depth`.
    pub fn join_all(self: Arc<Self>, left: Vec<Part>, right: Vec<Part>, depth: u64) -> Runs {
        let rows = |parts: &[Part]| parts.iter().map(|part| part.size.rows).sum::<usize>();
        let (left_rows, right_rows) = (rows(&left), rows(&right));
        let pairs = stream::iter(left.into_iter().zip(right));
        let join = move |(left, right): (Part, Part)| {
            // If a part kept nearly all the rows of its side, they probably share one key, and
            // another split would not help.
            let kept = |part: &Part, all: usize| part.size.rows > all / 8 * 7;
            let is_stuck = kept(&left, left_rows) && (kept(&right, right_rows) || !self.may_swap());
            let splits = depth < MAX_DEPTH && !is_stuck;
            Arc::clone(&self).join_pair(left, right, splits.then_some(depth + 1))
        };
        pairs.then(join).try_flatten().boxed()
    }

    /// Whether the sides may be swapped without losing a required order. A swapped semi, anti or
    /// mark join still emits the probe side's rows in their order.
    fn may_swap(&self) -> bool {
        let emits_pairs = matches!(
            self.layout.join.join_type,
            JoinType::Inner | JoinType::Right
        );
        !(self.layout.is_ordered && emits_pairs)
    }

    async fn join_pair(
        self: Arc<Self>,
        left: Part,
        right: Part,
        depth: Option<u64>,
    ) -> Result<Runs> {
        let join_type = self.layout.join.join_type;
        let (left_peak, right_peak) = (peak_bytes(left.size), peak_bytes(right.size));
        // No order is lost where there are no probe rows.
        let swaps = right_peak < left_peak && (self.may_swap() || right.size.rows == 0);
        let (build, peak) = match swaps {
            true => (JoinSide::Right, right_peak),
            false => (JoinSide::Left, left_peak),
        };
        if self.allowance.try_hold(peak) {
            let (left, right) = (self.left.read(&left), self.right.read(&right));
            return Ok(stream::iter([self.hash_join(join_type, left, right, build)]).boxed());
        }
        if let Some(depth) = depth {
            let parts = fan_out(peak, self.allowance.cap());
            let split = async |side: &Side, part: Part| {
                side.split(side.read(&part), parts, depth, &self.allowance)
                    .await
            };
            let (left, right) = (
                split(&self.left, left).await?,
                split(&self.right, right).await?,
            );
            return Ok(self.join_all(left, right, depth));
        }
        // Each chunk is joined with the whole of the other side, so one pass can find the unmatched
        // rows of the chunked side only.
        Ok(match join_type {
            JoinType::Inner => self.in_chunks(join_type, left, right, build),
            JoinType::Full => self.with_unmatched_right(JoinType::Left, left, right),
            JoinType::Right if !self.may_swap() => {
                self.with_unmatched_right(JoinType::Inner, left, right)
            }
            _ if tracks_build_rows(join_type) => {
                self.in_chunks(join_type, left, right, JoinSide::Left)
            }
            _ => self.in_chunks(join_type, left, right, JoinSide::Right),
        })
    }

    /// Runs a join of type `rest` over chunks of the left, then adds the unmatched right rows.
    fn with_unmatched_right(self: Arc<Self>, rest: JoinType, left: Part, right: Part) -> Runs {
        let (left_again, right_again) = (left.clone(), right.clone());
        let matched = Arc::clone(&self).in_chunks(rest, left, right, JoinSide::Left);
        let unmatched = async move {
            let anti = JoinType::RightAnti;
            let rows = Arc::clone(&self).in_chunks(anti, left_again, right_again, JoinSide::Right);
            let (nothing, rows) = (replay(Vec::new()), rows.try_flatten().boxed());
            self.hash_join(self.layout.join.join_type, nothing, rows, JoinSide::Left)
        };
        matched.chain(stream::once(unmatched)).boxed()
    }

    /// Builds on as much of one side as fits at a time, and probes each with all of the other.
    fn in_chunks(
        self: Arc<Self>,
        join_type: JoinType,
        left: Part,
        right: Part,
        build: JoinSide,
    ) -> Runs {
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
        chunks.map(join).boxed()
    }

    /// Runs DataFusion's join, in memory that the allowance already holds.
    fn hash_join(
        &self,
        join_type: JoinType,
        left: Batches,
        right: Batches,
        build: JoinSide,
    ) -> Result<Batches> {
        let like = &self.layout.join;
        // The unmatched rows of an outer join keep all their columns until they are padded.
        let projection = match (like.join_type, join_type) {
            (JoinType::Full | JoinType::Right, JoinType::RightAnti) => None,
            _ => like.projection.clone(),
        };
        let (left, right) = (
            Feed::of(like.left.as_ref(), left),
            Feed::of(like.right.as_ref(), right),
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
        let context = prepaid(Arc::clone(&self.allowance), &self.context);
        let (mut batches, time) = (join.execute(0, context)?, self.right.time.clone());
        let timed = stream::poll_fn(move |cx| {
            let _timer = time.timer();
            batches.poll_next_unpin(cx)
        });
        Ok(timed.boxed())
    }
}

/// Reads at least one batch, and continues until a hash table of the batches would not fit.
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
