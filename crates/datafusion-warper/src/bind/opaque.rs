use std::any::{Any, TypeId};
use std::collections::HashSet;
use std::sync::{Arc, LazyLock, OnceLock};

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use datafusion::common::cast::as_boolean_array;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue, internal_datafusion_err};
use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{AggregateUDF, Expr, ScalarUDF, Volatility, WindowUDF};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use warper_core::{Opaque, fingerprint};
use warper_scan::{RowFilter, ScanError};

use super::numbered::{column_numbers, number, numbered, renumber};
use crate::cost::nanos_per_row;

/// The types of DataFusion's built-in functions. Names would not do, because an app can register
/// its own function under a built-in name.
static BUILT_IN: LazyLock<HashSet<TypeId>> = LazyLock::new(|| {
    let scalars = SessionStateDefaults::default_scalar_functions().into_iter();
    let aggregates = SessionStateDefaults::default_aggregate_functions().into_iter();
    let windows = SessionStateDefaults::default_window_functions().into_iter();
    (scalars.map(|f| implementation(f.inner().as_ref())))
        .chain(aggregates.map(|f| implementation(f.inner().as_ref())))
        .chain(windows.map(|f| implementation(f.inner().as_ref())))
        .collect()
});

fn implementation(function: &dyn Any) -> TypeId {
    function.type_id()
}

/// Whether a function is DataFusion's or Warper's, and not the app's.
pub(crate) fn is_built_in(function: &ScalarUDF) -> bool {
    BUILT_IN.contains(&implementation(function.inner().as_ref()))
        || warper_exec::is_distance_function(function)
}

pub(super) fn is_built_in_aggregate(function: &AggregateUDF) -> bool {
    BUILT_IN.contains(&implementation(function.inner().as_ref()))
}

pub(super) fn is_built_in_window(function: &WindowUDF) -> bool {
    BUILT_IN.contains(&implementation(function.inner().as_ref()))
}

/// Makes the opaque conditions of one query. An opaque condition is a predicate that estimators
/// cannot inspect, but can evaluate on rows.
pub(crate) struct Conditions<'a> {
    /// The app's own functions that may run outside its queries.
    pub allowed_functions: &'a HashSet<String>,
    /// The session, whose object stores and catalogs identify the table behind a provider.
    pub session: &'a dyn datafusion::catalog::Session,
    pub props: &'a ExecutionProps,
    pub time_zone: Option<&'a str>,
}

impl Conditions<'_> {
    /// A numbered predicate as an opaque condition, or `None` if it may run only in its query.
    pub fn opaque<C>(
        &self,
        expr: &Expr,
        column: impl Fn(usize) -> (C, FieldRef),
    ) -> Option<Opaque<C>> {
        if !self.runs_alone(expr) {
            return None;
        }
        let numbers = column_numbers(expr);
        let position = |number| numbers.iter().take_while(|&&n| n != number).count();
        let expr = renumber(expr, |number| Ok(numbered(position(number)))).ok()?;
        let (columns, fields): (Vec<C>, Vec<_>) = numbers.iter().map(|&n| column(n)).unzip();
        let types: Vec<_> = fields.iter().map(|field| field.data_type()).collect();
        Some(Opaque {
            key: fingerprint(&(&expr, types, self.time_zone)),
            columns,
            evaluator: warper_scan::evaluator(ExprFilter {
                expr,
                fields,
                props: self.props.clone(),
                compiled: OnceLock::new(),
            }),
        })
    }

    /// Whether `expr` may be evaluated outside its place in the query, such as on a sample. It must
    /// give the same value wherever and whenever it runs, and call only built-in or allowed
    /// functions.
    pub fn runs_alone(&self, expr: &Expr) -> bool {
        matches!(
            expr.exists(|node| Ok(!self.node_runs_alone(node))),
            Ok(false)
        )
    }

    fn node_runs_alone(&self, node: &Expr) -> bool {
        match node {
            Expr::ScalarFunction(call) => {
                call.func.signature().volatility == Volatility::Immutable
                    && (is_built_in(&call.func) || self.allowed_functions.contains(call.name()))
            }
            Expr::ScalarSubquery(_)
            | Expr::Exists(_)
            | Expr::InSubquery(_)
            | Expr::SetComparison(_)
            | Expr::ScalarVariable(..)
            | Expr::Placeholder(_)
            | Expr::OuterReferenceColumn(..)
            | Expr::HigherOrderFunction(_) => false,
            _ => true,
        }
    }
}

/// A predicate or a key whose columns are numbered from 0. It is compiled on first use, which most
/// queries without joins never reach.
pub(crate) struct ExprFilter {
    pub expr: Expr,
    pub fields: Vec<FieldRef>,
    props: ExecutionProps,
    compiled: OnceLock<Option<(Arc<dyn PhysicalExpr>, SchemaRef)>>,
}

impl ExprFilter {
    /// The predicate that an opaque condition was made from.
    pub fn of<C>(opaque: &Opaque<C>) -> Option<&Self> {
        (warper_scan::row_filter(opaque).ok()? as &dyn Any).downcast_ref()
    }

    fn compile(&self) -> Result<(Arc<dyn PhysicalExpr>, SchemaRef)> {
        let fields = self.fields.iter().enumerate().map(|(at, field)| {
            Field::new(at.to_string(), field.data_type().clone(), true)
                .with_metadata(field.metadata().clone())
        });
        let schema = DFSchema::try_from(Schema::new(fields.collect::<Vec<_>>()))?;
        let context = PhysicalPlanningContext::default();
        let expr = create_physical_expr(&self.expr, &schema, &self.props, &context)?;
        Ok((expr, Arc::clone(schema.inner())))
    }

    fn evaluate(&self, columns: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let compiled = self.compiled.get_or_init(|| self.compile().ok()).as_ref();
        let (expr, schema) = compiled.ok_or_else(|| internal_datafusion_err!("cannot compile"))?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch =
            RecordBatch::try_new_with_options(Arc::clone(schema), columns.into(), &options)?;
        expr.evaluate(&batch)?.into_array(rows)
    }
}

impl RowFilter for ExprFilter {
    fn mask(&self, columns: &[ArrayRef], rows: usize) -> warper_scan::Result<BooleanBuffer> {
        let result = self.values(columns, rows)?;
        let result = as_boolean_array(&result)
            .map_err(|_| ScanError::Unsupported("a filter that is no condition".into()))?;
        Ok(match result.nulls() {
            Some(nulls) => result.values() & nulls.inner(),
            None => result.values().clone(),
        })
    }

    fn values(&self, columns: &[ArrayRef], rows: usize) -> warper_scan::Result<ArrayRef> {
        // Drop DataFusion's message. It may quote the values that failed, and this error ends up in
        // logs.
        self.evaluate(columns, rows)
            .map_err(|_| ScanError::Unsupported("a filter that fails on some rows".into()))
    }

    fn nanos_per_row(&self, column_widths: &[f64]) -> f64 {
        let width = |column: &_| number(column).ok().and_then(|at| column_widths.get(at));
        nanos_per_row(&self.expr, &|column| width(column).copied().unwrap_or(0.0))
    }

    fn bytes(&self) -> usize {
        let mut bytes = size_of::<Self>();
        let visited = self.expr.apply(|node| {
            bytes += size_of::<Expr>() + node.as_literal().map_or(0, ScalarValue::size);
            Ok(TreeNodeRecursion::Continue)
        });
        debug_assert!(visited.is_ok());
        // The compiled form is about as large again.
        2 * bytes
    }
}
