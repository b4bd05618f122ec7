use std::fmt;

use serde::{Deserialize, Serialize};

/// Where an estimate came from, most trusted first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Source {
    /// A count of the same rows at the same data version.
    Observed,
    /// A learned model.
    Model,
    /// Samples, histograms and key bins.
    Sketch,
    /// Fixed selectivities, as DataFusion assumes without Warper.
    Guess,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Observed => "observed",
            Self::Model => "model",
            Self::Sketch => "sketch",
            Self::Guess => "guess",
        })
    }
}

/// A number of rows, and how far off it may be.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Estimate {
    /// The best guess.
    pub rows: f64,
    /// The 5% bound.
    pub low: f64,
    /// The 95% bound.
    pub high: f64,
    /// Where the figures came from.
    pub source: Source,
}

impl Estimate {
    /// The 95th percentile of the standard normal distribution.
    pub const Z_95: f64 = 1.645;

    /// Far above any real count, and small enough that costs made from it stay finite.
    const MAX_ROWS: f64 = 1e30;

    /// An estimate with no range.
    pub fn point(rows: f64, source: Source) -> Self {
        Self::log_normal(rows, 0.0, source)
    }

    /// An estimate whose natural logarithm has the standard deviation `sigma`.
    pub fn log_normal(rows: f64, sigma: f64, source: Source) -> Self {
        let factor = (Self::Z_95 * sigma).exp();
        Self {
            rows,
            low: rows / factor,
            high: rows * factor,
            source,
        }
    }

    /// This estimate, with its upper bound raised to at least `worst`.
    #[must_use]
    pub fn reaching(self, worst: f64) -> Self {
        Self {
            high: self.high.max(worst),
            ..self
        }
    }

    /// The standard deviation of the logarithm that the upper bound implies.
    pub fn sigma(&self) -> f64 {
        if self.high > self.rows && self.rows > 0.0 {
            (self.high / self.rows).ln() / Self::Z_95
        } else {
            0.0
        }
    }

    /// The estimate with finite, ordered bounds, or `None` if it is NaN or negative.
    pub fn checked(self) -> Option<Self> {
        (self.rows >= 0.0).then(|| {
            let rows = self.rows.min(Self::MAX_ROWS);
            Self {
                rows,
                low: self.low.min(rows).max(0.0),
                high: self.high.max(rows).min(Self::MAX_ROWS),
                source: self.source,
            }
        })
    }
}

/// The factor by which `estimate` misses `actual`, with both raised to at least `floor`.
///
/// The Warper paper calls the floor theta and sets it to 10; join benchmarks use 1.
pub fn q_error(estimate: f64, actual: f64, floor: f64) -> f64 {
    let ratio = estimate.max(floor) / actual.max(floor);
    ratio.max(ratio.recip())
}

/// Ranges are calibrated separately for scans, joins of two tables, and larger joins.
pub const SIZE_CLASSES: usize = 3;

/// Which of the [`SIZE_CLASSES`] a sub-plan with this number of `relations` is in.
pub fn size_class(relations: usize) -> usize {
    relations.clamp(1, SIZE_CLASSES) - 1
}
