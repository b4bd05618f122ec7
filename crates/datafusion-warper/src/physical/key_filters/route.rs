use datafusion::common::{JoinSide, JoinType};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::joins::utils::build_join_schema;
use datafusion::physical_plan::projection::ProjectionExec;

use crate::operator::{Plan, passes_rows};

/// A column of one of a node's inputs.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub input: usize,
    pub column: usize,
}

pub(super) fn column_of(expr: &PhysicalExprRef) -> Option<usize> {
    expr.downcast_ref::<Column>().map(Column::index)
}

/// Where rows can be dropped by their key, so that only the rows of `node` with that key in
/// `column` change.
///
/// A key filter may drop some rows of a key and pass others. A grouping or an outer join then
/// gives a false row with that key. The join above drops it, but an expression on the way could
/// fail on it, so that needs `may_fail`.
pub(super) fn origins(node: &Plan, column: usize, may_fail: bool) -> Vec<Origin> {
    let only =
        |column: Option<usize>| Vec::from_iter(column.map(|column| Origin { input: 0, column }));
    if node.fetch().is_some() {
        Vec::new()
    } else if passes_rows(node.as_ref()) {
        let inputs = 0..node.children().len();
        inputs.map(|input| Origin { input, column }).collect()
    } else if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
        only(column_of(&projection.expr()[column].expr))
    } else if let Some(filter) = node.downcast_ref::<FilterExec>() {
        only(Some(
            filter
                .projection()
                .as_ref()
                .map_or(column, |kept| kept[column]),
        ))
    } else if let Some(stage) = node.downcast_ref::<AggregateExec>() {
        let groups = stage.group_expr();
        let is_plain = may_fail && groups.is_single() && stage.limit_options().is_none();
        let key = groups.expr().get(column).filter(|_| is_plain);
        only(key.and_then(|(key, _)| column_of(key)))
    } else if let Some(join) = node.downcast_ref::<HashJoinExec>() {
        join_origins(join, column, may_fail)
    } else {
        Vec::new()
    }
}

fn join_origins(join: &HashJoinExec, column: usize, may_fail: bool) -> Vec<Origin> {
    use JoinType::{Full, Inner, Left, LeftSemi, Right, RightSemi};
    let column = join.projection.as_ref().map_or(column, |kept| kept[column]);
    let (_, columns) =
        build_join_schema(&join.left.schema(), &join.right.schema(), &join.join_type);
    let (input, column) = match (columns[column].side, join.join_type) {
        (JoinSide::None, _) | (_, Full) | (JoinSide::Left, Right) | (JoinSide::Right, Left) => {
            return Vec::new();
        }
        (side, _) => (usize::from(side == JoinSide::Right), columns[column].index),
    };
    let mut origins = vec![Origin { input, column }];
    if !join.null_aware && (may_fail || matches!(join.join_type, Inner | LeftSemi | RightSemi)) {
        let keys = join
            .on
            .iter()
            .map(|(left, right)| [left, right].map(column_of));
        let mut equal = keys.filter(|keys| keys[input] == Some(column));
        let (input, partner) = (1 - input, equal.find_map(|keys| keys[1 - input]));
        origins.extend(partner.map(|column| Origin { input, column }));
    }
    origins
}
