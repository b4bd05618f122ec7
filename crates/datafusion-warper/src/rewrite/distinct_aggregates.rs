//! Computes `DISTINCT` aggregates in two groupings. For
//! `SELECT k, count(DISTINCT x) ... GROUP BY k`, the first groups by `k, x` and the second by `k`.
//!
//! DataFusion keeps a set of values for each group, which is slow if there are many groups. It has
//! this rewrite only for one argument, and for few functions. Here several arguments become
//! grouping sets.

use std::sync::Arc;

use datafusion::common::{Column, Result, ScalarValue};
use datafusion::functions_aggregate::array_agg::ArrayAgg;
use datafusion::functions_aggregate::count::Count;
use datafusion::functions_aggregate::string_agg::StringAgg;
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, grouping_set, lit, when,
};
use warper_core::Source;

use super::measure::{Measure, Output, group_shape, is_exact_key};
use super::{RewriteContext, from_leaves_up, output_as};
use crate::bind::{Kind, Node};
use crate::cost::MIN_GAIN;
use crate::estimate::Estimates;
use crate::plan::{Change, ChangeKind, Product};

/// The most distinct arguments. Each one adds a column to the rows of every grouping set.
const MAX_ARGUMENTS: usize = 8;

pub(super) fn group_distinct_values(
    estimates: &Estimates,
    context: &mut RewriteContext,
) -> Result<Option<LogicalPlan>> {
    if !context.options.early_grouping {
        return Ok(None);
    }
    from_leaves_up(&estimates.bound.root, &mut |node, plan| {
        let LogicalPlan::Aggregate(grouping) = plan else {
            return Ok(None);
        };
        let Some(split) = Split::of(grouping) else {
            return Ok(None);
        };
        let gain = split.gain(node, estimates, context);
        let Some(gain) = gain.filter(|&gain| gain >= MIN_GAIN) else {
            return Ok(None);
        };
        context.changes.push(Change {
            kind: ChangeKind::Distinct,
            written: "sets of values for each group".into(),
            chosen: "a grouping by those values".into(),
            gain,
        });
        split.build().map(Some)
    })
}

/// The aggregates of a grouping, divided by how the second grouping computes them.
struct Split<'a> {
    grouping: &'a Aggregate,
    /// The arguments of the `DISTINCT` aggregates, without repeats.
    arguments: Vec<Expr>,
    /// The mergeable parts of the other aggregates.
    measures: Vec<Measure>,
    results: Vec<Aggregated>,
}

enum Aggregated {
    /// A `DISTINCT` call, and the position of its argument in `arguments`.
    Distinct(AggregateFunction, usize),
    Merged(Output),
}

impl<'a> Split<'a> {
    fn of(grouping: &'a Aggregate) -> Option<Self> {
        let is_exact = |key: &Expr| {
            !matches!(key, Expr::GroupingSet(_)) && is_exact_key(key, grouping.input.schema())
        };
        if grouping.group_expr.is_empty() || !grouping.group_expr.iter().all(is_exact) {
            return None;
        }
        let (mut arguments, mut measures, mut results) = (Vec::new(), Vec::new(), Vec::new());
        for aggregate in &grouping.aggr_expr {
            results.push(match distinct_call(aggregate) {
                Some((call, argument)) if is_exact(&argument) => {
                    let known = arguments.iter().position(|own| *own == argument);
                    let at = known.unwrap_or(arguments.len());
                    if known.is_none() {
                        arguments.push(argument);
                    }
                    Aggregated::Distinct(call, at)
                }
                _ => Aggregated::Merged(Output::in_place(
                    aggregate,
                    grouping.input.schema(),
                    &mut measures,
                )?),
            });
        }
        (1..=MAX_ARGUMENTS)
            .contains(&arguments.len())
            .then_some(Self {
                grouping,
                arguments,
                measures,
                results,
            })
    }

    /// How many times cheaper the two groupings are than the written one.
    fn gain(&self, node: &Node, estimates: &Estimates, context: &RewriteContext) -> Option<f64> {
        let Kind::Operator(inputs) = &node.kind else {
            return None;
        };
        let rows = estimates.rows(&inputs[0]).estimate?.rows;
        let groups = estimates.rows(node).estimate?;
        let groups = if groups.source == Source::Guess {
            groups.low
        } else {
            groups.rows
        };
        let keys = Vec::from_iter(self.grouping.group_expr.iter().chain(&self.arguments));
        let shape = group_shape(&self.measures, estimates.groups(&inputs[0], &keys)?.1);
        // For `count(DISTINCT integer)`, DataFusion keeps one set for all groups. That is as fast
        // as a grouping, so such a call adds no cost.
        let schema = self.grouping.input.schema();
        let sets = self.results.iter().filter(|result| {
            matches!(result, Aggregated::Distinct(call, at) if !(call.func.inner().is::<Count>()
                && self.arguments[*at].get_type(schema).is_ok_and(|own| own.is_integer())))
        });
        let (costs, arguments) = (context.costs, self.arguments.len() as f64);
        let written = costs.grouping(rows, groups, shape)
            + costs.value_sets(rows, groups) * sets.count() as f64;
        let values = rows * arguments;
        Some(
            written
                / (costs.grouping(values, values, shape) + costs.grouping(values, groups, shape)),
        )
    }

    fn build(&self) -> Result<LogicalPlan> {
        let Aggregate {
            input,
            group_expr,
            schema,
            ..
        } = self.grouping;
        let name = |kind: &str, at: usize| format!("__distinct_{kind}_{at}");
        let column = |kind, at| Expr::Column(Column::new_unqualified(name(kind, at)));
        let named = |kind, exprs: Vec<Expr>| {
            Vec::from_iter(
                exprs
                    .into_iter()
                    .enumerate()
                    .map(|(at, own)| own.unalias().alias(name(kind, at))),
            )
        };
        let keys = Vec::from_iter((0..group_expr.len()).map(|at| column("key", at)));
        let sets = (0..self.arguments.len()).map(|at| [&keys[..], &[column("value", at)]].concat());
        let mut sets = Vec::from_iter(sets);
        let parts = self.measures.iter().map(|own| own.of_input(input.schema()));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        let read = parts.iter().flat_map(Expr::column_refs).cloned();
        let read = itertools::Itertools::unique(read)
            .map(Expr::Column)
            .collect();
        let computed = [
            named("key", group_expr.clone()),
            named("value", self.arguments.clone()),
            read,
        ];
        let by = if sets.len() > 1 {
            vec![grouping_set(sets)]
        } else {
            sets.remove(0)
        };
        let values = LogicalPlanBuilder::from(Arc::clone(input)).project(computed.concat())?;
        let values = Aggregate::try_new(Arc::new(values.build()?), by, named("part", parts))?;

        let mut calls = Vec::new();
        for (at, measure) in self.measures.iter().enumerate() {
            let merged = measure.of_parts(column("part", at), &[], Product::Checked)?;
            calls.push(self.within_set(merged, 0, &values)?);
        }
        let merged = Vec::from_iter((0..calls.len()).map(|at| column("result", at)));
        for result in &self.results {
            if let Aggregated::Distinct(call, at) = result {
                let mut call = call.clone();
                let params = &mut call.params;
                (params.distinct, params.filter, params.args[0]) =
                    (false, None, column("value", *at));
                params
                    .order_by
                    .iter_mut()
                    .for_each(|key| key.expr = column("value", *at));
                calls.push(self.within_set(Expr::AggregateFunction(call), *at, &values)?);
            }
        }
        let values = Arc::new(LogicalPlan::Aggregate(values));
        let groups = Aggregate::try_new(values, keys.clone(), named("result", calls))?;
        let (mut outputs, mut next) = (keys, merged.len());
        for result in &self.results {
            outputs.push(match result {
                Aggregated::Merged(output) => output.finish(
                    &merged,
                    schema.field(outputs.len()).data_type(),
                    &*groups.schema,
                )?,
                Aggregated::Distinct(..) => {
                    next += 1;
                    column("result", next - 1)
                }
            });
        }
        output_as(outputs, Arc::new(LogicalPlan::Aggregate(groups)), schema)
    }

    /// Adds a `FILTER` to `call`, so that it sees only the rows of `values` that come from the
    /// grouping set of the argument at `position`.
    fn within_set(&self, mut call: Expr, position: usize, values: &Aggregate) -> Result<Expr> {
        let count = self.arguments.len();
        if let (Expr::AggregateFunction(call), 2..) = (&mut call, count) {
            // The grouping id has a bit set for each expression that the set lacks. The last
            // expression has the lowest bit.
            let lacking = ((1_u64 << count) - 1) ^ (1 << (count - 1 - position));
            let id = Expr::Column(Column::new_unqualified(Aggregate::INTERNAL_GROUPING_ID));
            let lacking = ScalarValue::from(lacking).cast_to(&id.get_type(&*values.schema)?)?;
            call.params.filter = Some(Box::new(id.eq(lit(lacking))));
        }
        Ok(call)
    }
}

/// If `aggregate` is a `DISTINCT` call that this rewrite supports, gives the call and the
/// expression to group by. A `FILTER` becomes a `CASE` in that expression.
fn distinct_call(aggregate: &Expr) -> Option<(AggregateFunction, Expr)> {
    let Expr::AggregateFunction(call) = aggregate.clone().unalias_nested().data else {
        return None;
    };
    let (function, params) = (call.func.inner(), &call.params);
    if !params.distinct {
        return None;
    }
    let (argument, rest) = params.args.split_first()?;
    let is_text = function.is::<StringAgg>() && rest.iter().all(|own| own.as_literal().is_some());
    let skips_nulls =
        is_text || rest.is_empty() && (function.is::<Count>() || function.is::<Sum>());
    let is_known = skips_nulls || function.is::<ArrayAgg>() && params.filter.is_none();
    if !is_known || params.order_by.iter().any(|key| key.expr != *argument) {
        return None;
    }
    let argument = match &params.filter {
        Some(filter) => when(Expr::clone(filter), argument.clone()).end().ok()?,
        None => argument.clone(),
    };
    Some((call, argument))
}
