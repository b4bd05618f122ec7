//! Computes each set of a `ROLLUP`, a `CUBE` or `GROUPING SETS` from the groups of a finer one.
//! DataFusion groups every row once for each set.

use std::sync::Arc;

use datafusion::common::{Column, Result, ScalarValue};
use datafusion::logical_expr::{Aggregate, Expr, GroupingSet, LogicalPlan, Projection, Union, lit};
use itertools::Itertools;

use super::measure::{Measure, Output, group_shape, is_exact_key};
use super::{RewriteContext, from_leaves_up, output_as};
use crate::bind::{Kind, Node};
use crate::compat::materialized;
use crate::cost::{CostModel, MIN_GAIN, Size};
use crate::estimate::Estimates;
use crate::plan::{Change, ChangeKind, Product};

/// The most grouping sets. Each becomes a grouping of its own, and may nest the plan one level
/// deeper.
const MAX_SETS: usize = 32;

pub(super) fn roll_up(
    estimates: &Estimates,
    context: &mut RewriteContext,
) -> Result<Option<LogicalPlan>> {
    // The groups of a finer set become a shared sub-plan, so sharing must be allowed too.
    if !(context.options.early_grouping
        && context.options.shared_subplans
        && context.retry.is_possible())
    {
        return Ok(None);
    }
    from_leaves_up(&estimates.bound.root, &mut |node, plan| {
        let (LogicalPlan::Aggregate(grouping), Kind::Operator(inputs)) = (plan, &node.kind) else {
            return Ok(None);
        };
        let Some(rollup) = Rollup::of(grouping, &inputs[0], estimates) else {
            return Ok(None);
        };
        let gain = rollup.gain(context.costs);
        if gain < MIN_GAIN {
            return Ok(None);
        }
        context.changes.push(Change {
            kind: ChangeKind::Rollup,
            written: format!("{} groupings of all rows", rollup.sets().count()),
            chosen: "each from a finer one".into(),
            gain,
        });
        rollup.build(&mut Vec::new()).map(Some)
    })
}

struct Rollup<'a> {
    grouping: &'a Aggregate,
    keys: Vec<&'a Expr>,
    measures: Vec<Measure>,
    outputs: Vec<Output>,
    rows: f64,
    /// The groupings to compute. The first has all keys. Every other level comes after its parent,
    /// from whose groups it is computed.
    levels: Vec<Level>,
}

struct Level {
    /// The level's keys, as ascending positions in `Rollup::keys`.
    keys: Vec<usize>,
    groups: f64,
    key_width: f64,
    parent: Option<usize>,
    /// Whether this is one of the query's sets. The first level is computed even if it is not.
    is_asked_for: bool,
}

impl<'a> Rollup<'a> {
    fn of(grouping: &'a Aggregate, input: &Node, estimates: &Estimates) -> Option<Self> {
        let [Expr::GroupingSet(written)] = &grouping.group_expr[..] else {
            return None;
        };
        let (keys, schema) = (written.distinct_expr(), grouping.input.schema());
        let sets: Vec<Vec<&Expr>> = match written {
            GroupingSet::GroupingSets(sets) => sets.iter().map(Vec::from_iter).collect(),
            GroupingSet::Rollup(all) => (0..=all.len())
                .map(|end| all[..end].iter().collect())
                .collect(),
            GroupingSet::Cube(all) => all.iter().powerset().take(MAX_SETS + 1).collect(),
        };
        let is_exact = |key: &&Expr| is_exact_key(key, schema);
        let positions =
            |set: &Vec<&Expr>| keys.iter().positions(|key| set.contains(key)).collect_vec();
        let sets = sets.iter().map(positions).collect_vec();
        // Repeated sets are left to DataFusion, whose grouping id also says which copy a row is
        // from.
        if sets.len() > MAX_SETS
            || !(1..64).contains(&keys.len())
            || !sets.iter().all_unique()
            || !keys.iter().all(is_exact)
        {
            return None;
        }
        let mut measures = Vec::new();
        let outputs = grouping
            .aggr_expr
            .iter()
            .map(|own| Output::in_place(own, schema, &mut measures));
        let outputs = outputs.collect::<Option<_>>()?;

        let all = [(0..keys.len()).collect_vec()]
            .into_iter()
            .chain(sets.clone())
            .unique();
        let mut levels: Vec<Level> = Vec::new();
        for own in all.sorted_by_key(|set| std::cmp::Reverse(set.len())) {
            let (groups, key_width) =
                estimates.groups(input, &own.iter().map(|&at| keys[at]).collect_vec())?;
            let finer = levels
                .iter()
                .enumerate()
                .filter(|(_, finer)| own.iter().all(|key| finer.keys.contains(key)));
            let parent = finer
                .rev()
                .min_by(|a, b| a.1.groups.total_cmp(&b.1.groups))
                .map(|(at, _)| at);
            levels.push(Level {
                is_asked_for: sets.contains(&own),
                keys: own,
                groups,
                key_width,
                parent,
            });
        }
        let rows = estimates.rows(input).estimate?.rows;
        Some(Self {
            grouping,
            keys,
            measures,
            outputs,
            rows,
            levels,
        })
    }

    fn sets(&self) -> impl Iterator<Item = &Level> {
        self.levels.iter().filter(|level| level.is_asked_for)
    }

    fn is_parent(&self, level: usize) -> bool {
        self.levels.iter().any(|other| other.parent == Some(level))
    }

    fn gain(&self, costs: CostModel) -> f64 {
        let shape = |level: &Level| group_shape(&self.measures, level.key_width);
        let (sets, groups) = (
            self.sets().count() as f64,
            self.sets().map(|level| level.groups).sum(),
        );
        let written = costs.grouping(sets * self.rows, groups, shape(&self.levels[0]));
        let each = self.levels.iter().enumerate().map(|(at, level)| {
            let rows = level
                .parent
                .map_or(self.rows, |parent| self.levels[parent].groups);
            let held = Size::exact(
                level.groups * f64::from(self.is_parent(at)),
                level.key_width,
            );
            costs.grouping(rows, level.groups, shape(level)) + costs.buffer(held)
        });
        written / each.sum::<f64>()
    }

    /// Plans the remaining levels, and gives the union of all sets. `plans` holds the plans of the
    /// levels that are done.
    fn build(&self, plans: &mut Vec<Arc<LogicalPlan>>) -> Result<LogicalPlan> {
        let Some(level) = self.levels.get(plans.len()) else {
            return self.union(plans);
        };
        let (keys, parts, input) = match level.parent {
            None => {
                let keys = self
                    .keys
                    .iter()
                    .enumerate()
                    .map(|(at, &key)| key.clone().unalias().alias(name("key", at)));
                let parts = self
                    .measures
                    .iter()
                    .map(|own| own.of_input(self.grouping.input.schema()));
                (
                    keys.collect(),
                    parts.collect::<Result<Vec<_>>>()?,
                    &self.grouping.input,
                )
            }
            Some(parent) => {
                let parts = self.measures.iter().enumerate();
                let parts =
                    parts.map(|(at, own)| own.of_parts(column("part", at), &[], Product::Checked));
                (
                    level.keys.iter().map(|&at| column("key", at)).collect_vec(),
                    parts.collect::<Result<_>>()?,
                    &plans[parent],
                )
            }
        };
        let mut parts = parts
            .into_iter()
            .enumerate()
            .map(|(at, own)| own.alias(name("part", at)))
            .collect_vec();
        // A grouping needs a key or an aggregate.
        if keys.is_empty() && parts.is_empty() {
            parts.push(Measure::rows().of_input(input.schema())?);
        }
        let groups = LogicalPlan::Aggregate(Aggregate::try_new(Arc::clone(input), keys, parts)?);
        let is_shared = self.is_parent(plans.len());
        let mut rest = |groups| {
            plans.push(Arc::new(groups));
            self.build(plans)
        };
        match is_shared {
            true => materialized(&groups, rest),
            false => rest(groups),
        }
    }

    fn union(&self, plans: &[Arc<LogicalPlan>]) -> Result<LogicalPlan> {
        let (schema, count) = (&self.grouping.schema, self.keys.len());
        let parts = (0..self.measures.len())
            .map(|at| column("part", at))
            .collect_vec();
        let mut branches = Vec::new();
        for (level, plan) in self
            .levels
            .iter()
            .zip(plans)
            .filter(|(level, _)| level.is_asked_for)
        {
            let (mut exprs, mut id) = (Vec::new(), 0_u64);
            for at in 0..count {
                let has_key = level.keys.contains(&at);
                id = id << 1 | u64::from(!has_key);
                exprs.push(match has_key {
                    true => column("key", at),
                    false => lit(ScalarValue::try_from(schema.field(at).data_type())?),
                });
            }
            exprs.push(lit(
                ScalarValue::from(id).cast_to(schema.field(count).data_type())?
            ));
            for output in &self.outputs {
                exprs.push(output.finish(
                    &parts,
                    schema.field(exprs.len()).data_type(),
                    &**plan.schema(),
                )?);
            }
            let exprs = exprs
                .into_iter()
                .enumerate()
                .map(|(at, own)| own.alias(name("result", at)));
            branches.push(Arc::new(LogicalPlan::Projection(Projection::try_new(
                exprs.collect(),
                Arc::clone(plan),
            )?)));
        }
        let all = match &branches[..] {
            [only] => Arc::clone(only),
            _ => Arc::new(LogicalPlan::Union(Union::try_new(branches)?)),
        };
        output_as(
            (0..schema.fields().len())
                .map(|at| column("result", at))
                .collect(),
            all,
            schema,
        )
    }
}

fn name(kind: &str, position: usize) -> String {
    format!("__rollup_{kind}_{position}")
}

fn column(kind: &str, position: usize) -> Expr {
    Expr::Column(Column::new_unqualified(name(kind, position)))
}
