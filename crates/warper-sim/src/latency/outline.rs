use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;
use datafusion_warper::plan_choices;
use itertools::Itertools;

/// A plan that has run, as a tree of its joins and scans with the rows that each gave.
/// A join's build side comes first.
pub fn outline(plan: &Arc<dyn ExecutionPlan>) -> String {
    let mut lines = Vec::new();
    add(plan, 0, None, &mut lines);
    lines.join("\n")
}

/// `counted` is the row count of the highest node below the last join that reports one, so that a
/// scan's rows are shown after its filters.
fn add(
    node: &Arc<dyn ExecutionPlan>,
    depth: usize,
    counted: Option<usize>,
    lines: &mut Vec<String>,
) {
    let own = node.metrics().and_then(|metrics| metrics.output_rows());
    let children = node.children();
    let (title, rows) = match children[..] {
        [only] => return add(only, depth, counted.or(own), lines),
        [] => {
            let schema = node.schema();
            let columns = schema.fields().iter().map(|field| field.name()).join(", ");
            (format!("scan of {columns}"), counted.or(own))
        }
        _ => {
            let join = if node.name().contains("Join") {
                plan_choices(node).pop()
            } else {
                None
            };
            (
                join.map_or(node.name().into(), |join| join.to_string()),
                own,
            )
        }
    };
    let rows = rows.map_or(String::new(), |rows| format!(": {rows} rows"));
    lines.push(format!("{}{title}{rows}", "  ".repeat(depth)));
    for child in children {
        add(child, depth + 1, None, lines);
    }
}
