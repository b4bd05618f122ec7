use datafusion::logical_expr::utils::{split_binary, split_conjunction};
use datafusion::logical_expr::{Expr, Operator};

/// If `test` is an `OR` or an `IN` of which each alternative equates columns, one such pair of
/// operands for each alternative.
pub(crate) fn equalities_under_or(test: &Expr) -> Option<Vec<[&Expr; 2]>> {
    let reads_columns = |operands: &[&Expr; 2]| operands.iter().all(|own| own.any_column_refs());
    let mut found = Vec::new();
    for alternative in split_binary(test, Operator::Or) {
        if let Expr::InList(listed) = alternative
            && !listed.negated
        {
            found.extend(listed.list.iter().map(|item| [listed.expr.as_ref(), item]));
            continue;
        }
        let mut equalities =
            split_conjunction(alternative)
                .into_iter()
                .filter_map(|part| match part {
                    Expr::BinaryExpr(own) if own.op == Operator::Eq => {
                        Some([own.left.as_ref(), own.right.as_ref()])
                    }
                    _ => None,
                });
        found.push(equalities.find(reads_columns)?);
    }
    (found.len() > 1 && found.iter().all(reads_columns)).then_some(found)
}
