//! The work of a query, in counts that do not depend on how busy the machine is.

use std::fmt;
use std::ops::{AddAssign, Index, IndexMut};

use datafusion::common::human_readable_size;
use serde::{Deserialize, Serialize, Serializer};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Counter {
    /// Rows that scans read, after pruning.
    Scanned,
    /// Rows that joins take from their probe sides, and rows that they give.
    Joined,
    /// Pairs on which DataFusion's joins try a condition other than their keys.
    Compared,
    /// Rows that joins take from their build sides.
    Built,
    /// Rows that enter groupings.
    Grouped,
    /// Rows that enter sorts.
    Sorted,
    /// Batches that all nodes give, each of which has a fixed cost.
    Batches,
    /// Bytes written to disk.
    Spilled,
    /// The most bytes reserved in the memory pool at once.
    Memory,
}

impl Counter {
    pub const ALL: [Self; 9] = [
        Self::Scanned,
        Self::Joined,
        Self::Compared,
        Self::Built,
        Self::Grouped,
        Self::Sorted,
        Self::Batches,
        Self::Spilled,
        Self::Memory,
    ];

    pub fn counts_rows(self) -> bool {
        self < Self::Batches
    }

    pub fn key(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn with_key(key: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|counter| counter.key() == key)
    }

    pub fn label(self) -> String {
        match self {
            Self::Compared => "pairs compared".into(),
            Self::Batches => "batches".into(),
            Self::Spilled => "bytes spilled".into(),
            Self::Memory => "peak memory".into(),
            rows => format!("rows {}", rows.key()),
        }
    }

    pub fn show(self, count: f64) -> String {
        match self {
            Self::Spilled | Self::Memory => human_readable_size(count as usize),
            _ => count.to_string(),
        }
    }
}

/// A count for each [`Counter`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Work([f64; Counter::ALL.len()]);

impl Work {
    pub fn from_fn(count: impl Fn(Counter) -> f64) -> Self {
        Self(Counter::ALL.map(count))
    }

    /// The sum of all counters of rows, with equal weights.
    pub fn rows(&self) -> f64 {
        let counters = Counter::ALL.into_iter().filter(|own| own.counts_rows());
        counters.map(|counter| self[counter]).sum()
    }
}

impl Index<Counter> for Work {
    type Output = f64;

    fn index(&self, counter: Counter) -> &f64 {
        &self.0[counter as usize]
    }
}

impl IndexMut<Counter> for Work {
    fn index_mut(&mut self, counter: Counter) -> &mut f64 {
        &mut self.0[counter as usize]
    }
}

impl AddAssign for Work {
    fn add_assign(&mut self, other: Self) {
        *self = Self::from_fn(|counter| self[counter] + other[counter]);
    }
}

/// The range of a figure over several runs, written `low..high` or as one number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Spread {
    pub low: f64,
    pub high: f64,
}

impl Spread {
    pub fn of(figures: impl Iterator<Item = f64> + Clone) -> Self {
        Self {
            low: figures.clone().fold(f64::INFINITY, f64::min),
            high: figures.fold(0.0, f64::max),
        }
    }
}

impl TryFrom<String> for Spread {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (low, high) = text.split_once("..").unwrap_or((&text, &text));
        match (figure(low), figure(high)) {
            (Some(low), Some(high)) if low <= high => Ok(Self { low, high }),
            _ => Err(format!("`{text}` is not a number, or a range such as 5..7")),
        }
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}..{}", self.low, self.high)
    }
}

impl Serialize for Spread {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.low == self.high && self.low.fract() == 0.0 {
            serializer.serialize_u64(self.low as u64)
        } else {
            serializer.collect_str(self)
        }
    }
}

/// A finite number that is not negative.
pub(crate) fn figure(text: &str) -> Option<f64> {
    let number = text.trim().parse().ok();
    number.filter(|number: &f64| number.is_finite() && *number >= 0.0)
}

/// `number` to three digits, since more would be noise.
pub(crate) fn rounded(number: f64) -> f64 {
    format!("{number:.2e}").parse().unwrap_or(number)
}
