use std::collections::BinaryHeap;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, RecordBatchOptions,
};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::BatchCoalescer;
use datafusion::arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
#[cfg(not(feature = "df55"))]
use datafusion::physical_plan::aggregates::order::GroupClustering;
#[cfg(feature = "df55")]
use datafusion::physical_plan::aggregates::order::GroupOrdering as GroupClustering;

use crate::ranks::Ranks;
use crate::wanted::Ranking;

/// The held rows are sifted again once they have doubled, and have grown by this many batches.
const SPARE_BATCHES: usize = 16;

/// The rows that are among the first of their groups so far, and some that no longer are.
pub struct Leaders {
    ranking: Ranking,
    schema: SchemaRef,
    /// `None` if all rows are one group.
    keys: Option<Box<dyn GroupValues>>,
    cutoffs: Cutoffs,
    /// The rows, followed by a column of their groups and one of their ranks.
    held: Vec<RecordBatch>,
    gathering: BatchCoalescer,
    held_bytes: usize,
    /// How many batches were left after the last call of `sift`.
    sifted: usize,
}

/// For each group, the rank that a row must reach to be among the first.
struct Cutoffs {
    count: usize,
    last: Vec<i64>,
    /// A heap of each group's best ranks. It is unused if only one row per group is wanted.
    best: Vec<BinaryHeap<i64>>,
    best_ranks: usize,
}

impl Cutoffs {
    fn add(&mut self, groups: &[usize], ranks: &[i64], group_count: usize) {
        self.last.resize(group_count, i64::MAX);
        if self.count > 1 {
            self.best.resize_with(group_count, BinaryHeap::new);
        }
        for (&group, &rank) in groups.iter().zip(ranks) {
            if rank >= self.last[group] {
                continue;
            }
            let Some(best) = self.best.get_mut(group) else {
                self.last[group] = rank;
                continue;
            };
            if best.len() == self.count {
                best.pop();
            } else {
                self.best_ranks += 1;
            }
            best.push(rank);
            if best.len() == self.count {
                self.last[group] = best.peek().copied().unwrap_or(rank);
            }
        }
    }

    /// Which rows of a batch that has the two extra columns may be among the first.
    fn passing(&self, batch: &RecordBatch) -> BooleanArray {
        let column = |back: usize| batch.column(batch.num_columns() - back);
        let [groups, ranks] = [2, 1].map(|back| column(back).as_primitive::<Int64Type>().values());
        let passes = |row: usize| ranks[row] <= self.last[groups[row] as usize];
        BooleanBuffer::collect_bool(batch.num_rows(), passes).into()
    }

    fn bytes(&self) -> usize {
        let heaps = self.best.capacity() * size_of::<BinaryHeap<i64>>();
        heaps + (self.last.capacity() + 2 * self.best_ranks) * size_of::<i64>()
    }
}

impl Leaders {
    pub fn new(ranking: Ranking, schema: &SchemaRef, batch_size: usize) -> Result<Self> {
        let fields = ranking
            .groups
            .iter()
            .map(|key| Ok(Field::new("", key.data_type(schema)?, true)));
        let keys = Schema::new(fields.collect::<Result<Vec<_>>>()?);
        let keys = (!ranking.groups.is_empty())
            .then(|| new_group_values(Arc::new(keys), &GroupClustering::None));
        let mut held = schema.fields().to_vec();
        held.extend(
            ["group", "rank"].map(|name| Arc::new(Field::new(name, DataType::Int64, false))),
        );
        Ok(Self {
            keys: keys.transpose()?,
            cutoffs: Cutoffs {
                count: ranking.count,
                last: Vec::new(),
                best: Vec::new(),
                best_ranks: 0,
            },
            held: Vec::new(),
            gathering: BatchCoalescer::new(Arc::new(Schema::new(held)), batch_size),
            held_bytes: 0,
            sifted: 0,
            schema: Arc::clone(schema),
            ranking,
        })
    }

    pub fn offer(&mut self, batch: &RecordBatch) -> Result<()> {
        let rows = batch.num_rows();
        let (mut groups, mut group_count) = (vec![0; rows], 1);
        if let Some(known) = &mut self.keys {
            let keys = self.ranking.groups.iter();
            let keys = keys.map(|key| key.evaluate(batch)?.into_array(rows));
            known.intern(&keys.collect::<Result<Vec<_>>>()?, &mut groups)?;
            group_count = known.len();
        }
        // A NaN may sort first or last. So it never displaces another row, and is never dropped.
        let values = self.ranking.order.expr.evaluate(batch)?.into_array(rows)?;
        let at_best = self.ranks(&values, i64::MIN)?;
        if values.data_type().is_floating() {
            let at_worst = self.ranks(&values, i64::MAX)?;
            self.cutoffs.add(&groups, &at_worst, group_count);
        } else {
            self.cutoffs.add(&groups, &at_best, group_count);
        }
        let groups = Int64Array::from_iter_values(groups.into_iter().map(|group| group as i64));
        let mut columns = batch.columns().to_vec();
        columns.extend([
            Arc::new(groups) as ArrayRef,
            Arc::new(Int64Array::from(at_best)),
        ]);
        self.hold(RecordBatch::try_new(self.gathering.schema(), columns)?)?;
        if self.held.len() > 2 * self.sifted + SPARE_BATCHES {
            self.sift()?;
        }
        Ok(())
    }

    /// An integer for each value, lower for rows that sort earlier. A NaN gets `unknown`.
    fn ranks(&self, values: &ArrayRef, unknown: i64) -> Result<Vec<i64>> {
        let options = self.ranking.order.options;
        let turned = |rank: i64| if options.descending { !rank } else { rank };
        let null = if options.nulls_first {
            i64::MIN
        } else {
            i64::MAX
        };
        let ranks = Ranks::of(values, turned(unknown))?.values.into_iter();
        Ok(ranks.map(|rank| rank.map_or(null, turned)).collect())
    }

    fn hold(&mut self, batch: RecordBatch) -> Result<()> {
        let passing = self.cutoffs.passing(&batch);
        self.gathering.push_batch_with_filter(batch, &passing)?;
        self.take_gathered();
        Ok(())
    }

    fn take_gathered(&mut self) {
        while let Some(batch) = self.gathering.next_completed_batch() {
            self.held_bytes += batch.get_array_memory_size();
            self.held.push(batch);
        }
    }

    /// Drops the held rows that later ones have pushed out.
    fn sift(&mut self) -> Result<()> {
        self.gathering.finish_buffered_batch()?;
        self.take_gathered();
        self.held_bytes = 0;
        for batch in std::mem::take(&mut self.held) {
            self.hold(batch)?;
        }
        self.sifted = self.held.len();
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        let keys = self.keys.as_ref().map_or(0, |keys| keys.size());
        keys + self.cutoffs.bytes() + self.held_bytes
    }

    /// The rows that may be among the first, in the order in which they came.
    pub fn finish(mut self) -> Result<Vec<RecordBatch>> {
        self.sift()?;
        self.gathering.finish_buffered_batch()?;
        self.take_gathered();
        let own = self.schema.fields().len();
        let without_extras = |batch: &RecordBatch| {
            let (schema, columns) = (Arc::clone(&self.schema), batch.columns()[..own].to_vec());
            let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
            Ok(RecordBatch::try_new_with_options(
                schema, columns, &options,
            )?)
        };
        self.held.iter().map(without_extras).collect()
    }
}
