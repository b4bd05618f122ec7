use std::collections::VecDeque;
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

use super::condition::Condition;
use super::index::{Search, SpanIndex};
use super::indexes::{Indexed, Indexes};
use super::rows::{Rows, outputs_alone};
use crate::batches::{Batches, replay};
use crate::memory::Size;
use crate::turn::Turn;

/// What a range join matches and outputs.
#[derive(Debug)]
pub struct Shape {
    pub condition: Condition,
    pub join_type: JoinType,
    pub schema: SchemaRef,
    pub outputs: Vec<ColumnIndex>,
}

impl Shape {
    fn gives_pairs(&self) -> bool {
        self.join_type == JoinType::Inner || self.join_type.is_outer()
    }

    /// Whether the join asks whether a row of `side` has a match.
    fn tracks(&self, side: JoinSide) -> bool {
        outputs_alone(self.join_type, side).contains(&true)
    }

    /// Whether that is all that it asks.
    fn needs_one_match(&self, side: JoinSide) -> bool {
        self.tracks(side) && !self.gives_pairs()
    }
}

/// The build side, which all partitions share.
pub struct Built {
    batch: RecordBatch,
    indexes: Indexes,
    matched: Vec<AtomicBool>,
    /// The partitions that may yet match a row.
    probing: AtomicUsize,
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
        Ok(Self {
            indexes: Indexes::new(&shape.condition, batch.clone(), reservation)?,
            matched: (0..size.rows).map(|_| false.into()).collect(),
            probing: partitions.into(),
            batch,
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
    indexed: Arc<Indexed>,
    tests: Vec<PhysicalExprRef>,
    matched: Vec<bool>,
    open: VecDeque<RowSearch>,
}

/// A probe row that may have more pairs.
struct RowSearch {
    row: u32,
    search: Search,
    /// How many it may find before they are tested.
    at_once: usize,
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
        let probed = input.map(move |batch| Arc::clone(&prober).join_batch(batch?));
        let build_rows = stream::once(async move { last.build_rows() }).flatten();
        let output = probed.try_flatten().chain(build_rows);
        (output.try_filter(|batch| std::future::ready(batch.num_rows() > 0))).boxed()
    }

    fn join_batch(self: Arc<Self>, batch: RecordBatch) -> Result<Batches> {
        let progress = self.start(batch)?;
        let step = |state: Option<(Arc<Self>, Progress, Turn)>| async move {
            let (prober, mut progress, mut turn) = state?;
            turn.give_way_if_over().await;
            if progress.open.is_empty() {
                let alone = prober.alone(JoinSide::Right, &progress.batch, 0, &progress.matched);
                return Some((alone, None));
            }
            let pairs = prober.next_pairs(&mut progress);
            Some((pairs, Some((prober, progress, turn))))
        };
        Ok(stream::unfold(Some((self, progress, Turn::start())), step).boxed())
    }

    fn start(&self, batch: RecordBatch) -> Result<Progress> {
        let _timer = self.metrics.elapsed_compute().timer();
        let condition = &self.shape.condition;
        let indexed = self.built.indexes.narrowest(condition, &batch)?;
        let spans = condition.spans(indexed.bounds, JoinSide::Right, &batch);
        let at_once = match self.shape.needs_one_match(JoinSide::Right) {
            true => 1,
            false => self.batch_size,
        };
        let searches = spans.rows.iter().zip(0..).filter_map(|(span, row)| {
            let search = indexed.index.search((*span)?);
            (!search.is_done()).then_some(RowSearch {
                row,
                search,
                at_once,
            })
        });
        Ok(Progress {
            tests: condition.tests(indexed.bounds, spans.are_exact && indexed.is_exact),
            open: searches.collect(),
            matched: vec![false; batch.num_rows()],
            indexed,
            batch,
        })
    }

    fn next_pairs(&self, progress: &mut Progress) -> Result<RecordBatch> {
        let _timer = self.metrics.elapsed_compute().timer();
        let (shape, built) = (&self.shape, &self.built);
        let found = self.next_found(progress);
        let mut pairs = Rows::pairs([&built.batch, &progress.batch], found);
        pairs.retain(&progress.tests, &shape.condition.filter)?;
        let rows = |side: JoinSide| {
            let picked = pairs.sides[usize::from(side == JoinSide::Right)].iter();
            let tracked = picked.filter(move |_| shape.tracks(side));
            tracked
                .flat_map(|picked| picked.rows.values())
                .map(|&row| row as usize)
        };
        // Reading first keeps the cache line shared among partitions.
        let newly_matched = rows(JoinSide::Left).filter(|&row| !built.matched[row].load(Relaxed));
        newly_matched.for_each(|row| built.matched[row].store(true, Relaxed));
        rows(JoinSide::Right).for_each(|row| progress.matched[row] = true);
        if shape.needs_one_match(JoinSide::Left) {
            rows(JoinSide::Left).for_each(|row| progress.indexed.index.remove(row as u32));
        }
        match shape.gives_pairs() {
            true => self.output(&pairs),
            false => Ok(RecordBatch::new_empty(Arc::clone(&shape.schema))),
        }
    }

    /// Up to a batch of the build and probe rows whose spans meet.
    fn next_found(&self, progress: &mut Progress) -> [Vec<u32>; 2] {
        let [mut left, mut right] = [(); 2].map(|()| Vec::with_capacity(self.batch_size));
        let needs_one_match = self.shape.needs_one_match(JoinSide::Right);
        // Each row has one go, so that its pairs are tested before it looks for more.
        let mut goes = progress.open.len();
        while goes > 0
            && left.len() < self.batch_size
            && let Some(mut next) = progress.open.pop_front()
        {
            goes -= 1;
            if needs_one_match && progress.matched[next.row as usize] {
                continue;
            }
            let most = self.batch_size.min(left.len() + next.at_once);
            (progress.indexed.index).advance(&mut next.search, &mut left, most);
            right.resize(left.len(), next.row);
            next.at_once = self.batch_size.min(2 * next.at_once);
            match (next.search.is_done(), needs_one_match) {
                (true, _) => {}
                (false, true) => progress.open.push_back(next),
                (false, false) => progress.open.push_front(next),
            }
        }
        [left, right]
    }

    /// The last partition to end knows which build rows have a match.
    fn build_rows(self: Arc<Self>) -> Batches {
        let is_last = self.built.probing.fetch_sub(1, AcqRel) == 1;
        let has_any = self.shape.tracks(JoinSide::Left);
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
