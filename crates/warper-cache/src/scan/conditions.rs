//! The tests (predicates) that a scan applies to its rows.

use datafusion::common::tree_node::TreeNode;
use datafusion::datasource::physical_plan::{FileSource, ParquetSource};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    BinaryExpr, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr, Literal, NotExpr,
};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExprRef, conjunction, split_conjunction};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use itertools::Itertools;

use super::request::RowTests;

#[derive(Clone)]
pub(super) struct Test {
    pub expr: PhysicalExprRef,
    /// Whether the scan must apply the test. An optional test is applied only if it saves time.
    pub is_required: bool,
}

/// Collects the tests of a scan. Returns `None` if one of them is volatile.
///
/// DataFusion may never give a filter the rows that it would fail on, because it skips their pages.
/// So a test that can fail is always applied in the scan, where DataFusion's reader can still take
/// over after an error.
pub(super) fn tests_of(tests: &RowTests, source: &ParquetSource) -> Option<Vec<Test>> {
    let readers = if tests.covers_reader {
        None
    } else {
        source.exact_filter()
    };
    if readers.iter().chain(&tests.above).any(is_volatile) {
        return None;
    }
    let mut required = Vec::from_iter(readers.iter().flat_map(split_conjunction).cloned());
    // Tests on the same columns are combined, since two bounds may each pass most rows and few
    // together.
    let mut by_columns: Vec<(_, Vec<_>)> = Vec::new();
    for test in tests
        .above
        .iter()
        .flat_map(split_conjunction)
        .unique()
        .cloned()
    {
        if can_fail(&test, tests) {
            required.push(test);
            continue;
        }
        let columns = collect_columns(&test);
        match by_columns.iter_mut().find(|(own, _)| *own == columns) {
            Some((_, alike)) => alike.push(test),
            None => by_columns.push((columns, vec![test])),
        }
    }
    let optional = by_columns
        .into_iter()
        .map(|(_, alike)| (conjunction(alike), false));
    let all = required
        .into_iter()
        .map(|expr| (expr, true))
        .chain(optional);
    Some(Vec::from_iter(
        all.map(|(expr, is_required)| Test { expr, is_required }),
    ))
}

/// Whether evaluating `test` may raise an error on some rows and not on others. Unknown kinds of
/// expression are assumed to.
fn can_fail(test: &PhysicalExprRef, tests: &RowTests) -> bool {
    use Operator::{And, Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq, Or};
    let is_harmless = |node: &PhysicalExprRef| {
        let operator = node.downcast_ref().map(BinaryExpr::op);
        let pattern = node.downcast_ref().map(LikeExpr::pattern);
        matches!(
            operator,
            Some(And | Or | Eq | NotEq | Lt | LtEq | Gt | GtEq)
        ) || matches!(operator, Some(IsDistinctFrom | IsNotDistinctFrom))
            || pattern.is_some_and(|pattern| pattern.is::<Literal>())
            || node.is::<InListExpr>()
            || node.is::<IsNullExpr>()
            || node.is::<IsNotNullExpr>()
            || node.is::<NotExpr>()
            || node.children().is_empty()
            || tests
                .is_harmless
                .is_some_and(|is_harmless| is_harmless(node))
    };
    test.exists(|node| Ok(!is_harmless(node))).unwrap_or(true)
}
