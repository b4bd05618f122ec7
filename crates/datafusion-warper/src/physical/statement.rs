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
    /// Whether the logical plan is already not DataFusion's.
    pub rewritten: bool,
    /// Whether the order of the result's rows matters.
    pub sorted: bool,
    pub vectors: Arc<VectorModels>,
    pub run: Option<Arc<Run>>,
    /// For `EXPLAIN`, the result's rows and what there is to say of the whole plan.
    pub explain: Option<(RowEstimate, Vec<String>)>,
    /// Set if a cluster is to split the plan.
    pub split: Option<Split>,
    /// Set by the last rule if a join was thought to end before the first row, and may not.
    pub sends_rows_early: AtomicBool,
}

/// What Warper may choose.
#[derive(Clone, Copy, Default)]
pub(crate) struct Choices {
    pub side: bool,
    pub algorithm: bool,
    /// A similarity join reads no row that the nested loop would not, so it hides the same errors.
    pub similarity_join: bool,
    pub range_join: bool,
    pub windows: bool,
    pub batch_top_k: bool,
    /// Whether a top-k may read rows that the heap would prune, because none of them can fail.
    pub may_prune_less: bool,
    /// Whether estimates share the pool out. If not, a join spills only when the pool runs out.
    pub memory: bool,
    pub key_tests: KeyTests,
}

/// When scans may test rows against a join's keys.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum KeyTests {
    #[default]
    Never,
    /// Only for joins that have run before. The tests hide the counts below a join, which are all
    /// that can be learned of a table that may not be read.
    OnceCounted,
    Always,
}

#[derive(Clone, Copy)]
pub(crate) struct Memory {
    /// Whether the pool may refuse memory. A pool of the app's may not say when.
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

/// The node at the root of the statement's query, from the first rule to the last.
#[derive(Clone, Debug)]
pub(super) struct Root {
    pub statement: Arc<Statement>,
    pub positions: Arc<Positions>,
    /// Whether any join has another side or algorithm than DataFusion chose.
    pub chose: bool,
    /// Whether any has been replaced by an operator of ours.
    pub replaced: bool,
    /// What `EXPLAIN` says at the root, of nodes that have no annotation.
    pub reasons: Vec<String>,
}

impl Wrapper for Root {
    const NAME: &'static str = "WarperRootExec";
}

impl Wrapper for AnnotatedInput {
    const NAME: &'static str = "WarperInputExec";
}

/// Replaces the root node, given the query below it.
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
