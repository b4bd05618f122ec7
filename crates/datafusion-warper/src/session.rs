use std::any::Any;
use std::sync::Arc;

use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::optimizer::OptimizerRule;
use datafusion::physical_optimizer::PhysicalOptimizerRule;

use crate::cache;
use crate::cluster::{Cluster, cluster_of, set_cluster};
use crate::drops::reporting_drops;
use crate::observe::EstimateProvider;
use crate::options::WarperOptions;
use crate::physical::with_our_rules;
use crate::planner::{GuardRule, ScanRule, SearchRule, WarperPlanner};
use crate::rewrite::NearestRule;
use crate::status;
use crate::warper::Warper;

/// Adds [`with_warper`](Self::with_warper) to DataFusion's session builder.
pub trait WarperSessionExt {
    /// Installs Warper around the query planner, rules and providers that the builder has.
    ///
    /// Call it last: a later `with_config`, `with_catalog_list`, `with_query_planner`,
    /// `with_optimizer_rules` or `with_physical_optimizer_rules` replaces a part of Warper.
    #[must_use]
    fn with_warper(self, warper: Warper) -> Self;

    /// Like [`with_warper`](Self::with_warper), for a query planner that splits plans over the
    /// workers of `cluster`.
    #[must_use]
    fn with_warper_on(self, warper: Warper, cluster: Arc<dyn Cluster>) -> Self;
}

impl WarperSessionExt for SessionStateBuilder {
    fn with_warper_on(mut self, warper: Warper, cluster: Arc<dyn Cluster>) -> Self {
        set_cluster(self.config().get_or_insert_default(), cluster);
        self.with_warper(warper)
    }

    fn with_warper(self, warper: Warper) -> Self {
        // Only a built state shows its statistics providers, and all its rules in their order.
        let state = self.build();
        let mut providers = state.statistics_registry().cloned().unwrap_or_default();
        providers.register(Arc::new(EstimateProvider));
        let mut rules = with_our_rules(state.physical_optimizers());
        let on_cluster = cluster_of(&state).is_some();
        let searches = SearchRule { on_cluster };
        let footers = state.runtime_env().cache_manager.get_file_metadata_cache();
        let scans = ScanRule {
            footers: Arc::downgrade(&footers),
        };
        let guards = GuardRule { on_cluster };
        rules.retain(|rule| ![scans.name(), searches.name(), guards.name()].contains(&rule.name()));
        rules.insert(0, Arc::new(scans));
        // The guards run after all of DataFusion's rules, and before `warper_finish`.
        rules.insert(rules.len() - 1, Arc::new(guards));
        // The search rule must run before DataFusion moves filters and projections into the scans.
        let joins = rules.iter().position(|rule| rule.name() == "warper_joins");
        rules.insert(joins.map_or(0, |at| at + 1), Arc::new(searches));
        let mut logical_rules = state.optimizers().to_vec();
        logical_rules.retain(|rule| rule.name() != NearestRule.name());
        logical_rules.insert(0, Arc::new(NearestRule));
        let mut inner = Arc::clone(state.query_planner());
        if let Some(earlier) = (inner.as_ref() as &dyn Any).downcast_ref::<WarperPlanner>() {
            inner = Arc::clone(&earlier.inner);
        }

        // If the app has a function of the same name, the app's function stays.
        let mut distances = warper_exec::distance_functions();
        distances.retain(|function| !state.scalar_functions().contains_key(function.name()));

        let catalogs = reporting_drops(&state, &warper);
        let id = state.session_id().to_owned();
        let mut builder = Self::new_from_existing(state).with_session_id(id);
        builder
            .scalar_functions()
            .get_or_insert_default()
            .extend(distances);
        let extensions = &mut builder
            .config()
            .get_or_insert_default()
            .options_mut()
            .extensions;
        if extensions.get::<WarperOptions>().is_none() {
            extensions.insert(WarperOptions::default());
        }
        let functions = status::table_functions(&warper).map(|f| (f.name().to_owned(), f));
        builder
            .table_functions()
            .get_or_insert_default()
            .extend(functions);
        let mut builder = builder
            .with_catalog_list(catalogs)
            .with_statistics_registry(providers)
            .with_optimizer_rules(logical_rules)
            .with_physical_optimizer_rules(rules);
        // A worker could not decode a scan that has the cache.
        let cache = if on_cluster { None } else { warper.cache() };
        let owner = warper.clone();
        cache::install(&mut builder, cache, move || owner.tables().all());
        builder.with_query_planner(Arc::new(WarperPlanner { warper, inner }))
    }
}

impl Warper {
    /// The Warper that [`with_warper`](WarperSessionExt::with_warper) installed in `state`, if any.
    pub fn of(state: &SessionState) -> Option<Self> {
        let planner = (state.query_planner().as_ref() as &dyn Any).downcast_ref::<WarperPlanner>();
        planner.map(|planner| planner.warper.clone())
    }
}
