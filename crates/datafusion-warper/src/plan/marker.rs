//! Markers carry Warper's data from the logical plan into the physical plan.
//!
//! A marker is a filter whose predicate is a function that holds the data. An extension node would
//! work only if the app's planner knew it. Any planner turns a filter into a `FilterExec` at the
//! same place, and keeps the function. Warper's first physical rule removes the marker. If that
//! rule is missing, the marker passes every row.

use std::fmt::Debug;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, Expr, Filter, LogicalPlan, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility,
};
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExec;

const NAME: &str = "warper_marker";

#[derive(Debug)]
struct Marker<T>(Arc<T>);

impl<T> PartialEq for Marker<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<T> Eq for Marker<T> {}

impl<T> Hash for Marker<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl<T: Debug + Send + Sync + 'static> ScalarUDFImpl for Marker<T> {
    fn name(&self) -> &str {
        NAME
    }

    fn signature(&self) -> &Signature {
        // The function is volatile, so that constant folding does not remove it.
        static SIGNATURE: LazyLock<Signature> =
            LazyLock::new(|| Signature::nullary(Volatility::Volatile));
        &SIGNATURE
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(ColumnarValue::Scalar(ScalarValue::Boolean(Some(true))))
    }
}

/// `plan` under a marker that carries `value`.
pub(crate) fn marked<T: Debug + Send + Sync + 'static>(
    plan: LogicalPlan,
    value: Arc<T>,
) -> Result<LogicalPlan> {
    let call = ScalarUDF::new_from_impl(Marker(value)).call(Vec::new());
    Filter::try_new(call, Arc::new(plan)).map(LogicalPlan::Filter)
}

/// If `node` is a marker that carries a `T`, gives that value and the marker's input.
pub(crate) fn marker_of<T: Debug + Send + Sync + 'static>(
    node: &dyn ExecutionPlan,
) -> Option<(&Arc<T>, &Arc<dyn ExecutionPlan>)> {
    let filter = node.downcast_ref::<FilterExec>()?;
    let call = filter.predicate().downcast_ref::<ScalarFunctionExpr>()?;
    let marker = call.fun().inner().downcast_ref::<Marker<T>>()?;
    Some((&marker.0, filter.input()))
}

/// `plan` without its markers, as `EXPLAIN` shows it.
pub(crate) fn unmarked(plan: LogicalPlan) -> Result<LogicalPlan> {
    let plan = plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Filter(Filter {
            predicate: Expr::ScalarFunction(call),
            input,
            ..
        }) if call.name() == NAME => Ok(Transformed::yes(Arc::unwrap_or_clone(input))),
        other => Ok(Transformed::no(other)),
    });
    Ok(plan?.data)
}
