use std::mem::take;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::{
    LexicographicalComparator, SortColumn, concat, interleave_record_batch,
};
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_plan::filter::batch_filter;
use datafusion::physical_plan::metrics::BaselineMetrics;
use datafusion::physical_plan::sorts::sort::sort_batch;
use datafusion::physical_plan::sorts::streaming_merge::StreamingMergeBuilder;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::StreamExt;

use super::cutoff::{Cutoff, ScanFilter};
use super::select::select;
use crate::batches::{Batches, replay};
use crate::memory::{Size, compact};
use crate::turn::{Turn, in_turns};

/// The bytes per row for selecting: the row's number, and its batch and position in that batch.
const INDEX_BYTES: usize = 4 * size_of::<usize>();

/// The rows of one partition that may be among its first `wanted`: about twice that many at most.
pub struct Candidates {
    order: LexOrdering,
    wanted: usize,
    batch_size: usize,
    batches: Vec<RecordBatch>,
    size: Size,
    cutoff: Option<Cutoff>,
    scan_filter: Arc<ScanFilter>,
    reservation: MemoryReservation,
    turn: Turn,
}

impl Candidates {
    pub fn new(
        order: LexOrdering,
        wanted: usize,
        batch_size: usize,
        scan_filter: Arc<ScanFilter>,
        reservation: MemoryReservation,
    ) -> Self {
        Self {
            order,
            wanted,
            batch_size,
            batches: Vec::new(),
            size: Size::default(),
            cutoff: None,
            scan_filter,
            reservation,
            turn: Turn::start(),
        }
    }

    pub async fn offer(&mut self, batch: RecordBatch) -> Result<()> {
        let (batch, enough) = match &self.cutoff {
            Some(cutoff) => (
                batch_filter(&batch, &cutoff.earlier)?,
                self.wanted.saturating_mul(2),
            ),
            None => (batch, self.wanted),
        };
        self.hold(batch)?;
        if self.size.rows >= enough {
            self.trim().await?;
        }
        Ok(())
    }

    /// The rows, in no order.
    pub fn take_unsorted(&mut self) -> Vec<RecordBatch> {
        take(&mut self.batches)
    }

    /// The first rows, in order. Batches are sorted and then merged, since one sort of all would
    /// not stop for a cancellation.
    pub async fn take_sorted(&mut self, metrics: BaselineMetrics) -> Result<Batches> {
        if self.size.rows > self.wanted {
            self.trim().await?;
        }
        let Some(schema) = self.batches.first().map(RecordBatch::schema) else {
            return Ok(replay(Vec::new()));
        };
        let mut runs = Vec::new();
        for batch in self.take_unsorted() {
            let run = replay(vec![sort_batch(&batch, &self.order, None)?]);
            runs.push(Box::pin(RecordBatchStreamAdapter::new(batch.schema(), run)) as _);
            self.turn.give_way_if_over().await;
        }
        let merge = StreamingMergeBuilder::new()
            .with_streams(runs)
            .with_schema(schema)
            .with_expressions(&self.order)
            .with_metrics(metrics)
            .with_batch_size(self.batch_size)
            .with_reservation(self.reservation.new_empty());
        // The merge reserves the rows for itself.
        self.reservation.free();
        Ok(in_turns(merge.build()?.boxed()))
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
    async fn trim(&mut self) -> Result<()> {
        let keys = self.keys()?;
        let comparator = LexicographicalComparator::try_new(&keys)?;
        let (mut rows, last) = (Vec::from_iter(0..self.size.rows), self.wanted - 1);
        let compare = |a, b| comparator.compare(a, b);
        select(&mut rows, last, compare, &mut self.turn).await;
        let cutoff = Cutoff::new(&self.order, &keys, rows[last])?;
        self.scan_filter.tighten(&self.order, &cutoff)?;
        self.cutoff = Some(cutoff);
        self.retain(&rows[..self.wanted]).await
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

    /// Keeps only `rows`. They are copied in their stored order, which suits the CPU cache.
    async fn retain(&mut self, rows: &[usize]) -> Result<()> {
        let mut is_kept = vec![false; take(&mut self.size).rows];
        rows.iter().for_each(|&row| is_kept[row] = true);
        let old = take(&mut self.batches);
        let (sources, mut is_kept) = (Vec::from_iter(&old), is_kept.into_iter());
        let mut places = Vec::new();
        for (at, batch) in old.iter().enumerate() {
            let kept = (0..batch.num_rows()).filter(|_| is_kept.next() == Some(true));
            places.extend(kept.map(|row| (at, row)));
        }
        for places in places.chunks(self.batch_size) {
            self.hold(interleave_record_batch(&sources, places)?)?;
            self.turn.give_way_if_over().await;
        }
        Ok(())
    }
}
