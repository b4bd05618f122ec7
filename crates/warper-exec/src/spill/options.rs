use serde::{Deserialize, Serialize};

/// How a [`SpillingJoinExec`](crate::SpillingJoinExec) uses memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SpillOptions {
    /// The bytes that the join may hold. Its partitions share them as they need. Once the join has
    /// spilled, it holds only a quarter of this. With `usize::MAX`, only the pool limits it.
    pub budget: usize,
    /// What the build side is expected to need, as [`build_bytes`](crate::build_bytes) gives it.
    /// It sizes the parts on disk.
    pub expected_bytes: Option<usize>,
    /// Go to disk without trying memory.
    pub start_on_disk: bool,
    /// Claim the hash join's orderings, and keep the probe side's order on disk too. That costs
    /// writing the output once.
    pub keep_order: bool,
}
