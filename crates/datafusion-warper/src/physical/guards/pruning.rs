//! Keeps a filter on floats from pruning Parquet row groups and pages that hold a NaN.
//!
//! Parquet's min and max statistics leave NaN out. So the scan gets readers that hide those bounds,
//! except in row groups whose NaN count is zero. A filter that no NaN passes may prune by any
//! bounds, but the bounds must not be used to conclude that every row passes.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, ScalarValue};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileScanConfigBuilder, FileSource, ParquetFileReaderFactory, ParquetSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::logical_expr::Operator;
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::errors::Result as ParquetResult;
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use datafusion::parquet::file::statistics::Statistics;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CaseExpr, CastExpr, Column, InListExpr, Literal, lit,
};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExprRef, conjunction, split_conjunction};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::future::{BoxFuture, FutureExt};

use crate::operator::Plan;
use crate::tables::{has_floats, may_hide_nan};

pub(crate) fn guard_pruning(node: Plan, on_cluster: bool) -> Result<Transformed<Plan>> {
    let scan = node.downcast_ref::<DataSourceExec>();
    let parquet = scan.and_then(DataSourceExec::downcast_to_file_source::<ParquetSource>);
    let (Some(scan), Some((config, source))) = (scan, parquet) else {
        return Ok(Transformed::no(node));
    };
    let floats_in = |test: &PhysicalExprRef| {
        let mut columns = collect_columns(test);
        columns.retain(|column| {
            let stored = config.file_schema().field_with_name(column.name());
            stored.is_ok_and(|field| has_floats(field.data_type()))
        });
        columns
    };
    let Some(predicate) = source.filter().filter(|test| !floats_in(test).is_empty()) else {
        return Ok(Transformed::no(node));
    };
    let mut doubted = floats_in(&predicate);
    doubted.retain(|column| !Nan::BOTH.iter().all(|nan| nan.fails(&predicate, column)));
    let source = match source.parquet_file_reader_factory() {
        Some(readers) if !on_cluster && !doubted.is_empty() => {
            let doubting = Arc::new(DoubtingReaders(Arc::clone(readers)));
            source.clone().with_parquet_file_reader_factory(doubting)
        }
        // Rewrite the predicate instead. On a cluster the readers are created where the scan runs,
        // so they cannot be replaced, and a conjunct that a NaN could pass must not prune.
        _ => {
            let (mut tests, mut has_opaque) = (Vec::new(), false);
            for test in split_conjunction(&predicate) {
                let floats = floats_in(test);
                let is_doubted = !floats.is_disjoint(&doubted);
                if !is_doubted {
                    tests.push(Arc::clone(test));
                }
                // One conjunct that pruning cannot read is enough to keep DataFusion from
                // concluding that every row passes.
                if is_doubted || !has_opaque && !floats.is_empty() {
                    tests.push(without_pruning(Arc::clone(test))?);
                    has_opaque = true;
                }
            }
            source.with_predicate(conjunction(tests))
        }
    };
    let config = FileScanConfigBuilder::from(config.clone()).with_source(Arc::new(source));
    let scan = scan.clone().with_data_source(Arc::new(config.build()));
    Ok(Transformed::yes(Arc::new(scan)))
}

/// By its sign, a NaN sorts before all numbers or after them.
#[derive(Clone, Copy, PartialEq)]
enum Nan {
    Least,
    Greatest,
}

impl Nan {
    const BOTH: [Self; 2] = [Self::Least, Self::Greatest];

    /// Whether a row that has this NaN in `column` is sure to fail `test`.
    #[recursive::recursive]
    fn fails(self, test: &PhysicalExprRef, column: &Column) -> bool {
        let is_column = |operand: &PhysicalExprRef| {
            let uncast = operand.downcast_ref().map_or(operand, CastExpr::expr);
            uncast.downcast_ref() == Some(column)
        };
        if let Some(test) = test.downcast_ref::<InListExpr>() {
            return !test.negated() && is_column(test.expr()) && test.list().iter().all(is_number);
        }
        let Some(test) = test.downcast_ref::<BinaryExpr>() else {
            return false;
        };
        let (left, right) = (test.left(), test.right());
        match test.op() {
            Operator::And => self.fails(left, column) || self.fails(right, column),
            Operator::Or => self.fails(left, column) && self.fails(right, column),
            _ if !is_column(left) || !is_number(right) => false,
            Operator::Eq => true,
            Operator::Lt | Operator::LtEq => self == Self::Greatest,
            Operator::Gt | Operator::GtEq => self == Self::Least,
            _ => false,
        }
    }
}

fn is_number(operand: &PhysicalExprRef) -> bool {
    match operand.downcast_ref().map(Literal::value) {
        Some(ScalarValue::Float32(Some(number))) => !number.is_nan(),
        Some(ScalarValue::Float64(Some(number))) => !number.is_nan(),
        _ => false,
    }
}

/// Wraps `test` in a `CASE`, so that DataFusion does not prune by it.
fn without_pruning(test: PhysicalExprRef) -> Result<PhysicalExprRef> {
    let passes = vec![(test, lit(true))];
    Ok(Arc::new(CaseExpr::try_new(None, passes, None)?))
}

struct DoubtingReaders(Arc<dyn ParquetFileReaderFactory>);

/// Prints as the wrapped factory. The column cache recognises DataFusion's own readers by this
/// text, and these readers give the same rows.
impl fmt::Debug for DoubtingReaders {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl ParquetFileReaderFactory for DoubtingReaders {
    fn create_reader(
        &self,
        partition: usize,
        file: PartitionedFile,
        footer_bytes: Option<usize>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Box<dyn AsyncFileReader + Send>> {
        let reader = (self.0).create_reader(partition, file, footer_bytes, metrics)?;
        Ok(Box::new(DoubtingReader(reader)))
    }
}

struct DoubtingReader(Box<dyn AsyncFileReader + Send>);

impl AsyncFileReader for DoubtingReader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        self.0.get_bytes(range)
    }

    fn get_byte_ranges(
        &mut self,
        ranges: Vec<Range<u64>>,
    ) -> BoxFuture<'_, ParquetResult<Vec<Bytes>>> {
        self.0.get_byte_ranges(ranges)
    }

    fn get_metadata<'a>(
        &'a mut self,
        options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, ParquetResult<Arc<ParquetMetaData>>> {
        let footer = self.0.get_metadata(options);
        footer.map(|footer| with_safe_bounds(footer?)).boxed()
    }
}

/// Removes from `footer` the bounds that may hide a NaN. The changed footer has no page index,
/// which the scan loads again if it needs it.
fn with_safe_bounds(footer: Arc<ParquetMetaData>) -> ParquetResult<Arc<ParquetMetaData>> {
    let mut chunks = footer.row_groups().iter().flat_map(|group| group.columns());
    if !chunks.any(may_hide_nan) {
        return Ok(footer);
    }
    let mut groups = footer.row_groups().to_vec();
    let chunks = groups.iter_mut().flat_map(|group| group.columns_mut());
    for chunk in chunks.filter(|chunk| may_hide_nan(chunk)) {
        *chunk = without_bounds(chunk.clone())?;
    }
    let file = footer.file_metadata().clone();
    Ok(Arc::new(ParquetMetaData::new(file, groups)))
}

fn without_bounds(chunk: ColumnChunkMetaData) -> ParquetResult<ColumnChunkMetaData> {
    let nulls = chunk.statistics().and_then(Statistics::null_count_opt);
    let only_nulls = match chunk.statistics() {
        Some(Statistics::Float(_)) => Some(Statistics::float(None, None, None, nulls, false)),
        Some(Statistics::Double(_)) => Some(Statistics::double(None, None, None, nulls, false)),
        _ => None,
    };
    let chunk = (chunk.into_builder())
        .set_column_index_offset(None)
        .set_column_index_length(None);
    match only_nulls {
        Some(statistics) => chunk.set_statistics(statistics).build(),
        None => chunk.clear_statistics().build(),
    }
}
