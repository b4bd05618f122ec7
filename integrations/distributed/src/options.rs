use datafusion::common::config::{ConfigExtension, ConfigOptions};
use datafusion::common::extensions_options;

extensions_options! {
    /// The coordinator's settings, which `SET warper_cluster.name = value` changes.
    pub struct ClusterOptions {
        /// What one worker can receive. The default is 10 Gbit/s.
        pub network_bytes_per_second: u64, default = 1_250_000_000
        /// The limit of a worker's memory pool. With 0, the coordinator's pool stands for it.
        pub worker_memory_bytes: usize, default = 0
        /// A worker that leaves a ping unanswered for this long fails the query. With 0, none does.
        pub worker_timeout_ms: u64, default = 60_000
    }
}

impl ConfigExtension for ClusterOptions {
    const PREFIX: &'static str = "warper_cluster";
}

impl ClusterOptions {
    pub(crate) fn of(config: &ConfigOptions) -> Self {
        config.extensions.get().cloned().unwrap_or_default()
    }
}
