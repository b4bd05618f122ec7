//! Aliases, qualifiers and repeated names make columns hard to follow through a plan. So
//! expressions are rewritten to name each column by its position in one list.

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{
    Column, DFSchema, ExprSchema, Result, internal_datafusion_err, internal_err,
};
use datafusion::logical_expr::{Expr, cast};

/// The most nodes that an expression may gain when its columns are replaced. Without a limit, a
/// chain of projections that each read a column twice would double the expression at every step.
const MAX_GROWTH: usize = 1024;

pub(crate) fn numbered(position: usize) -> Expr {
    Expr::Column(Column::new_unqualified(position.to_string()))
}

pub(crate) fn number(column: &Column) -> Result<usize> {
    let position = column.name.parse();
    position.map_err(|_| internal_datafusion_err!("{column} is not a numbered column"))
}

/// The columns of a numbered expression, in order of first use.
pub(crate) fn column_numbers(expr: &Expr) -> Vec<usize> {
    let mut numbers = Vec::new();
    let visited = expr.apply(|node| {
        if let Expr::Column(column) = node
            && let Ok(position) = number(column)
            && !numbers.contains(&position)
        {
            numbers.push(position);
        }
        Ok(TreeNodeRecursion::Continue)
    });
    debug_assert!(visited.is_ok());
    numbers
}

/// Replaces each column of `expr` by the result of `with`. Fails if the expression would grow by
/// more than [`MAX_GROWTH`] nodes.
pub(crate) fn replace_columns(expr: &Expr, with: impl Fn(&Column) -> Result<Expr>) -> Result<Expr> {
    let mut growth = 0;
    let replaced = expr.clone().transform_up(|node| match node {
        Expr::Column(column) => {
            let replacement = with(&column)?;
            growth += nodes_in(&replacement) - 1;
            if growth > MAX_GROWTH {
                return internal_err!("an expression has grown too large");
            }
            Ok(Transformed::yes(replacement))
        }
        Expr::Alias(alias) => Ok(Transformed::yes(*alias.expr)),
        Expr::Case(_) | Expr::ScalarFunction(_) => node.map_children(with_zone),
        Expr::BinaryExpr(ref binary) if binary.op.is_numerical_operators() => {
            node.map_children(with_zone)
        }
        other => Ok(Transformed::no(other)),
    });
    Ok(replaced?.data)
}

/// Wraps a timestamp literal in a cast to its own type, which makes its time zone count in
/// comparisons of expressions. Literals of one instant are equal in any time zone, though the
/// values that are computed from them differ.
fn with_zone(operand: Expr) -> Result<Transformed<Expr>> {
    Ok(match operand.as_literal().map(|value| value.data_type()) {
        Some(zoned @ DataType::Timestamp(_, Some(_))) => Transformed::yes(cast(operand, zoned)),
        _ => Transformed::no(operand),
    })
}

fn nodes_in(expr: &Expr) -> usize {
    let mut nodes = 0;
    let visited = expr.apply(|_| {
        nodes += 1;
        Ok(TreeNodeRecursion::Continue)
    });
    debug_assert!(visited.is_ok());
    nodes
}

/// Replaces each column of `schema` by the expression at its position.
pub(crate) fn resolve(expr: &Expr, schema: &DFSchema, columns: &[Expr]) -> Result<Expr> {
    replace_columns(expr, |c| Ok(columns[schema.index_of_column(c)?].clone()))
}

/// Replaces each column of a numbered expression.
pub(crate) fn renumber(expr: &Expr, with: impl Fn(usize) -> Result<Expr>) -> Result<Expr> {
    replace_columns(expr, |column| with(number(column)?))
}

/// Gives numbered expressions their types.
#[derive(Debug)]
pub(crate) struct NumberedFields<'a>(pub &'a [FieldRef]);

impl ExprSchema for NumberedFields<'_> {
    fn field_from_column(&self, column: &Column) -> Result<&FieldRef> {
        let field = self.0.get(number(column)?);
        field.ok_or_else(|| internal_datafusion_err!("there is no column {column}"))
    }
}
