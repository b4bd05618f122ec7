//! Computes a sub-plan once if a query has it several times, as one does that uses a view or a
//! `WITH` table twice.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::LogicalPlan;
use itertools::Itertools;
use warper_core::RelationSet;

use super::{RewriteContext, map_inputs};
use crate::bind::{Kind, Node, relies_on_retry};
use crate::compat::{declared_cte, materialized, scanned_cte, skipped_rows};
use crate::cost::{MIN_GAIN, Size};
use crate::estimate::Estimates;
use crate::plan::{Change, ChangeKind, Retry, RowEstimate};

/// Sub-plans are compared pair by pair, so no more than this many are looked at.
const MAX_CANDIDATES: usize = 512;

/// A sub-plan, and its uses.
struct Repeat<'a> {
    plan: &'a LogicalPlan,
    rows: RowEstimate,
    /// For each use, the share of the work that is left if a join sends its keys into it.
    uses: Vec<f64>,
}

pub(super) fn share_subplans(
    estimates: &Estimates,
    context: &mut RewriteContext,
) -> Result<Option<LogicalPlan>> {
    let root = &estimates.bound.root;
    if !context.options.shared_subplans || !context.retry.is_possible() || !scans_twice(root.plan)?
    {
        return Ok(None);
    }
    // A shared sub-plan is computed whole, and so gives rows that pruning would have skipped.
    let streams = *context.retry != Retry::Always;
    if streams && relies_on_retry(root.plan, context.conditions) {
        return Ok(None);
    }
    let mut repeats = Vec::new();
    find(root, 1.0, estimates, &mut repeats);
    root.plan
        .apply(|node| node.apply_subqueries(|subquery| find_in_subquery(subquery, &mut repeats)))?;

    // A query that streams may be cut short, which saves a part of a join but none of a grouping.
    repeats.retain(|repeat| !streams || matches!(repeat.plan, LogicalPlan::Aggregate(_)));
    // A sub-plan of a shared one comes later, and so is declared around it.
    repeats.retain(|repeat| repeat.uses.len() > 1);
    repeats.sort_by_cached_key(|repeat| std::cmp::Reverse(nodes(repeat.plan)));
    let mut shared = None;
    for repeat in repeats {
        let Some(estimate) = repeat.rows.estimate.filter(|_| may_share(repeat.plan)) else {
            continue;
        };
        let (costs, size) = (context.costs, Size::new(estimate, repeat.rows.width));
        let once = costs.scan(repeat.rows.scans.rows);
        let gain = once * repeat.uses.iter().sum::<f64>() / (once + costs.buffer(size));
        if gain >= MIN_GAIN {
            shared = Some(share(shared.as_ref().unwrap_or(root.plan), repeat.plan)?);
            context.changes.push(Change {
                kind: ChangeKind::Sharing,
                written: format!(
                    "{} computations from {}",
                    repeat.uses.len(),
                    table_names(repeat.plan)?.iter().unique().format(", ")
                ),
                chosen: "one".into(),
                gain,
            });
        }
    }
    Ok(shared)
}

/// Looks into the first use of each sub-plan only. `passing` is the share of the node's rows that
/// the joins above it keep.
fn find<'a>(node: &Node<'a>, passing: f64, estimates: &Estimates, repeats: &mut Vec<Repeat<'a>>) {
    let is_costly = match &node.kind {
        Kind::Region(bound) => bound.derived.len() > 1,
        _ => matches!(
            node.plan,
            LogicalPlan::Aggregate(_) | LogicalPlan::Join(_) | LogicalPlan::Window(_)
        ),
    };
    if is_costly {
        if let Some(repeat) = repeats
            .iter_mut()
            .find(|repeat| is_same(repeat.plan, node.plan))
        {
            return repeat.uses.push(passing);
        }
        let (plan, rows, uses) = (node.plan, estimates.rows(node), vec![passing]);
        repeats.extend((repeats.len() < MAX_CANDIDATES).then_some(Repeat { plan, rows, uses }));
    }
    match (&node.kind, estimates.region(node.plan)) {
        (Kind::Region(bound), Some(region)) => {
            let leaves = bound.derived.iter().enumerate();
            for (at, leaf) in
                leaves.filter_map(|(at, leaf)| Some((RelationSet::of(at), leaf.as_ref()?)))
            {
                // Keys from another use of the same sub-plan come too late for that use.
                let keys = region.key_match(at, bound.base - at);
                find(leaf, keys.matched.unwrap_or(1.0), estimates, repeats);
            }
        }
        (Kind::Operator(inputs), _) => {
            let stops_keys = matches!(node.plan, LogicalPlan::Window(_) | LogicalPlan::Limit(_));
            let passing = if stops_keys { 1.0 } else { passing };
            inputs
                .iter()
                .for_each(|input| find(input, passing, estimates, repeats));
        }
        _ => {}
    }
}

fn find_in_subquery(subquery: &LogicalPlan, repeats: &mut [Repeat]) -> Result<TreeNodeRecursion> {
    subquery.apply_with_subqueries(|node| {
        Ok(
            match repeats.iter_mut().find(|repeat| is_same(repeat.plan, node)) {
                Some(repeat) => {
                    repeat.uses.push(1.0);
                    TreeNodeRecursion::Jump
                }
                None => TreeNodeRecursion::Continue,
            },
        )
    })
}

/// `query`, reading each of its copies of `body` from one buffer.
fn share(query: &LogicalPlan, body: &LogicalPlan) -> Result<LogicalPlan> {
    let has_subquery =
        query.apply_subqueries(|_| Ok(TreeNodeRecursion::Stop))? == TreeNodeRecursion::Stop;
    // These stay on top, where DataFusion looks for the sink and for the order of the result.
    if let (
        LogicalPlan::Dml(_)
        | LogicalPlan::Copy(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Projection(_),
        false,
    ) = (query, has_subquery)
    {
        let shared = map_inputs(query, |input| share(input, body).map(Some))?;
        return Ok(shared.unwrap_or_else(|| query.clone()));
    }
    materialized(body, |scan| {
        let uses = query.clone().transform_down_with_subqueries(|node| {
            Ok(match is_same(&node, body) {
                true => Transformed::yes(scan.clone()),
                false if matches!(node, LogicalPlan::RecursiveQuery(_)) => {
                    Transformed::new(node, false, TreeNodeRecursion::Jump)
                }
                false => Transformed::no(node),
            })
        });
        Ok(uses?.data)
    })
}

fn is_same(a: &LogicalPlan, b: &LogicalPlan) -> bool {
    a == b && matches!((sources(a), sources(b)), (Ok(a), Ok(b)) if a == b)
}

/// What equality of plans leaves out: each scan's provider, and the rows that it skips.
fn sources(plan: &LogicalPlan) -> Result<Vec<(usize, Option<usize>)>> {
    let mut sources = Vec::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            sources.push((
                Arc::as_ptr(&source_as_provider(&scan.source)?).addr(),
                skipped_rows(scan),
            ));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(sources)
}

/// Whether `plan` gives the same rows wherever it stands.
fn may_share(plan: &LogicalPlan) -> bool {
    let found = plan.apply_with_subqueries(|node| {
        let is_bound = declared_cte(node).or(scanned_cte(node)).is_some()
            || matches!(node, LogicalPlan::RecursiveQuery(_));
        let varies = node
            .expressions()
            .iter()
            .any(|expr| expr.is_volatile() || expr.contains_outer());
        Ok(if is_bound || varies {
            TreeNodeRecursion::Stop
        } else {
            TreeNodeRecursion::Continue
        })
    });
    matches!(found, Ok(TreeNodeRecursion::Continue))
}

fn table_names(plan: &LogicalPlan) -> Result<Vec<String>> {
    let mut names = Vec::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            names.push(scan.table_name.table().to_owned());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(names)
}

fn scans_twice(plan: &LogicalPlan) -> Result<bool> {
    Ok(!table_names(plan)?.iter().all_unique())
}

fn nodes(plan: &LogicalPlan) -> usize {
    let mut count = 0;
    let counted = plan.apply_with_subqueries(|_| {
        count += 1;
        Ok(TreeNodeRecursion::Continue)
    });
    counted.map_or(0, |_| count)
}
