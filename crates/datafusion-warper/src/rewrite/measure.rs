//! An aggregate, as sums, counts and extremes that can be merged.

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

/// The digits that DataFusion's `avg` keeps free in its sum.
const MEAN_HEADROOM: u8 = 13;

/// A call of an aggregate function, whose arguments are numbered by slot.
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
            // Grouped and ungrouped minima order NaN differently.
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
            // With more places, `avg` may have no room for the four that it adds.
            Float64 | Decimal128(_, 0..=34) | Decimal256(_, 0..=72) if function.is::<Avg>() => {
                let count = add(Kind::Count, count_udaf());
                let sum = add_as(Kind::Sum, sum_udaf(), summed_for_mean(&argument));
                Self::Mean { sum, count }
            }
            _ => return None,
        })
    }

    /// The same for measures that stay on the grouping's own input, and can all be merged.
    pub fn in_place(
        aggregate: &Expr,
        input: &DFSchema,
        measures: &mut Vec<Measure>,
    ) -> Option<Self> {
        let same = |expr: &Expr| (!expr.is_volatile()).then(|| expr.clone());
        let output = Self::new(aggregate, &same, input, measures)?;
        measures.iter().all(Measure::is_mergeable).then_some(output)
    }

    /// The aggregate, of the type that the query expects, given the column of each measure.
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
            // A sum of no counts is NULL.
            Self::Count(at) => {
                let count = count_as(at, wanted)?;
                when(count.clone().is_not_null(), count).otherwise(lit(0_i64))?
            }
            // A division of decimals adds four places and cuts off the rest, as `avg` does. So it
            // and the cast fail only where `avg` would.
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

/// A type whose sum has as many bits as the one in `avg`.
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

    /// Whether each group keeps a copy of a text.
    pub fn holds_text(&self) -> bool {
        self.kind == Kind::Extreme && self.argument.is_string()
    }

    /// The measure of rows that each stand for the product of `counts`. `named` states its arguments.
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

    /// The measure of the rows of the grouping's own input.
    pub fn of_input(&self, input: &DFSchema) -> Result<Expr> {
        self.of_rows(&[], Product::Checked, &|expr| Ok(expr.clone()), input)
    }

    /// The measure of groups that have each been measured as `part`, and occur as often as the
    /// product of `counts`.
    pub fn of_parts(&self, part: Expr, counts: &[Expr], product: Product) -> Result<Expr> {
        let summand = match self.kind {
            Kind::Count => product.of_counts(&[&[part], counts].concat(), &SUMMED_COUNT)?,
            Kind::Sum if counts.is_empty() && !self.argument.is_decimal() => part,
            // A decimal's sum gains digits, and must gain them only once.
            Kind::Sum => product.of(part, counts, &self.argument)?,
            Kind::Extreme | Kind::OfDistinct => return Ok(self.call.func.call(vec![part])),
        };
        Ok(sum_udaf().call(vec![summand]))
    }
}

/// Whether values of this type that are equal cannot be told apart.
pub(super) fn is_exact_type(key: &DataType) -> bool {
    use DataType::{Boolean, Date32, Date64, Timestamp};
    key.is_integer()
        || key.is_string()
        || key.is_decimal()
        || matches!(key, Boolean | Date32 | Date64 | Timestamp(..))
}

/// Whether rows can be grouped by `key` twice, and keep its values.
pub(super) fn is_exact_key(key: &Expr, input: &DFSchema) -> bool {
    !key.is_volatile() && key.get_type(input).is_ok_and(|own| is_exact_type(&own))
}

/// What a group holds, if it has these `measures` and keys of `key_width` bytes.
pub(super) fn group_shape(measures: &[Measure], key_width: f64) -> GroupShape {
    GroupShape {
        key_width,
        aggregates: measures.len(),
        texts: measures.iter().filter(|own| own.holds_text()).count(),
    }
}
