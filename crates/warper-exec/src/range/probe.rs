use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{JoinSide, JoinType, Result, resources_err};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::joins::utils::ColumnIndex;
use datafusion::physical_plan::metrics::BaselineMetrics;
use futures::stream::{self, StreamExt, TryStreamExt};
use tokio::task::coop::consume_budget;

use super::condition::Condition;
use super::index::{Search, SpanIndex};
use super::rows::{Rows, outputs_alone};
use crate::batches::{Batches, replay};
use crate::memory::Size;

/// What a range join matches and outputs.
#[derive(Debug)]
pub struct Shape {
    pub condition: Condition,
    pub join_type: JoinType,
    pub schema: SchemaRef,
    pub outputs: Vec<ColumnIndex>,
}

/// The build side, which all partitions share.
pub struct Built {
    batch: RecordBatch,
    index: SpanIndex,
    is_exact: bool,
    matched: Vec<AtomicBool>,
    /// The partitions that may yet match a row.
    probing: AtomicUsize,
    _reservation: MemoryReservation,
}

impl Built {
    pub async fn new(
        mut input: SendableRecordBatchStream,
        shape: &Shape,
        partitions: usize,
        reservation: MemoryReservation,
    ) -> Result<Self> {
        let (mut batches, mut size) = (Vec::new(), Size::default());
        while let Some(batch) = input.try_next().await? {
            size = size.plus(&batch)?;
            reservation
                .try_resize(size.bytes + size.copied + size.rows * SpanIndex::BYTES_PER_ROW)?;
            batches.push(batch);
        }
        if u32::try_from(size.rows).is_err() {
            return resources_err!("a range join cannot build on {} rows", size.rows);
        }
        let batch = concat_batches(&input.schema(), &batches)?;
        let spans = shape.condition.spans(JoinSide::Left, &batch);
        Ok(Self {
            index: SpanIndex::new(spans.rows),
            is_exact: spans.are_exact,
            matched: (0..size.rows).map(|_| false.into()).collect(),
            probing: partitions.into(),
            batch,
            _reservation: reservation,
        })
    }
}

/// Joins one partition of the probe side.
pub struct Prober {
    pub shape: Arc<Shape>,
    pub built: Arc<Built>,
    pub batch_size: usize,
    pub metrics: BaselineMetrics,
}

/// How far one probe batch has come.
struct Progress {
    batch: RecordBatch,
    spans: Vec<Option<[i64; 2]>>,
    tests: Vec<PhysicalExprRef>,
    matched: Vec<bool>,
    /// The rows whose searches have started. `search` is the last one's.
    started: usize,
    search: Search,
}

impl Prober {
    pub fn join(self, input: Batches) -> Batches {
        // The nested loop would not read the probe side, and reading it may fail.
        if self.built.batch.num_rows() == 0
            && self
                .shape
                .join_type
                .empty_build_side_produces_empty_result()
        {
            return replay(Vec::new());
        }
        let prober = Arc::new(self);
        let last = Arc::clone(&prober);
        let probed = input.map_ok(move |batch| Arc::clone(&prober).join_batch(batch));
        let build_rows = stream::once(async move { last.build_rows() }).flatten();
        let output = probed.try_flatten().chain(build_rows);
        (output.try_filter(|batch| std::future::ready(batch.num_rows() > 0))).boxed()
    }

    fn join_batch(self: Arc<Self>, batch: RecordBatch) -> Batches {
        let spans = self.shape.condition.spans(JoinSide::Right, &batch);
        let progress = Progress {
            tests: (self.shape.condition).tests(spans.are_exact && self.built.is_exact),
            spans: spans.rows,
            matched: vec![false; batch.num_rows()],
            started: 0,
            search: Search::default(),
            batch,
        };
        let step = |state: Option<(Arc<Self>, Progress)>| async move {
            let (prober, mut progress) = state?;
            consume_budget().await;
            Some(
                match progress.started == progress.spans.len() && progress.search.is_done() {
                    false => (prober.next_pairs(&mut progress), Some((prober, progress))),
                    true => (
                        prober.alone(JoinSide::Right, &progress.batch, 0, &progress.matched),
                        None,
                    ),
                },
            )
        };
        stream::unfold(Some((self, progress)), step).boxed()
    }

    fn next_pairs(&self, progress: &mut Progress) -> Result<RecordBatch> {
        let _timer = self.metrics.elapsed_compute().timer();
        let (shape, built) = (&self.shape, &self.built);
        let found = self.next_found(progress);
        let mut pairs = Rows::pairs([&built.batch, &progress.batch], found);
        pairs.retain(&progress.tests, &shape.condition.filter)?;
        let rows = |side: JoinSide| {
            let picked = pairs.sides[usize::from(side == JoinSide::Right)].iter();
            let tracked =
                picked.filter(move |_| outputs_alone(shape.join_type, side).contains(&true));
            tracked
                .flat_map(|picked| picked.rows.values())
                .map(|&row| row as usize)
        };
        // Reading first keeps the cache line shared among partitions.
        let newly_matched = rows(JoinSide::Left).filter(|&row| !built.matched[row].load(Relaxed));
        newly_matched.for_each(|row| built.matched[row].store(true, Relaxed));
        rows(JoinSide::Right).for_each(|row| progress.matched[row] = true);
        match shape.join_type == JoinType::Inner || shape.join_type.is_outer() {
            true => self.output(&pairs),
            false => Ok(RecordBatch::new_empty(Arc::clone(&shape.schema))),
        }
    }

    /// Up to a batch of the build and probe rows whose spans meet.
    fn next_found(&self, progress: &mut Progress) -> [Vec<u32>; 2] {
        let [mut left, mut right] = [(); 2].map(|()| Vec::with_capacity(self.batch_size));
        while left.len() < self.batch_size {
            if progress.search.is_done() {
                let Some(span) = progress.spans.get(progress.started) else {
                    break;
                };
                progress.search = span
                    .map(|span| self.built.index.search(span))
                    .unwrap_or_default();
                progress.started += 1;
            }
            (self.built.index).advance(&mut progress.search, &mut left, self.batch_size);
            right.resize(left.len(), progress.started as u32 - 1);
        }
        [left, right]
    }

    /// The last partition to end knows which build rows have a match.
    fn build_rows(self: Arc<Self>) -> Batches {
        let is_last = self.built.probing.fetch_sub(1, AcqRel) == 1;
        let has_any = outputs_alone(self.shape.join_type, JoinSide::Left).contains(&true);
        let rows = if is_last && has_any {
            self.built.matched.len()
        } else {
            0
        };
        let firsts = stream::iter((0..rows).step_by(self.batch_size));
        let batch = move |first| {
            let matched = self.built.matched[first..].iter().take(self.batch_size);
            let matched = Vec::from_iter(matched.map(|matched| matched.load(Relaxed)));
            self.alone(JoinSide::Left, &self.built.batch, first, &matched)
        };
        firsts.map(batch).boxed()
    }

    fn alone(
        &self,
        side: JoinSide,
        batch: &RecordBatch,
        first: usize,
        matched: &[bool],
    ) -> Result<RecordBatch> {
        self.output(&Rows::alone(
            self.shape.join_type,
            side,
            batch,
            first,
            matched,
        ))
    }

    fn output(&self, rows: &Rows) -> Result<RecordBatch> {
        self.metrics.record_output(rows.len());
        match rows.len() {
            0 => Ok(RecordBatch::new_empty(Arc::clone(&self.shape.schema))),
            _ => rows.batch(&self.shape.schema, &self.shape.outputs),
        }
    }
}
