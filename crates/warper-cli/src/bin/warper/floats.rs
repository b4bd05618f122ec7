//! Compares floats that may differ by rounding.

use anyhow::Result;
use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type};

/// Sums of floats depend on the order of their terms.
const RELATIVE_TOLERANCE: f64 = 1e-9;

pub fn floats(column: &ArrayRef) -> Result<Vec<Option<f64>>> {
    let column = cast(column, &DataType::Float64)?;
    Ok(column.as_primitive::<Float64Type>().iter().collect())
}

pub fn is_close(a: Option<f64>, b: Option<f64>) -> bool {
    match (a, b) {
        (Some(a), Some(b)) => {
            a == b
                || a.is_nan() && b.is_nan()
                || (a - b).abs() <= RELATIVE_TOLERANCE * a.abs().min(b.abs())
        }
        (a, b) => a == b,
    }
}
