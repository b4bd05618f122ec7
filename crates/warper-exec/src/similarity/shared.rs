use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::lock::Mutex as AsyncMutex;
use futures::stream::{self, StreamExt};
use parking_lot::Mutex;

use crate::batches::Batches;

/// Lets a partition that has finished its own input take batches from the other partitions.
///
/// A row costs far more to match than to read, and a Parquet file of one row group is all in one
/// partition. Without this, one core would do the whole join.
#[derive(Default)]
pub struct SharedInput(Mutex<Round>);

/// One execution of the input.
#[derive(Default)]
struct Round {
    streams: Vec<Arc<AsyncMutex<Batches>>>,
    started: Vec<usize>,
}

impl SharedInput {
    pub fn execute(
        &self,
        input: &Arc<dyn ExecutionPlan>,
        partition: usize,
        context: &Arc<TaskContext>,
    ) -> Result<Batches> {
        let mut round = self.0.lock();
        let partitions = input.output_partitioning().partition_count();
        if round.streams.is_empty() || round.started.contains(&partition) {
            let open = |at| {
                Ok(Arc::new(AsyncMutex::new(
                    input.execute(at, Arc::clone(context))?.fuse().boxed(),
                )))
            };
            *round = Round {
                streams: (0..partitions).map(open).collect::<Result<_>>()?,
                started: Vec::new(),
            };
        }
        let mut streams = round.streams.clone();
        streams.rotate_left(partition);
        round.started.push(partition);
        if round.started.len() == partitions {
            // From here on the partitions alone hold the input, and dropping them cancels it.
            *round = Round::default();
        }
        let next = |shared: Arc<AsyncMutex<Batches>>| async move {
            let batch = shared.lock().await.next().await?;
            Some((batch, shared))
        };
        let each = move |shared| stream::unfold(shared, next);
        Ok(stream::iter(streams).flat_map(each).boxed())
    }
}
