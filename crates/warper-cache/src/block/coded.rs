//! Repeated text, as codes into the distinct values of a block.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, UInt8Array, UInt16Array, UInt32Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use foldhash::{HashMap, HashMapExt};

use super::arrays::{BLOCK_ROWS, Rows, with_own_text};

const _: () = assert!(BLOCK_ROWS <= u16::MAX as usize);

#[derive(Clone)]
pub(crate) struct Coded {
    /// The distinct values. If the block has NULLs, the first value is NULL.
    distinct: ArrayRef,
    codes: Codes,
}

#[derive(Clone)]
enum Codes {
    U8(UInt8Array),
    U16(UInt16Array),
}

impl Coded {
    /// `None` unless `array` is text, and it has at most half as many distinct values as rows.
    ///
    /// This compares views and reads no text. The reader gives equal views to equal short values,
    /// and to equal values of a Parquet dictionary.
    pub fn of(array: &ArrayRef) -> Result<Option<Self>> {
        let views = match array.data_type() {
            DataType::Utf8View => array.as_string_view().views(),
            DataType::BinaryView => array.as_binary_view().views(),
            _ => return Ok(None),
        };
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
        let first_null = nulls.and_then(|nulls| nulls.iter().position(|is_valid| !is_valid));
        let mut firsts = Vec::from_iter(first_null.map(|row| row as u32));
        let mut known = HashMap::with_capacity(views.len() / 2);
        let mut codes = vec![0u16; views.len()];
        for (row, (view, code)) in views.iter().zip(&mut codes).enumerate() {
            if nulls.is_none_or(|nulls| nulls.is_valid(row)) {
                *code = *known.entry(*view).or_insert_with(|| {
                    firsts.push(row as u32);
                    firsts.len() as u16 - 1
                });
            }
            if 2 * firsts.len() > views.len() {
                return Ok(None);
            }
        }
        let codes = match firsts.len() <= 0x100 {
            true => {
                let codes = codes.iter().map(|&code| code as u8);
                Codes::U8(UInt8Array::new(codes.collect(), nulls.cloned()))
            }
            false => Codes::U16(UInt16Array::new(codes.into(), nulls.cloned())),
        };
        let distinct = with_own_text(take(array, &UInt32Array::from(firsts), None)?)?;
        Ok(Some(Self { distinct, codes }))
    }

    pub fn bytes(&self) -> usize {
        self.distinct.get_array_memory_size() + self.codes().get_buffer_memory_size()
    }

    pub fn distinct(&self) -> &ArrayRef {
        &self.distinct
    }

    pub fn values(&self, rows: Rows) -> Result<ArrayRef> {
        Ok(match rows {
            None => take(&self.distinct, self.codes(), None)?,
            Some(rows) => take(&self.distinct, &take(self.codes(), rows, None)?, None)?,
        })
    }

    /// Expands `outcomes`, which has a bit for each of [`Self::distinct`], to a bit for each of
    /// `rows`.
    pub fn spread(&self, outcomes: &BooleanBuffer, rows: Rows) -> BooleanBuffer {
        let outcomes = Vec::from_iter(outcomes);
        match &self.codes {
            Codes::U8(codes) => spread(&outcomes, codes.values(), rows),
            Codes::U16(codes) => spread(&outcomes, codes.values(), rows),
        }
    }

    fn codes(&self) -> &dyn Array {
        match &self.codes {
            Codes::U8(codes) => codes,
            Codes::U16(codes) => codes,
        }
    }
}

fn spread<C: Copy + Into<usize>>(outcomes: &[bool], codes: &[C], rows: Rows) -> BooleanBuffer {
    match rows.map(UInt32Array::values) {
        None => BooleanBuffer::collect_bool(codes.len(), |row| outcomes[codes[row].into()]),
        Some(rows) => {
            BooleanBuffer::collect_bool(rows.len(), |at| outcomes[codes[rows[at] as usize].into()])
        }
    }
}
