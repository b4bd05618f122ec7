//! Queries, estimates and the Warper adaptation loop.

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
