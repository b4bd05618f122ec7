//! Parses cells strictly. Arrow's own parsers would silently drop the zero of `02134`, or the time
//! from a timestamp in a column of dates.

use std::sync::Arc;

use chrono::Utc;
use datafusion::arrow::array::{ArrayRef, BooleanArray, PrimitiveArray, StringArray};
use datafusion::arrow::compute::kernels::cast_utils::{Parser, string_to_datetime};
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, ArrowTimestampType, DataType, Date32Type, Float64Type, Int64Type, TimeUnit,
    TimestampMicrosecondType, TimestampMillisecondType, TimestampNanosecondType,
    TimestampSecondType,
};

use super::spelling::{is_missing, plain_float, plain_integer};

/// Whether a column of this type can represent the cell without loss.
pub fn holds(data_type: &DataType, cell: &str) -> bool {
    let is_value = match data_type {
        _ if cell.is_empty() => true,
        DataType::Utf8 => true,
        DataType::Boolean => return boolean(cell).is_some(),
        DataType::Int64 => plain_integer(cell).is_some(),
        DataType::Float64 => plain_float(cell).is_some(),
        DataType::Date32 => day(cell).is_some(),
        DataType::Timestamp(unit, _) => instant(cell, *unit).is_some(),
        _ => return false,
    };
    is_value || is_missing(cell.trim())
}

/// Whether [`parse`] is what reads columns of this type.
pub fn is_parsed(data_type: &DataType) -> bool {
    !matches!(data_type, DataType::Utf8 | DataType::Null)
}

/// Parses the cells, or returns the first one that does not fit the type.
pub fn parse<'a>(cells: &'a StringArray, data_type: &DataType) -> Result<ArrayRef, &'a str> {
    match data_type {
        DataType::Int64 => each::<Int64Type>(cells, plain_integer),
        DataType::Float64 => each::<Float64Type>(cells, plain_float),
        DataType::Date32 => each::<Date32Type>(cells, day),
        DataType::Timestamp(TimeUnit::Second, _) => instants::<TimestampSecondType>(cells),
        DataType::Timestamp(TimeUnit::Millisecond, _) => {
            instants::<TimestampMillisecondType>(cells)
        }
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            instants::<TimestampMicrosecondType>(cells)
        }
        DataType::Timestamp(TimeUnit::Nanosecond, _) => instants::<TimestampNanosecondType>(cells),
        _ => {
            let parse = |cell: Option<&'a str>| cell.map(|cell| boolean(cell).ok_or(cell));
            let values = cells.iter().map(|cell| parse(cell).transpose());
            Ok(Arc::new(values.collect::<Result<BooleanArray, _>>()?))
        }
    }
}

fn each<T: ArrowPrimitiveType>(
    cells: &StringArray,
    parse: impl Fn(&str) -> Option<T::Native>,
) -> Result<ArrayRef, &str> {
    let mut values = PrimitiveArray::<T>::builder(cells.iter().len());
    for cell in cells {
        match (cell.and_then(&parse), cell) {
            (None, Some(cell)) if !is_missing(cell.trim()) => return Err(cell),
            (value, _) => values.append_option(value),
        }
    }
    Ok(Arc::new(values.finish()))
}

fn instants<T: ArrowTimestampType>(cells: &StringArray) -> Result<ArrayRef, &str> {
    each::<T>(cells, |cell| instant(cell, T::UNIT))
}

fn boolean(cell: &str) -> Option<bool> {
    let is_true = cell.eq_ignore_ascii_case("true");
    (is_true || cell.eq_ignore_ascii_case("false")).then_some(is_true)
}

pub fn day(cell: &str) -> Option<i32> {
    if cell.len() != "2024-01-31".len() {
        return None;
    }
    Date32Type::parse(cell)
}

fn instant(cell: &str, unit: TimeUnit) -> Option<i64> {
    let time = string_to_datetime(&Utc, cell).ok()?;
    let (ticks, nanos_per_tick) = match unit {
        TimeUnit::Second => (time.timestamp(), 1_000_000_000),
        TimeUnit::Millisecond => (time.timestamp_millis(), 1_000_000),
        TimeUnit::Microsecond => (time.timestamp_micros(), 1_000),
        TimeUnit::Nanosecond => (time.timestamp_nanos_opt()?, 1),
    };
    (time.timestamp_subsec_nanos() % nanos_per_tick == 0).then_some(ticks)
}
