use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::datasource::TableProvider;
use warper_core::{AdaptOptions, Estimator};

use super::Warper;
use crate::config::Config;
use crate::simulation::Decision;
use crate::state::StateStore;
use crate::tables::{TableHook, TableInfo};

/// Sets what all the sessions of one [`Warper`] share. [`WarperOptions`](crate::WarperOptions)
/// has the settings of one session.
#[derive(Default)]
#[must_use]
pub struct WarperBuilder(Config);

impl WarperBuilder {
    /// Whether to learn from the queries that run. On by default.
    pub fn learning(mut self, learning: bool) -> Self {
        self.0.learning = learning;
        self
    }

    /// Whether to read tables to sketch them and to count rows. On by default. Without,
    /// estimates come from the queries that have run.
    pub fn sketches(mut self, sketches: bool) -> Self {
        self.0.sketches = sketches;
        self
    }

    /// The most rows sampled from one table; 16,384 by default.
    pub fn sample_rows(mut self, rows: usize) -> Self {
        self.0.sketch.sample_rows = rows.max(1);
        self
    }

    /// No more tables are sketched once the sketches hold this many bytes; 512 MiB by default.
    pub fn max_sketch_bytes(mut self, bytes: usize) -> Self {
        self.0.max_sketch_bytes = bytes;
        self
    }

    /// Keeps up to this many bytes of decoded Parquet columns that queries use repeatedly. They
    /// count against no memory pool. The default is 0, which turns the cache off. There is no cache
    /// on DataFusion 55.
    pub fn cache_bytes(mut self, bytes: usize) -> Self {
        self.0.cache_bytes = bytes;
        self
    }

    /// Seeds samples and learning; 0 by default.
    pub fn seed(mut self, seed: u64) -> Self {
        (self.0.sketch.seed, self.0.adapt.seed) = (seed, seed);
        self
    }

    /// How the model adapts; [`AdaptOptions::light`] by default.
    ///
    /// # Panics
    ///
    /// If the options need the paper's GAN, and the `paper` feature is off. No model would adapt.
    pub fn adaptation(mut self, options: AdaptOptions) -> Self {
        #[cfg(feature = "paper")]
        let options = warper_paper::with_gan(options);
        if let Err(error) = options.check() {
            panic!("{error}");
        }
        self.0.adapt = options;
        self
    }

    /// The share of one core that background work may take on average; 0.1 by default.
    pub fn cpu_share(mut self, share: f64) -> Self {
        self.0.cpu_share = share;
        self
    }

    /// The stored bytes that background work may read in an hour; 64 GiB by default.
    pub fn read_bytes_per_hour(mut self, bytes: u64) -> Self {
        self.0.read_bytes_per_hour = bytes;
        self
    }

    /// A model of the app's own, which is asked before Warper's. It sees tables by their
    /// registered names, and columns by their positions. Where it has no answer, gives NaN or
    /// panics, the next source answers.
    pub fn estimator(mut self, estimator: Arc<dyn Estimator>) -> Self {
        Arc::make_mut(&mut self.0.models).estimator = Some(estimator);
        self
    }

    /// Lets one of the app's own immutable scalar functions run on samples and in the background.
    ///
    /// The function must not fail on any row of its tables. Warper's plans may call it on other
    /// rows than DataFusion's plan would, even where that plan could not take over after a failure.
    pub fn allow_function(mut self, name: impl Into<String>) -> Self {
        self.0.allowed_functions.insert(name.into());
        self
    }

    /// Tells Warper which table a provider reads, and which version of it, as a data lake's catalog
    /// knows. What is learned then carries over from provider to provider, and a commit counts as a
    /// change to the same table.
    ///
    /// `describe` must be quick. It is called when a query first uses a provider, and about once a
    /// second for a table's newest provider while that lives. It gives `None` for tables that it
    /// does not know. The name has its catalog and schema, even if the query left them out.
    pub fn table_info(
        mut self,
        describe: impl Fn(&TableReference, &Arc<dyn TableProvider>) -> Option<TableInfo>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.0.table_hook = TableHook(Some(Arc::new(describe)));
        self
    }

    /// Where to keep what is learned. State holds sampled rows and query literals, so it is as
    /// sensitive as the data. By default nothing is saved.
    pub fn state(mut self, store: StateStore) -> Self {
        self.0.store = Some(store);
        self
    }

    /// Makes the [`Warper`]. Its background thread starts with the first query that needs it.
    pub fn build(self) -> Warper {
        Warper::with_config(self.0)
    }
}

/// # For simulations and tests
///
/// An app needs none of these methods. See [`simulation`](crate::simulation).
impl WarperBuilder {
    /// Leaves background work to [`Warper::advance`], so that a test or a simulation decides when
    /// it happens.
    pub fn manual_clock(mut self) -> Self {
        self.0.manual_clock = true;
        self
    }

    /// A model that takes the place of [`Self::estimator`] in one decision, to study that
    /// decision alone.
    pub fn estimator_for(mut self, decision: Decision, estimator: Arc<dyn Estimator>) -> Self {
        let overrides = &mut Arc::make_mut(&mut self.0.models).overrides;
        overrides.retain(|(other, _)| *other != decision);
        overrides.push((decision, estimator));
        self
    }
}
