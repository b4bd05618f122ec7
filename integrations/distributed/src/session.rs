use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::{SessionStateBuilder, TaskContext};
use datafusion_distributed::{
    DistributedExt, WorkerQueryContext, get_distributed_channel_resolver,
};
use datafusion_warper::{Warper, WarperCodec, WarperSessionExt, distance_functions};

use crate::cluster::Distributed;
use crate::liveness::Watching;
use crate::memory_scans::NarrowMemoryScans;
use crate::one_task::cap_tasks;
use crate::options::ClusterOptions;
use crate::query_threads::on_query_threads;

/// Turns Warper on for a coordinator.
pub trait CoordinatorExt {
    /// Call it last, after `with_distributed_planner`, and in place of `with_warper`.
    #[must_use]
    fn with_distributed_warper(self, warper: Warper) -> Self;
}

impl CoordinatorExt for SessionStateBuilder {
    fn with_distributed_warper(mut self, warper: Warper) -> Self {
        let options = ClusterOptions::of(self.config().get_or_insert_default().options());
        with_transport(self)
            .with_distributed_option_extension(options)
            .with_distributed_desired_task_count_handler(cap_tasks)
            .with_physical_optimizer_rule(Arc::new(NarrowMemoryScans))
            .with_warper_on(warper, Arc::new(Distributed))
    }
}

/// Turns Warper on for a worker.
pub trait WorkerExt {
    /// The builder of a session that can run Warper's plans. A worker keeps no state of Warper's.
    /// Its plans run on a second Tokio runtime, with as many threads as the server's.
    ///
    /// Codecs are identified by their position, so add the app's own to `builder` before this call,
    /// as on the coordinator. The same holds for its channel resolver.
    fn with_warper(self) -> Result<SessionStateBuilder>;
}

impl WorkerExt for WorkerQueryContext {
    fn with_warper(self) -> Result<SessionStateBuilder> {
        let mut builder = with_transport(self.builder)
            .with_distributed_worker_plan_rewrite_handler(on_query_threads)
            .with_distributed_option_extension_from_headers::<ClusterOptions>(&self.headers)?;
        // Put these first, so that an app's own function of the same name overrides them.
        let functions = builder.scalar_functions().get_or_insert_default();
        functions.splice(
            ..0,
            [distance_functions(), WarperCodec::functions()].concat(),
        );
        Ok(builder)
    }
}

fn with_transport(mut builder: SessionStateBuilder) -> SessionStateBuilder {
    let context = TaskContext::new(
        None,
        String::new(),
        builder.config().get_or_insert_default().clone(),
        Default::default(),
        Default::default(),
        Default::default(),
        Default::default(),
        Arc::clone(builder.runtime_env().get_or_insert_default()),
    );
    builder
        .with_distributed_channel_resolver(Watching(get_distributed_channel_resolver(&context)))
        .with_distributed_user_codec(WarperCodec::with_partitions_together())
}
