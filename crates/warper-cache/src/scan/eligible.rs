//! Decides which scans the cache can serve.
//!
//! DataFusion exposes a source's reader factory, schema provider, encryption and order only in its
//! `Debug` text. So a scan is served only if that text looks as expected, and a change to the
//! text's format turns the cache off.

use std::fmt::{self, Debug, Write};
use std::sync::Arc;

use datafusion::common::{Result, internal_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileScanConfig, FileSource, ParquetFileReaderFactory, ParquetSource,
};
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;

const STOCK_READERS: [&str; 2] = [
    "CachedParquetFileReaderFactory {",
    "DefaultParquetFileReaderFactory {",
];

/// The order in which a scan prefers its row groups. Any order gives a correct result.
#[derive(Clone, Copy)]
pub(super) struct Order {
    pub is_sorted: bool,
    pub is_reversed: bool,
}

/// The scan's preferred order, or `None` if the cache cannot serve the scan, because its rows could
/// depend on more than its files and their decoded types.
pub(super) fn order_if_eligible(files: &FileScanConfig, source: &ParquetSource) -> Option<Order> {
    let options = source.table_parquet_options();
    let is_plain = files.expr_adapter_factory.is_none()
        && source.table_schema().virtual_columns().is_empty()
        && options.crypto.file_decryption.is_none()
        && options.crypto.factory_id.is_none()
        && !options.global.enable_rle_to_dictionary
        && (source.parquet_file_reader_factory()).is_none_or(is_stock);
    if !is_plain {
        return None;
    }
    let marked = source.with_predicate(lit(true));
    let mut text = AfterMarker(None);
    let marked = marked.with_parquet_file_reader_factory(Arc::new(Marker));
    write!(text, "{marked:?}").ok()?;
    let text = text.0?;
    let (_, order) = text.rsplit_once("reverse_row_groups: ")?;
    let is_plain = text.starts_with("), schema_provider: None")
        && !text.contains("encryption_factory: Some")
        && order.split_once(", ")?.1.starts_with("reverse_rows: false");
    is_plain.then(|| Order {
        is_sorted: order.contains("sort_order_for_reorder: Some"),
        is_reversed: order.starts_with("true"),
    })
}

/// An app's access plan may hide deleted rows, and its schema may give columns other names.
pub(super) fn is_eligible(file: &PartitionedFile) -> bool {
    file.extensions.is_empty() && file.arrow_schema.is_none()
}

fn is_stock(readers: &impl Debug) -> bool {
    let mut start = Start(String::new());
    // `Start` cuts the text short with an error, since an in-memory store prints all its files.
    let _ = write!(start, "{readers:?}");
    STOCK_READERS.iter().any(|name| start.0.starts_with(name))
}

/// Keeps a text up to its first brace.
struct Start(String);

impl Write for Start {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        match text.contains('{') {
            true => Err(fmt::Error),
            false => Ok(()),
        }
    }
}

/// Keeps what follows the [`Marker`].
struct AfterMarker(Option<String>);

impl Write for AfterMarker {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        match &mut self.0 {
            Some(kept) => kept.push_str(text),
            None => self.0 = (text == Marker::TEXT).then(String::new),
        }
        Ok(())
    }
}

/// A placeholder reader factory, which marks a known position in a source's `Debug` text.
struct Marker;

impl Marker {
    const TEXT: &str = "\0marker";
}

impl Debug for Marker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::TEXT)
    }
}

impl ParquetFileReaderFactory for Marker {
    fn create_reader(
        &self,
        _: usize,
        _: PartitionedFile,
        _: Option<usize>,
        _: &ExecutionPlanMetricsSet,
    ) -> Result<Box<dyn AsyncFileReader + Send>> {
        internal_err!("a marker reads no file")
    }
}
