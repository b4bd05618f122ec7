use std::any::Any;
use std::fmt::Display;

use datafusion::common::config::{
    ConfigEntry, ConfigExtension, ConfigField, ConfigOptions, ExtensionOptions, Visit,
};
use datafusion::common::{Result, config_namespace};

config_namespace! {
    /// The settings of one session, which `SET warper.name = value` changes.
    pub struct WarperOptions {
        /// If false, plans are DataFusion's own, and nothing is learned.
        pub enabled: bool, default = true
        /// Whether to reorder joins.
        pub join_order: bool, default = true
        /// Whether left and right joins change places too.
        pub outer_join_order: bool, default = true
        /// Whether joins pass into views that compute columns.
        pub open_views: bool, default = true
        /// Whether estimates choose the side that a join builds on.
        pub build_side: bool, default = true
        /// Whether to choose among broadcast, partitioned, sort-merge and nested-loop joins.
        pub join_type: bool, default = true
        /// Whether nearest-neighbour joins and searches run on Warper's distance kernels.
        pub nearest: bool, default = true
        /// Whether scans drop the rows that a join above would, and Parquet scans do so as they decode.
        pub key_filters: bool, default = true
        /// Whether rows are grouped before they are joined, where that is cheaper.
        pub early_grouping: bool, default = true
        /// Whether a sub-plan that a query repeats is computed once, where that is cheaper.
        pub shared_subplans: bool, default = true
        /// Whether a join on a range or on an `OR` of equalities looks its pairs up.
        pub range_join: bool, default = true
        /// Whether windows are computed by batches, and a rank sorts only the rows that may be first.
        pub windows: bool, default = true
        /// Whether a large `ORDER BY ... LIMIT` selects among batches, in place of a heap.
        pub batch_top_k: bool, default = true
        /// Whether hash joins spill to disk when the memory pool is finite.
        pub spill: bool, default = true
        /// Whether a plan that outgrows its estimates is replaced as it runs. Without that, no
        /// statement can do without planning.
        pub replan: bool, default = true
        /// Whether Parquet scans use and fill the cache of columns, if the Warper has one.
        pub cache: bool, default = true
        /// Whether the session's queries report their row counts and run times.
        pub learning: bool, default = true
        /// The longest that a join waits for the first sketches of its tables, in milliseconds.
        pub sketch_wait_ms: u64, default = 200
    }
}

impl WarperOptions {
    pub(crate) fn uses_cache(config: &ConfigOptions) -> bool {
        (config.extensions.get::<Self>()).is_none_or(|own| own.enabled && own.cache)
    }

    /// The settings that can change a plan.
    pub(crate) fn switches(&self) -> [bool; 14] {
        [
            self.join_order,
            self.outer_join_order,
            self.open_views,
            self.build_side,
            self.join_type,
            self.nearest,
            self.key_filters,
            self.early_grouping,
            self.shared_subplans,
            self.range_join,
            self.windows,
            self.batch_top_k,
            self.spill,
            self.replan,
        ]
    }
}

impl ConfigExtension for WarperOptions {
    const PREFIX: &'static str = "warper";
}

/// DataFusion's `extensions_options!` lists keys without their prefix, so `SHOW` would find none.
impl ExtensionOptions for WarperOptions {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(self.clone())
    }

    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        ConfigField::set(self, key, value)
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        let mut entries = Entries(Vec::new());
        self.visit(&mut entries, Self::PREFIX, "");
        entries.0
    }
}

struct Entries(Vec<ConfigEntry>);

impl Visit for Entries {
    fn some<V: Display>(&mut self, key: &str, value: V, description: &'static str) {
        let (key, value) = (key.to_owned(), Some(value.to_string()));
        self.0.push(ConfigEntry {
            key,
            value,
            description,
        });
    }

    /// Every setting has a value.
    fn none(&mut self, _: &str, _: &'static str) {}
}
