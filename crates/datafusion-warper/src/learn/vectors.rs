use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use warper_core::{Adapter, Query, TableId};
use warper_scan::Sources;
use warper_vector::{
    NearbySearches, SketchOptions, VectorAnnotator, VectorColumn, VectorModel, VectorSketch,
};

use super::adapt::ARRIVALS_PER_STEP;
use super::watch::{RETRY, is_stale};
use crate::config::Config;
use crate::snapshot::Snapshot;

/// The most columns that get a model. Together they may hold as much as all table sketches may.
const MAX_COLUMNS: usize = 16;

/// Searches in a column's pool. Each holds a vector, so it is smaller than the tables' pool.
const POOL_SIZE: usize = 1500;

/// One adaptation loop for each vector column.
#[derive(Default)]
pub(crate) struct VectorLearning(BTreeMap<VectorColumn, Column>);

#[derive(Default)]
struct Column {
    adapter: Option<Adapter<VectorModel>>,
    practised: bool,
    stale_share: f64,
    failed: Option<Instant>,
    waiting: usize,
}

impl Column {
    fn model(&self) -> Option<VectorModel> {
        Some(self.adapter.as_ref()?.model().inner().clone())
    }
}

fn adapter(model: VectorModel, config: &Config) -> Adapter<VectorModel> {
    let mut options = config.adapt.clone();
    options.pool_size = options.pool_size.min(POOL_SIZE);
    let generator = Arc::new(NearbySearches(Arc::clone(model.sketch())));
    Adapter::new(model, options).with_generator(generator)
}

impl VectorLearning {
    /// Takes on the columns that queries have asked for, while there is room.
    pub fn want(&mut self, columns: BTreeSet<VectorColumn>, draft: &mut Snapshot) {
        for column in columns {
            if self.0.len() < MAX_COLUMNS && draft.tables.contains_key(&column.table) {
                Arc::make_mut(&mut draft.vector_columns).insert(column.clone());
                self.0.entry(column).or_default();
            }
        }
    }

    pub fn data_changed(&mut self, table: &TableId, share: f64) {
        let own = self.0.iter_mut().filter(|(of, _)| of.table == *table);
        own.for_each(|(_, column)| column.stale_share += share);
    }

    pub fn forget(&mut self, table: &TableId, draft: &mut Snapshot) {
        self.0.retain(|of, _| of.table != *table);
        Arc::make_mut(&mut draft.vector_columns).retain(|of| of.table != *table);
        Arc::make_mut(&mut draft.vectors).retain(|of| of.table != *table);
    }

    /// Notes the searches within a query, and says whether it measures any distance.
    pub fn observe(&mut self, query: &Query, rows: Option<f64>) -> bool {
        // A search arrives with its own table, and not again with each join above it.
        if let [relation] = &query.relations[..] {
            for (of, search) in VectorColumn::searched_by(relation) {
                if let Some(Column {
                    adapter: Some(adapter),
                    waiting,
                    ..
                }) = self.0.get_mut(&of)
                {
                    let rows = rows.filter(|_| relation.filters.len() == 1);
                    adapter.observe(of.search(search.point.clone(), search.threshold), rows);
                    *waiting += 1;
                }
            }
        }
        VectorColumn::used_by(query).next().is_some()
    }

    /// Sketches the columns that are new or stale; with `exactly`, that have changed at all.
    pub fn refresh(
        &mut self,
        sources: &Sources,
        exactly: bool,
        now: Instant,
        config: &Config,
        draft: &mut Snapshot,
    ) {
        let held = self
            .0
            .values()
            .filter_map(|column| Some(column.model()?.sketch().bytes()));
        let mut room = config.max_sketch_bytes.saturating_sub(held.sum());
        for (of, column) in &mut self.0 {
            let is_due = (column.adapter.is_none() || is_stale(column.stale_share, exactly))
                && (exactly || column.failed.is_none_or(|at| now - at >= RETRY));
            let Some(source) = sources.get(&of.table).ok().filter(|_| is_due) else {
                continue;
            };
            let model = match column.model() {
                Some(old) => old
                    .sketch()
                    .refreshed(source)
                    .map(|new| old.on(Arc::new(new))),
                None => {
                    let mut options = SketchOptions::default();
                    options.max_bytes = options.max_bytes.min(room);
                    let sketch = VectorSketch::new(source, of.clone(), options);
                    room = room.saturating_sub(sketch.as_ref().map_or(0, VectorSketch::bytes));
                    sketch.map(|sketch| VectorModel::new(Arc::new(sketch)))
                }
            };
            column.failed = model.is_err().then_some(now);
            let Ok(model) = model.inspect_err(|_| tracing::debug!("cannot sketch a vector column"))
            else {
                continue;
            };
            Arc::make_mut(&mut draft.vectors).insert(model.clone());
            let mut new = adapter(model, config);
            if let Some(old) = &column.adapter {
                new = new.with_pool(old.pool().clone());
                new.data_changed(&of.table, column.stale_share);
                column.waiting = ARRIVALS_PER_STEP;
            }
            (column.adapter, column.stale_share) = (Some(new), 0.0);
        }
    }

    /// Trains each new model on its column's own points.
    pub fn practise(&mut self, sources: &Sources, config: &Config, draft: &mut Snapshot) {
        let annotator = VectorAnnotator::new(sources.clone());
        for column in self.0.values_mut().filter(|column| !column.practised) {
            let Some(mut model) = column.model() else {
                continue;
            };
            column.practised = true;
            match model.practise(&annotator, config.adapt.seed) {
                Ok((training, held_out)) => {
                    Arc::make_mut(&mut draft.vectors).insert(model.clone());
                    column.adapter =
                        Some(adapter(model, config).with_training(training, &held_out));
                }
                Err(_) => tracing::warn!("Warper could not train a vector model"),
            }
        }
    }

    /// One step of Algorithm 1 for each column at which enough has arrived.
    pub fn adapt(&mut self, sources: &Sources, draft: &mut Snapshot) {
        let annotator = VectorAnnotator::new(sources.clone());
        for column in self
            .0
            .values_mut()
            .filter(|column| column.waiting >= ARRIVALS_PER_STEP)
        {
            column.waiting = 0;
            if let Some(Err(error)) = column
                .adapter
                .as_mut()
                .map(|adapter| adapter.step(&annotator))
            {
                tracing::warn!(%error, "Warper could not update a vector model, and keeps the last one");
            }
            column
                .model()
                .into_iter()
                .for_each(|model| Arc::make_mut(&mut draft.vectors).insert(model));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
