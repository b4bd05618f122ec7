//! Parquet's min and max statistics leave NaN out, while DataFusion sorts NaN beyond every number.
//! If it trusted those bounds, DataFusion could wrongly skip a file, answer `max` from them, or
//! treat a column of one number and some NaNs as a constant.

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

/// A copy of `scan` without the bounds of its float columns. A column keeps its bounds if the
/// cached `footers` show that it has no NaN. Gives `None` if no bound has to be removed.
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

/// The position of each file column with floats that the scan reads, by its name.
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

/// The float columns of `file` that may hold a NaN. This goes over the footer's columns only once,
/// since a table may have thousands of float columns.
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

/// Removes the bounds of `columns`. Marking them inexact is not enough, because DataFusion derives
/// exact statistics of a filter's output even from inexact bounds.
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
