use std::any::Any;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Bound;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::DistanceFilter;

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

/// A condition that only the query engine can evaluate.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Opaque<C> {
    /// Covers the condition's types, literals, functions and time zone, but not its columns.
    pub key: u64,
    /// The columns, in the order in which the evaluator takes them.
    pub columns: Vec<C>,
    /// Empty if the condition may not run outside its query, or was loaded from storage.
    #[serde(skip)]
    pub evaluator: Evaluator,
}

impl<C: Copy> Opaque<C> {
    /// The same condition on other columns.
    pub fn map_columns<D>(&self, map: impl Fn(C) -> D) -> Opaque<D> {
        Opaque {
            key: self.key,
            columns: self.columns.iter().copied().map(map).collect(),
            evaluator: self.evaluator.clone(),
        }
    }
}

/// The engine's own form of an opaque condition. It takes no part in equality or hashing.
#[derive(Clone, Default)]
pub struct Evaluator(Option<Arc<dyn Any + Send + Sync>>);

impl Evaluator {
    /// Wraps the engine's form.
    pub fn new(inner: impl Any + Send + Sync) -> Self {
        Self(Some(Arc::new(inner)))
    }

    /// The engine's form, if there is one and it is a `T`.
    pub fn get<T: Any>(&self) -> Option<&T> {
        self.0.as_ref()?.downcast_ref()
    }
}

impl fmt::Debug for Evaluator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Evaluator")
    }
}

impl PartialEq for Evaluator {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Hash for Evaluator {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}
