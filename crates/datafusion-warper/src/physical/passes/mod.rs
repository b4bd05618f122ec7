//! The passes of the last physical rule, `warper_finish`.
//!
//! Start with `finish` in this file, which calls them. Each pass is a file that can be read alone.
//!
//! | Pass | Effect |
//! | --- | --- |
//! | `share_memory` | gives each hash join a budget from a finite pool, and lets it spill |
//! | `key_filters`, beside this folder | passes joins' keys to the scans that they can shrink |
//! | `batch_top_k` | replaces a large top-k heap by a selection in batches |
//! | `sorted_window` | replaces a row-by-row window by one that works in batches |
//! | `range_join` | replaces a nested loop by a range join |
//! | `spread_probes` | spreads a probe side over idle partitions |
//! | `guards`, beside this folder | works around known faults of DataFusion's operators |
//! | `add_fallback` | adds the node that lets another plan take over |

mod add_fallback;
mod batch_top_k;
mod range_join;
mod share_memory;
mod sorted_window;
mod spread_probes;

use datafusion::common::Result;
use datafusion::physical_optimizer::PhysicalOptimizerContext;
use foldhash::HashMap;
use warper_exec::SpillOptions;

use self::add_fallback::add_fallback;
pub(crate) use self::batch_top_k::MIN_TOP_K;
use self::batch_top_k::batch_top_k;
use self::range_join::range_join;
use self::share_memory::{let_spill, share_memory};
use self::sorted_window::sorted_window;
use self::spread_probes::spread_probes;
use super::guards::{guard_finished, guard_reserve};
use super::key_filters::add_key_filters;
use super::order_use::OrderUse;
use super::positions::rewrite_by_position;
use super::statement::{Root, Statement, replace_root};
use crate::observe::Observer;
use crate::operator::{JoinView, Plan};
use crate::plan::{AnnotatedNode, Expected};

/// The state that the passes share while they finish one plan.
struct Finishing<'a> {
    statement: &'a Statement,
    context: &'a dyn PhysicalOptimizerContext,
    /// For each join and grouping, by position.
    annotations: Vec<Option<AnnotatedNode>>,
    order_use: OrderUse,
    /// The memory budget of each join that can spill, by position.
    shares: HashMap<usize, SpillOptions>,
    /// Whether an estimate has changed the plan.
    chose: bool,
    /// Whether one of Warper's operators has replaced one of DataFusion's.
    replaced: bool,
    /// The expected rows of each join's inputs and output, bottom-up.
    expected: Vec<[Expected; 3]>,
    /// Notes that `EXPLAIN` shows at the root, about nodes that have no annotation.
    reasons: Vec<String>,
    observer: Observer,
}

/// A pass gets a node, and its position if it is a join or a grouping.
type NodePass = fn(&mut Finishing, Plan, Option<usize>) -> Result<Plan>;

/// Each node goes through these in order, in one walk from the leaves up.
const NODE_PASSES: [NodePass; 7] = [
    batch_top_k,
    sorted_window,
    range_join,
    spread_probes,
    guard,
    let_spill,
    count_rows,
];

/// Runs all passes on `plan`. `root` is the `Root` node at the top of its query.
pub(super) fn finish(
    mut plan: Plan,
    root: &Root,
    context: &dyn PhysicalOptimizerContext,
) -> Result<Plan> {
    let statement = root.statement.as_ref();
    let observer = Observer::new(statement.explain.is_some(), statement.run.clone());
    let mut own = Finishing {
        statement,
        context,
        annotations: root.positions.annotations(&plan)?,
        order_use: OrderUse::new(&plan, statement.sorted)?,
        shares: HashMap::default(),
        chose: statement.rewritten || root.chose,
        replaced: root.replaced,
        expected: Vec::new(),
        reasons: root.reasons.clone(),
        observer: observer.across_processes(statement.split.is_some()),
    };
    let config = context.config_options();
    share_memory(&mut own, &plan)?;
    if let Some(filtered) = add_key_filters(&plan, statement, &mut own.annotations, config)? {
        (plan, own.chose) = (filtered, true);
    }
    plan = rewrite_by_position(plan, |node, position| {
        (NODE_PASSES.iter()).try_fold(node, |node, pass| pass(&mut own, node, position))
    })?;
    plan = replace_root(plan, |mut query| {
        if let Some(limit) = statement.memory.limit {
            query = guard_reserve(query, config.execution.sort_spill_reservation_bytes, limit)?;
        }
        add_fallback(&mut own, query)
    })?;
    match statement.explain.clone() {
        Some((rows, reasons)) => (own.observer).root(plan, rows, [reasons, own.reasons].concat()),
        None => Ok(plan),
    }
}

fn guard(own: &mut Finishing, node: Plan, position: Option<usize>) -> Result<Plan> {
    // Record the join's expected rows first, since a guard may wrap the join and hide it.
    if JoinView::of(node.as_ref()).is_some() {
        let annotation = position.and_then(|at| own.annotations[at].as_ref());
        own.expected.push(Expected::of_join(annotation));
    }
    guard_finished(node, own.statement.split.is_some())
}

fn count_rows(own: &mut Finishing, node: Plan, position: Option<usize>) -> Result<Plan> {
    let annotation = position.and_then(|at| own.annotations[at].as_ref());
    own.observer.node(node, annotation)
}
