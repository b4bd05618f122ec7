use arrow::array::{Array, AsArray, downcast_dictionary_array};
use arrow::datatypes::{DataType, Float16Type, Float32Type, Float64Type};
use warper_core::Value;

use super::keys::{Numbers, value_type};

/// Whether range and set filters may be used on a column of this type.
pub fn supports(data_type: &DataType) -> bool {
    match value_type(data_type) {
        DataType::Decimal256(..) | DataType::Interval(_) => false,
        DataType::Boolean => true,
        other => other.is_numeric() || other.is_temporal() || other.is_string(),
    }
}

/// One value of a column, or `None` if it is NULL or of a type that [`supports`] refuses.
pub fn value_at(array: &dyn Array, row: usize) -> Option<Value> {
    if array.is_null(row) {
        return None;
    }
    let float = |value: f64| Value::Float(if value == 0.0 { 0.0 } else { value });
    Some(match array.data_type() {
        DataType::Boolean => Value::Int(array.as_boolean().value(row).into()),
        DataType::Float16 => float(array.as_primitive::<Float16Type>().value(row).into()),
        DataType::Float32 => float(array.as_primitive::<Float32Type>().value(row).into()),
        DataType::Float64 => float(array.as_primitive::<Float64Type>().value(row)),
        DataType::Utf8 => Value::Text(array.as_string::<i32>().value(row).into()),
        DataType::LargeUtf8 => Value::Text(array.as_string::<i64>().value(row).into()),
        DataType::Utf8View => Value::Text(array.as_string_view().value(row).into()),
        DataType::Dictionary(..) => downcast_dictionary_array!(
            array => value_at(array.values(), array.key(row)?)?,
            _ => return None
        ),
        _ => Value::Int(Numbers::of(array).ok()?.key(row)),
    })
}
