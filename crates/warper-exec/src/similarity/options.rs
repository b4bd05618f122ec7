use serde::{Deserialize, Serialize};
use warper_vector::Strategy;

/// How a [`SimilarityJoinExec`](crate::SimilarityJoinExec) runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SimilarityOptions {
    /// How it finds the pairs.
    pub strategy: Strategy,
    /// The bytes that the join may hold, over all its partitions.
    pub budget: usize,
}
