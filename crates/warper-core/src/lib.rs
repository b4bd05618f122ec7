//! Queries, estimates and the Warper adaptation loop.

mod estimate;
mod estimator;
mod fingerprint;
mod query;

pub use estimate::{Estimate, Source, q_error};
pub use estimator::{Annotator, Estimator, Example, Subplans};
pub use fingerprint::fingerprint;
pub use query::{
    ColumnRef, DistanceFilter, DistanceJoin, Evaluator, Filter, Metric, Opaque, Point, Query,
    Relation, RelationSet, Residual, TableId, Value,
};
