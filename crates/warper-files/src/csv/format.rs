use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use datafusion::arrow::error::ArrowError;
use datafusion::catalog::Session;
use datafusion::common::{Result, Statistics, internal_datafusion_err};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::csv::CsvFormat;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::physical_plan::{FileScanConfig, FileSinkConfig, FileSource};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::projection::{ProjectionExpr, ProjectionExprs};
use datafusion::physical_expr::{LexRequirement, PhysicalExprRef, ScalarFunctionExpr};
use datafusion::physical_plan::ExecutionPlan;
use object_store::{ObjectMeta, ObjectStore};

use super::split::Splitter;
use super::values;

/// DataFusion's CSV format, except that a scan fails at a value that its column's type would
/// change, such as `02134` in a column of integers.
#[derive(Debug)]
pub struct StrictCsv {
    inner: CsvFormat,
    splitter: Splitter,
    /// Whether the types were inferred from every row.
    pub is_checked_whole: bool,
}

impl StrictCsv {
    pub fn new(separator: u8, compression: FileCompressionType, is_checked_whole: bool) -> Self {
        let inner = CsvFormat::default()
            .with_has_header(true)
            .with_delimiter(separator)
            .with_file_compression_type(compression)
            // This keeps DataFusion from splitting a file where the splitter would not.
            .with_newlines_in_values(true);
        Self {
            inner,
            splitter: Splitter::new(separator),
            is_checked_whole,
        }
    }

    /// A source with the same output as `typed`, which reads the cells as text and parses them
    /// itself.
    fn parsing(&self, typed: &dyn FileSource) -> Result<Arc<dyn FileSource>> {
        let table = typed.table_schema();
        let stored = table.file_schema().fields();
        let is_parsed =
            |at, field: &FieldRef| at < stored.len() && values::is_parsed(field.data_type());
        let as_read = stored.iter().enumerate().map(|(at, field)| {
            let own = field.as_ref().clone();
            if is_parsed(at, field) {
                own.with_data_type(DataType::Utf8)
            } else {
                own
            }
        });
        let as_read = TableSchema::builder(Arc::new(Schema::new(Vec::from_iter(as_read))))
            .with_table_partition_cols(table.table_partition_cols().clone());

        let columns = table.table_schema().fields().iter().enumerate();
        let columns = ProjectionExprs::new(columns.map(|(at, field)| {
            let column = Arc::new(Column::new(field.name(), at));
            if is_parsed(at, field) {
                ProjectionExpr::new(parse(column, field), field.name())
            } else {
                ProjectionExpr::new(column, field.name())
            }
        }));
        let mut projections = [&columns].into_iter().chain(typed.projection());
        projections.try_fold(self.inner.file_source(as_read.build()), |source, next| {
            let projected = source.try_pushdown_projection(next)?;
            projected.ok_or_else(|| internal_datafusion_err!("a CSV scan took no projection"))
        })
    }
}

fn parse(text: PhysicalExprRef, field: &FieldRef) -> PhysicalExprRef {
    const NAME: &str = "parse";
    let column = Arc::clone(field);
    let body = Arc::new(move |arguments: &[ColumnarValue]| {
        let (name, data_type) = (column.name(), column.data_type());
        let misfit = |cell| {
            ArrowError::CsvError(format!(
                "the column {name} has '{cell}', but the rows that were checked made it {data_type}"
            ))
        };
        let cells = ColumnarValue::values_to_arrays(arguments)?;
        let values = values::parse(cells[0].as_string(), data_type).map_err(misfit)?;
        Ok(ColumnarValue::Array(values))
    });
    let (from, to) = (vec![DataType::Utf8], field.data_type().clone());
    let function = Arc::new(create_udf(NAME, from, to, Volatility::Immutable, body));
    let (field, options) = (Arc::clone(field), Arc::default());
    Arc::new(ScalarFunctionExpr::new(
        NAME,
        function,
        vec![text],
        field,
        options,
    ))
}

#[async_trait]
impl FileFormat for StrictCsv {
    async fn create_physical_plan(
        &self,
        state: &dyn Session,
        mut scan: FileScanConfig,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        scan.file_source = self.parsing(scan.file_source.as_ref())?;
        if let Some(groups) = self.splitter.split(state, &scan).await? {
            scan.file_groups = groups;
        }
        self.inner.create_physical_plan(state, scan).await
    }

    fn get_ext(&self) -> String {
        self.inner.get_ext()
    }

    fn get_ext_with_compression(&self, compression: &FileCompressionType) -> Result<String> {
        self.inner.get_ext_with_compression(compression)
    }

    fn compression_type(&self) -> Option<FileCompressionType> {
        self.inner.compression_type()
    }

    async fn infer_schema(
        &self,
        state: &dyn Session,
        store: &Arc<dyn ObjectStore>,
        files: &[ObjectMeta],
    ) -> Result<SchemaRef> {
        self.inner.infer_schema(state, store, files).await
    }

    async fn infer_stats(
        &self,
        state: &dyn Session,
        store: &Arc<dyn ObjectStore>,
        schema: SchemaRef,
        file: &ObjectMeta,
    ) -> Result<Statistics> {
        self.inner.infer_stats(state, store, schema, file).await
    }

    async fn create_writer_physical_plan(
        &self,
        input: Arc<dyn ExecutionPlan>,
        state: &dyn Session,
        sink: FileSinkConfig,
        order: Option<LexRequirement>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        (self
            .inner
            .create_writer_physical_plan(input, state, sink, order))
        .await
    }

    fn file_source(&self, schema: TableSchema) -> Arc<dyn FileSource> {
        self.inner.file_source(schema)
    }
}
