use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::datasource::TableProvider;
use datafusion::execution::runtime_env::RuntimeEnv;

use super::Warper;
use crate::error::Result;
use crate::learn::Worker;
use crate::tables::Forgotten;

impl Warper {
    /// Forgets every table that is or was registered as `name`, in any schema. Their sampled rows
    /// and the queries on them leave memory and every stored snapshot before this returns.
    /// So do their cached columns. Says whether any such table was known.
    ///
    /// A table that is queried again is learned anew. If the store fails, the error is returned
    /// and Warper keeps trying.
    pub async fn forget(&self, name: &str) -> Result<bool> {
        if let Some(cache) = self.cache() {
            cache.forget_named(name, self.tables());
        }
        let named = Forgotten::new(name, []);
        let stored = self.quickly(move |worker| worker.knows_any(&named));
        let stored = stored.await;
        let tracked = self.tables().forget_named(name);
        self.quickly(Worker::erase).await??;
        Ok(stored? || tracked)
    }

    /// Has the background thread forget a table that a statement has dropped.
    pub(crate) fn table_dropped(
        &self,
        name: &TableReference,
        provider: &Arc<dyn TableProvider>,
        runtime: &RuntimeEnv,
    ) {
        if let Some(cache) = self.cache() {
            cache.forget_dropped(provider.as_ref(), self.tables());
        }
        self.tables().forget_dropped(provider, name, runtime);
        self.start();
        self.inbox().wake();
    }
}
