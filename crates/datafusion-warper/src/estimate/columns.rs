//! What is known of the columns that a node computes, and of those that a union puts together.

use std::rc::Rc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use itertools::Itertools;

use super::Knowledge;
use super::profile::{ColumnProfile, Profile, Values};
use crate::bind::{column_numbers, numbered, plain_column, renumber, replace_columns};
use crate::plan::RowKey;

impl Knowledge<'_> {
    pub(super) fn compute_columns<'e>(
        &self,
        exprs: impl IntoIterator<Item = &'e Expr>,
        schema: &DFSchema,
        input: &Profile,
        out: &mut Profile,
    ) {
        for (column, expr) in out.columns.iter_mut().zip(exprs) {
            let mut computed = self.column_of(expr, schema, input);
            if computed.width == 0.0 {
                computed.width = column.width;
            }
            *column = computed;
        }
    }

    /// What is known of an expression's values. The width is 0 unless it is a column.
    pub(super) fn column_of(
        &self,
        expr: &Expr,
        schema: &DFSchema,
        input: &Profile,
    ) -> ColumnProfile {
        let position = |column: &_| schema.maybe_index_of_column(column);
        match expr {
            Expr::Alias(alias) => return self.column_of(&alias.expr, schema, input),
            Expr::Column(column) if let Some(at) = position(column) => {
                return input.columns[at].clone();
            }
            _ => {}
        }
        let read = expr.column_refs().into_iter().filter_map(position).sorted();
        let read = read.map(|at| &input.columns[at]).collect_vec();
        let mut computed = self.computed_column(expr, &read);
        if let Ok(expr) = replace_columns(expr, |own| Ok(numbered(schema.index_of_column(own)?))) {
            match plain_column(&expr, schema.fields()) {
                Some(at) => {
                    let stored = input.columns[at].clone();
                    computed = ColumnProfile {
                        id: computed.id,
                        width: 0.0,
                        ..stored
                    };
                }
                None => computed.values = values_of(&expr, &|at| &input.columns[at]),
            }
        }
        computed
    }

    /// The profile of an expression over the columns `read`. It leaves `values` unknown.
    pub(super) fn computed_column(&self, expr: &Expr, read: &[&ColumnProfile]) -> ColumnProfile {
        let ids: Option<Vec<u64>> = read.iter().map(|column| column.id).collect();
        let combinations: Option<f64> = read.iter().map(|column| column.distinct).product();
        ColumnProfile {
            id: ids.and_then(|ids| self.expr_key(expr, ids.into_iter())),
            origin: None,
            distinct: (combinations.into_iter().chain(most_values(expr))).reduce(f64::min),
            is_computed: !read.is_empty(),
            values: Values::Unknown,
            is_padded: read.iter().any(|column| column.is_padded),
            range: None,
            width: 0.0,
        }
    }
}

/// How to find the value frequencies of a numbered expression. `column` gives the profile of each
/// column that it reads.
pub(super) fn values_of<'c>(expr: &Expr, column: &dyn Fn(usize) -> &'c ColumnProfile) -> Values {
    let read = column_numbers(expr)
        .into_iter()
        .map(|at| &column(at).values)
        .collect_vec();
    if read.iter().any(|own| matches!(own, Values::Unsketched)) {
        return Values::Unsketched;
    }
    let sampled = || {
        let Values::Sampled { rows, .. } = read.first()? else {
            return None;
        };
        let over_table = renumber(expr, |at| match &column(at).values {
            Values::Sampled {
                rows: own,
                expr,
                is_unnested: false,
            } if Rc::ptr_eq(own, rows) => Ok(Expr::clone(expr)),
            _ => datafusion::common::internal_err!("not a column of the same rows"),
        });
        Some(Values::Sampled {
            rows: Rc::clone(rows),
            expr: Rc::new(over_table.ok()?),
            is_unnested: false,
        })
    };
    sampled().unwrap_or_default()
}

/// Fills in `column`, the profile of the column at `position` of a union of `inputs`.
pub(super) fn unite(column: &mut ColumnProfile, inputs: &[&Profile], position: usize) {
    let parts = inputs.iter().map(|input| &input.columns[position]);
    column.id = RowKey::combine("union", parts.clone().map(|part| part.id)).map(|key| key.0);
    column.is_computed = parts.clone().any(|part| part.is_computed);
    column.is_padded = parts.clone().any(|part| part.is_padded);
    let sizes = inputs.iter().map(|input| Some(input.rows.estimate?.rows));
    let sized = sizes
        .zip(parts.clone())
        .map(|(rows, part)| Some((rows?, part.clone())));
    column.values = if parts
        .clone()
        .any(|part| matches!(part.values, Values::Unsketched))
    {
        Values::Unsketched
    } else {
        sized
            .collect::<Option<_>>()
            .map_or(Values::Unknown, Values::Union)
    };

    let Some(counts) = parts
        .clone()
        .map(|part| part.distinct)
        .collect::<Option<Vec<_>>>()
    else {
        return;
    };
    let (sum, most) = (
        counts.iter().sum::<f64>(),
        counts.iter().copied().fold(0.0, f64::max),
    );
    // The parts share values as far as their ranges overlap. Without ranges, they may share any.
    let overlapping = parts
        .map(|part| part.range)
        .collect::<Option<Vec<_>>>()
        .and_then(|ranges| {
            let spans: f64 = ranges
                .iter()
                .map(|[least, greatest]| greatest - least)
                .sum();
            let (least, greatest) = ranges.iter().flatten().copied().minmax().into_option()?;
            (spans > 0.0).then(|| sum * ((greatest - least) / spans).min(1.0))
        });
    column.distinct = Some(if column.is_computed {
        sum
    } else {
        overlapping.unwrap_or((sum * most).sqrt()).max(most)
    });
}

/// The most values that `expr` can have, whatever its columns hold.
fn most_values(expr: &Expr) -> Option<f64> {
    match expr {
        Expr::BinaryExpr(BinaryExpr {
            op: Operator::Modulo,
            right,
            ..
        }) => {
            let divisor = right
                .as_literal()
                .filter(|divisor| divisor.data_type().is_integer())?;
            let divisor = f64::try_from(divisor.cast_to(&DataType::Float64).ok()?).ok()?;
            Some(divisor.abs())
        }
        Expr::BinaryExpr(BinaryExpr { op, .. }) if op.negate().is_some() => Some(2.0),
        Expr::IsNull(_) | Expr::IsNotNull(_) | Expr::Like(_) | Expr::InList(_) => Some(2.0),
        _ => None,
    }
}
