use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result};
use futures::future::{BoxFuture, FutureExt, Shared, TryFutureExt};
use futures::stream::{self, BoxStream, StreamExt};

pub type Batches = BoxStream<'static, Result<RecordBatch>>;

pub fn replay(batches: Vec<RecordBatch>) -> Batches {
    stream::iter(batches).map(Ok).boxed()
}

type SharedResult<T> = Shared<BoxFuture<'static, Result<T, Arc<DataFusionError>>>>;

/// The build side of a join, which the first partition to execute starts and all of them await.
pub struct Broadcast<T>(OnceLock<SharedResult<T>>);

impl<T: Clone + Send + Sync + 'static> Broadcast<T> {
    pub fn new() -> Self {
        Self(OnceLock::new())
    }

    pub fn get_or_start<F>(&self, build: impl FnOnce() -> F) -> BoxFuture<'static, Result<T>>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let shared = self
            .0
            .get_or_init(|| build().map_err(Arc::new).boxed().shared());
        shared.clone().map_err(DataFusionError::Shared).boxed()
    }
}
