//! The cost model. A cost is the expected elapsed time in nanoseconds. Each constant is the time on
//! one core, and the formulas divide by the number of partitions. `docs/architecture.md` says how
//! the constants were measured.
//!
//! Read `Size` and `CostModel` in this file first, and then `joins`, whose constants the other
//! files use.
//!
//! | File | Prices |
//! | --- | --- |
//! | `joins` | hash, sort-merge and nested-loop joins, their spills, and the scans below them |
//! | `grouping` | groupings, and the buffer of a shared sub-plan |
//! | `key_filters` | testing rows against a join's keys, above a scan or within it |
//! | `network` | rows that pass between the workers of a cluster |
//! | `similarity` | joins on a distance |
//! | `sorted` | range joins, ranks and top-k, which keep rows in order |
//! | `expression` | an expression, for one row |
//! | `plan` | all the joins of a plan, to compare a running plan with a new one |
//! | `budget` | planning itself |

mod budget;
mod expression;
mod grouping;
mod joins;
mod key_filters;
mod network;
mod plan;
mod similarity;
mod sorted;

pub(crate) use budget::{PlanningBudget, planning_cost};
use datafusion::prelude::SessionConfig;
pub(crate) use expression::nanos_per_row;
pub(crate) use grouping::GroupShape;
pub(crate) use joins::JoinWork;
pub(crate) use joins::chance_of_none;
pub(crate) use key_filters::{Step, decoding_weight};
pub(crate) use plan::PlanSizes;
pub(crate) use similarity::{Distance, MIN_PRUNED_PAIRS, nanos_per_search};
pub(crate) use sorted::Lookup;
use warper_core::Estimate;

/// The costs are too crude to tell plans apart by less than this factor.
pub(crate) const MIN_GAIN: f64 = 1.15;

/// The factor that is required instead if only the size of some table is known. Warper then knows
/// no more than DataFusion does. Arbitrary.
const MIN_BLIND_GAIN: f64 = 4.0;

/// The factor by which a plan must be cheaper than DataFusion's to replace it.
pub(crate) fn required_gain(blind: bool) -> f64 {
    if blind { MIN_BLIND_GAIN } else { MIN_GAIN }
}

/// The weight of each of the 5% and 95% bounds in a mean (Keefer and Bodily, 1983).
const BOUND_WEIGHT: f64 = 0.185;

/// The size of a join's input or output.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Size {
    /// The mean over the estimate's range. Costs are about linear in rows, so the cost at the
    /// mean is the expected cost.
    pub rows: f64,
    /// Bytes in a row.
    pub width: f64,
    /// How many integers lie between the least and the greatest join key, if that is known.
    pub key_span: Option<f64>,
    /// The best guess of the rows, divided by the mean.
    likely_share: f64,
    /// The standard deviation of the logarithm of the rows.
    sigma: f64,
}

impl Size {
    pub fn new(estimate: Estimate, width: f64) -> Self {
        let Estimate {
            rows, low, high, ..
        } = estimate;
        let mean = rows + BOUND_WEIGHT * ((high - rows) - (rows - low));
        Self {
            rows: mean,
            width,
            key_span: None,
            likely_share: if mean > 0.0 { rows / mean } else { 1.0 },
            sigma: estimate.sigma(),
        }
    }

    pub fn exact(rows: f64, width: f64) -> Self {
        Self {
            rows,
            width,
            likely_share: 1.0,
            ..Self::default()
        }
    }

    pub fn times(self, share: f64) -> Self {
        Self {
            rows: self.rows * share,
            ..self
        }
    }

    pub fn at_least_one_row(self) -> Self {
        Self {
            rows: self.rows.max(1.0),
            ..self
        }
    }

    /// The size at the best guess.
    pub fn likely(self) -> Self {
        self.at_deviations(0.0)
    }

    /// The size at its 95% bound.
    pub fn high(self) -> Self {
        self.at_deviations(Estimate::Z_95)
    }

    /// The size at its 5% bound.
    pub fn low(self) -> Self {
        self.at_deviations(-Estimate::Z_95)
    }

    fn at_deviations(self, deviations: f64) -> Self {
        Self {
            rows: self.rows * self.likely_share * (deviations * self.sigma).exp(),
            likely_share: 1.0,
            sigma: 0.0,
            ..self
        }
    }

    pub fn bytes(self) -> f64 {
        self.rows * self.width
    }

    /// The memory that a hash table of these rows takes.
    pub fn table_bytes(self) -> f64 {
        warper_exec::build_bytes(self.rows, self.width)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct CostModel {
    /// The partitions of all workers together.
    partitions: f64,
    /// 1 unless the plan is split over a cluster.
    workers: f64,
    /// The nanoseconds that a worker takes to receive a byte.
    network: f64,
    batch_rows: f64,
    /// A hash join puts integer keys in an array if they fill this fraction of their span, or if
    /// the span is below `small_array`.
    array_density: f64,
    small_array: f64,
    /// The memory pool's limit in bytes, if it is known to have one.
    memory: Option<f64>,
}

impl CostModel {
    pub fn new(config: &SessionConfig, memory: Option<usize>) -> Self {
        let execution = &config.options().execution;
        Self {
            partitions: config.target_partitions().max(1) as f64,
            workers: 1.0,
            network: 0.0,
            batch_rows: config.batch_size() as f64,
            array_density: execution.perfect_hash_join_min_key_density,
            small_array: execution.perfect_hash_join_small_build_threshold as f64,
            memory: memory.map(|bytes| bytes as f64),
        }
    }

    /// The fraction of a node's `rows` that is computed if a limit asks for only `wanted` of them.
    /// Each partition fills a whole batch before it gives any row.
    pub fn share_computed(self, wanted: f64, rows: f64) -> f64 {
        (wanted.max(self.batch_rows * self.partitions) / rows.max(1.0)).min(1.0)
    }
}
