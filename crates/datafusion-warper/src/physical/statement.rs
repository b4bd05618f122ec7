use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use warper_vector::VectorModels;

use super::Split;
use super::positions::Positions;
use crate::cost::CostModel;
use crate::fallback::Fallback;
use crate::observe::Run;
use crate::operator::{Plan, Wrapper};
use crate::plan::{AnnotatedInput, Retry, RowEstimate};

/// What the rules know of the statement that is being planned.
pub(crate) struct Statement {
    pub choices: Choices,
    pub costs: CostModel,
    pub memory: Memory,
    pub retry: Retry,
    pub fallback: Option<Arc<Fallback>>,
    /// Whether a rewrite has changed the logical plan.
    pub rewritten: bool,
    /// Whether the order of the result's rows matters.
    pub sorted: bool,
    pub vectors: Arc<VectorModels>,
    pub run: Option<Arc<Run>>,
    /// Set for `EXPLAIN`: the estimate of the result, and the notes about the whole plan.
    pub explain: Option<(RowEstimate, Vec<String>)>,
    /// Set if a cluster is to split the plan.
    pub split: Option<Split>,
    /// Set by the last rule if the planner assumed that all joins end before the first row is sent,
    /// but the physical plan does not ensure that. The planner may then plan again.
    pub sends_rows_early: AtomicBool,
}

/// The decisions that Warper is allowed to make for this statement.
#[derive(Clone, Copy, Default)]
pub(crate) struct Choices {
    pub side: bool,
    pub algorithm: bool,
    /// Whether a similarity join may be used. It reads only rows that the nested loop would read,
    /// so it meets no new errors.
    pub similarity_join: bool,
    pub range_join: bool,
    pub windows: bool,
    pub batch_top_k: bool,
    /// Whether a batch top-k may read rows that DataFusion's heap would prune. That is safe if no
    /// expression can fail.
    pub may_prune_less: bool,
    /// Whether the pool is divided among the joins by their estimates. If not, a join spills only
    /// when the pool runs out.
    pub memory: bool,
    pub key_tests: KeyTests,
}

/// When key filters may be used, by which scans test their rows against a join's keys.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum KeyTests {
    #[default]
    Never,
    /// Only for joins whose output has been counted in an earlier run. A key filter distorts the
    /// counts below its join, and those counts are the only way to learn about a table that Warper
    /// may not scan.
    OnceCounted,
    Always,
}

#[derive(Clone, Copy)]
pub(crate) struct Memory {
    /// Whether the pool may refuse memory. An app's own pool may do so without stating a `limit`.
    pub is_limited: bool,
    pub limit: Option<usize>,
    /// Whether hash joins can and may go to disk.
    pub spills: bool,
}

impl fmt::Debug for Statement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Statement")
    }
}

/// A node at the root of the statement's query. It carries Warper's state from the first physical
/// rule to the last.
#[derive(Clone, Debug)]
pub(super) struct Root {
    pub statement: Arc<Statement>,
    pub positions: Arc<Positions>,
    /// Whether any join has another side or algorithm than DataFusion chose.
    pub chose: bool,
    /// Whether any of DataFusion's operators has been replaced by one of Warper's.
    pub replaced: bool,
    /// Notes that `EXPLAIN` shows at the root, about nodes that have no annotation.
    pub reasons: Vec<String>,
}

impl Wrapper for Root {
    const NAME: &'static str = "WarperRootExec";
}

impl Wrapper for AnnotatedInput {
    const NAME: &'static str = "WarperInputExec";
}

/// Replaces the `Root` node in `plan` by the result of `replace`, which gets the query below that
/// node.
pub(super) fn replace_root(plan: Plan, replace: impl FnOnce(Plan) -> Result<Plan>) -> Result<Plan> {
    let mut replace = Some(replace);
    let replaced = plan.transform_down(|node| {
        match Root::of(node.as_ref()).and_then(|root| Some((root, replace.take()?))) {
            Some((root, replace)) => {
                let new = replace(Arc::clone(&root.input))?;
                Ok(Transformed::new(new, true, TreeNodeRecursion::Jump))
            }
            None => Ok(Transformed::no(node)),
        }
    });
    Ok(replaced?.data)
}
