//! Turns numbers, dates and times into integers in the same order.

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type, UInt64Type};
use datafusion::common::Result;

/// An integer, called a rank, for each value, such that a greater value never has a smaller one.
/// NULL has none.
pub struct Ranks {
    pub values: Vec<Option<i64>>,
    /// Whether ranks compare exactly as their values do. If not, unequal values may share a rank.
    pub are_exact: bool,
}

impl Ranks {
    pub fn supports(data_type: &DataType) -> bool {
        use DataType::*;
        data_type.is_integer()
            || matches!(
                data_type,
                Float32
                    | Float64
                    | Decimal128(..)
                    | Date32
                    | Date64
                    | Time32(_)
                    | Time64(_)
                    | Timestamp(..)
                    | Duration(_)
            )
    }

    /// Ranks the values of `array`. NaN has no place in the order, and gets the rank `unknown`.
    pub fn of(array: &ArrayRef, unknown: i64) -> Result<Self> {
        Ok(match array.data_type() {
            DataType::Decimal128(..) => Self::clamped(array.as_primitive::<Decimal128Type>()),
            DataType::UInt64 => Self::clamped(array.as_primitive::<UInt64Type>()),
            DataType::Float32 | DataType::Float64 => {
                let floats = cast(array, &DataType::Float64)?;
                let floats = floats.as_primitive::<Float64Type>().iter();
                let rank = |float: f64| {
                    if float.is_nan() {
                        unknown
                    } else {
                        float_rank(float)
                    }
                };
                Self {
                    values: floats.map(|float| float.map(rank)).collect(),
                    are_exact: false,
                }
            }
            DataType::Date32 | DataType::Time32(_) => {
                Self::of(&cast(array, &DataType::Int32)?, unknown)?
            }
            _ => Self::clamped(cast(array, &DataType::Int64)?.as_primitive::<Int64Type>()),
        })
    }

    /// For rows that all have one value.
    pub fn exactly(rank: i64, rows: usize) -> Self {
        Self {
            values: vec![Some(rank); rows],
            are_exact: true,
        }
    }

    /// For rows whose values could not be computed.
    pub fn unknown(rank: i64, rows: usize) -> Self {
        Self {
            are_exact: false,
            ..Self::exactly(rank, rows)
        }
    }

    fn clamped<N: Into<i128>>(numbers: impl IntoIterator<Item = Option<N>>) -> Self {
        let mut are_exact = true;
        let mut rank = |number: N| {
            let rank = number.into().clamp(i64::MIN.into(), i64::MAX.into()) as i64;
            are_exact &= rank != i64::MIN && rank != i64::MAX;
            rank
        };
        let values = numbers.into_iter().map(|n| n.map(&mut rank)).collect();
        Self { values, are_exact }
    }
}

/// Both zeros get the same rank.
fn float_rank(float: f64) -> i64 {
    let magnitude = float.abs().to_bits() as i64;
    if float < 0.0 { -magnitude } else { magnitude }
}
