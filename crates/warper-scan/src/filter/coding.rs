use std::sync::Arc;

use arrow::array::{Array, AsArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use foldhash::HashSet;
use warper_core::{Filter, Value};

use super::keys::{self, Numbers, value_type, wide_key, with_values};
use crate::Result;

/// How a column's values, and the literals compared with them, become keys.
///
/// Against a sorted list, the key of entry `i` is `2i + 1`, and what falls between two entries
/// gets the even key between theirs. Comparisons stay exact if either side is always in the list.
pub enum Coding {
    Plain,
    Floats(Vec<i128>),
    Texts(Vec<Arc<str>>),
}

impl Coding {
    /// The most floats whose keys fit 16 bits.
    const MAX_FLOATS: usize = (1 << 15) - 1;

    /// A coding for any values of a column, and for the literals of `filters`.
    pub fn for_filters<'a>(
        column: &DataType,
        filters: impl IntoIterator<Item = &'a Filter>,
    ) -> Self {
        if !value_type(column).is_string() {
            return Self::Plain;
        }
        let literals = filters.into_iter().flat_map(Filter::literals);
        Self::Texts(sorted(literals.filter_map(|value| match value {
            Value::Text(text) => Some(Arc::clone(text)),
            _ => None,
        })))
    }

    /// A coding for the values of `array`, and for any literals.
    pub fn for_values(array: &dyn Array) -> Result<Self> {
        let data_type = value_type(array.data_type());
        if data_type.is_string() {
            let texts = cast(array, &DataType::Utf8View)?;
            let distinct: HashSet<_> = texts.as_string_view().iter().flatten().collect();
            return Ok(Self::Texts(sorted(distinct.into_iter().map(Arc::from))));
        }
        if !data_type.is_floating() {
            return Ok(Self::Plain);
        }
        let numbers = Numbers::of(array)?;
        let mut distinct = HashSet::default();
        let few = (0..array.len()).all(|row| {
            distinct.insert(numbers.key(row));
            distinct.len() <= Self::MAX_FLOATS
        });
        Ok(if few {
            Self::Floats(sorted(distinct))
        } else {
            Self::Plain
        })
    }

    pub fn literal(&self, value: &Value, column: &DataType) -> Result<i128> {
        match (self, value) {
            (Self::Plain, _) => keys::literal_key(value, column),
            (Self::Floats(list), _) => {
                let key = keys::literal_key(value, column)?;
                Ok(rank(list.binary_search(&key)).into())
            }
            (Self::Texts(list), Value::Text(text)) => Ok(rank(list.binary_search(text)).into()),
            (Self::Texts(_), _) => Err(keys::mismatch(value, column)),
        }
    }

    pub fn encode(&self, array: &dyn Array) -> Result<Numbers> {
        Ok(match self {
            Self::Plain => Numbers::of(array)?,
            Self::Floats(list) => Numbers::U64(with_values!(Numbers::of(array)?, |values| {
                let keys = values.iter().map(|&value| wide_key(value));
                keys.map(|key| rank(list.binary_search(&key))).collect()
            })),
            Self::Texts(list) => {
                let texts = cast(array, &DataType::Utf8View)?;
                let search = |text| rank(list.binary_search_by(|entry| entry.as_ref().cmp(text)));
                let texts = texts.as_string_view().iter();
                Numbers::U64(texts.map(|text| text.map_or(0, search)).collect())
            }
        })
    }
}

fn rank(search: Result<usize, usize>) -> u64 {
    search.map_or_else(|next| 2 * next, |found| 2 * found + 1) as u64
}

fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort_unstable();
    items.dedup();
    items
}
