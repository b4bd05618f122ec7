//! Decodes the columns of a row group that the cache lacks, with the reader that DataFusion uses.

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::concat_batches;
use datafusion::common::{Result, exec_err, internal_datafusion_err};
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowSelection};
use itertools::Itertools;

use super::layout::Part;
use super::open::OpenFile;
use crate::block::BLOCK_ROWS;
use crate::key::Stamp;

pub(super) struct Decoder {
    reader: ParquetRecordBatchReader,
    /// The position in the file of each column that the reader gives.
    roots: Vec<usize>,
    unread: Option<RecordBatch>,
}

impl Decoder {
    /// Fetches the bytes of `parts`, and fails if the file has changed since it was given `stamp`.
    pub async fn fetch(
        file: &OpenFile,
        stamp: Stamp,
        group: usize,
        parts: Vec<&Part>,
        rows: Option<RowSelection>,
    ) -> Result<Self> {
        let leaves = Vec::from_iter(parts.iter().flat_map(|part| &part.column.leaves).copied());
        let mut builder = file.stream_builder()?;
        let columns = ProjectionMask::leaves(builder.parquet_schema(), leaves);
        if let Some(rows) = rows {
            builder = builder.with_row_selection(rows);
        }
        let builder = builder
            .with_row_groups(vec![group])
            .with_projection(columns);
        let mut stream = builder.with_batch_size(BLOCK_ROWS).build()?;
        let reader = stream.next_row_group().await?.ok_or_else(too_few_rows)?;
        // Mixing a new version's bytes with old entries would make rows that never existed.
        if file.confirm().await != Some(stamp) {
            return exec_err!("the file has changed");
        }
        Ok(Self {
            reader,
            roots: parts
                .iter()
                .map(|part| part.root)
                .sorted()
                .dedup()
                .collect(),
            unread: None,
        })
    }

    /// The next `count` rows, of which there must be at least one.
    pub fn next(&mut self, count: usize) -> Result<Decoded<'_>> {
        let (mut pieces, mut lacking) = (Vec::new(), count);
        while lacking > 0 {
            let mut batch = match self.unread.take() {
                Some(unread) => unread,
                None => self.reader.next().ok_or_else(too_few_rows)??,
            };
            if batch.num_rows() > lacking {
                self.unread = Some(batch.slice(lacking, batch.num_rows() - lacking));
                batch = batch.slice(0, lacking);
            }
            lacking -= batch.num_rows();
            pieces.push(batch);
        }
        let batch = match pieces.len() {
            1 => pieces.swap_remove(0),
            _ => concat_batches(pieces[0].schema_ref(), &pieces)?,
        };
        Ok(Decoded {
            batch,
            roots: &self.roots,
        })
    }
}

pub(super) struct Decoded<'a> {
    batch: RecordBatch,
    roots: &'a [usize],
}

impl Decoded<'_> {
    pub fn values(&self, part: &Part) -> Result<ArrayRef> {
        part.cut_from(
            self.batch
                .column(self.roots.partition_point(|&root| root < part.root)),
        )
    }
}

fn too_few_rows() -> datafusion::common::DataFusionError {
    internal_datafusion_err!("a row group has fewer rows than its footer says")
}
