//! Splits an aggregate into *measures*: sums, counts, minima and maxima, whose partial results can
//! be merged. For example, `avg(x)` becomes `sum(x)` and `count(x)`.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType};
use datafusion::common::{DFSchema, ExprSchema, Result};
use datafusion::functions_aggregate::average::Avg;
use datafusion::functions_aggregate::count::{Count, count_udaf};
use datafusion::functions_aggregate::min_max::{Max, Min};
use datafusion::functions_aggregate::sum::{Sum, sum_udaf};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{AggregateUDF, Expr, ExprSchemable, cast, lit, when};

use crate::compat::ignores_duplicates;
use crate::cost::GroupShape;
use crate::plan::{Product, SUMMED_COUNT};

/// The extra decimal digits that DataFusion's `avg` reserves for its sum.
const MEAN_HEADROOM: u8 = 13;

/// One part of an aggregate, as a call of an aggregate function. In early grouping, its arguments
/// name columns by slot.
#[derive(Clone, PartialEq)]
pub(super) struct Measure {
    kind: Kind,
    call: AggregateFunction,
    argument: DataType,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Count,
    Sum,
    /// A minimum or a maximum.
    Extreme,
    /// An aggregate that ignores duplicates, but whose partial results cannot be merged. Lower
    /// groupings keep its arguments as keys.
    OfDistinct,
}

/// How an aggregate of the query is computed from measures. Each number is a position in the list
/// of measures.
pub(super) enum Output {
    Same(usize),
    Count(usize),
    Mean { sum: usize, count: usize },
}

impl Output {
    /// Adds the measures that `aggregate` needs to `measures`. `inline` restates an argument for
    /// the place where it will be computed, or gives `None` if the argument may not move.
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
        let mut add_as = |kind, func: Arc<AggregateUDF>, taken_as: DataType| {
            let mut params = call.params.clone();
            if taken_as != argument {
                params.args[0] = cast(params.args[0].clone(), taken_as.clone());
            }
            let measure = Measure {
                kind,
                call: AggregateFunction { func, params },
                argument: taken_as,
            };
            measures
                .iter()
                .position(|known| *known == measure)
                .unwrap_or_else(|| {
                    measures.push(measure);
                    measures.len() - 1
                })
        };
        let mut add = |kind, func| add_as(kind, func, argument.clone());
        use DataType::{Decimal128, Decimal256, Float64, Int64, UInt64};
        let is_additive = function.is::<Count>() || function.is::<Sum>() || function.is::<Avg>();
        let same = Arc::clone(&call.func);
        Some(match argument {
            // Floats are left out, because `min` and `max` order NaN differently with and without
            // `GROUP BY`.
            _ if (function.is::<Min>() || function.is::<Max>()) && is_exact_type(&argument) => {
                Self::Same(add(Kind::Extreme, same))
            }
            _ if call.params.distinct && is_additive || ignores_duplicates(&call.func) => {
                Self::Same(add(Kind::OfDistinct, same))
            }
            _ if function.is::<Count>() => Self::Count(add(Kind::Count, same)),
            Int64 | UInt64 | Float64 | Decimal128(_, 0..) | Decimal256(_, 0..)
                if function.is::<Sum>() =>
            {
                Self::Same(add(Kind::Sum, same))
            }
            // `avg` adds four decimal places, and a larger scale may leave no room for them.
            Float64 | Decimal128(_, 0..=34) | Decimal256(_, 0..=72) if function.is::<Avg>() => {
                let count = add(Kind::Count, count_udaf());
                let sum = add_as(Kind::Sum, sum_udaf(), summed_for_mean(&argument));
                Self::Mean { sum, count }
            }
            _ => return None,
        })
    }

    /// Like `new`, for measures that are computed on the grouping's own input. Gives `None` unless
    /// all of them can be merged.
    pub fn in_place(
        aggregate: &Expr,
        input: &DFSchema,
        measures: &mut Vec<Measure>,
    ) -> Option<Self> {
        let same = |expr: &Expr| (!expr.is_volatile()).then(|| expr.clone());
        let output = Self::new(aggregate, &same, input, measures)?;
        measures.iter().all(Measure::is_mergeable).then_some(output)
    }

    /// The expression for the aggregate's final value, as the type `wanted`. `measures` has the
    /// column that holds each measure.
    pub fn finish(
        &self,
        measures: &[Expr],
        wanted: &DataType,
        schema: &dyn ExprSchema,
    ) -> Result<Expr> {
        let column = |at: usize| measures[at].clone();
        let count_as = |at, number: &DataType| Product::Checked.of_counts(&[column(at)], number);
        let value = match *self {
            Self::Same(at) => column(at),
            // Without input rows, the sum of the partial counts is NULL, but `count` must give 0.
            Self::Count(at) => {
                let count = count_as(at, wanted)?;
                when(count.clone().is_not_null(), count).otherwise(lit(0_i64))?
            }
            // A division of decimals adds four places and cuts off the rest, as `avg` does. So the
            // division and the cast below fail only where `avg` would.
            Self::Mean { sum, count } => {
                let whole_number = match column(sum).get_type(schema)? {
                    DataType::Decimal128(..) => DataType::Decimal128(19, 0),
                    DataType::Decimal256(..) => DataType::Decimal256(19, 0),
                    float => float,
                };
                column(sum) / count_as(count, &whole_number)?
            }
        };
        Ok(match value.get_type(schema)? == *wanted {
            true => value,
            false => cast(value, wanted.clone()),
        })
    }
}

/// The type to cast `argument` to, so that its `sum` has as many bits as the sum inside `avg`.
fn summed_for_mean(argument: &DataType) -> DataType {
    match *argument {
        DataType::Decimal128(digits, scale)
            if digits + MEAN_HEADROOM > DECIMAL128_MAX_PRECISION =>
        {
            DataType::Decimal256(DECIMAL256_MAX_PRECISION, scale)
        }
        _ => argument.clone(),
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
            argument: DataType::Int64,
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

    /// Whether each group keeps a copy of a string.
    pub fn holds_text(&self) -> bool {
        self.kind == Kind::Extreme && self.argument.is_string()
    }

    /// The call that computes this measure from input rows, each of which stands for as many rows
    /// as the product of `counts`. `named` restates an argument in the input's columns.
    pub fn of_rows(
        &self,
        counts: &[Expr],
        product: Product,
        named: &dyn Fn(&Expr) -> Result<Expr>,
        schema: &dyn ExprSchema,
    ) -> Result<Expr> {
        let mut call = self.call.clone();
        let params = &mut call.params;
        for expr in params.args.iter_mut().chain(params.filter.as_deref_mut()) {
            *expr = named(expr)?;
        }
        match self.kind {
            _ if counts.is_empty() => {}
            Kind::Sum => {
                params.args[0] = product.of(params.args[0].clone(), counts, &self.argument)?
            }
            Kind::Count => {
                let weight = product.of_counts(counts, &SUMMED_COUNT)?;
                let counted = std::mem::replace(&mut params.args[0], weight);
                let is_counted = counted.nullable(schema)?.then(|| counted.is_not_null());
                let filter = params.filter.take().map(|filter| *filter);
                params.filter = conjunction(filter.into_iter().chain(is_counted)).map(Box::new);
                call.func = sum_udaf();
            }
            Kind::Extreme | Kind::OfDistinct => {}
        }
        Ok(Expr::AggregateFunction(call))
    }

    /// The call that computes this measure directly from the grouping's own input.
    pub fn of_input(&self, input: &DFSchema) -> Result<Expr> {
        self.of_rows(&[], Product::Checked, &|expr| Ok(expr.clone()), input)
    }

    /// The call that merges partial results of this measure. `part` is the column that holds them,
    /// and each counts as many times as the product of `counts`.
    pub fn of_parts(&self, part: Expr, counts: &[Expr], product: Product) -> Result<Expr> {
        let summand = match self.kind {
            Kind::Count => product.of_counts(&[&[part], counts].concat(), &SUMMED_COUNT)?,
            Kind::Sum if counts.is_empty() && !self.argument.is_decimal() => part,
            // `sum` widens a decimal. The product restores the argument's type, so that the result
            // is widened only once.
            Kind::Sum => product.of(part, counts, &self.argument)?,
            Kind::Extreme | Kind::OfDistinct => return Ok(self.call.func.call(vec![part])),
        };
        Ok(sum_udaf().call(vec![summand]))
    }
}

/// Whether equal values of this type are identical. That is false for floats, where -0.0 equals
/// 0.0.
pub(super) fn is_exact_type(key: &DataType) -> bool {
    use DataType::{Boolean, Date32, Date64, Timestamp};
    key.is_integer()
        || key.is_string()
        || key.is_decimal()
        || matches!(key, Boolean | Date32 | Date64 | Timestamp(..))
}

/// Whether rows can be grouped by `key` in two steps without changing the key's values.
pub(super) fn is_exact_key(key: &Expr, input: &DFSchema) -> bool {
    !key.is_volatile() && key.get_type(input).is_ok_and(|own| is_exact_type(&own))
}

/// The size of a group's state for the cost model, given its `measures` and keys of `key_width`
/// bytes.
pub(super) fn group_shape(measures: &[Measure], key_width: f64) -> GroupShape {
    GroupShape {
        key_width,
        aggregates: measures.len(),
        texts: measures.iter().filter(|own| own.holds_text()).count(),
    }
}
