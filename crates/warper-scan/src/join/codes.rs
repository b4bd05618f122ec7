use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, PrimitiveArray};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int32Type, Int64Type, UInt64Type};
use twox_hash::XxHash3_64;

use crate::{Result, ScanError};

/// One code for each row's key. Equal keys have equal codes, whatever their width or encoding.
///
/// A 64-bit key is its own code. Strings and composite keys are hashed, so two of `n` distinct
/// keys share a code with probability `n^2 / 2^65`.
pub(crate) struct KeyCodes {
    codes: ScalarBuffer<u64>,
    nulls: Option<NullBuffer>,
}

impl KeyCodes {
    pub fn new<'a>(columns: impl IntoIterator<Item = &'a ArrayRef>) -> Result<Self> {
        let mut columns = columns.into_iter();
        let first = columns.next().expect("a key has a column");
        let (mut codes, mut nulls) = (column_codes(first)?, first.logical_nulls());
        for column in columns {
            let more = column_codes(column)?;
            let pairs = codes.iter().zip(&more);
            codes = pairs.map(|(&a, &b)| mix(a).wrapping_add(b)).collect();
            nulls = NullBuffer::union(nulls.as_ref(), column.logical_nulls().as_ref());
        }
        Ok(Self { codes, nulls })
    }

    pub fn len(&self) -> usize {
        self.codes.len()
    }

    /// `None` for a key with a NULL in it, which joins with nothing.
    pub fn iter(&self) -> impl Iterator<Item = Option<u64>> {
        let valid = |row| self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        let rows = self.codes.iter().enumerate();
        rows.map(move |(row, &code)| valid(row).then_some(code))
    }
}

/// SplitMix64's finaliser: a bijection that spreads every input bit over the output.
pub(crate) fn mix(code: u64) -> u64 {
    let code = code.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let code = (code ^ (code >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let code = (code ^ (code >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    code ^ (code >> 31)
}

/// The codes of one column. Those of NULL rows are arbitrary.
pub(crate) fn column_codes(array: &dyn Array) -> Result<ScalarBuffer<u64>> {
    use DataType::*;
    let via = |wider: DataType| column_codes(&cast(array, &wider)?);
    Ok(match array.data_type() {
        Int32 => numbers::<Int32Type>(array.as_primitive(), |v| v as u64),
        Int64 => array
            .as_primitive::<Int64Type>()
            .values()
            .inner()
            .clone()
            .into(),
        UInt64 => array.as_primitive::<UInt64Type>().values().clone(),
        // Adding zero turns -0.0 into 0.0.
        Float64 => numbers::<Float64Type>(array.as_primitive(), |v| (v + 0.0).to_bits()),
        Decimal128(..) => numbers::<Decimal128Type>(array.as_primitive(), |v| {
            i64::try_from(v).map_or_else(|_| mix((v >> 64) as u64) ^ v as u64, |v| v as u64)
        }),
        Utf8 => strings(array.as_string::<i32>()),
        LargeUtf8 => strings(array.as_string::<i64>()),
        Utf8View => strings(array.as_string_view()),
        BinaryView => strings(array.as_binary_view()),
        FixedSizeBinary(_) => strings(array.as_fixed_size_binary()),
        Binary | LargeBinary => via(BinaryView)?,
        Boolean | Int8 | Int16 | UInt8 | UInt16 | Date32 | Time32(_) => via(Int32)?,
        UInt32 | Date64 | Time64(_) | Timestamp(..) | Duration(_) => via(Int64)?,
        Float16 | Float32 => via(Float64)?,
        Decimal32(precision, scale) | Decimal64(precision, scale) => {
            via(Decimal128(*precision, *scale))?
        }
        Dictionary(_, values) => via(values.as_ref().clone())?,
        other => return Err(ScanError::Unsupported(format!("a key of type {other}"))),
    })
}

fn numbers<T: ArrowPrimitiveType>(
    array: &PrimitiveArray<T>,
    code: impl Fn(T::Native) -> u64,
) -> ScalarBuffer<u64> {
    array.values().iter().copied().map(code).collect()
}

fn strings(values: impl IntoIterator<Item = Option<impl AsRef<[u8]>>>) -> ScalarBuffer<u64> {
    let hashes = values.into_iter();
    hashes
        .map(|value| value.map_or(0, |bytes| XxHash3_64::oneshot(bytes.as_ref())))
        .collect()
}
