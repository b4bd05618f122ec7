use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::ops::Bound;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{DistanceFilter, Opaque};

/// A literal, in the units in which its column is stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Value {
    /// An integer, a boolean as 0 or 1, an unscaled decimal, or the ticks of a date or time.
    Int(i128),
    /// A float of any width. Floats are in IEEE total order, so NaN is above infinity.
    Float(f64),
    /// A string. Strings are in byte order.
    Text(Arc<str>),
}

impl Value {
    /// The value as a number, unless it is text.
    pub fn as_f64(&self) -> Option<f64> {
        match self {
            Self::Int(value) => Some(*value as f64),
            Self::Float(value) => Some(*value),
            Self::Text(_) => None,
        }
    }
}

impl Ord for Value {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => a.cmp(b),
            (Self::Float(a), Self::Float(b)) => a.total_cmp(b),
            (Self::Text(a), Self::Text(b)) => a.cmp(b),
            (Self::Int(_), _) | (_, Self::Text(_)) => Ordering::Less,
            _ => Ordering::Greater,
        }
    }
}

impl PartialOrd for Value {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Int(value) => value.hash(state),
            Self::Float(value) => value.to_bits().hash(state),
            Self::Text(value) => value.hash(state),
        }
    }
}

/// A condition on the rows of one table. Columns are positions in the table's schema.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub enum Filter {
    /// The column is not NULL and lies between two bounds.
    Range {
        /// The column.
        column: usize,
        /// The lower bound.
        low: Bound<Value>,
        /// The upper bound.
        high: Bound<Value>,
    },
    /// The column equals one of some values.
    In {
        /// The column.
        column: usize,
        /// The values.
        values: Vec<Value>,
    },
    /// The column lies within a distance of a point.
    Distance(DistanceFilter),
    /// Anything else.
    Opaque(Opaque<usize>),
}

impl Filter {
    /// `column BETWEEN low AND high`.
    pub fn between(column: usize, low: Value, high: Value) -> Self {
        Self::Range {
            column,
            low: Bound::Included(low),
            high: Bound::Included(high),
        }
    }

    /// The bounds of a range, or the values of a set.
    pub fn literals(&self) -> impl Iterator<Item = &Value> {
        let (bounds, set) = match self {
            Self::Range { low, high, .. } => (Some([low, high]), &[][..]),
            Self::In { values, .. } => (None, &values[..]),
            Self::Distance(_) | Self::Opaque(_) => (None, &[][..]),
        };
        let bounds = bounds.into_iter().flatten();
        let bounds = bounds.filter_map(|bound| match bound {
            Bound::Included(value) | Bound::Excluded(value) => Some(value),
            Bound::Unbounded => None,
        });
        bounds.chain(set)
    }

    /// The condition as the engine evaluates it, if it is not a range or a set.
    pub fn opaque(&self) -> Option<&Opaque<usize>> {
        match self {
            Self::Opaque(opaque) => Some(opaque),
            Self::Distance(distance) => distance.exact.as_ref(),
            Self::Range { .. } | Self::In { .. } => None,
        }
    }

    pub(super) fn bytes(&self) -> usize {
        let literals = self.literals().map(|value| match value {
            Value::Text(text) => size_of::<Value>() + text.len(),
            Value::Int(_) | Value::Float(_) => size_of::<Value>(),
        });
        let point = match self {
            Self::Distance(distance) => distance.point.heap_bytes(),
            _ => 0,
        };
        let opaque = self.opaque().map_or(0, Opaque::heap_bytes);
        size_of::<Self>() + literals.sum::<usize>() + point + opaque
    }

    /// The columns that the filter reads.
    pub fn columns(&self) -> &[usize] {
        match self {
            Self::Range { column, .. }
            | Self::In { column, .. }
            | Self::Distance(DistanceFilter { column, .. }) => std::slice::from_ref(column),
            Self::Opaque(opaque) => &opaque.columns,
        }
    }
}
