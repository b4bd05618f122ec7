use std::rc::Rc;

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator};
use warper_core::{Estimate, Filter, Source, TableId};

use crate::plan::{KeyMatch, RowEstimate, Scans};

/// What is known of a logical node.
#[derive(Default)]
pub(super) struct Profile {
    pub rows: RowEstimate,
    pub columns: Vec<ColumnProfile>,
    /// For each input of a join, the scanned rows that may be skipped if it is the probe side.
    pub skippable: [f64; 2],
    pub key_matches: [KeyMatch; 2],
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

    /// The same rows, read from a buffer that was filled whole.
    pub fn materialized(&self) -> Self {
        Self {
            rows: RowEstimate {
                scans: Scans::default(),
                ..self.rows.clone()
            },
            columns: self.columns.clone(),
            ..Self::default()
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct ColumnProfile {
    /// Equal for columns that hold the same values; `None` if they are volatile or unknown.
    pub id: Option<u64>,
    /// The stored column that the values are taken from.
    pub origin: Option<(TableId, usize)>,
    pub distinct: Option<f64>,
    /// Whether the column is computed, and `distinct` is only the most values that it can have.
    pub is_computed: bool,
    pub values: Values,
    /// Whether an outer join may have added NULLs.
    pub is_padded: bool,
    /// About the least and the greatest value.
    pub range: Option<[f64; 2]>,
    pub width: f64,
}

impl ColumnProfile {
    pub fn of_type(data_type: &DataType) -> Self {
        Self {
            id: None,
            origin: None,
            distinct: None,
            is_computed: false,
            values: Values::Unknown,
            is_padded: false,
            range: None,
            width: typical_width(data_type),
        }
    }

    /// The profile of the column after a filter has left `kept` of its `rows` rows.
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

/// How to find the frequencies of a column's values. They are counted only if a join needs them.
#[derive(Clone, Debug, Default)]
pub(super) enum Values {
    /// The frequencies cannot be found, as for the result of an aggregate.
    #[default]
    Unknown,
    /// The column's table has no sketch.
    Unsketched,
    /// The column has this many rows, and no two have the same value.
    Unique(f64),
    /// The frequencies come from evaluating `expr` on a table's sample. With `is_unnested`, the
    /// values are the items of the lists that `expr` gives.
    Sampled {
        rows: Rc<SampledRows>,
        expr: Rc<Expr>,
        is_unnested: bool,
    },
    /// The column is a union of these columns, each given with its row count.
    Union(Rc<[(f64, ColumnProfile)]>),
    /// The column is a grouping key. `column` had `rows` rows before the grouping, and the other
    /// keys have this many `combinations`.
    Grouped {
        column: Rc<ColumnProfile>,
        rows: f64,
        combinations: f64,
    },
}

/// One use of a table. Two uses have different rows, so no sample shows an expression over both.
#[derive(Debug)]
pub(super) struct SampledRows {
    pub table: TableId,
    pub filters: Vec<Filter>,
}

pub(super) fn typical_width(data_type: &DataType) -> f64 {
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

/// The columns of `input`, with their distinct counts reduced to fit an output of only `rows`.
pub(super) fn thinned_columns(input: &Profile, rows: &RowEstimate) -> Vec<ColumnProfile> {
    let Some((before, after)) = input.rows.estimate.zip(rows.estimate) else {
        return input.columns.clone();
    };
    let columns = input.columns.iter();
    columns
        .map(|c| c.thinned(before.rows, after.rows))
        .collect()
}

pub(super) fn plus(a: Estimate, b: Estimate) -> Estimate {
    Estimate {
        rows: (a.rows + b.rows).max(0.0),
        low: (a.low + b.low).max(0.0),
        high: (a.high + b.high).max(0.0),
        source: a.source.max(b.source),
    }
}

pub(super) fn at_most(estimate: Estimate, most: f64) -> Estimate {
    Estimate {
        rows: estimate.rows.min(most),
        low: estimate.low.min(most),
        high: estimate.high.min(most),
        ..estimate
    }
}

/// The product of two independent estimates. It takes the less trusted of their sources.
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

/// The selectivity of a predicate that cannot be evaluated on a sample.
pub(super) fn guess_selectivity(predicate: &Expr) -> f64 {
    match predicate {
        Expr::BinaryExpr(binary) if binary.op == Operator::NotEq => 0.9,
        Expr::IsNotNull(_) => 0.9,
        _ => DEFAULT_SELECTIVITY,
    }
}

/// How many of `combinations` equally likely values are expected to occur among `rows` random rows.
pub(super) fn occurring(combinations: f64, rows: f64) -> f64 {
    -combinations * (-rows / combinations.max(1.0)).exp_m1()
}

/// The number of groups in `rows` rows, for this many `keys` whose values allow this many
/// `combinations`. Every value of a single key occurs, but the combinations of several keys occur
/// at random.
pub(super) fn expected_groups(keys: usize, combinations: f64, rows: f64) -> f64 {
    let groups = if keys <= 1 {
        combinations
    } else {
        occurring(combinations, rows)
    };
    groups.min(rows)
}
