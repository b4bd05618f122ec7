//! Detects workers that have died or hang.
//!
//! A connection to a stopped worker or machine stays open and silent. So a process that waits for a
//! worker pings it, over the app's own kind of channel.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_distributed::{
    ChannelResolver, CoordinatorToWorkerMsg, ExecuteTaskRequest, GetWorkerInfoRequest,
    GetWorkerInfoResponse, SetPlanRequest, WorkerChannel, WorkerToCoordinatorMsg,
};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use tokio::time::sleep;
use tonic::codegen::http::HeaderMap;
use tonic::{Code, Status};
use url::Url;

use crate::options::ClusterOptions;

type Resolver = Arc<dyn ChannelResolver + Send + Sync>;

/// The text that marks a lost worker's error. Only an error's text is sure to survive being passed
/// between workers.
const LOST: &str = "the query has lost the worker at";

pub(crate) fn is_lost_worker(error: &DataFusionError) -> bool {
    error.to_string().contains(LOST)
}

/// Sleeps for `time` in several steps. A stall of this process's own threads then uses up only one
/// step, however long it lasts, and is not blamed on the worker.
async fn wait_in_steps(time: Duration) {
    const STEPS: u32 = 16;
    for _ in 0..STEPS {
        sleep(time / STEPS).await;
    }
}

/// Wraps another resolver, so that its channels notice a lost worker.
pub(crate) struct Watching(pub Resolver);

#[async_trait]
impl ChannelResolver for Watching {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>> {
        // Connecting can hang too, but the time-out is known only with the request.
        Ok(Box::new(Worker {
            resolver: Arc::clone(&self.0),
            url: url.clone(),
            patience: Duration::MAX,
        }))
    }
}

#[derive(Clone)]
struct Worker {
    resolver: Resolver,
    url: Url,
    patience: Duration,
}

impl Worker {
    fn for_task(&self, context: &TaskContext) -> Self {
        let patience =
            match ClusterOptions::of(context.session_config().options()).worker_timeout_ms {
                0 => Duration::MAX,
                millis => Duration::from_millis(millis),
            };
        Self {
            patience,
            ..self.clone()
        }
    }

    async fn channel(&self) -> Result<Box<dyn WorkerChannel>> {
        self.resolver.get_worker_client_for_url(&self.url).await
    }

    async fn answers(&self) -> bool {
        let ping = async {
            self.channel()
                .await?
                .get_worker_info(GetWorkerInfoRequest {})
                .await
        };
        let answer = tokio::select! {
            biased;
            answer = ping => answer,
            () = wait_in_steps(self.patience) => return false,
        };
        match answer {
            Ok(_) => true,
            // A ping carries none of the query's credentials, so a refusal also shows that the
            // worker is alive.
            Err(DataFusionError::External(error)) => {
                error.downcast_ref().is_some_and(|status: &Status| {
                    matches!(
                        status.code(),
                        Code::Unauthenticated | Code::PermissionDenied
                    )
                })
            }
            _ => false,
        }
    }

    /// The outcome of `work`, unless the worker stops answering first.
    async fn watch<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let silence = async {
            sleep(self.patience / 2).await;
            while self.answers().await {
                sleep(self.patience / 2).await;
            }
        };
        let cause = tokio::select! {
            biased;
            outcome = work => match outcome {
                Ok(value) => return Ok(value),
                Err(error) => error,
            },
            () = silence => return Err(self.lost("it does not answer")),
        };
        match is_lost_worker(&cause) || self.answers().await {
            true => Err(cause),
            false => Err(self.lost(&cause.to_string())),
        }
    }

    fn lost(&self, cause: &str) -> DataFusionError {
        let message = format!("{LOST} {}: {cause}", self.url);
        io::Error::new(io::ErrorKind::ConnectionAborted, message).into()
    }

    fn watched<T: Send + 'static>(
        &self,
        items: BoxStream<'static, Result<T>>,
    ) -> BoxStream<'static, Result<T>> {
        let next = |(worker, mut items): (Self, BoxStream<'static, Result<T>>)| async move {
            let item = worker.watch(items.try_next()).await?;
            Ok(item.map(|item| (item, (worker, items))))
        };
        stream::try_unfold((self.clone(), items), next)
            .fuse()
            .boxed()
    }
}

#[async_trait]
impl WorkerChannel for Worker {
    async fn coordinator_channel(
        &mut self,
        headers: HeaderMap,
        request: SetPlanRequest,
        messages: BoxStream<'static, CoordinatorToWorkerMsg>,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Result<BoxStream<'static, Result<WorkerToCoordinatorMsg>>> {
        let worker = self.for_task(context);
        let open = async {
            let mut channel = worker.channel().await?;
            channel
                .coordinator_channel(headers, request, messages, metrics, context)
                .await
        };
        Ok(worker.watched(worker.watch(open).await?))
    }

    async fn execute_task(
        &mut self,
        headers: HeaderMap,
        request: ExecuteTaskRequest,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Result<Vec<BoxStream<'static, Result<RecordBatch>>>> {
        let worker = self.for_task(context);
        let start = async {
            let mut channel = worker.channel().await?;
            channel
                .execute_task(headers, request, metrics, context)
                .await
        };
        let partitions = worker.watch(start).await?.into_iter();
        Ok(partitions.map(|batches| worker.watched(batches)).collect())
    }

    async fn get_worker_info(
        &mut self,
        request: GetWorkerInfoRequest,
    ) -> Result<GetWorkerInfoResponse> {
        self.channel().await?.get_worker_info(request).await
    }
}
