//! How far a query may exceed its baseline.

use std::collections::BTreeMap;
use std::str::FromStr;

use itertools::Itertools;

use crate::error::TestError;
use crate::work::{Counter, figure};

/// Ratios to the baseline, parsed from text such as `rows=1.1, memory=3, time=off`.
///
/// The keys are `scanned`, `joined`, `compared`, `built`, `grouped` and `sorted`, which `rows` sets
/// together and are 1.25 by default; `batches`, `spilled` and `memory`, which are 2; and `time`,
/// which is 1.5.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Limits {
    work: BTreeMap<Counter, f64>,
    time: Option<f64>,
}

/// A figure may be `ratio` times its baseline, and `spare` more.
#[derive(Clone, Copy)]
pub(crate) struct Limit {
    pub ratio: f64,
    spare: f64,
}

impl Limit {
    pub fn above(self, baseline: f64) -> f64 {
        if self.is_off() {
            f64::INFINITY
        } else {
            baseline * self.ratio + self.spare
        }
    }

    pub fn is_off(self) -> bool {
        self.ratio.is_infinite()
    }

    /// Half as wide, on a scale of ratios.
    pub fn halved(self) -> Self {
        Self {
            ratio: self.ratio.sqrt(),
            spare: self.spare / 2.0,
        }
    }
}

impl Limits {
    /// The limit for `counter`. The defaults are chosen, not measured. Counts of rows seldom differ
    /// between runs, while the other counters depend on thread scheduling. Each `spare` amount
    /// costs about a millisecond or less.
    pub(crate) fn of(&self, counter: Counter) -> Limit {
        let (ratio, spare) = match counter {
            Counter::Batches => (2.0, 200.0),
            Counter::Spilled => (2.0, 0.0),
            Counter::Memory => (2.0, f64::from(4 << 20)),
            _ => (1.25, 100.0),
        };
        let ratio = self.work.get(&counter).copied().unwrap_or(ratio);
        Limit { ratio, spare }
    }

    /// The limit on time, in milliseconds.
    pub(crate) fn of_time(&self) -> Limit {
        Limit {
            ratio: self.time.unwrap_or(1.5),
            spare: 3.0,
        }
    }

    /// These limits, overridden by those that `own` sets.
    pub(crate) fn with(mut self, own: &Self) -> Self {
        self.work.extend(&own.work);
        self.time = own.time.or(self.time);
        self
    }
}

impl FromStr for Limits {
    type Err = TestError;

    fn from_str(text: &str) -> Result<Self, TestError> {
        let mut limits = Self::default();
        for part in text.split(',').filter(|part| !part.trim().is_empty()) {
            let invalid = |why| TestError::Invalid(format!("the limit `{}` {why}", part.trim()));
            let lower = part.to_lowercase();
            let (key, ratio) = lower.split_once('=').unwrap_or((&lower, ""));
            let ratio = match ratio.trim() {
                "off" => Some(f64::INFINITY),
                number => figure(number).filter(|ratio| *ratio >= 1.0),
            };
            let ratio = ratio.ok_or_else(|| {
                invalid("needs a ratio of at least 1, or off, as in `rows=1.5, time=off`".into())
            })?;
            let all = Counter::ALL.into_iter();
            match (key.trim(), Counter::with_key(key.trim())) {
                ("time", _) => limits.time = Some(ratio),
                ("rows", _) => {
                    for counter in all.filter(|counter| counter.counts_rows()) {
                        limits.work.entry(counter).or_insert(ratio);
                    }
                }
                (_, Some(counter)) => _ = limits.work.insert(counter, ratio),
                (_, None) => {
                    let keys = all.map(Counter::key).join(", ");
                    return Err(invalid(format!("has none of the keys time, rows, {keys}")));
                }
            }
        }
        Ok(limits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_narrower_key_and_a_querys_own_limit_win() {
        let all: Limits = "built=3, ROWS = 2, time=off".parse().unwrap();
        let own = all.with(&"scanned=1".parse().unwrap());
        let ratios = [Counter::Scanned, Counter::Joined, Counter::Built].map(|c| own.of(c).ratio);
        assert_eq!(ratios, [1.0, 2.0, 3.0]);
        assert_eq!(own.of_time().above(0.0), f64::INFINITY);
    }

    #[test]
    fn a_bad_limit_is_quoted() {
        for bad in ["time", "time=0.5", "time=nan", "time=20ms", "speed=2"] {
            let error = format!("rows=2, {bad}").parse::<Limits>().unwrap_err();
            assert!(error.to_string().contains(&format!("`{bad}`")), "{error}");
        }
    }
}
