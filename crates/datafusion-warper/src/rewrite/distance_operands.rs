//! Computes the operands of a distance in a join's condition below the join, once for each row. The
//! similarity join can then run the join, since its kernels take only plain columns.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Projection, build_join_schema};

use super::nearest::{is_distance, measures_distance};
use super::{RewriteContext, map_inputs, output_as};
use crate::bind::{MAX_DEPTH, may_fail};
use crate::estimate::Estimates;

pub(super) fn compute_operands(
    estimates: &Estimates,
    context: &mut RewriteContext,
) -> Result<Option<LogicalPlan>> {
    match context.options.join_type {
        true => Operands {
            estimates,
            context,
            made: 0,
        }
        .node(estimates.bound.root.plan, 0),
        false => Ok(None),
    }
}

struct Operands<'a, 'b> {
    estimates: &'a Estimates<'b>,
    context: &'a RewriteContext<'a>,
    made: usize,
}

impl Operands<'_, '_> {
    fn node(&mut self, plan: &LogicalPlan, depth: usize) -> Result<Option<LogicalPlan>> {
        let kept = &self.estimates.bound.kept;
        if depth > MAX_DEPTH
            || kept.keeps_order(plan)
            || matches!(plan, LogicalPlan::RecursiveQuery(_))
        {
            return Ok(None);
        }
        let below = map_inputs(plan, |input| self.node(input, depth + 1))?;
        match below.as_ref().unwrap_or(plan) {
            // A join with keys is left alone: it may compare far fewer pairs than its inputs have
            // rows.
            LogicalPlan::Join(join) if join.on.is_empty() && !join.null_aware => {
                Ok(self.join(join)?.or(below))
            }
            _ => Ok(below),
        }
    }

    fn join(&mut self, join: &Join) -> Result<Option<LogicalPlan>> {
        let Some(filter) = join.filter.as_ref().filter(|own| measures_distance(own)) else {
            return Ok(None);
        };
        let (inputs, mut computed) = ([&join.left, &join.right], [Vec::new(), Vec::new()]);
        let filter = filter.clone().transform_up(|part| {
            if !is_distance(&part) {
                return Ok(Transformed::no(part));
            }
            part.map_children(|operand| {
                let Some(side) = inputs
                    .iter()
                    .position(|input| self.may_compute(&operand, input))
                else {
                    return Ok(Transformed::no(operand));
                };
                self.made += 1;
                let column = Column::new_unqualified(format!("__operand_{}", self.made));
                computed[side].push(operand.alias(&column.name));
                Ok(Transformed::yes(Expr::Column(column)))
            })
        })?;
        if !filter.transformed {
            return Ok(None);
        }
        let columns =
            |of: &LogicalPlan| Vec::from_iter(of.schema().columns().into_iter().map(Expr::Column));
        let [left, right] = [0, 1].map(|at| {
            let all = [columns(inputs[at]), std::mem::take(&mut computed[at])].concat();
            Projection::try_new(all, Arc::clone(inputs[at]))
                .map(|own| Arc::new(LogicalPlan::Projection(own)))
        });
        let (left, right) = (left?, right?);
        let schema = Arc::new(build_join_schema(
            left.schema(),
            right.schema(),
            &join.join_type,
        )?);
        let new = Join {
            left,
            right,
            schema,
            filter: Some(filter.data),
            ..join.clone()
        };
        let outputs = join
            .schema
            .columns()
            .into_iter()
            .map(Expr::Column)
            .collect();
        output_as(outputs, Arc::new(LogicalPlan::Join(new)), &join.schema).map(Some)
    }

    /// Whether `operand` is worth computing on `input` and is safe there. It must be more than a
    /// column or a cast of one, read only columns of `input`, and fail on no row.
    fn may_compute(&self, operand: &Expr, input: &LogicalPlan) -> bool {
        let mut uncast = operand;
        while let Expr::Cast(cast) = uncast {
            uncast = &cast.expr;
        }
        let (columns, conditions) = (operand.column_refs(), self.context.conditions);
        !matches!(uncast, Expr::Column(_))
            && !columns.is_empty()
            && columns
                .iter()
                .all(|column| input.schema().has_column(column))
            && conditions.runs_alone(operand)
            && !may_fail(operand, &**input.schema(), conditions)
    }
}
