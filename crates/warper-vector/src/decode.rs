//! Reads points out of Arrow columns.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, GenericListArray, Int64Array, OffsetSizeTrait};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float32Type, Float64Type, Int64Type, UInt8Type, UInt64Type};
use warper_core::{Metric, Point, fingerprint};

use crate::{Points, Result, VectorError};

/// Whether `metric` is defined on a column of this type.
pub fn supports(metric: Metric, data_type: &DataType) -> bool {
    use DataType::*;
    let item = match data_type {
        List(item) | LargeList(item) | FixedSizeList(item, _) => Some(item.data_type()),
        _ => None,
    };
    match metric {
        Metric::Edit => data_type.is_string(),
        Metric::Hamming => {
            data_type.is_binary() || matches!(data_type, Int64 | UInt64) || item == Some(&UInt8)
        }
        Metric::Jaccard => item.is_some_and(|t| t.is_integer() || t.is_string() || t.is_null()),
        _ => item.is_some_and(DataType::is_numeric),
    }
}

/// The rows of any kind of list.
pub(crate) struct Lists {
    pub items: ArrayRef,
    ranges: Vec<Range<usize>>,
}

impl Lists {
    pub fn of(array: &dyn Array) -> Self {
        fn of_offsets<O: OffsetSizeTrait>(list: &GenericListArray<O>) -> Lists {
            let offsets = list.value_offsets();
            let at = |offset: O| (offset - offsets[0]).as_usize();
            Lists {
                items: list
                    .values()
                    .slice(offsets[0].as_usize(), at(offsets[list.len()])),
                ranges: offsets.windows(2).map(|w| at(w[0])..at(w[1])).collect(),
            }
        }
        match array.data_type() {
            DataType::List(_) => of_offsets(array.as_list::<i32>()),
            DataType::LargeList(_) => of_offsets(array.as_list::<i64>()),
            _ => {
                let list = array.as_fixed_size_list();
                let width = list.value_length() as usize;
                Self {
                    items: Arc::clone(list.values()),
                    ranges: (0..list.len())
                        .map(|r| r * width..(r + 1) * width)
                        .collect(),
                }
            }
        }
    }

    /// Where a row's items are, unless one of them is NULL.
    #[inline]
    pub fn range(&self, row: usize) -> Option<Range<usize>> {
        let range = self.ranges[row].clone();
        let nulls = self.items.nulls().filter(|nulls| nulls.null_count() > 0);
        let whole = nulls.is_none_or(|nulls| range.clone().all(|item| nulls.is_valid(item)));
        whole.then_some(range)
    }
}

/// A column's values as points.
#[derive(Clone, Debug)]
pub struct Decoded {
    /// The values that the kernels can measure.
    pub points: Points,
    /// The row of each of those.
    pub rows: Vec<u32>,
    /// The non-NULL rows that the kernels cannot measure. Such a row has another width, or a NULL,
    /// NaN or huge item, or is a zero vector where the metric needs a direction.
    pub irregular: Vec<u32>,
    /// The rows that are NULL.
    pub nulls: Vec<u32>,
}

impl Decoded {
    /// Decodes a column. If `width` is `None`, the column's first vector or code sets the width.
    pub fn new(array: &dyn Array, metric: Metric, width: Option<usize>) -> Result<Self> {
        let mut decoded = Self::empty(metric);
        decoded.points.width = width;
        decoded.append(array, 0)?;
        Ok(decoded)
    }

    /// A column with no rows yet.
    pub fn empty(metric: Metric) -> Self {
        Self {
            points: Points::new(metric, None),
            rows: Vec::new(),
            irregular: Vec::new(),
            nulls: Vec::new(),
        }
    }

    /// Adds more of the column, whose rows are numbered from `first_row`.
    pub fn append(&mut self, array: &dyn Array, first_row: usize) -> Result<()> {
        self.append_some(array, first_row, None)
    }

    /// Like [`Self::append`], but rows that are not `wanted` may be left out.
    pub(crate) fn append_some(
        &mut self,
        array: &dyn Array,
        first_row: usize,
        wanted: Option<&NullBuffer>,
    ) -> Result<()> {
        let metric = self.points.metric();
        if !supports(metric, array.data_type()) {
            return Err(VectorError::Type(metric, array.data_type().clone()));
        }
        if let Some(valid) = array.nulls() {
            let nulls = !valid.inner();
            (self.nulls).extend(nulls.set_indices().map(|row| (first_row + row) as u32));
        }
        let skipped = NullBuffer::union(array.nulls(), wanted);
        macro_rules! each_row {
            (|$points:ident, $row:ident| $push:expr) => {
                pulp::Arch::new().dispatch(
                    #[inline(always)]
                    || {
                        let (nulls, $points) = (skipped.as_ref(), &mut self.points);
                        for $row in
                            (0..array.len()).filter(|&r| nulls.is_none_or(|n| n.is_valid(r)))
                        {
                            let list = if $push {
                                &mut self.rows
                            } else {
                                &mut self.irregular
                            };
                            list.push((first_row + $row) as u32);
                        }
                    },
                )
            };
        }
        macro_rules! each_list {
            ($lists:expr, $item:ty, |$points:ident, $items:ident| $push:expr) => {{
                let items = $lists.items.as_primitive::<$item>().values();
                each_row!(|$points, row| match $lists.range(row) {
                    Some(range) => {
                        let $items = &items[range];
                        $push
                    }
                    None => false,
                })
            }};
        }
        match (metric, array.data_type()) {
            (Metric::Edit, _) => {
                let texts = cast(array, &DataType::Utf8View)?;
                let texts = texts.as_string_view();
                each_row!(|points, row| points.push_text(texts.value(row)));
            }
            (Metric::Hamming, DataType::Int64) => {
                let codes = array.as_primitive::<Int64Type>();
                each_row!(|points, row| points.push_bits(&codes.value(row).to_be_bytes()));
            }
            (Metric::Hamming, DataType::UInt64) => {
                let codes = array.as_primitive::<UInt64Type>();
                each_row!(|points, row| points.push_bits(&codes.value(row).to_be_bytes()));
            }
            (Metric::Hamming, binary) if binary.is_binary() => {
                let codes = cast(array, &DataType::LargeBinary)?;
                let codes = codes.as_binary::<i64>();
                each_row!(|points, row| points.push_bits(codes.value(row)));
            }
            (Metric::Hamming, _) => {
                let lists = Lists::of(array);
                each_list!(lists, UInt8Type, |points, bytes| points.push_bits(bytes));
            }
            (Metric::Jaccard, _) => {
                let mut lists = Lists::of(array);
                lists.items = set_items(&lists.items)?;
                each_list!(lists, Int64Type, |points, items| points.push_set(items));
            }
            _ => {
                let mut lists = Lists::of(array);
                self.points.reserve_dense(lists.items.len());
                match lists.items.data_type() {
                    DataType::Float32 => {
                        each_list!(lists, Float32Type, |points, v| points.push_dense(v))
                    }
                    DataType::UInt8 => {
                        each_list!(lists, UInt8Type, |points, v| points.push_dense(v))
                    }
                    _ => {
                        lists.items = cast(&lists.items, &DataType::Float64)?;
                        each_list!(lists, Float64Type, |points, v| points.push_dense(v))
                    }
                }
            }
        }
        Ok(())
    }
}

/// Items as 64-bit integers. Strings are hashed, and two collide once in 2^64.
fn set_items(items: &ArrayRef) -> Result<ArrayRef> {
    if let Some(items) = items.as_primitive_opt::<UInt64Type>() {
        return Ok(Arc::new(items.unary::<_, Int64Type>(|item| item as i64)));
    }
    if !items.data_type().is_string() {
        return Ok(cast(items, &DataType::Int64)?);
    }
    let texts = cast(items, &DataType::Utf8View)?;
    let hashes = texts
        .as_string_view()
        .iter()
        .map(|text| Some(fingerprint(text?) as i64));
    Ok(Arc::new(Int64Array::from_iter(hashes)))
}

/// One value of a column as a point, unless it is NULL or irregular.
pub fn point_at(array: &dyn Array, row: usize, metric: Metric) -> Option<Point> {
    let points = Decoded::new(&array.slice(row, 1), metric, None)
        .ok()?
        .points;
    (!points.is_empty()).then(|| points.get(0))
}
