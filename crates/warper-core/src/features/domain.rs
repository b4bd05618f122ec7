use std::collections::HashSet;
use std::ops::Bound;
use std::sync::Arc;

use crate::{Filter, Value};

/// A column's values, laid out from 0 to 1.
#[derive(Clone, Debug, PartialEq)]
pub enum Domain {
    /// Whole numbers from a minimum to a maximum.
    Integers(i128, i128),
    /// Floats from a minimum to a maximum.
    Floats(f64, f64),
    /// Sorted, distinct values at equal spacing. There is at least one.
    Dictionary(Arc<[Value]>),
}

impl Domain {
    /// The span of the finite numbers among `values`, or else the dictionary of their strings.
    pub fn of(values: impl IntoIterator<Item = Value>) -> Option<Self> {
        let finite = |value: &Value| value.as_f64().is_none_or(f64::is_finite);
        let mut values = values.into_iter().filter(finite);
        let first = values.next()?;
        if let Value::Text(_) = first {
            let mut distinct = Vec::from_iter(values.chain([first]).collect::<HashSet<_>>());
            distinct.sort_unstable();
            return Some(Self::Dictionary(distinct.into()));
        }
        let span = values.fold((first.clone(), first), |(min, max), value| {
            (min.min(value.clone()), max.max(value))
        });
        match span {
            (Value::Int(min), Value::Int(max)) => Some(Self::Integers(min, max)),
            (min, max) => Some(Self::Floats(min.as_f64()?, max.as_f64()?)),
        }
    }

    /// Where `value` lies, clamped to the domain.
    pub fn position(&self, value: &Value) -> f64 {
        let number = value.as_f64().unwrap_or(f64::NAN);
        let position = match self {
            Self::Integers(min, max) => (number - *min as f64) / (*max as f64 - *min as f64),
            Self::Floats(min, max) => (number - min) / (max - min),
            Self::Dictionary(values) => {
                values.partition_point(|v| v < value) as f64 / (values.len() - 1) as f64
            }
        };
        if position.is_nan() {
            0.0
        } else {
            position.clamp(0.0, 1.0)
        }
    }

    /// The value nearest to `position`.
    pub fn value(&self, position: f64) -> Value {
        let position = position.clamp(0.0, 1.0);
        let between = |min: f64, max: f64| min * (1.0 - position) + max * position;
        match self {
            Self::Integers(min, max) => {
                Value::Int(between(*min as f64, *max as f64).round() as i128)
            }
            Self::Floats(min, max) => Value::Float(between(*min, *max)),
            Self::Dictionary(values) => {
                values[between(0.0, (values.len() - 1) as f64).round() as usize].clone()
            }
        }
    }

    /// The filter that keeps `column` between two positions, given in either order.
    pub fn filter(&self, column: usize, one: f64, other: f64) -> Filter {
        let (one, other) = (self.value(one), self.value(other));
        Filter::between(column, one.clone().min(other.clone()), one.max(other))
    }

    /// The positions of the lowest and highest value that a range or set filter lets through.
    pub fn span(&self, filter: &Filter) -> Option<(f64, f64)> {
        let bound = |bound: &Bound<Value>, open: f64, inward: i128| match bound {
            Bound::Excluded(Value::Int(v)) => self.position(&Value::Int(v.saturating_add(inward))),
            Bound::Included(value) | Bound::Excluded(value) => self.position(value),
            Bound::Unbounded => open,
        };
        match filter {
            Filter::Range { low, high, .. } => Some((bound(low, 0.0, 1), bound(high, 1.0, -1))),
            Filter::In { values, .. } => Some((
                self.position(values.iter().min()?),
                self.position(values.iter().max()?),
            )),
            Filter::Distance(_) | Filter::Opaque(_) => None,
        }
    }
}
