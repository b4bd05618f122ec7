use std::collections::VecDeque;
use std::mem::take;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::common::{JoinSide, Result};
use datafusion::physical_plan::metrics::Time;
use futures::stream::{self, StreamExt, TryStreamExt};
use warper_vector::{DistanceLimits, Index, Pair, PairSearch, Role};

use super::condition::Condition;
use super::failed;
use crate::batches::Batches;
use crate::join::{Marks, PairTest, Pairs};
use crate::memory::{Allowance, Size};
use crate::turn::Turn;

/// The rows in the first slice, when the indexed rows want only their nearest pairs. No distance
/// limit is known yet, so every row of this slice pairs with every indexed row.
const FIRST_SLICE_ROWS: usize = 24;

/// The most memory that the searches of one slice take. Arbitrary.
const SLICE_BYTES: usize = 1 << 20;

/// This many pairs may be held beyond those that the rows' limits allow for. Arbitrary.
const SPARE_PAIRS: usize = 4096;

/// Some rows of one input, and the index of their measured column.
pub struct Indexed {
    pub side: JoinSide,
    pub batch: RecordBatch,
    pub index: Index,
    /// Whether the index groups its rows by their join keys.
    pub is_keyed: bool,
    pub _allowance: Allowance,
}

/// What a [`Matcher`] works with.
pub struct Setting {
    pub condition: Arc<Condition>,
    pub indexed: Arc<Indexed>,
    /// Which rows of the whole left input have a match, if the join type needs to know.
    pub left_marks: Option<Arc<Marks>>,
    pub batch_size: usize,
    /// The memory for streamed rows that are held because nearer pairs may yet replace theirs.
    pub allowance: Allowance,
    pub time: Time,
}

/// Joins a stream of batches with an indexed side. Each batch is searched for in slices of rows.
pub struct Matcher {
    setting: Setting,
    /// The part of the last batch that is in no slice yet.
    unsliced: Option<RecordBatch>,
    slice: Option<Slice>,
    /// How many streamed rows the earlier slices had.
    streamed_rows: usize,
    limits: Option<DistanceLimits>,
    /// Which right rows have a match: those of the index, or else those of the current slice.
    right_marks: Option<Marks>,
    /// Earlier slices with their pairs, and their size.
    held: Vec<Found>,
    held_size: Size,
    held_pairs: usize,
    ready: VecDeque<Ready>,
}

/// Some streamed rows that are being searched for.
struct Slice {
    search: PairSearch,
    /// Pairs that have yet to be tested.
    certain: Vec<Pair>,
    unsure: Vec<Pair>,
    found: Found,
}

/// Streamed rows, and those of their pairs that have passed.
struct Found {
    batch: RecordBatch,
    pairs: Vec<Pair>,
}

enum Ready {
    Pairs(Found),
    /// A batch of right rows, to be output according to their marks, from the given row on.
    Marked(Marks, RecordBatch, usize),
}

impl Matcher {
    pub fn join(setting: Setting, input: Batches) -> Batches {
        let mut matcher = Self {
            setting,
            unsliced: None,
            slice: None,
            streamed_rows: 0,
            limits: None,
            right_marks: None,
            held: Vec::new(),
            held_size: Size::default(),
            held_pairs: 0,
            ready: VecDeque::new(),
        };
        matcher.start_side(Role::Indexed, matcher.setting.indexed.batch.num_rows());
        let next = |(mut matcher, mut input): (Self, Option<Batches>)| async move {
            let batch = matcher.next(&mut input).await?;
            Ok(batch.map(|batch| (batch, (matcher, input))))
        };
        stream::try_unfold((matcher, Some(input)), next).boxed()
    }

    async fn next(&mut self, input: &mut Option<Batches>) -> Result<Option<RecordBatch>> {
        let (time, mut turn) = (self.setting.time.clone(), Turn::start());
        tokio::task::coop::consume_budget().await;
        loop {
            turn.give_way_if_over().await;
            let timer = time.timer();
            if let Some(output) = self.ready.pop_front() {
                match self.give(output)? {
                    rows if rows.num_rows() > 0 => return Ok(Some(rows)),
                    _ => {}
                }
            } else if let Some(slice) = self.slice.take() {
                self.advance(slice)?;
            } else if let Some(batch) = self.unsliced.take() {
                self.start_slice(batch)?;
            } else if let Some(batches) = input {
                timer.done();
                self.unsliced = batches.try_next().await?;
                if self.unsliced.is_none() {
                    *input = None;
                    self.release_held();
                    self.end_side(Role::Indexed, self.setting.indexed.batch.clone());
                }
            } else {
                return Ok(None);
            }
        }
    }

    fn role_of(&self, side: JoinSide) -> Role {
        match side == self.setting.indexed.side {
            true => Role::Indexed,
            false => Role::Query,
        }
    }

    /// The side whose rows need only some of their pairs, and how many pairs each row needs.
    fn limited(&self) -> Option<(Role, usize)> {
        let condition = &self.setting.condition;
        let (side, count) = match condition.nearest {
            Some(nearest) => (nearest.side, nearest.count),
            None if condition.output.gives_pairs() => return None,
            None if condition.output.marks(JoinSide::Left) => (JoinSide::Left, 1),
            None => (JoinSide::Right, 1),
        };
        Some((self.role_of(side), count))
    }

    fn start_side(&mut self, role: Role, rows: usize) {
        if let Some((_, count)) = self.limited().filter(|(limited, _)| *limited == role) {
            let blur = self.setting.condition.nearest.map_or(0.0, |own| own.blur);
            self.limits = Some(DistanceLimits::new(role, rows, count).blurred(blur));
        }
        if self.role_of(JoinSide::Right) == role
            && self.setting.condition.output.marks(JoinSide::Right)
        {
            self.right_marks = Some(Marks::new(rows));
        }
    }

    fn end_side(&mut self, role: Role, batch: RecordBatch) {
        let is_right = self.role_of(JoinSide::Right) == role;
        if is_right && let Some(marks) = self.right_marks.take() {
            self.ready.push_back(Ready::Marked(marks, batch, 0));
        }
    }

    fn start_slice(&mut self, whole: RecordBatch) -> Result<()> {
        let (condition, indexed) = (&self.setting.condition, &self.setting.indexed);
        let most = match (self.limited(), condition.nearest) {
            (Some((Role::Indexed, _)), _) => self.streamed_rows.max(FIRST_SLICE_ROWS),
            (_, Some(nearest)) => (SLICE_BYTES / nearest.bytes_per_row()).max(1),
            _ => usize::MAX,
        };
        let rows = whole
            .num_rows()
            .min(most)
            .min(indexed.index.queries_at_once());
        self.unsliced =
            (rows < whole.num_rows()).then(|| whole.slice(rows, whole.num_rows() - rows));
        let (batch, side) = (whole.slice(0, rows), indexed.side.negate());
        let keys = match indexed.is_keyed {
            true => condition.hash_keys(side, &batch)?,
            false => None,
        };
        // A NULL distance never passes a threshold, so NULLs matter only if there is none.
        let nearest = if condition.threshold == f64::INFINITY {
            condition.nearest
        } else {
            None
        };
        let search = indexed.index.search(
            batch.column(condition.column(side)),
            keys.as_deref(),
            condition.threshold,
            nearest.map(|nearest| nearest.nulls),
        );
        let mut search = search.map_err(failed)?;
        if let Some(nearest) = condition.nearest.filter(|nearest| nearest.side == side) {
            search.look_first_within(nearest.expected_distance.unwrap_or(0.0));
        }
        self.slice = Some(Slice {
            search,
            certain: Vec::new(),
            unsure: Vec::new(),
            found: Found {
                batch,
                pairs: Vec::new(),
            },
        });
        self.start_side(Role::Query, rows);
        Ok(())
    }

    fn advance(&mut self, mut slice: Slice) -> Result<()> {
        let (index, limits) = (&self.setting.indexed.index, self.limits.as_ref());
        let goes_on = slice
            .search
            .advance(index, limits, |pair| match pair.certain {
                true => slice.certain.push(pair),
                false => slice.unsure.push(pair),
            });
        // The distance limits tighten only as pairs pass, so with limits pairs are tested at once.
        let untested = slice.certain.len() + slice.unsure.len();
        if !goes_on || limits.is_some() || untested >= self.setting.batch_size {
            let condition = Arc::clone(&self.setting.condition);
            self.test(&mut slice.certain, &condition.rest, &mut slice.found)?;
            self.test(&mut slice.unsure, &condition.whole, &mut slice.found)?;
        }
        if goes_on {
            self.make_room(&mut slice.found);
            self.slice = Some(slice);
            return Ok(());
        }
        self.end_slice(slice.found)
    }

    /// Moves the `pairs` that pass to `found`, and notes them in the marks and limits.
    fn test(
        &mut self,
        pairs: &mut Vec<Pair>,
        test: &Option<PairTest>,
        found: &mut Found,
    ) -> Result<()> {
        let (left, right) = (self.role_of(JoinSide::Left), self.role_of(JoinSide::Right));
        let first_left = if left == Role::Query {
            self.streamed_rows
        } else {
            0
        };
        let (setting, condition) = (&self.setting, &self.setting.condition);
        let tests = [&condition.same_keys, test].into_iter().flatten();
        let at_once = tests.clone().map(PairTest::pairs_at_once).min();
        for pairs in pairs.chunks(at_once.unwrap_or(setting.batch_size)) {
            let mut pairs = pairs.to_vec();
            retain_admitted(&mut pairs, self.limits.as_ref());
            for test in tests.clone() {
                let passed = test.passing(&setting.rows_of(&pairs, &found.batch))?;
                pairs = passed.set_indices().map(|at| pairs[at]).collect();
            }
            if let Some(marks) = &setting.left_marks {
                pairs
                    .iter()
                    .for_each(|pair| marks.set(first_left + pair.row(left) as usize));
            }
            if let Some(marks) = &self.right_marks {
                pairs
                    .iter()
                    .for_each(|pair| marks.set(pair.row(right) as usize));
            }
            match &mut self.limits {
                Some(limits) if condition.output.gives_pairs() => {
                    pairs.iter().for_each(|p| limits.count(p))
                }
                Some(limits) => pairs.iter().for_each(|pair| limits.settle(pair)),
                None => {}
            }
            retain_admitted(&mut pairs, self.limits.as_ref());
            found.pairs.append(&mut pairs);
        }
        pairs.clear();
        Ok(())
    }

    /// Outputs the held pairs if there are too many. That is always safe: at worst the join outputs
    /// nearer pairs later, and the plan above picks among them.
    fn make_room(&mut self, found: &mut Found) {
        let mut most = self.setting.batch_size;
        if let Some((nearest, limits)) = self.setting.condition.nearest.zip(self.limits.as_ref()) {
            most = limits.rows() * nearest.pairs_per_row() + SPARE_PAIRS;
            if self.held_pairs + found.pairs.len() < most {
                return;
            }
            retain_admitted(&mut found.pairs, Some(limits));
            for held in &mut self.held {
                retain_admitted(&mut held.pairs, Some(limits));
                held.pairs.shrink_to_fit();
            }
            self.held_pairs = self.held.iter().map(|held| held.pairs.len()).sum();
            most -= most / 4;
        }
        if self.held_pairs + found.pairs.len() >= most {
            self.held.push(Found {
                batch: found.batch.clone(),
                pairs: take(&mut found.pairs),
            });
            self.release_held();
        }
    }

    fn end_slice(&mut self, mut found: Found) -> Result<()> {
        let batch = found.batch.clone();
        self.make_room(&mut found);
        if !found.pairs.is_empty() {
            self.held_pairs += found.pairs.len();
            self.held.push(found);
            // Only an indexed row can find nearer pairs in later slices.
            let mut waits = matches!(self.limited(), Some((Role::Indexed, _)));
            if waits {
                self.held_size = self.held_size.plus(&batch)?;
                waits = self.setting.allowance.try_hold(self.held_size.bytes);
            }
            if !waits {
                self.release_held();
            }
        }
        self.streamed_rows += batch.num_rows();
        self.end_side(Role::Query, batch);
        Ok(())
    }

    fn release_held(&mut self) {
        for mut found in self.held.drain(..) {
            retain_admitted(&mut found.pairs, self.limits.as_ref());
            if !found.pairs.is_empty() {
                self.ready.push_back(Ready::Pairs(found));
            }
        }
        (self.held_size, self.held_pairs) = (Size::default(), 0);
    }

    /// Returns one batch of `output`, and puts the rest back at the front of the queue.
    fn give(&mut self, output: Ready) -> Result<RecordBatch> {
        let (condition, most) = (&self.setting.condition, self.setting.batch_size);
        let (rows, rest) = match output {
            Ready::Pairs(mut found) => {
                let pairs = found
                    .pairs
                    .split_off(found.pairs.len().saturating_sub(most));
                let rows =
                    (condition.output).of_pairs(&self.setting.rows_of(&pairs, &found.batch))?;
                (
                    rows,
                    (!found.pairs.is_empty()).then_some(Ready::Pairs(found)),
                )
            }
            Ready::Marked(marks, batch, first) => {
                let end = batch.num_rows().min(first + most);
                let part = batch.slice(first, end - first);
                let rows =
                    (condition.output).of_marked(JoinSide::Right, &part, marks.of(first..end))?;
                (
                    rows,
                    (end < batch.num_rows()).then_some(Ready::Marked(marks, batch, end)),
                )
            }
        };
        if let Some(rest) = rest {
            self.ready.push_front(rest);
        }
        Ok(rows)
    }
}

impl Setting {
    fn rows_of<'a>(&'a self, pairs: &[Pair], queries: &'a RecordBatch) -> Pairs<'a> {
        let rows = |role| UInt32Array::from_iter_values(pairs.iter().map(|pair| pair.row(role)));
        let mut pairs = Pairs {
            batches: [&self.indexed.batch, queries],
            rows: [rows(Role::Indexed), rows(Role::Query)],
        };
        if self.indexed.side == JoinSide::Right {
            pairs.batches.reverse();
            pairs.rows.reverse();
        }
        pairs
    }
}

fn retain_admitted(pairs: &mut Vec<Pair>, limits: Option<&DistanceLimits>) {
    if let Some(limits) = limits {
        pairs.retain(|pair| limits.admits(pair));
    }
}
