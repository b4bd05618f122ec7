//! A run of a column's values, in a compact form from which any rows can be taken cheaply.
//!
//! | File | Form |
//! | --- | --- |
//! | `arrays` | what all forms have in common |
//! | `narrow` | integers, decimals and times, as small offsets from the least |
//! | `coded` | repeated text, as codes into its distinct values |

mod arrays;
mod coded;
mod narrow;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StructArray};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::Fields;
use datafusion::common::Result;
use itertools::Itertools;

pub(crate) use self::arrays::{BLOCK_ROWS, Rows, with_own_text};
use self::arrays::{bytes_of, nulls_of};
use self::coded::Coded;
use self::narrow::Narrow;

/// Roughly the bytes that a block's arrays and buffers take in addition to their values.
const OVERHEAD_BYTES: usize = 256;

#[derive(Clone)]
pub(crate) enum Block {
    Plain(ArrayRef),
    Narrow(Narrow),
    Coded(Coded),
    Struct(Fields, Arc<[Block]>, Option<NullBuffer>),
}

impl Block {
    /// Compresses `array` into a block that keeps no unrelated memory alive.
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
