//! A file whose footer has been read.

use std::sync::{Arc, OnceLock};

use datafusion::common::Result;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::parquet::arrow::ParquetRecordBatchStreamBuilder;
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::file::metadata::{PageIndexPolicy, ParquetMetaData};

use super::layout::{Layout, Part};
use super::partition::Scan;
use crate::key::{Key, Stamp, StoredFile};

/// The size of a string view. A fixed-width value is expected to compress to at most half of this.
const VIEW_BYTES: usize = 16;

pub(super) struct OpenFile {
    pub scan: Arc<Scan>,
    pub listed: PartitionedFile,
    pub footer: Arc<ParquetMetaData>,
    pub layout: Layout,
    pub version: Arc<StoredFile>,
    decoding: OnceLock<ArrowReaderMetadata>,
}

impl OpenFile {
    pub async fn new(
        scan: &Arc<Scan>,
        listed: &PartitionedFile,
        version: StoredFile,
    ) -> Result<Self> {
        let options = ArrowReaderOptions::new().with_page_index_policy(PageIndexPolicy::Skip);
        let footer = scan.reader(listed)?.get_metadata(Some(&options)).await?;
        let tests = &scan.planned.tests;
        Ok(Self {
            layout: Layout::new(scan.parquet(), tests, listed, footer.file_metadata())?,
            scan: Arc::clone(scan),
            listed: listed.clone(),
            footer,
            version: Arc::new(version),
            decoding: OnceLock::new(),
        })
    }

    pub fn rows(&self, group: usize) -> usize {
        usize::try_from(self.footer.row_group(group).num_rows()).unwrap_or(0)
    }

    pub async fn confirm(&self) -> Option<Stamp> {
        self.version.confirm(self.scan.store.as_ref()).await
    }

    pub fn stream_builder(
        &self,
    ) -> Result<ParquetRecordBatchStreamBuilder<Box<dyn AsyncFileReader>>> {
        let decoding = match self.decoding.get() {
            Some(decoding) => decoding,
            None => {
                let options =
                    ArrowReaderOptions::new().with_schema(Arc::clone(&self.layout.schema));
                let decoding = ArrowReaderMetadata::try_new(Arc::clone(&self.footer), options)?;
                self.decoding.get_or_init(|| decoding)
            }
        };
        let reader: Box<dyn AsyncFileReader> = self.scan.reader(&self.listed)?;
        Ok(ParquetRecordBatchStreamBuilder::new_with_metadata(
            reader,
            decoding.clone(),
        ))
    }

    /// The cache key of `part` in row group `group`, and a rough upper bound on the entry's bytes.
    pub fn entry(&self, group: usize, part: &Part) -> (Key, usize) {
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
