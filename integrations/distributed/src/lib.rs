//! Warper on a [datafusion-distributed](datafusion_distributed) cluster.
//!
//! The coordinator calls [`with_distributed_warper`](CoordinatorExt::with_distributed_warper) last
//! on its session builder, and each worker calls [`with_warper`](WorkerExt::with_warper) first.
//! Start with `session`, which installs the other modules.
//!
//! | Module | Job |
//! | --- | --- |
//! | `options` | settings for what the coordinator cannot find out about its cluster |
//! | `liveness` | ends a query whose worker has died or hangs |
//! | `query_threads` | keeps a busy worker from seeming to hang |
//! | `one_task` | finds the nodes that give correct results only in a single task |
//! | `memory_scans` | keeps unused columns of tables in memory out of plans |
//! | `cluster` | tells Warper the cluster's size, and its workers' metrics |
//! | `session` | installs all of it |

mod cluster;
mod liveness;
mod memory_scans;
mod one_task;
mod options;
mod query_threads;
mod session;

pub use cluster::distributed_part;
pub use options::ClusterOptions;
pub use session::{CoordinatorExt, WorkerExt};
