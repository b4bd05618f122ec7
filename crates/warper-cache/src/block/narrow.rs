//! Integers, decimals and times, as small offsets from the least value in a block.

use datafusion::arrow::array::{Array, ArrayData, ArrayRef, make_array};
use datafusion::arrow::buffer::{Buffer, NullBuffer, ScalarBuffer};
use datafusion::arrow::datatypes::{ArrowNativeType, DataType};
use datafusion::common::Result;
use pulp::Arch;

use super::arrays::{Rows, bytes_of, nulls_of};

#[derive(Clone)]
pub(crate) struct Narrow {
    data_type: DataType,
    least: i64,
    offsets: Offsets,
    nulls: Option<NullBuffer>,
}

#[derive(Clone)]
enum Offsets {
    U8(ScalarBuffer<u8>),
    U16(ScalarBuffer<u16>),
    U32(ScalarBuffer<u32>),
}

/// A value at its full width. Unsigned values are reinterpreted as the signed type of their width.
trait Wide: ArrowNativeType + Ord + TryInto<i64> {
    fn low_bits(self) -> i64;
    fn of(value: i64) -> Self;
}

trait Offset: ArrowNativeType + Into<i64> {
    fn of(value: i64) -> Self;
}

macro_rules! conversions {
    (wide: $($wide:ty),*; offsets: $($offset:ty),*) => {
        $(impl Wide for $wide {
            #[inline(always)]
            fn low_bits(self) -> i64 {
                self as i64
            }

            #[inline(always)]
            fn of(value: i64) -> Self {
                value as Self
            }
        })*
        $(impl Offset for $offset {
            #[inline(always)]
            fn of(value: i64) -> Self {
                value as Self
            }
        })*
    };
}
conversions!(wide: i32, i64, i128; offsets: u8, u16, u32);

impl Narrow {
    /// `None` unless this form is smaller than `array`.
    pub fn of(array: &ArrayRef) -> Option<Self> {
        let data_type = array.data_type();
        // An interval is several numbers, and lacks the alignment of one integer of its width.
        if data_type.is_floating() || matches!(data_type, DataType::Interval(_)) {
            return None;
        }
        match data_type.primitive_width()? {
            4 => Self::of_values::<i32>(array),
            8 => Self::of_values::<i64>(array),
            16 => Self::of_values::<i128>(array),
            _ => None,
        }
    }

    fn of_values<W: Wide>(array: &ArrayRef) -> Option<Self> {
        let data = array.to_data();
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
        let values = &data.buffer::<W>(0)[..array.len()];
        let (least, most) = match nulls {
            Some(nulls) => bounds(nulls.valid_indices().map(|at| values[at])),
            None => Arch::new().dispatch(|| bounds(values.iter().copied())),
        };
        let (least, most): (i64, i64) = (least.try_into().ok()?, most.try_into().ok()?);
        let offsets = match most.abs_diff(least) {
            0..0x100 => Offsets::U8(narrowed(values, least)),
            0x100..0x1_0000 => Offsets::U16(narrowed(values, least)),
            0x1_0000..0x1_0000_0000 if size_of::<W>() > 4 => Offsets::U32(narrowed(values, least)),
            _ => return None,
        };
        Some(Self {
            data_type: array.data_type().clone(),
            least,
            offsets,
            nulls: nulls.cloned(),
        })
    }

    pub fn bytes(&self) -> usize {
        let offsets = match &self.offsets {
            Offsets::U8(offsets) => offsets.inner(),
            Offsets::U16(offsets) => offsets.inner(),
            Offsets::U32(offsets) => offsets.inner(),
        };
        offsets.capacity() + bytes_of(self.nulls.as_ref())
    }

    pub fn values(&self, rows: Rows) -> Result<ArrayRef> {
        let (width, values) = match self.data_type.primitive_width() {
            Some(4) => (4, self.widened::<i32>(rows)),
            Some(8) => (8, self.widened::<i64>(rows)),
            _ => (16, self.widened::<i128>(rows)),
        };
        let data = ArrayData::builder(self.data_type.clone())
            .len(values.len() / width)
            .add_buffer(values)
            .nulls(nulls_of(self.nulls.as_ref(), rows));
        Ok(make_array(data.build()?))
    }

    fn widened<W: Wide>(&self, rows: Rows) -> Buffer {
        Buffer::from_vec::<W>(match &self.offsets {
            Offsets::U8(offsets) => widened(offsets, self.least, rows),
            Offsets::U16(offsets) => widened(offsets, self.least, rows),
            Offsets::U32(offsets) => widened(offsets, self.least, rows),
        })
    }
}

/// The least and the greatest value, or zeros if there is none.
#[inline(always)]
fn bounds<W: Wide>(mut values: impl Iterator<Item = W>) -> (W, W) {
    let first = values.next().unwrap_or_default();
    values.fold((first, first), |(least, most), value| {
        (least.min(value), most.max(value))
    })
}

/// The offset of a NULL means nothing, so the arithmetic here and in [`widened`] may wrap.
fn narrowed<W: Wide, O: Offset>(values: &[W], least: i64) -> ScalarBuffer<O> {
    let offset = move |value: &W| O::of(value.low_bits().wrapping_sub(least));
    (Arch::new().dispatch(|| Vec::from_iter(values.iter().map(offset)))).into()
}

fn widened<W: Wide, O: Offset>(offsets: &[O], least: i64, rows: Rows) -> Vec<W> {
    let value = move |offset: O| W::of(least.wrapping_add(offset.into()));
    match rows {
        Some(rows) => Vec::from_iter(rows.values().iter().map(|&at| value(offsets[at as usize]))),
        None => Arch::new().dispatch(|| Vec::from_iter(offsets.iter().copied().map(value))),
    }
}
