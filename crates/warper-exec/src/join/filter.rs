use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::JoinSide;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{BinaryExpr, Column};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::joins::utils::JoinFilter;

/// A part of a join's filter that says `left op right`, of two values of one type.
#[derive(Clone, Debug)]
pub struct Comparison {
    /// An expression on the left input's columns, and one on the right's.
    pub operands: [PhysicalExprRef; 2],
    /// The operator, with the left input's operand first.
    pub op: Operator,
    /// The type of both operands.
    pub data_type: DataType,
}

impl Comparison {
    /// Parses `part` of `filter`, if it compares a value of one input with a value of the other.
    pub fn of(part: &PhysicalExprRef, filter: &JoinFilter) -> Option<Self> {
        let binary = part.downcast_ref::<BinaryExpr>()?;
        Self::between(binary.left(), *binary.op(), binary.right(), filter)
    }

    pub(crate) fn between(
        first: &PhysicalExprRef,
        op: Operator,
        second: &PhysicalExprRef,
        filter: &JoinFilter,
    ) -> Option<Self> {
        let data_type = first.data_type(filter.schema()).ok()?;
        if second.data_type(filter.schema()).ok()? != data_type {
            return None;
        }
        let (operands, op) = match (on_one_input(first, filter)?, on_one_input(second, filter)?) {
            ((JoinSide::Left, left), (JoinSide::Right, right)) => ([left, right], op),
            ((JoinSide::Right, right), (JoinSide::Left, left)) => ([left, right], op.swap()?),
            _ => return None,
        };
        Some(Self {
            operands,
            op,
            data_type,
        })
    }
}

/// If `expr`, a part of `filter`, reads only one input, returns that input's side and `expr`
/// rewritten for that input's schema.
pub fn on_one_input(
    expr: &PhysicalExprRef,
    filter: &JoinFilter,
) -> Option<(JoinSide, PhysicalExprRef)> {
    let sources = filter.column_indices();
    let columns = collect_columns(expr);
    let mut sides = columns.iter().map(|c| Some(sources.get(c.index())?.side));
    let side = sides.next()??;
    if sides.any(|other| other != Some(side)) {
        return None;
    }
    let moved = Arc::clone(expr).transform_up(|part| {
        let Some(column) = part.downcast_ref::<Column>() else {
            return Ok(Transformed::no(part));
        };
        let moved = Column::new(column.name(), sources[column.index()].index);
        Ok(Transformed::yes(Arc::new(moved) as _))
    });
    Some((side, moved.ok()?.data))
}
