use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, ArrowNativeTypeOp, AsArray, Int64Array, PrimitiveArray, RecordBatch,
    UInt32Array, UInt64Array, make_comparator,
};
use datafusion::arrow::compute::{SortOptions, concat, take};
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, Float64Type, Int64Type, Schema, UInt64Type,
};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_aggregate::count::Count;
use datafusion::functions_aggregate::min_max::{Max, Min};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::functions_window::rank::{dense_rank_udwf, rank_udwf};
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::{WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::window::{PlainAggregateWindowExpr, StandardWindowExpr, WindowExpr};
use datafusion::physical_plan::windows::WindowUDFExpr;

/// A window function that can be computed for many partitions at once.
#[derive(Debug)]
pub enum Function {
    RowNumber,
    Rank,
    DenseRank,
    /// `lag` or `lead`: the value this many rows back, or else the default.
    #[cfg_attr(feature = "df55", expect(dead_code))]
    Shifted(PhysicalExprRef, i64, ScalarValue),
    /// An aggregate of all rows so far.
    Running {
        total: Total,
        argument: PhysicalExprRef,
        /// Whether the rows that tie with this one count too.
        with_peers: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Total {
    Count,
    Sum,
    Min,
    Max,
}

impl Function {
    pub fn of(call: &dyn WindowExpr, schema: &Schema) -> Option<Self> {
        if let Some(aggregate) = call.as_any().downcast_ref() {
            return Self::running(aggregate, schema);
        }
        let standard = call.as_any().downcast_ref::<StandardWindowExpr>()?;
        let own = standard.get_standard_func_expr().as_any();
        let own = own.downcast_ref::<WindowUDFExpr>()?;
        match own.fun() {
            function if *function == row_number_udwf() => Some(Self::RowNumber),
            // Without `ORDER BY`, DataFusion's ranks have no column by which to find peers.
            _ if call.order_by().is_empty() => None,
            function if *function == rank_udwf() => Some(Self::Rank),
            function if *function == dense_rank_udwf() => Some(Self::DenseRank),
            _ => Self::shifted(own, schema),
        }
    }

    /// DataFusion 55 does not show a call's offset or direction.
    #[cfg(feature = "df55")]
    fn shifted(_: &WindowUDFExpr, _: &Schema) -> Option<Self> {
        None
    }

    #[cfg(not(feature = "df55"))]
    fn shifted(call: &WindowUDFExpr, schema: &Schema) -> Option<Self> {
        use datafusion::functions_window::lead_lag::{lag_udwf, lead_udwf};
        use datafusion::physical_expr::expressions::Literal;

        let is_lag = *call.fun() == lag_udwf();
        if !is_lag && *call.fun() != lead_udwf() || call.ignore_nulls() || call.is_reversed() {
            return None;
        }
        let (value, settings) = call.args().split_first()?;
        let settings = settings
            .iter()
            .map(|own| Some(own.downcast_ref::<Literal>()?.value()));
        let settings = settings.collect::<Option<Vec<_>>>()?;
        let offset = match settings.first() {
            None => 1,
            Some(ScalarValue::Int64(Some(offset))) => i64::from(i32::try_from(*offset).ok()?),
            Some(_) => return None,
        };
        let data_type = value.data_type(schema).ok()?;
        if !is_plain(&data_type) {
            return None;
        }
        let default = settings.get(1).copied().unwrap_or(&ScalarValue::Null);
        let back = if is_lag { offset } else { -offset };
        Some(Self::Shifted(
            Arc::clone(value),
            back,
            default.cast_to(&data_type).ok()?,
        ))
    }

    fn running(call: &PlainAggregateWindowExpr, schema: &Schema) -> Option<Self> {
        let (aggregate, frame) = (call.get_aggregate_expr(), call.get_window_frame());
        let [argument] = <[_; 1]>::try_from(aggregate.expressions()).ok()?;
        let is_running =
            frame.start_bound.is_unbounded() && frame.end_bound == WindowFrameBound::CurrentRow;
        if !is_running || aggregate.is_distinct() || may_have_filter(call) {
            return None;
        }
        use DataType::{Decimal128, Float64, Int64, UInt64};
        let function = aggregate.fun().inner();
        let total = match argument.data_type(schema).ok()? {
            own if !is_plain(&own) => return None,
            _ if function.is::<Count>() => Total::Count,
            Int64 | UInt64 | Float64 | Decimal128(..) if function.is::<Sum>() => Total::Sum,
            // DataFusion's order of NaN depends on how the rows are batched.
            own if own.is_floating() => return None,
            _ if function.is::<Min>() => Total::Min,
            _ if function.is::<Max>() => Total::Max,
            _ => return None,
        };
        Some(Self::Running {
            total,
            argument,
            with_peers: frame.units != WindowFrameUnits::Rows,
        })
    }

    pub fn needs_peers(&self) -> bool {
        matches!(
            self,
            Self::Rank
                | Self::DenseRank
                | Self::Running {
                    with_peers: true,
                    ..
                }
        )
    }

    /// Evaluates the function on `batch`, which holds whole window `partitions`. `peers` divides
    /// the partitions into runs of rows that tie, if the function needs that.
    pub fn evaluate(
        &self,
        batch: &RecordBatch,
        partitions: &[Range<usize>],
        peers: &[Range<usize>],
        data_type: &DataType,
    ) -> Result<ArrayRef> {
        let rows = batch.num_rows();
        let values_of = |expr: &PhysicalExprRef| expr.evaluate(batch)?.into_array(rows);
        Ok(match self {
            Self::RowNumber => {
                let numbers = partitions.iter().flat_map(|own| 1..=own.len() as u64);
                Arc::new(UInt64Array::from(Vec::from_iter(numbers)))
            }
            Self::Rank | Self::DenseRank => {
                let (mut ranks, mut peers) = (Vec::with_capacity(rows), peers.iter().peekable());
                for partition in partitions {
                    let own =
                        std::iter::from_fn(|| peers.next_if(|tied| tied.end <= partition.end));
                    for (earlier_values, tied) in own.enumerate() {
                        let earlier = match self {
                            Self::Rank => tied.start - partition.start,
                            _ => earlier_values,
                        };
                        ranks.resize(tied.end, earlier as u64 + 1);
                    }
                }
                Arc::new(UInt64Array::from(ranks))
            }
            Self::Shifted(value, back, default) => {
                let with_default = concat(&[&values_of(value)?, &default.to_array()?])?;
                let sources = partitions.iter().flat_map(|partition| {
                    partition.clone().map(|row| {
                        let source = usize::try_from(row as i64 - back).ok();
                        source
                            .filter(|source| partition.contains(source))
                            .unwrap_or(rows) as u32
                    })
                });
                take(
                    &with_default,
                    &UInt32Array::from(Vec::from_iter(sources)),
                    None,
                )?
            }
            Self::Running {
                total,
                argument,
                with_peers,
            } => {
                let totals = total.so_far(&values_of(argument)?, partitions, data_type)?;
                if !with_peers || peers.len() == rows {
                    return Ok(totals);
                }
                let lasts = peers
                    .iter()
                    .flat_map(|tied| tied.clone().map(|_| tied.end as u32 - 1));
                take(&totals, &UInt32Array::from(Vec::from_iter(lasts)), None)?
            }
        })
    }
}

impl Total {
    fn so_far(
        self,
        values: &ArrayRef,
        partitions: &[Range<usize>],
        result: &DataType,
    ) -> Result<ArrayRef> {
        Ok(match (self, values.data_type()) {
            (Self::Count, _) => {
                let counts = fold(values, partitions, |count, _| count.unwrap_or(0) + 1);
                Arc::new(Int64Array::from_iter_values(
                    counts.map(|count| count.unwrap_or(0)),
                ))
            }
            (Self::Sum, DataType::Int64) => sums::<Int64Type>(values, partitions, result),
            (Self::Sum, DataType::UInt64) => sums::<UInt64Type>(values, partitions, result),
            (Self::Sum, DataType::Float64) => sums::<Float64Type>(values, partitions, result),
            (Self::Sum, _) => sums::<Decimal128Type>(values, partitions, result),
            (Self::Min | Self::Max, _) => {
                let order = SortOptions::new(matches!(self, Self::Max), false);
                let compare = make_comparator(values, values, order)?;
                let firsts = fold(values, partitions, |first, row| match first {
                    Some(first) if compare(first as usize, row).is_le() => first,
                    _ => row as u32,
                });
                take(values, &UInt32Array::from_iter(firsts), None)?
            }
        })
    }
}

/// Sums wrap, as DataFusion's do.
fn sums<T: ArrowPrimitiveType>(
    values: &ArrayRef,
    partitions: &[Range<usize>],
    result: &DataType,
) -> ArrayRef {
    let numbers = values.as_primitive::<T>();
    let sums = fold(values, partitions, |sum: Option<T::Native>, row| {
        sum.unwrap_or(T::Native::ZERO)
            .add_wrapping(numbers.value(row))
    });
    Arc::new(PrimitiveArray::<T>::from_iter(sums).with_data_type(result.clone()))
}

/// For each row, the result of folding `add` over the non-NULL rows of its partition so far.
fn fold<T: Copy>(
    values: &ArrayRef,
    partitions: &[Range<usize>],
    add: impl Fn(Option<T>, usize) -> T,
) -> impl Iterator<Item = Option<T>> {
    let (nulls, mut totals) = (values.nulls(), Vec::with_capacity(values.len()));
    for partition in partitions {
        let mut total = None;
        for row in partition.clone() {
            if nulls.is_none_or(|nulls| nulls.is_valid(row)) {
                total = Some(add(total, row));
            }
            totals.push(total);
        }
    }
    totals.into_iter()
}

/// Whether this is a flat type whose arrays keep their NULLs in their own null buffer.
pub fn is_plain(data_type: &DataType) -> bool {
    data_type.is_primitive() && !matches!(data_type, DataType::Interval(_))
        || data_type.is_string()
        || *data_type == DataType::Boolean
}

#[cfg(not(feature = "df55"))]
fn may_have_filter(call: &PlainAggregateWindowExpr) -> bool {
    datafusion::physical_expr::window::AggregateWindowExpr::filter_expr(call).is_some()
}

/// DataFusion 55 does not show a call's `FILTER`.
#[cfg(feature = "df55")]
fn may_have_filter(_: &PlainAggregateWindowExpr) -> bool {
    true
}
