//! Computes all of a query's *totals* of one table in one scan. A total is an aggregate without
//! `GROUP BY`, such as `(SELECT sum(x) FROM t WHERE y = 1)`. Dashboards are often written as many
//! such subqueries. In the shared scan, the `WHERE` of each total becomes a `FILTER`.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Column, DFSchema, Result};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::utils::{conjunction, disjunction};
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, LogicalPlanBuilder, TableScan};
use itertools::Itertools;

use super::shared_subplans::{is_same, may_serve_subqueries, may_share, share};
use super::{RewriteContext, output_as};
use crate::bind::{
    BaseRelation, NumberedFields, ScanChain, column_numbers, may_fail, renumber, resolve,
};
use crate::cost::{MIN_GAIN, decoding_weight};
use crate::estimate::Estimates;
use crate::plan::{Change, ChangeKind};

/// Totals are compared pair by pair, so no more than this many are looked at.
const MAX_TOTALS: usize = 64;

pub(super) fn share_scans(
    estimates: &Estimates,
    context: &mut RewriteContext,
) -> Result<Option<LogicalPlan>> {
    let root = estimates.bound.root.plan;
    if !context.options.shared_subplans || !context.retry.is_possible() {
        return Ok(None);
    }
    let mut groupings = Vec::new();
    root.apply_with_subqueries(|node| {
        if matches!(node, LogicalPlan::Aggregate(own) if own.group_expr.is_empty())
            && groupings.len() < MAX_TOTALS
        {
            groupings.push(node.clone());
        }
        Ok(match node {
            LogicalPlan::RecursiveQuery(_) => TreeNodeRecursion::Jump,
            _ => TreeNodeRecursion::Continue,
        })
    })?;
    if groupings.len() < 2 {
        return Ok(None);
    }
    let mut totals = groupings
        .iter()
        .filter_map(|plan| Total::of(plan, estimates, context))
        .collect_vec();
    let mut shared = None;
    while let Some(first) = totals.pop() {
        let mut siblings = totals
            .extract_if(.., |other| other.reads_as(&first))
            .collect_vec();
        siblings.push(first);
        let gain = gain(&siblings, context);
        if gain < MIN_GAIN {
            continue;
        }
        let (body, calls) = merged(&siblings)?;
        let instead = |node: &LogicalPlan, scan: &LogicalPlan| {
            let total = siblings.iter().find(|total| is_same(total.plan, node))?;
            let own = total
                .filtered_calls()
                .filter_map(|call| calls.iter().position(|known| *known == call));
            Some(output_as(
                own.map(|at| Expr::Column(result(at))).collect(),
                Arc::new(scan.clone()),
                node.schema(),
            ))
        };
        shared = Some(share(shared.as_ref().unwrap_or(root), &body, &instead)?);
        context.changes.push(Change {
            kind: ChangeKind::Sharing,
            written: format!(
                "{} scans of {}",
                siblings.len(),
                siblings[0].scan.table_name.table()
            ),
            chosen: "one".into(),
            gain,
        });
    }
    Ok(shared)
}

/// A grouping without keys, over one table. Its expressions name columns by their positions in the
/// table's schema.
struct Total<'a> {
    plan: &'a LogicalPlan,
    scan: &'a TableScan,
    /// The filters that the provider applies exactly, such as those on partitions.
    exact: Vec<&'a Expr>,
    tests: Vec<Expr>,
    calls: Vec<AggregateFunction>,
    /// The table's rows, and the fraction of them that a scan with this total's filters must read.
    rows: f64,
    share_read: f64,
}

impl<'a> Total<'a> {
    fn of(plan: &'a LogicalPlan, estimates: &Estimates, context: &RewriteContext) -> Option<Self> {
        let LogicalPlan::Aggregate(grouping) = plan else {
            return None;
        };
        let ScanChain {
            scan,
            columns,
            told,
            tested: tests,
        } = ScanChain::of(&grouping.input)?;
        let relation = BaseRelation::new(&grouping.input, context.tables, context.conditions)?;
        let (rows, share_read) = estimates.read_from_files(&relation)?;
        // In the shared scan, each expression also runs on the rows of the other totals, so it must
        // not be able to fail.
        let fields = relation.table.schema.fields();
        let is_safe = |expr: &Expr| !may_fail(expr, &NumberedFields(fields), context.conditions);
        let mut calls = Vec::new();
        for call in &grouping.aggr_expr {
            let call = resolve(
                &call.clone().unalias_nested().data,
                grouping.input.schema(),
                &columns,
            );
            let Expr::AggregateFunction(call) = call.ok()? else {
                return None;
            };
            let mut operands = call.params.args.iter().chain(call.params.filter.as_deref());
            if !call.params.order_by.is_empty() || !operands.all(is_safe) {
                return None;
            }
            calls.push(call);
        }
        // DataFusion may answer these from the files' statistics.
        let is_free =
            |call: &AggregateFunction| matches!(call.func.name(), "count" | "min" | "max");
        let suits = !(tests.is_empty() && calls.iter().all(is_free))
            && tests.iter().all(is_safe)
            && may_share(plan)
            && may_serve_subqueries(plan).ok()?;
        let exact = scan
            .filters
            .iter()
            .zip(told)
            .filter(|(_, own)| !tests.contains(own));
        let exact = exact.map(|(filter, _)| filter).collect();
        suits.then_some(Self {
            plan,
            scan,
            exact,
            tests,
            calls,
            rows,
            share_read,
        })
    }

    fn reads_as(&self, other: &Self) -> bool {
        let providers = [self, other].map(|own| source_as_provider(&own.scan.source));
        matches!(&providers, [Ok(own), Ok(others)] if Arc::ptr_eq(own, others))
            && spelt(&self.exact) == spelt(&other.exact)
    }

    fn filtered_calls(&self) -> impl Iterator<Item = Call> {
        self.calls.iter().cloned().map(|mut call| {
            let tests = self
                .tests
                .iter()
                .cloned()
                .chain(call.params.filter.take().map(|own| *own));
            call.params.filter = conjunction(tests).map(Box::new);
            let call = Expr::AggregateFunction(call);
            (spelt(&call), call)
        })
    }

    fn columns(&self) -> impl Iterator<Item = usize> {
        self.filtered_calls()
            .flat_map(|(_, call)| column_numbers(&call))
            .unique()
    }
}

/// An aggregate call, with its debug text from `spelt`.
type Call = (String, Expr);

/// The debug text of expressions. Unlike `==`, it tells apart timestamps that differ only in their
/// time zones.
fn spelt(exprs: &impl std::fmt::Debug) -> String {
    format!("{exprs:?}")
}

/// How many times cheaper one shared scan is than a scan for each total. The shared scan is priced
/// as reading the whole table, since it cannot prune by the filters that differ.
fn gain(totals: &[Total], context: &RewriteContext) -> f64 {
    let schema = totals[0].scan.source.schema();
    let weight = |at: usize| decoding_weight(schema.field(at).data_type());
    let scanning = |share: f64, columns: f64, tests: usize| {
        context
            .costs
            .filtered_scan(share * totals[0].rows, columns, tests)
    };
    let each = totals.iter().map(|own| {
        scanning(
            own.share_read,
            own.columns().map(weight).sum(),
            own.tests.len(),
        )
    });
    let columns = totals
        .iter()
        .flat_map(Total::columns)
        .unique()
        .map(weight)
        .sum();
    let tests = totals
        .iter()
        .map(|own| own.tests.len() * (1 + own.calls.len()))
        .sum();
    each.sum::<f64>() / scanning(1.0, columns, tests)
}

/// One grouping with all the aggregates of `totals`, and the list of its calls in output order.
fn merged(totals: &[Total]) -> Result<(LogicalPlan, Vec<Call>)> {
    let first = &totals[0];
    let read = totals
        .iter()
        .flat_map(Total::columns)
        .sorted()
        .dedup()
        .collect_vec();
    let is_common = |filter: &&Expr| {
        totals.iter().all(|own| {
            own.scan
                .filters
                .iter()
                .any(|other| spelt(other) == spelt(filter))
        })
    };
    let filters = first
        .scan
        .filters
        .iter()
        .filter(is_common)
        .cloned()
        .collect();
    let schema = first.scan.source.schema().project(&read)?;
    let schema = DFSchema::try_from_qualified_schema(first.scan.table_name.clone(), &schema)?;
    let mut plan = LogicalPlanBuilder::from(LogicalPlan::TableScan(TableScan {
        projection: Some(read.clone()),
        projected_schema: Arc::new(schema),
        filters,
        ..first.scan.clone()
    }));
    let columns = plan.schema().columns();
    let named = |expr: &Expr| {
        renumber(expr, |at| {
            Ok(Expr::Column(
                columns[read.partition_point(|&own| own < at)].clone(),
            ))
        })
    };
    let each: Option<Vec<_>> = totals
        .iter()
        .map(|own| conjunction(own.tests.clone()))
        .collect();
    if let Some(any) = each.and_then(|each| disjunction(each.into_iter().unique_by(spelt))) {
        plan = plan.filter(named(&any)?)?;
    }
    let calls = totals
        .iter()
        .flat_map(Total::filtered_calls)
        .unique()
        .collect_vec();
    let results = calls
        .iter()
        .enumerate()
        .map(|(at, (_, call))| Ok(named(call)?.alias(result(at).name)));
    let grouping = Aggregate::try_new(
        Arc::new(plan.build()?),
        Vec::new(),
        results.collect::<Result<_>>()?,
    )?;
    Ok((LogicalPlan::Aggregate(grouping), calls))
}

fn result(position: usize) -> Column {
    Column::new_unqualified(format!("__total_{position}"))
}
