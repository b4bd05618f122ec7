use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use warper_core::{Adapter, Query, TableId};
use warper_exec::Stop;
use warper_scan::Sources;
use warper_vector::{
    NearbySearches, SavedModel, VectorAnnotator, VectorColumn, VectorModel, VectorSketch,
    VectorSketchOptions,
};

use super::due::{ARRIVALS_PER_STEP, RETRY, is_stale};
use crate::config::Config;
use crate::snapshot::Snapshot;
use crate::state::StoredColumn;

/// The most columns that get a model. Their sketches together have a budget of `max_sketch_bytes`,
/// apart from that of the tables' sketches.
const MAX_COLUMNS: usize = 16;

/// The most searches in a column's pool. Each search holds a vector, so this pool is smaller than
/// the pool for tables.
const POOL_SIZE: usize = 1500;

/// The tables that may be read now, and the limits on that work.
pub(super) struct Reading {
    pub sources: Sources,
    pub stop: Stop,
    pub working_bytes: usize,
}

/// One adaptation loop for each vector column.
#[derive(Default)]
pub(crate) struct VectorLearning {
    columns: BTreeMap<VectorColumn, Column>,
    /// Whether a sketch or a model is new since the last save.
    pub changed: bool,
}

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
    /// Starts to track the columns that queries have asked for, while there is room.
    pub fn want(&mut self, columns: BTreeSet<VectorColumn>, draft: &mut Snapshot) {
        for column in columns {
            if self.columns.len() < MAX_COLUMNS && draft.tables.contains_key(&column.table) {
                Arc::make_mut(&mut draft.vector_columns).insert(column.clone());
                self.columns.entry(column).or_default();
            }
        }
    }

    pub fn data_changed(&mut self, table: &TableId, share: f64) {
        let own = self.columns.iter_mut().filter(|(of, _)| of.table == *table);
        own.for_each(|(_, column)| column.stale_share += share);
    }

    pub fn forget(&mut self, table: &TableId, draft: &mut Snapshot) {
        self.columns.retain(|of, _| of.table != *table);
        Arc::make_mut(&mut draft.vector_columns).retain(|of| of.table != *table);
        Arc::make_mut(&mut draft.vectors).retain(|of| of.table != *table);
    }

    /// Notes the searches within a query, and says whether it measures any distance.
    pub fn observe(&mut self, query: &Query, rows: Option<f64>) -> bool {
        // A search counts only in the sub-plan of its own table, and not again in each join above
        // it.
        if let [relation] = &query.relations[..] {
            for (of, search) in VectorColumn::searched_by(relation) {
                if let Some(Column {
                    adapter: Some(adapter),
                    waiting,
                    ..
                }) = self.columns.get_mut(&of)
                {
                    let rows = if relation.filters.len() == 1 {
                        rows
                    } else {
                        None
                    };
                    adapter.observe(of.search(search.point.clone(), search.threshold), rows);
                    *waiting += 1;
                }
            }
        }
        VectorColumn::used_by(query).next().is_some()
    }

    /// Sketches the columns that are new or stale. With `exactly`, any change makes a column stale.
    pub(super) fn refresh(
        &mut self,
        reading: &Reading,
        exactly: bool,
        now: Instant,
        config: &Config,
        draft: &mut Snapshot,
    ) {
        let mut room = self.room(config);
        for (of, column) in &mut self.columns {
            let is_due = (column.adapter.is_none() || is_stale(column.stale_share, exactly))
                && (exactly || column.failed.is_none_or(|at| now - at >= RETRY));
            if !is_due {
                continue;
            }
            let Ok(source) = reading.sources.get(&of.table) else {
                continue;
            };
            let model = match column.model() {
                Some(old) => old
                    .sketch()
                    .refreshed(source)
                    .map(|new| old.on(Arc::new(new))),
                None => {
                    let mut options = VectorSketchOptions::default();
                    // The points are held up to three times while they are sorted into segments.
                    options.max_bytes = options.max_bytes.min(room).min(reading.working_bytes / 4);
                    let sketch = VectorSketch::new(source, of.clone(), options);
                    room = room.saturating_sub(sketch.as_ref().map_or(0, VectorSketch::bytes));
                    sketch.map(|sketch| VectorModel::new(Arc::new(sketch)))
                }
            };
            if model.is_err() && reading.stop.is_due() {
                return;
            }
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
            (column.adapter, column.stale_share, self.changed) = (Some(new), 0.0, true);
        }
    }

    /// Trains each new model on its column's own points.
    pub(super) fn practise(&mut self, reading: &Reading, config: &Config, draft: &mut Snapshot) {
        let annotator = VectorAnnotator::new(reading.sources.clone());
        for column in self.columns.values_mut().filter(|column| !column.practised) {
            let Some(mut model) = column.model().filter(VectorModel::can_practise) else {
                continue;
            };
            let practice = model.practise(&annotator, config.adapt.seed);
            if practice.is_err() && reading.stop.is_due() {
                return;
            }
            (column.practised, self.changed) = (true, true);
            match practice {
                Ok((training, held_out)) => {
                    Arc::make_mut(&mut draft.vectors).insert(model.clone());
                    column.adapter =
                        Some(adapter(model, config).with_training(training, &held_out));
                }
                Err(_) => tracing::warn!("Warper could not train a vector model"),
            }
        }
    }

    /// Runs one step of the paper's Algorithm 1 for each column that has had enough new searches.
    pub fn adapt(&mut self, sources: &Sources, draft: &mut Snapshot) {
        let annotator = VectorAnnotator::new(sources.clone());
        for column in self
            .columns
            .values_mut()
            .filter(|column| column.waiting >= ARRIVALS_PER_STEP)
        {
            column.waiting = 0;
            match column
                .adapter
                .as_mut()
                .map(|adapter| adapter.step(&annotator))
            {
                Some(Err(error)) => {
                    tracing::warn!(%error, "Warper could not update a vector model, and keeps the last one")
                }
                Some(Ok(report)) => self.changed |= report.published,
                None => {}
            }
            if let Some(model) = column.model() {
                Arc::make_mut(&mut draft.vectors).insert(model);
            }
        }
    }

    /// The bytes that are left for new sketches.
    fn room(&self, config: &Config) -> usize {
        let models = self.columns.values().filter_map(Column::model);
        let held = models.map(|model| model.sketch().bytes());
        config.max_sketch_bytes.saturating_sub(held.sum())
    }

    /// Each column that has a model, in the form in which it is saved.
    pub fn stored(&self) -> Vec<StoredColumn> {
        let stored = self.columns.values().filter_map(|column| {
            Some(StoredColumn {
                model: SavedModel::new(&column.model()?)?,
                pool: column.adapter.as_ref()?.pool().clone(),
                stale_share: column.stale_share,
            })
        });
        stored.collect()
    }

    /// Takes in stored models. Two models cannot be merged, so a stored model replaces the model in
    /// memory only if it has learned more.
    pub fn merge(&mut self, stored: Vec<StoredColumn>, config: &Config, draft: &mut Snapshot) {
        for StoredColumn {
            model,
            pool,
            stale_share,
        } in stored
        {
            let of = model.column().clone();
            let own = self.columns.get(&of);
            let is_wanted = match own.and_then(|own| own.adapter.as_ref()) {
                Some(own) => {
                    let learned = (own.model().inner().is_trained(), own.pool().records().len());
                    !config.learning && model.is_trained()
                        || learned < (model.is_trained(), pool.records().len())
                }
                None => own.is_some() || self.columns.len() < MAX_COLUMNS,
            };
            let freed = own
                .and_then(Column::model)
                .map_or(0, |own| own.sketch().bytes());
            let fits = |model: &VectorModel| model.sketch().bytes() <= self.room(config) + freed;
            let Some(model) = is_wanted.then(|| model.restore()).flatten().filter(fits) else {
                continue;
            };
            Arc::make_mut(&mut draft.vector_columns).insert(of.clone());
            Arc::make_mut(&mut draft.vectors).insert(model.clone());
            let column = Column {
                practised: model.is_trained(),
                adapter: Some(adapter(model, config).with_pool(pool)),
                stale_share,
                ..Column::default()
            };
            self.columns.insert(of, column);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.columns.is_empty()
    }
}
