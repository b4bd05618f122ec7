use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{JoinSide, JoinType};
use datafusion::physical_expr::expressions::{
    BinaryExpr, CaseExpr, CastExpr, Column, IsNotNullExpr, Literal, TryCastExpr,
};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::utils::{JoinFilter, build_join_schema};
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use itertools::Itertools;
use warper_exec::{FirstRowsExec, RangeJoinExec, hashes_as_it_compares};

use crate::bind::is_built_in;
use crate::operator::{Plan, passes_rows};

/// A column of one of a node's inputs.
pub(super) struct Origin {
    pub input: usize,
    pub column: usize,
    /// The expression that the node computes from that column. `None` if it passes the column on
    /// unchanged.
    pub formula: Option<PhysicalExprRef>,
}

impl Origin {
    fn plain(input: usize, column: usize) -> Self {
        Self {
            input,
            column,
            formula: None,
        }
    }

    /// The one column of the first input that decides the value of `expr`, if one does.
    pub fn of(expr: &PhysicalExprRef, schema: &Schema) -> Option<Self> {
        if let Some(column) = column_of(expr) {
            return Some(Self::plain(0, column));
        }
        let column = collect_columns(expr)
            .into_iter()
            .exactly_one()
            .ok()?
            .index();
        // Values that are equal must give equal results, which 0 and -0 need not.
        let is_decided = hashes_as_it_compares(schema.fields().get(column)?.data_type())
            && !is_volatile(expr)
            && expr
                .exists(|part| Ok(!is_self_contained(part)))
                .is_ok_and(|found| !found);
        is_decided.then(|| Self {
            input: 0,
            column,
            formula: Some(Arc::clone(expr)),
        })
    }
}

/// Whether `part` can be computed anywhere in the plan. An app's own function is not moved, since
/// it may be costly.
fn is_self_contained(part: &PhysicalExprRef) -> bool {
    match part.downcast_ref::<ScalarFunctionExpr>() {
        Some(call) => is_built_in(call.fun()),
        None => {
            part.is::<Column>()
                || part.is::<Literal>()
                || part.is::<BinaryExpr>()
                || part.is::<CastExpr>()
                || part.is::<TryCastExpr>()
                || part.is::<CaseExpr>()
                || part.is::<IsNotNullExpr>()
        }
    }
}

pub(super) fn column_of(expr: &PhysicalExprRef) -> Option<usize> {
    expr.downcast_ref::<Column>().map(Column::index)
}

/// What key filters need to know of a join.
pub(super) struct JoinParts<'a> {
    pub build: &'a Plan,
    pub probe: &'a Plan,
    pub join_type: JoinType,
    pub on: &'a [(PhysicalExprRef, PhysicalExprRef)],
    pub filter: Option<&'a JoinFilter>,
    pub is_null_aware: bool,
    projection: Option<&'a [usize]>,
}

impl<'a> JoinParts<'a> {
    pub fn of(node: &'a Plan) -> Option<Self> {
        if let Some(join) = node.downcast_ref::<HashJoinExec>() {
            return Some(Self {
                build: &join.left,
                probe: &join.right,
                join_type: join.join_type,
                on: &join.on,
                filter: join.filter(),
                is_null_aware: join.null_aware,
                projection: join.projection.as_deref(),
            });
        }
        let range = node.downcast_ref().map(RangeJoinExec::join);
        let join = range.or(node.downcast_ref::<NestedLoopJoinExec>())?;
        Some(Self {
            build: join.left(),
            probe: join.right(),
            join_type: *join.join_type(),
            on: &[],
            filter: join.filter(),
            is_null_aware: false,
            projection: join.projection().as_deref(),
        })
    }
}

/// The input columns to which a key filter on the output `column` of `node` can be pushed. Dropping
/// input rows there must change only the output rows that have the dropped keys.
///
/// A key filter may drop some rows of a key and pass others. A grouping, a window or an outer join
/// then gives a wrong row with that key. The sending join drops that row, but an expression on the
/// way could fail on it. So these nodes are passed only if a failure can be retried.
pub(super) fn origins(node: &Plan, column: usize, can_retry: bool) -> Vec<Origin> {
    let only = |column: Option<usize>| Vec::from_iter(column.map(|own| Origin::plain(0, own)));
    let computed = |expr| Vec::from_iter(Origin::of(expr, &node.children()[0].schema()));
    let is_among = |keys: &[PhysicalExprRef]| keys.iter().any(|key| column_of(key) == Some(column));
    if node.fetch().is_some() {
        Vec::new()
    } else if passes_rows(node.as_ref()) {
        let inputs = 0..node.children().len();
        inputs.map(|input| Origin::plain(input, column)).collect()
    } else if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
        computed(&projection.expr()[column].expr)
    } else if let Some(filter) = node.downcast_ref::<FilterExec>() {
        only(Some(
            filter
                .projection()
                .as_ref()
                .map_or(column, |kept| kept[column]),
        ))
    } else if let Some(stage) = node.downcast_ref::<AggregateExec>() {
        let groups = stage.group_expr();
        let is_plain = can_retry && groups.is_single() && stage.limit_options().is_none();
        match groups.expr().get(column) {
            Some((key, _)) if is_plain => computed(key),
            _ => Vec::new(),
        }
    } else if let Some(calls) = window_calls(node.as_ref()) {
        let is_key = calls.iter().all(|call| is_among(call.partition_by()));
        only((can_retry && is_key).then_some(column))
    } else if let Some(first) = node.downcast_ref::<FirstRowsExec>() {
        only(is_among(first.groups()).then_some(column))
    } else if let Some(join) = JoinParts::of(node) {
        join_origins(&join, column, can_retry)
    } else {
        Vec::new()
    }
}

fn window_calls(node: &dyn ExecutionPlan) -> Option<&[Arc<dyn WindowExpr>]> {
    let bounded = node.downcast_ref().map(BoundedWindowAggExec::window_expr);
    bounded.or(node.downcast_ref().map(WindowAggExec::window_expr))
}

fn join_origins(join: &JoinParts, column: usize, can_retry: bool) -> Vec<Origin> {
    use JoinType::{Full, Inner, Left, LeftSemi, Right, RightSemi};
    let column = join.projection.map_or(column, |kept| kept[column]);
    let (_, columns) =
        build_join_schema(&join.build.schema(), &join.probe.schema(), &join.join_type);
    let (input, column) = match (columns[column].side, join.join_type) {
        (JoinSide::None, _) | (_, Full) | (JoinSide::Left, Right) | (JoinSide::Right, Left) => {
            return Vec::new();
        }
        (side, _) => (usize::from(side == JoinSide::Right), columns[column].index),
    };
    let mut origins = vec![Origin::plain(input, column)];
    if !join.is_null_aware && (can_retry || matches!(join.join_type, Inner | LeftSemi | RightSemi))
    {
        let keys = join
            .on
            .iter()
            .map(|(left, right)| [left, right].map(column_of));
        let mut equal = keys.filter(|keys| keys[input] == Some(column));
        let (input, partner) = (1 - input, equal.find_map(|keys| keys[1 - input]));
        origins.extend(partner.map(|column| Origin::plain(input, column)));
    }
    origins
}
