use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::{
    LexicographicalComparator, SortColumn, concat, interleave_record_batch, lexsort_to_indices,
};
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_expr::expressions::DynamicFilterPhysicalExpr;
use datafusion::physical_expr::{LexOrdering, PhysicalExprRef};

use super::cutoff::Cutoff;
use crate::memory::{Size, compact};

/// A row's number while rows are selected, and its batch and place.
const INDEX_BYTES: usize = 4 * size_of::<usize>();

/// The rows of one partition that may be among its first `wanted`: about twice that many at most.
pub struct Candidates {
    order: LexOrdering,
    wanted: usize,
    batch_size: usize,
    batches: Vec<RecordBatch>,
    size: Size,
    cutoff: Option<Cutoff>,
    /// Through which scans learn what they can skip.
    dynamic_filters: Vec<PhysicalExprRef>,
    reservation: MemoryReservation,
}

impl Candidates {
    pub fn new(
        order: LexOrdering,
        wanted: usize,
        batch_size: usize,
        dynamic_filters: Vec<PhysicalExprRef>,
        reservation: MemoryReservation,
    ) -> Self {
        Self {
            order,
            wanted,
            batch_size,
            batches: Vec::new(),
            size: Size::default(),
            cutoff: None,
            dynamic_filters,
            reservation,
        }
    }

    pub fn offer(&mut self, batch: RecordBatch) -> Result<()> {
        let (batch, enough) = match &self.cutoff {
            Some(cutoff) => (
                cutoff.earlier(&self.order, batch)?,
                self.wanted.saturating_mul(2),
            ),
            None => (batch, self.wanted),
        };
        self.hold(batch)?;
        if self.size.rows >= enough {
            self.trim()?;
        }
        Ok(())
    }

    /// The first rows, in order.
    pub fn sorted(&mut self) -> Result<Vec<RecordBatch>> {
        if self.batches.is_empty() {
            return Ok(Vec::new());
        }
        let rows = lexsort_to_indices(&self.keys()?, Some(self.wanted))?;
        self.retain(rows.values().iter().map(|&row| row as usize))?;
        Ok(std::mem::take(&mut self.batches))
    }

    fn hold(&mut self, batch: RecordBatch) -> Result<()> {
        if batch.num_rows() > 0 {
            let batch = compact(batch)?;
            self.size = self.size.plus(&batch)?;
            self.batches.push(batch);
            // The rows, a copy of those that stay, and their keys.
            let bytes = 2 * self.size.bytes + self.size.copied + self.size.rows * INDEX_BYTES;
            if bytes > self.reservation.size() {
                self.reservation.try_resize(bytes)?;
            }
        }
        Ok(())
    }

    /// Keeps the first rows, in linear time, and makes the last of them the cutoff.
    fn trim(&mut self) -> Result<()> {
        let keys = self.keys()?;
        let comparator = LexicographicalComparator::try_new(&keys)?;
        let mut rows = Vec::from_iter(0..self.size.rows);
        let (_, &mut last, _) =
            rows.select_nth_unstable_by(self.wanted - 1, |&a, &b| comparator.compare(a, b));
        let cutoff = self.cutoff.insert(Cutoff::new(&self.order, &keys, last)?);
        for (filter, bound) in self.dynamic_filters.iter().zip(&cutoff.bound) {
            if let Some(filter) = filter.downcast_ref::<DynamicFilterPhysicalExpr>() {
                filter.update(Arc::clone(bound))?;
            }
        }
        rows.truncate(self.wanted);
        self.retain(rows)
    }

    fn keys(&self) -> Result<Vec<SortColumn>> {
        let columns = self.order.iter().map(|key| {
            let parts = self
                .batches
                .iter()
                .map(|batch| Ok(key.evaluate_to_sort_column(batch)?.values));
            let parts = parts.collect::<Result<Vec<_>>>()?;
            Ok(SortColumn {
                values: concat(&Vec::from_iter(parts.iter().map(AsRef::as_ref)))?,
                options: Some(key.options),
            })
        });
        columns.collect()
    }

    /// Keeps just `rows`, in that order.
    fn retain(&mut self, rows: impl IntoIterator<Item = usize>) -> Result<()> {
        let old = std::mem::take(&mut self.batches);
        let places = old.iter().enumerate();
        let places = places.flat_map(|(at, batch)| (0..batch.num_rows()).map(move |row| (at, row)));
        let places = Vec::from_iter(places);
        let kept = Vec::from_iter(rows.into_iter().map(|row| places[row]));
        let sources = Vec::from_iter(&old);
        self.size = Size::default();
        (kept.chunks(self.batch_size))
            .try_for_each(|rows| self.hold(interleave_record_batch(&sources, rows)?))
    }
}
