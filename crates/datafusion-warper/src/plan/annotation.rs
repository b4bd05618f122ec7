use std::sync::Arc;

use super::RowEstimate;

/// A join or a grouping, with what is known of its output and inputs.
#[derive(Clone, Debug)]
pub(crate) struct AnnotatedNode {
    pub output: RowEstimate,
    pub inputs: Vec<RowEstimate>,
    /// Whether the join must run as DataFusion would run it.
    pub kept: bool,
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

/// A change of join order.
#[derive(Clone, Debug)]
pub(crate) struct Reordering {
    pub written: String,
    pub chosen: String,
    /// The written order's estimated cost, over the chosen one's.
    pub gain: f64,
}
