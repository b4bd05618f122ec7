use datafusion::common::Column;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, Operator};

/// To apply an operator to one number, in a vectorised kernel.
const OPERATOR: f64 = 0.3;
/// To call a function for one row, and to read one byte of its arguments. Only the order of
/// magnitude of these two is right.
const CALL: f64 = 10.0;
const BYTE: f64 = 0.5;
/// To read one byte in a regular expression or a hash function.
const SLOW_BYTE: f64 = 3.0;

/// What an expression costs for one row. `width` gives the bytes in a column's value.
pub(crate) fn nanos_per_row(expr: &Expr, width: &dyn Fn(&Column) -> f64) -> f64 {
    cost_and_width(expr, width).0
}

fn cost_and_width(expr: &Expr, width: &dyn Fn(&Column) -> f64) -> (f64, f64) {
    let (mut below, mut widths) = (0.0, Vec::new());
    let visited = expr.apply_children(|operand| {
        let (cost, width) = cost_and_width(operand, width);
        below += cost;
        widths.push(width);
        Ok(TreeNodeRecursion::Continue)
    });
    debug_assert!(visited.is_ok());
    let bytes: f64 = widths.iter().sum();
    let own = match expr {
        Expr::Column(column) => return (0.0, width(column)),
        Expr::Literal(value, _) => {
            let text = value.try_as_str().flatten();
            return (0.0, text.map_or(8, str::len) as f64);
        }
        Expr::ScalarFunction(call) => match call.name() {
            "levenshtein" => CALL + widths.iter().product::<f64>(),
            name if ["regexp", "sha", "md5", "digest"]
                .iter()
                .any(|slow| name.starts_with(slow)) =>
            {
                CALL + SLOW_BYTE * bytes
            }
            _ => CALL + BYTE * bytes,
        },
        Expr::BinaryExpr(binary) if is_regex(binary.op) => CALL + SLOW_BYTE * bytes,
        Expr::SimilarTo(_) => CALL + SLOW_BYTE * bytes,
        Expr::Like(_) => CALL + BYTE * bytes,
        // A list of literals is looked up in a hash table.
        Expr::InList(_) => CALL,
        _ => OPERATOR,
    };
    (below + own, widths.into_iter().fold(0.0, f64::max))
}

fn is_regex(operator: Operator) -> bool {
    use Operator::*;
    matches!(
        operator,
        RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch
    )
}
