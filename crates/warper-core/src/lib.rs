//! Queries, estimates and the Warper adaptation loop. This crate does not depend on DataFusion.
//!
//! The loop comes from the Warper paper, which the comments call "the paper". It keeps a model of
//! row counts accurate while the queries and the data change. Read the modules in this order:
//!
//! | Module | Job |
//! | --- | --- |
//! | `query` | [`Query`]: filtered tables and their joins, which is all that a model sees |
//! | `estimate` | [`Estimate`]: a number of rows, with a range |
//! | `estimator`, `learner` | The traits of models, and [`Annotator`] for true counts |
//! | `adapt` | [`Adapter`]: the adaptation loop |
//! | `features` | Queries as vectors of numbers |
//! | `nn` | Small neural networks |
//! | `fingerprint` | A hash that is stable across processes |
//!
//! A *label* is a query's true count. The *q-error* is the factor by which an estimate misses, and
//! the *GMQ* is the geometric mean of the q-errors of many queries.

mod adapt;
mod estimate;
mod estimator;
mod features;
mod fingerprint;
mod learner;
mod nn;
mod query;

pub use adapt::{
    AdaptOptions, Adapter, Calibrated, DriftMode, GanOptions, Generator, GeneratorKind, Label,
    NetworkFactory, Networks, Origin, Picker, Pool, Record, StepReport,
};
pub use estimate::{Estimate, SIZE_CLASSES, Source, q_error, size_class};
pub use estimator::{Annotator, Estimator, Example, Subplans, owned_subplans};
pub use features::{
    Domain, FeatureColumn, Featurizer, Projection, RangeFeaturizer, workload_distance,
};
pub use fingerprint::fingerprint;
pub use learner::{LearnError, Learner, Lesson, Random, THETA, gmq, log_rows};
pub use nn::{Adam, Network, NetworkShape};
pub use query::{
    ColumnRef, DistanceFilter, DistanceJoin, Evaluator, Filter, Metric, Opaque, Point, Query,
    Relation, RelationSet, Residual, TableId, Value,
};
