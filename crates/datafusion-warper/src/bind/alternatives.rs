use datafusion::logical_expr::utils::{split_binary, split_conjunction};
use datafusion::logical_expr::{Expr, Operator};

/// If `test` is an `OR` or an `IN` in which each alternative equates columns, as in
/// `a.x = b.x OR a.y = b.y`, gives the operands of one equality for each alternative. An
/// alternative of only `IS NULL` tests, as in a null-safe equality, is skipped.
pub(crate) fn equalities_under_or(test: &Expr) -> Option<Vec<[&Expr; 2]>> {
    let reads_columns = |operands: &[&Expr; 2]| operands.iter().all(|own| own.any_column_refs());
    let mut found = Vec::new();
    let alternatives = split_binary(test, Operator::Or);
    let is_for_nulls = |own: &Expr| {
        split_conjunction(own)
            .iter()
            .all(|part| matches!(part, Expr::IsNull(_)))
    };
    for &alternative in alternatives.iter().filter(|own| !is_for_nulls(own)) {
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
    (found.len().max(alternatives.len()) > 1
        && !found.is_empty()
        && found.iter().all(reads_columns))
    .then_some(found)
}
