use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::AcqRel};

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::compute::concat_batches;
use datafusion::common::{JoinSide, Result, resources_err};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_plan::metrics::BaselineMetrics;
use futures::stream::{self, StreamExt, TryStreamExt};

use super::condition::Condition;
use super::index::{Search, SpanIndex};
use super::indexes::{Indexes, Lookup, entries};
use crate::batches::{Batches, replay};
use crate::join::{Marks, Output, Pairs};
use crate::memory::Size;
use crate::turn::Turn;

/// What a range join matches and outputs.
#[derive(Debug)]
pub struct Shape {
    pub condition: Condition,
    pub output: Output,
}

impl Shape {
    /// Whether the join asks only whether a row of `side` has a match.
    fn needs_one_match(&self, side: JoinSide) -> bool {
        self.output.marks(side) && !self.output.gives_pairs()
    }

    /// How many matches are enough for a probe row, unless it needs all.
    fn enough_matches(&self) -> Option<usize> {
        let one = self.needs_one_match(JoinSide::Right).then_some(1);
        one.or(self.condition.as_of.map(|as_of| as_of.count))
    }
}

/// The build side, which all partitions share.
pub struct Built {
    batch: RecordBatch,
    indexes: Indexes,
    matched: Marks,
    /// How many partitions are still probing.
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
            let indexed = size.rows * shape.condition.branches.len() * SpanIndex::BYTES_PER_ROW;
            reservation.try_resize(size.bytes + size.copied + indexed)?;
            batches.push(batch);
        }
        if size.rows >= u32::MAX as usize {
            return resources_err!("a range join cannot build on {} rows", size.rows);
        }
        let batch = concat_batches(&input.schema(), &batches)?;
        Ok(Self {
            indexes: Indexes::new(&shape.condition, batch.clone(), reservation)?,
            matched: Marks::new(size.rows),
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

/// The state of joining one probe batch.
struct Progress {
    batch: RecordBatch,
    lookup: Lookup,
    /// How many matches each row has so far, if the join needs to know.
    matches: Vec<usize>,
    open: VecDeque<RowSearch>,
}

/// A probe row that may have more pairs in the index of one branch.
struct RowSearch {
    row: u32,
    branch: usize,
    search: Search,
    /// How many pairs the search may find before they are tested.
    at_once: usize,
}

impl Prober {
    pub fn join(self, input: Batches) -> Batches {
        // The nested loop would not read the probe side, and reading it may fail.
        let join_type = self.shape.output.join_type;
        if self.built.batch.num_rows() == 0 && join_type.empty_build_side_produces_empty_result() {
            return replay(Vec::new());
        }
        let prober = Arc::new(self);
        let (last, metrics) = (Arc::clone(&prober), prober.metrics.clone());
        let probed = input.map(move |batch| Arc::clone(&prober).join_batch(batch?));
        let build_rows = stream::once(async move { last.build_rows() }).flatten();
        let output = probed.try_flatten().chain(build_rows);
        output
            .try_filter(|batch| std::future::ready(batch.num_rows() > 0))
            .inspect_ok(move |batch| metrics.record_output(batch.num_rows()))
            .boxed()
    }

    fn join_batch(self: Arc<Self>, batch: RecordBatch) -> Result<Batches> {
        let progress = self.start(batch)?;
        let step = |state: Option<(Arc<Self>, Progress, Turn)>| async move {
            let (prober, mut progress, mut turn) = state?;
            turn.give_way_if_over().await;
            if !progress.open.is_empty() {
                let pairs = prober.next_pairs(&mut progress);
                return Some((pairs, Some((prober, progress, turn))));
            }
            let output = &prober.shape.output;
            output.marks(JoinSide::Right).then(|| {
                let matched = progress.matches.iter().map(|&count| count > 0).collect();
                (
                    output.of_marked(JoinSide::Right, &progress.batch, matched),
                    None,
                )
            })
        };
        Ok(stream::unfold(Some((self, progress, Turn::start())), step).boxed())
    }

    fn start(&self, batch: RecordBatch) -> Result<Progress> {
        let _timer = self.metrics.elapsed_compute().timer();
        let lookup = self.built.indexes.lookup(&self.shape.condition, &batch)?;
        let at_once = self.shape.enough_matches().unwrap_or(self.batch_size);
        let mut open = VecDeque::new();
        for (branch, index) in lookup.indexed.branches.iter().enumerate() {
            let entries = entries(&lookup.hashes[branch], &lookup.spans).zip(0..);
            open.extend(entries.filter_map(|(entry, row)| {
                let search = index.search(entry?);
                (!search.is_done()).then_some(RowSearch {
                    row,
                    branch,
                    search,
                    at_once,
                })
            }));
        }
        Ok(Progress {
            matches: vec![0; batch.num_rows()],
            open,
            lookup,
            batch,
        })
    }

    fn next_pairs(&self, progress: &mut Progress) -> Result<RecordBatch> {
        let _timer = self.metrics.elapsed_compute().timer();
        let (shape, built) = (&self.shape, &self.built);
        let rows = self.next_found(progress).map(UInt32Array::from);
        let batches = [&built.batch, &progress.batch];
        let mut pairs = Pairs { batches, rows };
        let indexed = &progress.lookup.indexed;
        let is_exact = indexed.is_exact && progress.lookup.spans.are_exact;
        let settled = if is_exact { indexed.bounds } else { [None; 2] };
        for test in shape.condition.tests(settled) {
            pairs.retain(test)?;
        }
        let [left, right] = pairs
            .rows
            .each_ref()
            .map(|rows| rows.values().iter().copied());
        if shape.output.marks(JoinSide::Right) || shape.enough_matches().is_some() {
            right.for_each(|row| progress.matches[row as usize] += 1);
        }
        if shape.output.marks(JoinSide::Left) {
            left.clone().for_each(|row| built.matched.set(row as usize));
        }
        if shape.needs_one_match(JoinSide::Left) {
            for index in &indexed.branches {
                left.clone().for_each(|row| index.remove(row));
            }
        }
        if shape.output.gives_pairs() {
            return shape.output.of_pairs(&pairs);
        }
        Ok(RecordBatch::new_empty(Arc::clone(&shape.output.schema)))
    }

    /// Finds up to a batch of candidate pairs in the indexes, as build rows and probe rows.
    fn next_found(&self, progress: &mut Progress) -> [Vec<u32>; 2] {
        let [mut left, mut right] = [(); 2].map(|()| Vec::with_capacity(self.batch_size));
        let (enough, lookup) = (self.shape.enough_matches(), &progress.lookup);
        let indexes = &lookup.indexed.branches;
        // Each search advances once, so that its pairs are tested before it looks for more.
        let mut goes = progress.open.len();
        while goes > 0
            && left.len() < self.batch_size
            && let Some(mut next) = progress.open.pop_front()
        {
            goes -= 1;
            let (index, row) = (&indexes[next.branch], next.row as usize);
            if enough.is_some_and(|enough| progress.matches[row] >= enough) {
                if self.shape.condition.as_of.is_none() {
                    continue;
                }
                index.keep_to_ties(&mut next.search);
            }
            let (first, most) = (left.len(), self.batch_size.min(left.len() + next.at_once));
            index.advance(&mut next.search, &mut left, most);
            // A pair that an earlier branch finds must not be given twice.
            for (earlier, hashes) in indexes.iter().zip(&lookup.hashes).take(next.branch) {
                if let Some(hash) = hashes[row] {
                    left.extract_if(first.., |found| earlier.has(*found, hash))
                        .for_each(drop);
                }
            }
            right.resize(left.len(), next.row);
            next.at_once = self.batch_size.min(2 * next.at_once);
            match (next.search.is_done(), enough) {
                (true, _) => {}
                (false, Some(_)) => progress.open.push_back(next),
                (false, None) => {
                    progress.open.push_front(next);
                    break;
                }
            }
        }
        [left, right]
    }

    /// Outputs the build rows of an outer, semi, anti or mark join. Only the last partition to
    /// finish does so, since only then are all matches known.
    fn build_rows(self: Arc<Self>) -> Batches {
        let is_last = self.built.probing.fetch_sub(1, AcqRel) == 1;
        if !is_last || !self.shape.output.marks(JoinSide::Left) {
            return replay(Vec::new());
        }
        let rows = self.built.batch.num_rows();
        let firsts = stream::iter((0..rows).step_by(self.batch_size));
        let batch = move |first| {
            let end = rows.min(first + self.batch_size);
            let (batch, matched) = (
                self.built.batch.slice(first, end - first),
                self.built.matched.of(first..end),
            );
            self.shape.output.of_marked(JoinSide::Left, &batch, matched)
        };
        firsts.map(batch).boxed()
    }
}
