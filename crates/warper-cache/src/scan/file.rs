//! Gives each row group of a file to the cache, or to DataFusion's reader.
//!
//! That reader also takes over wherever the cache meets an error, so that only its errors show.

use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::FileSource;
use datafusion::datasource::physical_plan::parquet::ParquetAccessPlan;
use datafusion::parquet::arrow::ParquetRecordBatchStreamBuilder;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, RowSelection,
};
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::file::metadata::{PageIndexPolicy, ParquetMetaData};
use datafusion::physical_optimizer::pruning::FilePruner;
use datafusion::physical_plan::metrics::{Count, RecordOutput};
use futures::{StreamExt, TryStreamExt};

use super::eligible::is_eligible;
use super::group::{GroupScan, Input};
use super::groups::Groups;
use super::layout::{Layout, Part, with_partition_values};
use super::output::Output;
use super::request::Lookups;
use super::source::{Batches, Scan};
use crate::block::{BLOCK_ROWS, Block};
use crate::entries::Lookup;
use crate::key::{Key, StoredFile};

/// The bytes of a view of text. No value of fixed width is expected to take more than half that.
const VIEW_BYTES: usize = 16;

pub(super) async fn open(scan: Arc<Scan>, file: PartitionedFile) -> Result<Batches> {
    let Ok(Some(reading)) = FileScan::open(&scan, &file).await else {
        return scan.read_as_stock(file).await;
    };
    let batches = futures::stream::try_unfold(Box::new(reading), |mut reading| async {
        Ok(reading.next().await?.map(|batch| (batch, reading)))
    });
    Ok(batches.boxed())
}

pub(super) struct OpenFile {
    pub scan: Arc<Scan>,
    pub listed: PartitionedFile,
    pub footer: Arc<ParquetMetaData>,
    pub layout: Layout,
    version: Arc<StoredFile>,
    decoding: OnceLock<ArrowReaderMetadata>,
}

impl OpenFile {
    pub fn rows(&self, group: usize) -> usize {
        usize::try_from(self.footer.row_group(group).num_rows()).unwrap_or(0)
    }

    pub async fn is_current(&self) -> bool {
        self.version.is_current(self.scan.store.as_ref()).await
    }

    pub fn stream_builder(
        &self,
    ) -> Result<ParquetRecordBatchStreamBuilder<Box<dyn AsyncFileReader + Send>>> {
        let decoding = match self.decoding.get() {
            Some(decoding) => decoding,
            None => {
                let options =
                    ArrowReaderOptions::new().with_schema(Arc::clone(&self.layout.schema));
                let decoding = ArrowReaderMetadata::try_new(Arc::clone(&self.footer), options)?;
                self.decoding.get_or_init(|| decoding)
            }
        };
        let reader = self.scan.reader(&self.listed)?;
        Ok(ParquetRecordBatchStreamBuilder::new_with_metadata(
            reader,
            decoding.clone(),
        ))
    }

    /// The key of a part of a row group, and about the most bytes that it would take.
    fn entry(&self, group: usize, part: &Part) -> (Key, usize) {
        let stored = self.footer.row_group(group);
        let leaves = part.column.leaves.iter().map(|&leaf| stored.column(leaf));
        let extents =
            (leaves.clone()).flat_map(|own| [own.data_page_offset(), own.compressed_size()]);
        let key = Key {
            file: Arc::clone(&self.version),
            column: Arc::clone(&part.column),
            group,
            extent: extents.chain([stored.num_rows()]).collect(),
        };
        let (row_bytes, other_bytes) = match part.column.data_type.primitive_width() {
            Some(width) => (width.min(VIEW_BYTES / 2), 0),
            None => (
                VIEW_BYTES,
                leaves
                    .map(|own| own.uncompressed_size().max(0))
                    .fold(0, i64::saturating_add),
            ),
        };
        let bytes = self.rows(group).saturating_mul(row_bytes);
        (key, bytes.saturating_add(other_bytes as usize))
    }
}

struct FileScan {
    file: OpenFile,
    groups: Groups,
    /// Whether the store has the listed version, once it has been asked.
    is_current: Option<bool>,
    /// Row groups that DataFusion's reader is to read before `served`.
    unserved: Option<ParquetAccessPlan>,
    stock: Option<Batches>,
    served: Option<GroupScan>,
    /// A row group that has been looked up, and comes after all those.
    waiting: Option<(usize, Vec<Lookup>)>,
    output: Output,
}

impl FileScan {
    /// `None` if the cache has no part in reading the file.
    async fn open(scan: &Arc<Scan>, listed: &PartitionedFile) -> Result<Option<Self>> {
        let version = StoredFile::listed(scan.store_key.clone(), &listed.object_meta);
        let Some(version) = version.filter(|_| is_eligible(listed)) else {
            return Ok(None);
        };
        let predicate = scan
            .source
            .filter()
            .map(|own| with_partition_values(scan, listed, own));
        let predicate = predicate.transpose()?;
        let declared = scan.source.table_schema().file_schema();
        let pruner = (predicate.clone())
            .and_then(|predicate| FilePruner::try_new(predicate, declared, listed, Count::new()));
        if pruner.map_or(Ok(false), |mut pruner| pruner.should_prune())? {
            return Ok(None);
        }
        let options = ArrowReaderOptions::new().with_page_index_policy(PageIndexPolicy::Skip);
        let footer = scan.reader(listed)?.get_metadata(Some(&options)).await?;
        let file = OpenFile {
            layout: Layout::new(scan, listed, footer.file_metadata())?,
            scan: Arc::clone(scan),
            listed: listed.clone(),
            footer,
            version: Arc::new(version),
            decoding: OnceLock::new(),
        };
        if file.layout.parts.is_empty() {
            return Ok(None);
        }
        Ok(Some(Self {
            groups: Groups::new(&file, predicate)?,
            file,
            is_current: None,
            unserved: None,
            stock: None,
            served: None,
            waiting: None,
            output: Output::new(&scan.schema, scan.source.batch_size),
        }))
    }

    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(batch) = self.output.pop() {
                return Ok(Some(batch.record_output(&self.file.scan.baseline)));
            } else if let Some(stock) = &mut self.stock {
                match stock.try_next().await? {
                    Some(batch) => return Ok(Some(batch)),
                    None => self.stock = None,
                }
            } else if let Some(groups) = self.unserved.take() {
                let file = self.file.listed.clone().with_extension(groups);
                self.stock = Some(self.file.scan.read_as_stock(file).await?);
            } else if self.served.is_some() {
                self.serve_block()?;
                // A selective filter may leave nothing of many blocks.
                tokio::task::coop::consume_budget().await;
            } else if let Some((group, lookups)) = self.waiting.take() {
                self.start(group, lookups).await;
            } else if !self.look_ahead() {
                return Ok(None);
            }
        }
    }

    /// Finds the next row group that the cache can help with, and says whether any is left to
    /// read. DataFusion's reader gets those before it together, since it is slow to start.
    fn look_ahead(&mut self) -> bool {
        while let Some(group) = self.groups.next(&self.file) {
            let (file, source) = (&self.file, &self.file.scan.source);
            let lookups = Vec::from_iter(file.layout.parts.iter().map(|part| {
                let (key, bytes) = file.entry(group, part);
                (source.entries).look_up(&key, bytes, source.request.statement)
            }));
            let is_wanted = lookups.iter().any(|own| matches!(own, Lookup::Wanted));
            let is_held = |part: usize| matches!(lookups[part], Lookup::Held(_));
            if self.is_current != Some(false) && (is_wanted || self.holds_enough(is_held)) {
                self.waiting = Some((group, lookups));
                return true;
            }
            self.pass_by(group);
        }
        self.unserved.is_some()
    }

    /// Without the tested columns, DataFusion's reader may do better by skipping pages.
    fn holds_enough(&self, is_held: impl Fn(usize) -> bool) -> bool {
        let layout = &self.file.layout;
        (0..layout.parts.len()).any(&is_held) && layout.tested_parts().all(&is_held)
    }

    async fn start(&mut self, group: usize, lookups: Vec<Lookup>) {
        let is_whole = lookups.iter().all(|own| matches!(own, Lookup::Held(_)));
        if !is_whole
            && self
                .groups
                .is_ruled_out(&self.file, group)
                .await
                .unwrap_or(false)
        {
            return;
        }
        if self.is_current.is_none() {
            self.is_current = Some(self.file.is_current().await);
        }
        if self.is_current == Some(false) {
            return self.pass_by(group);
        }
        let inputs = self.claim(group, lookups);
        if !inputs.iter().any(Input::is_claimed) && !self.holds_enough(|at| inputs[at].is_held()) {
            return self.pass_by(group);
        }
        let (mut hits, mut bytes) = (0, 0);
        for input in &inputs {
            if let Input::Held(chunk) = input {
                (hits, bytes) = (
                    hits + 1,
                    bytes + chunk.iter().map(Block::bytes).sum::<usize>(),
                );
            }
        }
        let misses = inputs.len() - hits;
        let Ok(served) = GroupScan::start(&self.file, group, inputs).await else {
            self.is_current = Some(false);
            return self.pass_by(group);
        };
        let scan = &self.file.scan;
        scan.report(&self.file.version, Lookups { hits, misses });
        scan.hit_bytes.add(bytes);
        scan.groups.add_matched(1);
        self.served = Some(served);
    }

    fn claim(&self, group: usize, lookups: Vec<Lookup>) -> Vec<Input> {
        let (file, source) = (&self.file, &self.file.scan.source);
        let blocks = file.rows(group).div_ceil(BLOCK_ROWS);
        let inputs = lookups
            .into_iter()
            .zip(&file.layout.parts)
            .map(|own| match own {
                (Lookup::Held(chunk), _) => Input::Held(chunk),
                (Lookup::Absent, _) => Input::Decoded(None),
                (Lookup::Wanted, part) => {
                    let (key, bytes) = file.entry(group, part);
                    let claim = |statement| source.entries.claim(key, bytes, blocks, statement);
                    Input::Decoded(source.request.statement.and_then(claim))
                }
            });
        inputs.collect()
    }

    fn serve_block(&mut self) -> Result<()> {
        let Some(served) = self.served.as_mut().filter(|served| !served.has_ended()) else {
            self.served = None;
            return self.output.flush();
        };
        match served.next_block(&self.file) {
            Ok(Some(batch)) => self.output.push(batch),
            Ok(None) => Ok(()),
            Err(_) => {
                let (group, rows) = (served.group, self.file.rows(served.group));
                let rest = std::iter::once(served.done..rows);
                let rest = RowSelection::from_consecutive_ranges(rest, rows);
                self.unserved(group).scan_selection(group, rest);
                self.served = None;
                self.output.flush()
            }
        }
    }

    fn pass_by(&mut self, group: usize) {
        let misses = self.file.layout.parts.len();
        (self.file.scan).report(&self.file.version, Lookups { hits: 0, misses });
        self.unserved(group);
    }

    /// Adds `group` to those that DataFusion's reader is to read.
    fn unserved(&mut self, group: usize) -> &mut ParquetAccessPlan {
        let none = || ParquetAccessPlan::new_none(self.file.footer.num_row_groups());
        let groups = self.unserved.get_or_insert_with(none);
        groups.scan(group);
        groups
    }
}
