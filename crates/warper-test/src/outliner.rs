//! Reads a physical plan's outline and work from its nodes and their metrics.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateInputMode};
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::metrics::MetricValue;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion_warper::plan_choices;
use itertools::Itertools;

use crate::outline::{Node, Outline};
use crate::probe::is_row_count;
use crate::work::{Counter, Work};

type Plan = Arc<dyn ExecutionPlan>;

/// A longer title is cut, since a title only needs to identify its node.
const MAX_TITLE_CHARS: usize = 100;

/// The outline of `plan`, which was made from `logical`, and its work so far. Nodes get their
/// estimates from `statistics`.
pub(crate) fn outline(
    plan: &Plan,
    logical: &LogicalPlan,
    statistics: Option<&StatisticsContext>,
) -> (Outline, Work) {
    let mut outliner = Outliner {
        tables: tables_of(logical),
        statistics,
        nodes: Vec::new(),
        total: Work::default(),
    };
    outliner.add(plan, 0, None);
    for node in &outliner.nodes {
        outliner.total += node.work;
    }
    (Outline(outliner.nodes), outliner.total)
}

/// The columns and name of each table. A physical scan knows its columns, but not its table's name.
fn tables_of(logical: &LogicalPlan) -> Vec<(Vec<String>, String)> {
    let mut tables = Vec::new();
    let visit = |node: &LogicalPlan| {
        if let LogicalPlan::TableScan(scan) = node {
            let schema = scan.source.schema();
            let columns = schema.fields().iter().map(|field| field.name().clone());
            tables.push((columns.collect(), scan.table_name.table().to_owned()));
        }
        Ok(TreeNodeRecursion::Continue)
    };
    logical.apply_with_subqueries(visit).ok();
    tables
}

struct Outliner<'a> {
    tables: Vec<(Vec<String>, String)>,
    statistics: Option<&'a StatisticsContext>,
    nodes: Vec<Node>,
    total: Work,
}

impl Outliner<'_> {
    /// Adds `plan` to the outline, and returns its output rows. `counted` is the row count of a
    /// node above that only passes these rows on, for use if `plan` has no count of its own.
    fn add(&mut self, plan: &Plan, depth: usize, counted: Option<f64>) -> f64 {
        let metrics = plan.metrics().unwrap_or_default();
        let count = |metric: Option<MetricValue>| metric.map_or(0.0, |own| own.as_usize() as f64);
        let batches = metrics.sum(|own| matches!(own.value(), MetricValue::OutputBatches(_)));
        self.total[Counter::Batches] += count(batches);

        let (at, children) = (self.nodes.len(), plan.children());
        let own_rows = metrics.output_rows().map(|rows| rows as f64);
        if let Some(title) = self.title(plan) {
            self.nodes.push(Node {
                depth,
                title: one_line(&title),
                ..Node::default()
            });
            let inputs = children
                .iter()
                .map(|input| self.add(input, depth + 1, None));
            let inputs = inputs.collect_vec();
            let (node, taken) = (&mut self.nodes[at], inputs.iter().fold(0.0, |a, b| a + b));
            node.rows = own_rows.or(counted).unwrap_or(taken);
            match inputs[..] {
                [] => {
                    let dropped = count(metrics.sum_by_name("pushdown_rows_pruned"));
                    node.work[Counter::Scanned] = node.rows + dropped;
                }
                [build, probe] if plan.name().contains("Join") => {
                    node.work[Counter::Built] = build;
                    node.work[Counter::Joined] = probe + node.rows;
                }
                _ if plan.is::<AggregateExec>() => node.work[Counter::Grouped] = taken,
                _ if is_sort(plan) => node.work[Counter::Sorted] = taken,
                _ => {}
            }
        } else {
            self.add(children[0], depth, own_rows.or(counted));
            // Use the final stage's rows, since a partial aggregate's output depends on which
            // thread got which rows.
            if plan.is::<AggregateExec>() {
                self.nodes[at].rows = own_rows.unwrap_or(0.0);
            }
        }
        // A node that has no line of its own counts towards the line of its input.
        let node = &mut self.nodes[at];
        node.work[Counter::Spilled] += metrics.spilled_bytes().unwrap_or(0) as f64;
        node.estimate = self.statistics.and_then(|statistics| {
            let expected = statistics.compute(plan.as_ref(), &StatisticsArgs::new());
            Some(*expected.ok()?.num_rows.get_value()? as f64)
        });
        node.rows
    }

    /// The title of a node's line. `None` for a node that gets no line, because it only passes on
    /// the rows of its one input or is a grouping's final stage.
    fn title(&self, plan: &Plan) -> Option<String> {
        let (name, inputs) = (plan.name(), plan.children().len());
        if is_row_count(plan) {
            return None;
        }
        if let Some(grouping) = plan.downcast_ref::<AggregateExec>() {
            let keys = grouping.group_expr().expr().iter().map(|(key, _)| key);
            return (grouping.mode().input_mode() == AggregateInputMode::Raw)
                .then(|| titled("group", "by", columns_in(keys)));
        }
        Some(if inputs == 0 {
            self.scan_title(plan)
        } else if let Some(join) = join_title(plan) {
            join
        } else if let Some(filter) = plan.downcast_ref::<FilterExec>() {
            titled("filter", "on", columns_in([filter.predicate()]))
        } else if let Some(sort) = plan.downcast_ref::<SortExec>() {
            let verb = sort.fetch().map_or("sort", |_| "top");
            titled(
                verb,
                "by",
                columns_in(sort.expr().iter().map(|key| &key.expr)),
            )
        } else if name == "SendKeysExec" {
            "send keys".into()
        } else if name.contains("Window") {
            "window".into()
        } else if inputs > 1 || is_sort(plan) {
            name.into()
        } else if plan.fetch().is_some() || name.contains("Limit") {
            "limit".into()
        } else if matches!(plan.cardinality_effect(), CardinalityEffect::Equal) {
            return None;
        } else {
            name.into()
        })
    }

    /// Names the narrowest tables that have all the columns of the scan's source.
    fn scan_title(&self, plan: &Plan) -> String {
        let Some(scan) = plan.downcast_ref::<DataSourceExec>() else {
            return plan.name().into();
        };
        let source = scan.data_source();
        let files = source.downcast_ref::<FileScanConfig>();
        let memory = source.downcast_ref::<MemorySourceConfig>();
        let schema = (files.map(|files| Arc::clone(files.file_schema())))
            .or(memory.map(MemorySourceConfig::original_schema))
            .unwrap_or_else(|| plan.schema());
        let has_all =
            |columns: &[String]| schema.fields().iter().all(|f| columns.contains(f.name()));
        let tables = self.tables.iter().filter(|(columns, _)| has_all(columns));
        let tables = tables.min_set_by_key(|(columns, _)| columns.len());
        let mut names = tables.iter().map(|(_, name)| name).sorted().dedup();
        format!("scan {}", names.join(" or "))
    }
}

fn is_sort(plan: &Plan) -> bool {
    plan.name().ends_with("SortExec") || plan.name().ends_with("TopKExec")
}

/// `None` for any node but a join of a kind that Warper knows.
fn join_title(plan: &Plan) -> Option<String> {
    let [build, probe] = plan.children()[..] else {
        return None;
    };
    let below = plan_choices(build).len() + plan_choices(probe).len();
    let join = plan_choices(plan).into_iter().nth(below)?;
    let keys = join.build_keys.iter().zip(&join.probe_keys);
    let keys = keys.map(|(build, probe)| format!("{build} = {probe}"));
    let verb = format!("{} join ({})", join.join_type, join.algorithm);
    Some(titled(&verb, "on", keys.collect()))
}

/// The columns' names only, so that a title does not change with a literal or a column's position.
fn columns_in<'a>(expressions: impl IntoIterator<Item = &'a PhysicalExprRef>) -> Vec<String> {
    let columns = expressions.into_iter().flat_map(|expression| {
        let columns = collect_columns(expression).into_iter();
        columns.map(|column| column.name().to_owned()).sorted()
    });
    columns.unique().collect()
}

fn titled(verb: &str, preposition: &str, objects: Vec<String>) -> String {
    if objects.is_empty() {
        verb.into()
    } else {
        format!("{verb} {preposition} {}", objects.join(", "))
    }
}

fn one_line(title: &str) -> String {
    let words = title.split(|c: char| c.is_whitespace() || c.is_control());
    let title = words.filter(|word| !word.is_empty()).join(" ");
    match title.char_indices().nth(MAX_TITLE_CHARS) {
        Some((end, _)) => format!("{}...", &title[..end]),
        None => title,
    }
}
