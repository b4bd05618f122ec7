use std::collections::HashSet;
use std::sync::Arc;

use warper_core::AdaptOptions;
use warper_scan::SketchOptions;

use crate::simulation::OwnModels;
use crate::state::StateStore;
use crate::tables::TableHook;

/// What all the sessions of one Warper share. Its builder describes the fields.
pub(crate) struct Config {
    pub learning: bool,
    pub sketches: bool,
    pub sketch: SketchOptions,
    pub max_sketch_bytes: usize,
    pub cache_bytes: usize,
    pub adapt: AdaptOptions,
    pub cpu_share: f64,
    pub manual_clock: bool,
    pub read_bytes_per_hour: u64,
    pub models: Arc<OwnModels>,
    pub allowed_functions: HashSet<String>,
    pub table_hook: TableHook,
    pub store: Option<StateStore>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            learning: true,
            sketches: true,
            sketch: SketchOptions::default(),
            max_sketch_bytes: 512 << 20,
            cache_bytes: 0,
            adapt: AdaptOptions::light(),
            cpu_share: 0.1,
            manual_clock: false,
            read_bytes_per_hour: 64 << 30,
            models: Arc::default(),
            allowed_functions: HashSet::new(),
            table_hook: TableHook::default(),
            store: None,
        }
    }
}
