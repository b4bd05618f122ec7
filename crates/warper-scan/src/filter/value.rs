use std::any::Any;

use arrow::array::{Array, AsArray, downcast_dictionary_array, downcast_primitive_array};
use arrow::datatypes::{ArrowNativeType, DataType, Float16Type, Float32Type, Float64Type};
use warper_core::Value;

use super::keys::value_type;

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
        other if !supports(other) => return None,
        _ => Value::Int(downcast_primitive_array!(
            array => integer(array.value(row))?,
            _ => return None
        )),
    })
}

/// Arrow converts native values only as far as 64 bits.
fn integer(value: impl ArrowNativeType) -> Option<i128> {
    let any: &dyn Any = &value;
    let wide = any.downcast_ref().copied();
    wide.or_else(|| any.downcast_ref::<u64>().map(|&value| value.into()))
        .or_else(|| value.to_i64().map(i128::from))
}
