use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use rand::SeedableRng;
use warper_core::{
    ColumnRef, Estimate, Estimator, Generator, LearnError, Learner, Lesson, Query, Random, Subplans,
};
use warper_models::Hybrid;
use warper_paper::{JoinSchema, Kernel, LmGbt, LmKernel, LmMlp, Mscn, TableSample};
use warper_scan::{KeyDomains, SketchOptions, Sketches};
use warper_vector::{NearbySearches, VectorModel};

use crate::data::{Scope, Tables, vectors};
use crate::{Result, SimError};

/// The bits in MSCN's bitmaps. The original's 1,000 would not fit the paper's 128 KB.
const BITMAP_ROWS: usize = 64;

/// What a new model is made from.
#[derive(Clone, Copy)]
pub struct ModelSetup<'a> {
    /// The queries that the model will serve.
    pub scope: &'a Scope,
    /// The data, as it is before the first drift.
    pub tables: &'a Tables,
    /// Seeds the model's first weights.
    pub seed: u64,
}

/// A model of any type.
#[derive(Clone)]
pub struct AnyModel(Arc<dyn Erased>);

impl AnyModel {
    fn as_vector(&self) -> Option<&VectorModel> {
        (&*self.0 as &dyn Any).downcast_ref()
    }

    /// The generator that an app would give this model, beside the usual ones.
    pub fn generator(&self) -> Option<Arc<dyn Generator>> {
        Some(Arc::new(NearbySearches(Arc::clone(
            self.as_vector()?.sketch(),
        ))))
    }

    /// For a model that is based on sketches, rebuilds them from `tables`. Returns the model with
    /// nothing learned, and the model with its learning carried over.
    pub fn resketched(&self, scope: &Scope, tables: &Tables) -> Result<Option<[Self; 2]>> {
        if let Some(vector) = self.as_vector() {
            let source = tables[&vector.sketch().column().table].source();
            let sketch = vector
                .sketch()
                .refreshed(source.as_ref())
                .map_err(SimError::other)?;
            // The network's inputs do not depend on the sample, so an app keeps what it has
            // learned.
            let carried = Self(Arc::new(vector.on(Arc::new(sketch))));
            return Ok(Some([carried.clone(), carried]));
        }
        let Some(hybrid) = (&*self.0 as &dyn Any).downcast_ref::<Hybrid>() else {
            return Ok(None);
        };
        let sketches = sketch(scope, tables)?;
        let models = [Hybrid::new(Arc::clone(&sketches)), hybrid.on(sketches)];
        Ok(Some(models.map(|model| Self(Arc::new(model)))))
    }
}

trait Erased: Estimator + Any {
    fn updated(&self, lesson: &Lesson<'_>) -> Result<AnyModel, LearnError>;
}

impl<M: Learner + 'static> Erased for M {
    fn updated(&self, lesson: &Lesson<'_>) -> Result<AnyModel, LearnError> {
        let mut model = self.clone();
        model.update(lesson)?;
        Ok(AnyModel(Arc::new(model)))
    }
}

impl Estimator for AnyModel {
    fn estimate(&self, query: &Query) -> Option<Estimate> {
        self.0.estimate(query)
    }

    fn subplans<'a>(&'a self, query: &'a Query) -> Subplans<'a> {
        self.0.subplans(query)
    }
}

impl Learner for AnyModel {
    fn update(&mut self, lesson: &Lesson<'_>) -> Result<(), LearnError> {
        *self = self.0.updated(lesson)?;
        Ok(())
    }
}

type Factory = Box<dyn Fn(ModelSetup<'_>) -> Result<AnyModel> + Send + Sync>;

/// The models that a scenario can name.
pub struct Models(pub BTreeMap<String, Factory>);

impl Models {
    pub fn add<M: Learner + 'static>(
        &mut self,
        name: &str,
        make: impl Fn(ModelSetup<'_>) -> Result<M> + Send + Sync + 'static,
    ) {
        let erased = move |setup: ModelSetup<'_>| Ok(AnyModel(Arc::new(make(setup)?)));
        self.0.insert(name.into(), Box::new(erased));
    }
}

impl Default for Models {
    fn default() -> Self {
        let features = |setup: ModelSetup<'_>| Arc::clone(&setup.scope.featurizer);
        let mut models = Self(BTreeMap::new());
        models.add("lm-mlp", move |setup| {
            Ok(LmMlp::new(features(setup), setup.seed))
        });
        models.add("lm-gbt", move |setup| Ok(LmGbt::new(features(setup))));
        models.add("lm-ply", move |setup| {
            Ok(LmKernel::new(features(setup), Kernel::Polynomial))
        });
        models.add("lm-rbf", move |setup| {
            Ok(LmKernel::new(features(setup), Kernel::RadialBasis))
        });
        models.add("mscn", |setup| Ok(mscn(setup)));
        models.add("hybrid", |setup| {
            Ok(Hybrid::new(sketch(setup.scope, setup.tables)?))
        });
        models.add("vector", |setup| vectors::model(setup.tables));
        models
    }
}

fn sketch(scope: &Scope, tables: &Tables) -> Result<Arc<dyn Estimator>> {
    let mut domains = KeyDomains::default();
    for sides in &scope.joins {
        let mut join = Query::default();
        for (table, _) in sides {
            join.relations
                .extend(Query::single(table.clone(), Vec::new()).relations);
        }
        let [left, right] = [0, 1].map(|relation| ColumnRef {
            relation,
            column: sides[relation].1,
        });
        join.equate(left, right);
        domains.learn(&join);
    }
    let own = tables.iter().filter(|table| scope.covers(table.name()));
    let sources = own
        .map(|table| (table.name().clone(), table.source()))
        .collect();
    Ok(Arc::new(Sketches::build(
        &sources,
        &domains,
        &SketchOptions::default(),
    )?))
}

fn mscn(
    ModelSetup {
        scope,
        tables,
        seed,
    }: ModelSetup<'_>,
) -> Mscn {
    if scope.joins.is_empty() && scope.ranges.columns().iter().map(|c| &c.table).all_equal() {
        return Mscn::single_table(scope.ranges.clone(), seed);
    }
    let mut random = Random::seed_from_u64(seed);
    let samples = tables.iter().map(|table| {
        let rows: Vec<_> = (0..BITMAP_ROWS)
            .filter_map(|_| table.random_row(&mut random))
            .collect();
        let columns = scope
            .ranges
            .columns()
            .iter()
            .filter(|c| c.table == *table.name());
        let values = |column| rows.iter().map(|row| table.value(*row, column)).collect();
        TableSample {
            table: table.name().clone(),
            columns: columns.map(|c| (c.column, values(c.column))).collect(),
        }
    });
    let schema = JoinSchema {
        tables: samples.collect(),
        keys: scope.joins.iter().flatten().cloned().unique().collect(),
    };
    Mscn::with_joins(scope.ranges.clone(), schema, seed)
}
