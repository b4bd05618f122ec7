//! What each physical operator does with its rows. An operator that is not named here is assumed to
//! change its rows, and to stream them.

use datafusion::physical_plan::aggregates::{AggregateExec, AggregateOutputMode};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// Outputs each input row once, unchanged.
    Passes,
    /// Like `Passes`, but merges all input partitions into one.
    Gathers,
    /// Like `Passes`, but may move a row to any output partition.
    Shuffles,
    /// Like `Passes`, but changes the order.
    Sorts,
    Groups,
    /// Keeps the first rows in some order, as a top-k does.
    Selects,
    HashJoins,
    /// Outputs the rows of the input at this index. The other inputs only compute values that this
    /// input reads.
    Serves(usize),
    Other,
}

impl Role {
    pub fn of(node: &dyn ExecutionPlan) -> Self {
        match node.name() {
            "BufferExec"
            | "CooperativeExec"
            | "InterleaveExec"
            | "KeyOrderExec"
            | "LimitBarrierExec"
            | "SortPreservingMergeExec"
            | "TrimBuffersExec"
            | "UnionExec"
            | "UnorderedExec" => Self::Passes,
            "CoalescePartitionsExec" => Self::Gathers,
            "RepartitionExec" => Self::Shuffles,
            "SortExec" => Self::Sorts,
            "AggregateExec" => Self::Groups,
            "BatchTopKExec" => Self::Selects,
            "HashJoinExec" => Self::HashJoins,
            "ScalarSubqueryExec" => Self::Serves(0),
            "MaterializedCteExec" => Self::Serves(1),
            _ => Self::Other,
        }
    }
}

/// Whether the node gives each row of its inputs once, as it is.
pub(crate) fn passes_rows(node: &dyn ExecutionPlan) -> bool {
    use Role::{Gathers, Passes, Shuffles, Sorts};
    matches!(Role::of(node), Passes | Gathers | Shuffles | Sorts) && node.fetch().is_none()
}

/// Whether the node itself still holds memory after its streams are dropped, as a join holds its
/// hash table.
pub(crate) fn keeps_memory(node: &dyn ExecutionPlan) -> bool {
    node.children().len() > 1 || Role::of(node) == Role::Shuffles
}

/// Whether each partition reads all of its input before it gives a row.
pub(crate) fn reads_all_first(node: &dyn ExecutionPlan) -> bool {
    if let Some(sort) = node.downcast_ref::<SortExec>() {
        // A sort streams an input that is sorted already, and a top-k stops early on a partly
        // sorted input.
        let input = sort.input().equivalence_properties();
        let is_partly_sorted = input.ordering_satisfy([sort.expr().first().clone()]);
        return matches!(is_partly_sorted, Ok(false));
    }
    if let Some(stage) = node.downcast_ref::<AggregateExec>() {
        return stage.mode().output_mode() == AggregateOutputMode::Final
            && node.maintains_input_order() == [false]
            && stage.limit_options().is_none();
    }
    Role::of(node) == Role::Selects
}

/// Whether the node adds the columns of window functions to the rows of its input.
pub(crate) fn is_window(node: &dyn ExecutionPlan) -> bool {
    node.is::<BoundedWindowAggExec>() || node.is::<WindowAggExec>()
}
