use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator};
use warper_core::{Estimate, Query, RelationSet, Source, TableId};

use crate::Decision;
use crate::physical::Landmark;

/// What is known of a logical node.
#[derive(Default)]
pub(crate) struct Profile {
    /// The node with its joins reordered, if any were.
    pub rewritten: Option<LogicalPlan>,
    pub note: Note,
    pub columns: Vec<ColumnProfile>,
    /// The joins and aggregates at and below the node, each after its inputs.
    pub landmarks: Vec<Landmark>,
}

impl Profile {
    pub fn unknown(plan: &LogicalPlan) -> Self {
        let fields = plan.schema().fields().iter();
        Self {
            columns: fields
                .map(|f| ColumnProfile::of_type(f.data_type()))
                .collect(),
            ..Self::default()
        }
    }
}

/// What the physical plan is told about a node's rows.
#[derive(Clone, Debug, Default)]
pub(crate) struct Note {
    pub estimate: Option<Estimate>,
    /// Estimates that replace it in one decision each.
    pub overrides: Vec<(Decision, Option<Estimate>)>,
    /// Bytes in a row.
    pub width: f64,
    /// Equal for nodes that give the same rows from the same data.
    pub key: Option<u64>,
    /// Set if a [`Query`] says exactly which rows these are.
    pub subject: Option<Subject>,
}

impl Note {
    pub fn estimate_for(&self, decision: Decision) -> Option<Estimate> {
        let own = self.overrides.iter().find(|(to, _)| *to == decision);
        own.map_or(self.estimate, |(_, estimate)| *estimate)
    }
}

/// A sub-plan of a query.
#[derive(Clone, Debug)]
pub(crate) struct Subject {
    pub query: Arc<Query>,
    pub relations: RelationSet,
}

impl Subject {
    pub fn to_query(&self) -> Query {
        self.query.restrict(self.relations)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct ColumnProfile {
    /// Equal for columns that hold the same values; `None` if they are volatile or unknown.
    pub id: Option<u64>,
    /// The stored column that the values are taken from.
    pub origin: Option<(TableId, usize)>,
    pub distinct: Option<f64>,
    pub width: f64,
}

impl ColumnProfile {
    pub fn of_type(data_type: &DataType) -> Self {
        Self {
            id: None,
            origin: None,
            distinct: None,
            width: typical_width(data_type),
        }
    }

    /// The column once `kept` of its node's `rows` are left.
    pub fn thinned(&self, rows: f64, kept: f64) -> Self {
        let distinct = self.distinct.map(|distinct| {
            let lost = 1.0 - (kept / rows.max(1.0)).min(1.0);
            let rows_per_value = (rows / distinct.max(1.0)).max(1.0);
            (distinct * (1.0 - lost.powf(rows_per_value))).max(1.0)
        });
        Self {
            distinct,
            ..self.clone()
        }
    }
}

fn typical_width(data_type: &DataType) -> f64 {
    /// A view or an offset, and a short string. Arbitrary.
    const VARIABLE_WIDTH: f64 = 32.0;
    match data_type {
        DataType::Boolean => 1.0,
        DataType::FixedSizeBinary(size) => f64::from(*size),
        DataType::FixedSizeList(item, size) => f64::from(*size) * typical_width(item.data_type()),
        other => other.primitive_width().map_or(VARIABLE_WIDTH, |w| w as f64),
    }
}

pub(super) fn width(columns: &[ColumnProfile]) -> f64 {
    columns.iter().map(|column| column.width).sum()
}

/// The product of two independent estimates. It is as trusted as the less trusted.
pub(super) fn times(a: Estimate, b: Estimate) -> Estimate {
    let sigma = a.sigma().hypot(b.sigma());
    Estimate::log_normal(a.rows * b.rows, sigma, a.source.max(b.source))
}

/// A factor worked out from distinct counts or key bins. Its range, about 2 either way, is arbitrary.
pub(super) fn derived(factor: f64) -> Estimate {
    Estimate::log_normal(factor, 0.4, Source::Sketch)
}

/// A factor that nothing was measured for. Its range, about 5 either way, is arbitrary.
pub(super) fn guessed(factor: f64) -> Estimate {
    Estimate::log_normal(factor, 1.0, Source::Guess)
}

/// DataFusion's `default_filter_selectivity`.
pub(super) const DEFAULT_SELECTIVITY: f64 = 0.2;

/// The share of rows that pass a predicate that cannot be tried on a sample.
pub(super) fn guess_selectivity(predicate: &Expr) -> f64 {
    match predicate {
        Expr::BinaryExpr(binary) if binary.op == Operator::NotEq => 0.9,
        Expr::IsNotNull(_) => 0.9,
        _ => DEFAULT_SELECTIVITY,
    }
}
