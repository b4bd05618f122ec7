//! Parquet's bounds leave NaN out, and DataFusion sorts it beyond every number. By a file's bounds
//! it would skip the file, answer `max`, or take a column with one number for a constant.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::metadata::CachedParquetMetaData;
use datafusion::datasource::physical_plan::{
    FileGroup, FileScanConfig, FileScanConfigBuilder, FileSource, ParquetSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::cache::cache_manager::FileMetadataCache;
use datafusion::parquet::basic::{LogicalType, Type};
use datafusion::parquet::file::metadata::ColumnChunkMetaData;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::ExecutionPlan;
use foldhash::{HashMap, HashSet};
use itertools::Itertools;

use crate::compat::nan_count;

/// The same scan without the bounds of its float columns, but for those that the cached `footers`
/// show to have no NaN. `None` if no bound is in doubt.
pub(crate) fn without_float_bounds(
    scan: &dyn ExecutionPlan,
    footers: Option<&FileMetadataCache>,
) -> Option<Arc<dyn ExecutionPlan>> {
    let scan = scan.downcast_ref::<DataSourceExec>()?;
    let (config, source) = scan.downcast_to_file_source::<ParquetSource>()?;
    let floats = floats_read(config, source);
    if floats.is_empty() {
        return None;
    }
    let (mut groups, mut doubted) = (Vec::new(), Vec::new());
    for group in &config.file_groups {
        let files = group.iter().cloned().map(|mut file| {
            let columns = doubted_columns(&file, &floats, footers);
            if !columns.is_empty()
                && let Some(statistics) = &mut file.statistics
            {
                *statistics = Arc::new(without_bounds(statistics, &columns));
            }
            doubted.extend(columns);
            file
        });
        groups.push(FileGroup::new(files.collect()));
    }
    let doubted = doubted.into_iter().unique().collect_vec();
    if doubted.is_empty() {
        return None;
    }
    let groups = groups.into_iter().zip(&config.file_groups);
    let groups = groups.map(|(new, old)| match old.file_statistics(None) {
        Some(statistics) => new.with_statistics(Arc::new(without_bounds(statistics, &doubted))),
        None => new,
    });
    let config = FileScanConfigBuilder::from(config.clone())
        .with_file_groups(groups.collect())
        .with_statistics(without_bounds(&config.statistics(), &doubted));
    Some(DataSourceExec::from_data_source(config.build()))
}

/// The positions of the stored columns that the scan reads, by name, if they have floats.
fn floats_read<'a>(config: &'a FileScanConfig, source: &ParquetSource) -> HashMap<&'a str, usize> {
    let fields = config.file_schema().fields().iter().enumerate();
    let floats = fields.filter(|(_, field)| has_floats(field.data_type()));
    let mut floats = HashMap::from_iter(floats.map(|(at, field)| (field.name().as_str(), at)));
    if !floats.is_empty()
        && let Some(projection) = source.projection()
    {
        let exprs = projection.iter().map(|output| Arc::clone(&output.expr));
        let read = exprs
            .chain(source.filter())
            .flat_map(|expr| collect_columns(&expr));
        let read = HashSet::from_iter(read.map(|column| column.index()));
        floats.retain(|_, at| read.contains(at));
    }
    floats
}

/// It passes over a footer's columns once, since a table may have thousands of floats.
fn doubted_columns(
    file: &PartitionedFile,
    floats: &HashMap<&str, usize>,
    footers: Option<&FileMetadataCache>,
) -> Vec<usize> {
    let cached = footers.and_then(|footers| footers.get(&file.object_meta.location));
    let cached = cached.filter(|cached| cached.is_valid_for(&file.object_meta));
    let footer = (cached.as_ref()).and_then(|cached| cached.file_metadata.as_any().downcast_ref());
    let mut is_clean = vec![None; floats.values().max().map_or(0, |last| last + 1)];
    if let Some(footer) = footer.map(CachedParquetMetaData::parquet_metadata) {
        let leaves = footer.file_metadata().schema_descr().columns();
        for (leaf, column) in leaves.iter().enumerate() {
            if let Some(&at) = floats.get(column.path().parts()[0].as_str()) {
                let mut chunks = footer.row_groups().iter().map(|group| group.column(leaf));
                *is_clean[at].get_or_insert(true) &= !chunks.any(may_hide_nan);
            }
        }
    }
    let columns = floats.values().copied();
    columns.filter(|&at| is_clean[at] != Some(true)).collect()
}

/// It is not enough to call them inexact: DataFusion takes a filter's result from those for exact.
fn without_bounds(statistics: &Statistics, columns: &[usize]) -> Statistics {
    let mut statistics = statistics.clone();
    for &at in columns {
        if let Some(column) = statistics.column_statistics.get_mut(at) {
            (column.min_value, column.max_value) = (Precision::Absent, Precision::Absent);
        }
    }
    statistics
}

/// Whether `chunk` has floats, and does not say that none of them is NaN.
pub(crate) fn may_hide_nan(chunk: &ColumnChunkMetaData) -> bool {
    let is_float = matches!(chunk.column_type(), Type::FLOAT | Type::DOUBLE)
        || chunk.column_descr().logical_type_ref() == Some(&LogicalType::Float16);
    is_float && chunk.statistics().and_then(nan_count) != Some(0)
}

/// Whether values of this type are floats, or have fields that are.
pub(crate) fn has_floats(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => has_floats(values),
        DataType::Struct(fields) => fields.iter().any(|field| has_floats(field.data_type())),
        other => other.is_floating(),
    }
}
