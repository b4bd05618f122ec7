use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{ExprSchema, Result, ScalarValue};
use datafusion::functions_aggregate::average::Avg;
use datafusion::functions_aggregate::count::{Count, count_udaf};
use datafusion::functions_aggregate::min_max::{Max, Min};
use datafusion::functions_aggregate::sum::{Sum, sum_udaf};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{AggregateUDF, Expr, ExprSchemable, cast, lit, when};

use crate::compat::ignores_duplicates;

use super::grouping::is_exact_type;

/// Holds any count.
const DECIMAL_COUNT: DataType = DataType::Decimal128(19, 0);

/// A call of an aggregate function, whose arguments are numbered by slot.
#[derive(Clone, PartialEq)]
pub(super) struct Measure {
    kind: Kind,
    call: AggregateFunction,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Count,
    Sum,
    /// A minimum or a maximum.
    Extreme,
    /// Repeats do not change it, but its parts cannot be merged. So its arguments are kept.
    OfDistinct,
}

/// How an aggregate of the query is made from measures, which it names by position.
pub(super) enum Output {
    Same(usize),
    Count(usize),
    Mean { sum: usize, count: usize },
}

impl Output {
    /// Adds the measures that `aggregate` needs. `inline` numbers an argument, if it may move.
    pub fn new(
        aggregate: &Expr,
        inline: &dyn Fn(&Expr) -> Option<Expr>,
        fields: &dyn ExprSchema,
        measures: &mut Vec<Measure>,
    ) -> Option<Self> {
        let Expr::AggregateFunction(mut call) = aggregate.clone().unalias_nested().data else {
            return None;
        };
        let params = &mut call.params;
        for expr in params.args.iter_mut().chain(params.filter.as_deref_mut()) {
            *expr = inline(expr)?;
        }
        let ([argument], []) = (&call.params.args[..], &call.params.order_by[..]) else {
            return None;
        };
        let (argument, function) = (argument.get_type(fields).ok()?, call.func.inner());
        let mut add = |kind, func: Arc<AggregateUDF>| {
            let call = AggregateFunction {
                func,
                ..call.clone()
            };
            let measure = Measure { kind, call };
            measures
                .iter()
                .position(|known| *known == measure)
                .unwrap_or_else(|| {
                    measures.push(measure);
                    measures.len() - 1
                })
        };
        use DataType::{Decimal128, Float64, Int64, UInt64};
        let is_additive = function.is::<Count>() || function.is::<Sum>() || function.is::<Avg>();
        let same = Arc::clone(&call.func);
        Some(match argument {
            // Grouped and ungrouped minima order NaN differently.
            _ if (function.is::<Min>() || function.is::<Max>()) && is_exact_type(&argument) => {
                Self::Same(add(Kind::Extreme, same))
            }
            _ if call.params.distinct && is_additive || ignores_duplicates(&call.func) => {
                Self::Same(add(Kind::OfDistinct, same))
            }
            _ if function.is::<Count>() => Self::Count(add(Kind::Count, same)),
            Int64 | UInt64 | Float64 | Decimal128(_, 0..) if function.is::<Sum>() => {
                Self::Same(add(Kind::Sum, same))
            }
            Float64 | Decimal128(_, 0..=30) if function.is::<Avg>() => Self::Mean {
                sum: add(Kind::Sum, sum_udaf()),
                count: add(Kind::Count, count_udaf()),
            },
            _ => return None,
        })
    }

    /// The aggregate, of the type that the query expects, given the column of each measure.
    pub fn finish(
        &self,
        measures: &[Expr],
        wanted: &DataType,
        schema: &dyn ExprSchema,
    ) -> Result<Expr> {
        let column = |at: usize| measures[at].clone();
        let value = match (self, wanted) {
            (&Self::Same(at), _) => column(at),
            // A sum of no counts is NULL.
            (&Self::Count(at), _) => {
                when(column(at).is_not_null(), column(at)).otherwise(lit(0_i64))?
            }
            (&Self::Mean { sum, count }, &DataType::Decimal128(_, scale)) => {
                // `avg` cuts the last digit off, and a cast would round it.
                let sum = cast(column(sum), DataType::Decimal128(38, scale));
                let count = cast(column(count), DECIMAL_COUNT);
                let last_digit = lit(ScalarValue::Decimal128(Some(1), scale as u8, scale));
                let step = cast(count.clone() * last_digit, DataType::Decimal128(38, scale));
                (sum.clone() - sum % step) / count
            }
            (&Self::Mean { sum, count }, _) => column(sum) / cast(column(count), DataType::Float64),
        };
        Ok(match value.get_type(schema)? == *wanted {
            true => value,
            false => cast(value, wanted.clone()),
        })
    }
}

impl Measure {
    /// `count(*)`.
    pub fn rows() -> Self {
        let call = AggregateFunction::new_udf(
            count_udaf(),
            vec![lit(1_i64)],
            false,
            None,
            Vec::new(),
            None,
        );
        Self {
            kind: Kind::Count,
            call,
        }
    }

    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        (self.call.params.args.iter()).chain(self.call.params.filter.as_deref())
    }

    pub fn is_mergeable(&self) -> bool {
        self.kind != Kind::OfDistinct
    }

    pub fn counts_repeats(&self) -> bool {
        matches!(self.kind, Kind::Count | Kind::Sum)
    }

    /// The measure of rows that each stand for `weight` rows. `named` states its arguments.
    pub fn of_rows(
        &self,
        weight: Option<Expr>,
        named: &dyn Fn(&Expr) -> Result<Expr>,
        schema: &dyn ExprSchema,
    ) -> Result<Expr> {
        let mut call = self.call.clone();
        let params = &mut call.params;
        for expr in params.args.iter_mut().chain(params.filter.as_deref_mut()) {
            *expr = named(expr)?;
        }
        match (self.kind, weight) {
            (Kind::Sum, weight @ Some(_)) => {
                params.args[0] = weighted(params.args[0].clone(), weight, schema)?
            }
            (Kind::Count, Some(weight)) => {
                let counted = std::mem::replace(&mut params.args[0], weight);
                let is_counted = counted.nullable(schema)?.then(|| counted.is_not_null());
                let filter = params.filter.take().map(|filter| *filter);
                params.filter = conjunction(filter.into_iter().chain(is_counted)).map(Box::new);
                call.func = sum_udaf();
            }
            _ => {}
        }
        Ok(Expr::AggregateFunction(call))
    }

    /// The measure of groups that have each been measured as `part`, and occur `weight` times.
    pub fn of_parts(
        &self,
        part: Expr,
        weight: Option<Expr>,
        schema: &dyn ExprSchema,
    ) -> Result<Expr> {
        Ok(match self.counts_repeats() {
            true => sum_udaf().call(vec![weighted(part, weight, schema)?]),
            false => self.call.func.call(vec![part]),
        })
    }
}

/// Integer products wrap as sums do, so this is exactly the sum of `weight` such values.
fn weighted(value: Expr, weight: Option<Expr>, schema: &dyn ExprSchema) -> Result<Expr> {
    Ok(match (value.get_type(schema)?, weight) {
        (_, None) => value,
        (DataType::Int64, Some(weight)) => value * weight,
        (DataType::Decimal128(..), Some(weight)) => value * cast(weight, DECIMAL_COUNT),
        (own, Some(weight)) => value * cast(weight, own),
    })
}
