//! A run of a column's values, in a compact form that gives any of its rows cheaply.
//!
//! | File | Form |
//! | --- | --- |
//! | `narrow` | integers, decimals and times, as small offsets from the least |
//! | `coded` | repeated text, as codes into its distinct values |

mod coded;
mod narrow;

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StructArray, UInt32Array, make_array};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, Fields};
use datafusion::common::Result;
use itertools::Itertools;

use self::coded::Coded;
use self::narrow::Narrow;

/// The rows of every block but a row group's last. This is DataFusion's usual size of a batch.
pub(crate) const BLOCK_ROWS: usize = 8192;
/// About what a block's arrays and buffers take beside their values.
const OVERHEAD_BYTES: usize = 256;

/// Ascending positions in a block, or `None` for all its rows.
pub(crate) type Rows<'a> = Option<&'a UInt32Array>;

#[derive(Clone)]
pub(crate) enum Block {
    Plain(ArrayRef),
    Narrow(Narrow),
    Coded(Coded),
    Struct(Fields, Arc<[Block]>, Option<NullBuffer>),
}

impl Block {
    /// The values of `array`, in memory that holds nothing else.
    pub fn compact(array: ArrayRef) -> Result<Self> {
        if let Some(narrow) = Narrow::of(&array) {
            return Ok(Self::Narrow(narrow));
        }
        if let Some(coded) = Coded::of(&array)? {
            return Ok(Self::Coded(coded));
        }
        if let Some(whole) = array.as_struct_opt() {
            let (fields, children, nulls) = whole.clone().into_parts();
            drop(array);
            let children = children.into_iter().map(Self::compact).try_collect()?;
            return Ok(Self::Struct(fields, children, nulls));
        }
        let mut array = with_own_text(array)?;
        array.shrink_to_fit();
        Ok(Self::Plain(array))
    }

    pub fn bytes(&self) -> usize {
        let values = match self {
            Self::Plain(array) => array.get_array_memory_size(),
            Self::Narrow(narrow) => narrow.bytes(),
            Self::Coded(coded) => coded.bytes(),
            Self::Struct(_, children, nulls) => {
                children.iter().map(Self::bytes).sum::<usize>() + bytes_of(nulls.as_ref())
            }
        };
        OVERHEAD_BYTES + values
    }

    pub fn values(&self, rows: Rows) -> Result<ArrayRef> {
        match (self, rows) {
            (Self::Plain(array), None) => Ok(Arc::clone(array)),
            (Self::Plain(array), Some(rows)) => Ok(take(array, rows, None)?),
            (Self::Narrow(narrow), _) => narrow.values(rows),
            (Self::Coded(coded), _) => coded.values(rows),
            (Self::Struct(fields, children, nulls), _) => {
                let children = children.iter().map(|child| child.values(rows));
                let nulls = nulls_of(nulls.as_ref(), rows);
                let whole = StructArray::try_new(fields.clone(), children.try_collect()?, nulls)?;
                Ok(Arc::new(whole))
            }
        }
    }
}

/// `array` without the text that it does not use. The reader's views point into whole pages.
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

fn nulls_of(nulls: Option<&NullBuffer>, rows: Rows) -> Option<NullBuffer> {
    let (Some(nulls), Some(rows)) = (nulls, rows) else {
        return nulls.cloned();
    };
    let rows = rows.values();
    let is_valid = |at: usize| nulls.is_valid(rows[at] as usize);
    let valid = BooleanBuffer::collect_bool(rows.len(), is_valid);
    Some(NullBuffer::new(valid))
}

fn bytes_of(nulls: Option<&NullBuffer>) -> usize {
    nulls.map_or(0, |nulls| nulls.buffer().capacity())
}
