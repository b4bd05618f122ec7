//! The columns of one file that a scan needs, and the scan's expressions over them.
//!
//! Types, missing columns and partition values are settled as in DataFusion's own opener.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StructArray,
};
use datafusion::arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, internal_datafusion_err, not_impl_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::{
    Int96Coercer, apply_file_schema_type_coercions,
};
use datafusion::datasource::physical_plan::{FileSource, ParquetSource};
use datafusion::functions::core::getfield::GetFieldFunc;
use datafusion::parquet::arrow::parquet_to_arrow_schema;
use datafusion::parquet::file::metadata::FileMetaData;
use datafusion::parquet::schema::types::SchemaDescriptor;
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{PhysicalExprRef, PhysicalExprSimplifier, ScalarFunctionExpr};
use datafusion::physical_expr_adapter::rewrite::rewrite_input_file_name_in_projection;
use datafusion::physical_expr_adapter::schema_rewriter::replace_columns_with_literals_keeping_metadata;
use datafusion::physical_expr_adapter::{DefaultPhysicalExprAdapter, PhysicalExprAdapter};
use itertools::Itertools;

use super::conditions::Test;
use crate::key::DecodedColumn;

pub(super) struct Layout {
    /// The file's columns, in the types that they are decoded to.
    pub schema: SchemaRef,
    pub parts: Vec<Part>,
    pub output: Bound,
    /// An item for each test of the scan. `None` if the test is optional and does not suit this
    /// file.
    pub tests: Vec<Option<Bound>>,
}

/// A column, or the one field of a struct that an expression reads.
pub(super) struct Part {
    /// The column's position in the file.
    pub root: usize,
    /// The names that lead down to the field.
    path: Vec<String>,
    /// The column without its other fields.
    field: FieldRef,
    pub column: Arc<DecodedColumn>,
}

/// Expressions over a batch of just the parts that they read.
pub(super) struct Bound {
    pub exprs: Vec<PhysicalExprRef>,
    /// Positions in [`Layout::parts`].
    pub parts: Vec<usize>,
    schema: SchemaRef,
}

impl Layout {
    pub fn new(
        scan: &ParquetSource,
        conditions: &[Test],
        file: &PartitionedFile,
        footer: &FileMetaData,
    ) -> Result<Self> {
        let schema = decoded_schema(scan, footer)?;
        let mut binder = Binder {
            schema: &schema,
            stored: footer.schema_descr(),
            parts: Vec::new(),
        };
        let in_file = |expr| in_file(scan, &schema, with_partition_values(scan, file, expr)?);
        let path = file.object_meta.location.as_ref();
        let projection = rewrite_input_file_name_in_projection(projection_of(scan)?.clone(), path)?;
        let output = binder.bind(projection.expr_iter().map(in_file).try_collect()?)?;
        let mut tests = Vec::new();
        for test in conditions {
            let bound = in_file(Arc::clone(&test.expr)).and_then(|test| binder.bind(vec![test]));
            tests.push(if test.is_required {
                Some(bound?)
            } else {
                bound.ok()
            });
        }
        Ok(Self {
            parts: binder.parts,
            schema,
            output,
            tests,
        })
    }

    pub fn tested_parts(&self) -> impl Iterator<Item = usize> {
        self.tests
            .iter()
            .flatten()
            .flat_map(|test| &test.parts)
            .copied()
    }
}

impl Bound {
    /// The value of each expression, given those of [`Self::parts`].
    pub fn evaluate(&self, parts: Vec<ArrayRef>, rows: usize) -> Result<Vec<ArrayRef>> {
        let batch = batch_of(&self.schema, parts, rows)?;
        let values = self.exprs.iter();
        values
            .map(|expr| expr.evaluate(&batch)?.into_array_of_size(rows))
            .collect()
    }
}

impl Part {
    /// Extracts this part from `column`, which may have been decoded with more fields.
    pub fn cut_from(&self, column: &ArrayRef) -> Result<ArrayRef> {
        cut(column, &self.path)
    }
}

pub(super) fn projection_of(scan: &ParquetSource) -> Result<&ProjectionExprs> {
    (scan.projection())
        .ok_or_else(|| internal_datafusion_err!("a Parquet source has no projection"))
}

pub(super) fn batch_of(
    schema: &SchemaRef,
    columns: Vec<ArrayRef>,
    rows: usize,
) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(
        Arc::clone(schema),
        columns,
        &options,
    )?)
}

pub(super) fn with_partition_values(
    scan: &ParquetSource,
    file: &PartitionedFile,
    expr: PhysicalExprRef,
) -> Result<PhysicalExprRef> {
    if file.partition_values.is_empty() {
        return Ok(expr);
    }
    let table = scan.table_schema();
    let names = table
        .table_partition_cols()
        .iter()
        .map(|field| field.name().as_str());
    let values: HashMap<_, _> = names.zip(&file.partition_values).collect();
    replace_columns_with_literals_keeping_metadata(expr, &values, table.table_schema())
}

/// Rewrites `expr` for the columns of a file that has `schema`.
pub(super) fn in_file(
    scan: &ParquetSource,
    schema: &SchemaRef,
    expr: PhysicalExprRef,
) -> Result<PhysicalExprRef> {
    let declared = Arc::clone(scan.table_schema().file_schema());
    let adapter = DefaultPhysicalExprAdapter::new(declared, Arc::clone(schema));
    let adapted = adapter.rewrite(Arc::clone(&expr))?;
    match Arc::ptr_eq(&adapted, &expr) {
        true => Ok(expr),
        false => PhysicalExprSimplifier::new(schema).simplify(adapted),
    }
}

fn decoded_schema(scan: &ParquetSource, footer: &FileMetaData) -> Result<SchemaRef> {
    let stored = footer.schema_descr();
    let mut schema = parquet_to_arrow_schema(stored, footer.key_value_metadata())?;
    if schema.fields().len() != stored.root_schema().get_fields().len() {
        return not_impl_err!("a file with an empty group");
    }
    let declared = scan.table_schema().file_schema();
    schema = apply_file_schema_type_coercions(declared, &schema).unwrap_or(schema);
    let options = &scan.table_parquet_options().global;
    if let Some(unit) = options.coerce_int96 {
        let zone = options
            .coerce_int96_tz
            .as_ref()
            .map(|zone| zone.as_str().into());
        let coerced = Int96Coercer::new(stored, &schema, &unit.into())
            .with_timezone(zone)
            .coerce();
        schema = coerced.unwrap_or(schema);
    }
    Ok(Arc::new(schema))
}

struct Binder<'a> {
    schema: &'a Schema,
    stored: &'a SchemaDescriptor,
    parts: Vec<Part>,
}

impl Binder<'_> {
    fn bind(&mut self, exprs: Vec<PhysicalExprRef>) -> Result<Bound> {
        let mut parts = Vec::new();
        let mut rebind = |node: PhysicalExprRef| {
            let Some((column, path)) = access(&node) else {
                return Ok(Transformed::no(node));
            };
            let part = self.part(column.name(), &path)?;
            let column = Arc::new(Column::new(column.name(), position_in(&mut parts, part)));
            let mut arguments = Vec::from_iter(node.children().into_iter().cloned());
            let node = match arguments.first_mut() {
                None => column as PhysicalExprRef,
                Some(first) => {
                    *first = column;
                    node.with_new_children(arguments)?
                }
            };
            Ok(Transformed::new(node, true, TreeNodeRecursion::Jump))
        };
        let exprs = exprs
            .into_iter()
            .map(|expr| Ok(expr.transform_down(&mut rebind)?.data));
        let exprs = exprs.collect::<Result<_>>()?;
        let fields = parts.iter().map(|&at| Arc::clone(&self.parts[at].field));
        Ok(Bound {
            exprs,
            schema: Arc::new(Schema::new(fields.collect_vec())),
            parts,
        })
    }

    fn part(&mut self, name: &str, path: &[&str]) -> Result<usize> {
        let root = self.schema.index_of(name)?;
        let (field, depth) = with_only(&self.schema.fields()[root], path);
        let path = Vec::from_iter(path[..depth].iter().map(ToString::to_string));
        let is_same = |part: &Part| part.root == root && part.path == path;
        if let Some(known) = self.parts.iter().position(is_same) {
            return Ok(known);
        }
        let leaves = (0..self.stored.num_columns()).filter(|&leaf| {
            self.stored.get_column_root_idx(leaf) == root
                && self.stored.columns()[leaf].path().parts()[1..].starts_with(&path)
        });
        let column = Arc::new(DecodedColumn {
            leaves: leaves.collect(),
            data_type: field.data_type().clone(),
        });
        self.parts.push(Part {
            root,
            path,
            field,
            column,
        });
        Ok(self.parts.len() - 1)
    }
}

fn position_in(parts: &mut Vec<usize>, part: usize) -> usize {
    parts
        .iter()
        .position(|&own| own == part)
        .unwrap_or_else(|| {
            parts.push(part);
            parts.len() - 1
        })
}

/// The column that `expr` is or takes a field of, and the names that lead to that field.
fn access(expr: &PhysicalExprRef) -> Option<(&Column, Vec<&str>)> {
    if let Some(column) = expr.downcast_ref() {
        return Some((column, Vec::new()));
    }
    let call = ScalarFunctionExpr::try_downcast_func::<GetFieldFunc>(expr.as_ref())?;
    let (column, names) = call.args().split_first()?;
    let names = names
        .iter()
        .map(|name| name.downcast_ref::<Literal>()?.value().try_as_str()?);
    Some((column.downcast_ref()?, names.collect::<Option<_>>()?))
}

/// Narrows `field` to the nested field that `path` names, as far as the path leads through structs.
/// Also returns how many names of the path were followed.
fn with_only(field: &FieldRef, path: &[&str]) -> (FieldRef, usize) {
    if let (DataType::Struct(children), [name, rest @ ..]) = (field.data_type(), path)
        && let Ok(child) = children
            .iter()
            .filter(|own| own.name() == name)
            .exactly_one()
    {
        let (child, depth) = with_only(child, rest);
        let only = DataType::Struct([child].into());
        return (
            Arc::new(field.as_ref().clone().with_data_type(only)),
            depth + 1,
        );
    }
    (Arc::clone(field), 0)
}

fn cut(column: &ArrayRef, path: &[String]) -> Result<ArrayRef> {
    let [name, rest @ ..] = path else {
        return Ok(Arc::clone(column));
    };
    let missing = || internal_datafusion_err!("the field {name} was not decoded");
    let whole = column.as_struct_opt().ok_or_else(missing)?;
    let (at, field) = whole.fields().find(name).ok_or_else(missing)?;
    let child = cut(whole.column(at), rest)?;
    let field = field
        .as_ref()
        .clone()
        .with_data_type(child.data_type().clone());
    let only = StructArray::try_new(vec![field].into(), vec![child], whole.nulls().cloned())?;
    Ok(Arc::new(only))
}
