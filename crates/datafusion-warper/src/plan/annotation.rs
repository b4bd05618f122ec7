use std::sync::Arc;

use super::RowEstimate;

/// A join or a grouping, with the estimates of its output and of its inputs.
#[derive(Clone, Debug)]
pub(crate) struct AnnotatedNode {
    pub output: RowEstimate,
    pub inputs: Vec<RowEstimate>,
    /// Whether the join must keep the build side and the algorithm that DataFusion chose.
    pub kept: bool,
    /// The ids of the key filters that the join sends to the scans below it.
    pub sent_keys: Vec<u64>,
    /// Why the join runs as it does. Only `EXPLAIN` fills it.
    pub reasons: Vec<String>,
}

impl AnnotatedNode {
    pub fn estimates(&self) -> impl Iterator<Item = &RowEstimate> {
        self.inputs.iter().chain([&self.output])
    }

    pub fn estimates_mut(&mut self) -> impl Iterator<Item = &mut RowEstimate> {
        self.inputs.iter_mut().chain([&mut self.output])
    }
}

/// One input of an annotated node.
#[derive(Clone, Debug)]
pub(crate) struct AnnotatedInput {
    pub node: Arc<AnnotatedNode>,
    pub position: usize,
}

/// A change that a rewrite made to the plan, as `EXPLAIN` and the log describe it.
#[derive(Clone, Debug)]
pub(crate) struct Change {
    pub kind: ChangeKind,
    pub written: String,
    pub chosen: String,
    /// The estimated cost of the written plan, divided by that of the chosen plan. It is 1 for a
    /// change that is never worse, and so is not priced.
    pub gain: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ChangeKind {
    Order,
    Grouping,
    Sharing,
    InnerJoins,
    Distinct,
    Rollup,
    SortKeys,
}

impl ChangeKind {
    /// The name of this change in `EXPLAIN`, and its name in the log.
    pub fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Order => ("order", "reordered"),
            Self::Grouping => ("grouping", "grouped early"),
            Self::Sharing => ("shared", "shared a sub-plan"),
            Self::InnerJoins => ("outer joins", "made outer joins inner"),
            Self::Distinct => ("distinct", "grouped distinct values"),
            Self::Rollup => ("rollup", "rolled groups up"),
            Self::SortKeys => ("sort keys", "sorted by the items of a key"),
        }
    }
}
