//! What all forms of a block have in common.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, UInt32Array, make_array};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use itertools::Itertools;

/// The number of rows in every block but a row group's last. It is DataFusion's default batch size.
pub(crate) const BLOCK_ROWS: usize = 8192;

/// Ascending positions in a block, or `None` for all its rows.
pub(crate) type Rows<'a> = Option<&'a UInt32Array>;

/// Copies `array` without the string data that it does not use. The Parquet reader's views point
/// into whole pages, and would keep those alive.
pub(crate) fn with_own_text(array: ArrayRef) -> Result<ArrayRef> {
    match array.data_type() {
        DataType::Utf8View => Ok(Arc::new(array.as_string_view().gc())),
        DataType::BinaryView => Ok(Arc::new(array.as_binary_view().gc())),
        other if other.is_nested() || matches!(other, DataType::Dictionary(..)) => {
            let whole = array.to_data();
            let own = |child| with_own_text(make_array(child)).map(|child| child.to_data());
            let children = whole.child_data().iter().cloned().map(own).try_collect()?;
            Ok(make_array(
                whole.into_builder().child_data(children).build()?,
            ))
        }
        _ => Ok(array),
    }
}

pub(super) fn nulls_of(nulls: Option<&NullBuffer>, rows: Rows) -> Option<NullBuffer> {
    let (Some(nulls), Some(rows)) = (nulls, rows) else {
        return nulls.cloned();
    };
    let rows = rows.values();
    let is_valid = |at: usize| nulls.is_valid(rows[at] as usize);
    let valid = BooleanBuffer::collect_bool(rows.len(), is_valid);
    Some(NullBuffer::new(valid))
}

pub(super) fn bytes_of(nulls: Option<&NullBuffer>) -> usize {
    nulls.map_or(0, |nulls| nulls.buffer().capacity())
}
