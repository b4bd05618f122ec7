use std::fmt;

use serde::Serialize;

/// Errors on fewer arrivals than this are saved up for the next step. Arbitrary.
pub const MIN_EVIDENCE: usize = 8;

/// While adapting, a jump of this many standard errors is another drift. Arbitrary.
const JUMP_STANDARD_ERRORS: f64 = 2.5;

/// A step that lowers the log of the held-out GMQ by less than this has stalled. Arbitrary.
const MIN_GAIN: f64 = 0.002;

/// Stalled steps in a row before adaptation stops. One alone is usually noise.
const PATIENCE: usize = 5;

/// An early stop multiplies the threshold by this, up to `MAX_THRESHOLD_RAISE` in all. Arbitrary.
const THRESHOLD_RAISE: f64 = 2.0;
const MAX_THRESHOLD_RAISE: f64 = 8.0;

/// Each step without a drift multiplies a raised threshold by this. Arbitrary.
const THRESHOLD_DECAY: f64 = 0.9;

/// Which of the paper's four cases hold. Any of the first three can hold together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct DriftMode {
    /// c1: the data changed, and labels are stale.
    pub data: bool,
    /// c2: the workload changed, and too few of its queries have arrived.
    pub few_queries: bool,
    /// c3: the workload changed, and too few of its queries are counted.
    pub few_labels: bool,
    /// c4: the workload changed, and there are enough counted queries.
    pub adequate: bool,
}

impl DriftMode {
    /// Whether there is any drift.
    pub fn any(self) -> bool {
        self != Self::default()
    }
}

impl fmt::Display for DriftMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cases = [self.data, self.few_queries, self.few_labels, self.adequate];
        let named = cases.into_iter().zip(["c1", "c2", "c3", "c4"]);
        let names: Vec<_> = named
            .filter_map(|(holds, name)| holds.then_some(name))
            .collect();
        f.write_str(&if self.any() {
            names.join("+")
        } else {
            "none".into()
        })
    }
}

/// Decides when adaptation starts, starts over and stops. Errors are logarithms of q-errors.
#[derive(Clone, Debug)]
pub struct Detector {
    /// The error that the published model is expected to make.
    pub expected: f64,
    /// The paper's gamma: how many real queries are enough to adapt without generated ones.
    pub gamma: usize,
    /// Whether a drift is being worked on.
    pub adapting: bool,
    /// Arrivals since the present drift began.
    pub arrivals: usize,
    threshold: f64,
    raise: f64,
    stalls: usize,
}

impl Detector {
    pub fn new(threshold: f64, gamma: usize) -> Self {
        Self {
            expected: 0.0,
            gamma,
            adapting: false,
            arrivals: 0,
            threshold,
            raise: 1.0,
            stalls: 0,
        }
    }

    pub fn start(&mut self) {
        self.adapting = true;
        self.stalls = 0;
    }

    /// Judges the errors on the latest arrivals, given whether their features have `shifted`.
    /// Returns whether the arrivals start a new workload.
    pub fn judge(&mut self, errors: &[f64], shifted: bool) -> bool {
        let (mean, error) = mean_and_error(errors);
        let gap = mean - self.expected;
        let drifted = gap > self.threshold * self.raise;
        let jumped = shifted || (drifted && gap > JUMP_STANDARD_ERRORS * error);
        if jumped || (drifted && !self.adapting) {
            self.start();
        } else if !self.adapting {
            self.raise = (self.raise * THRESHOLD_DECAY).max(1.0);
        }
        if jumped {
            self.arrivals = 0;
        }
        if self.adapting {
            // The latest errors count as much as all before, since the model keeps changing.
            self.expected = if jumped {
                mean
            } else {
                self.expected.midpoint(mean)
            };
        }
        jumped
    }

    /// Notes what an update gained, and stops early or tunes gamma once the gains end.
    pub fn note_gain(&mut self, mode: DriftMode, gain: f64) {
        self.stalls = if gain < MIN_GAIN { self.stalls + 1 } else { 0 };
        if self.stalls < PATIENCE {
            return;
        }
        if mode.adequate {
            // The real queries were not enough after all, so generate for longer next time.
            self.gamma = self.gamma.saturating_mul(2);
        } else if mode.few_queries {
            self.gamma = self.gamma.midpoint(self.arrivals);
        }
        self.adapting = false;
        self.stalls = 0;
        self.raise = (self.raise * THRESHOLD_RAISE).min(MAX_THRESHOLD_RAISE);
    }
}

/// The mean of `values` and its standard error.
pub fn mean_and_error(values: &[f64]) -> (f64, f64) {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    let variance = values.iter().map(|v| (v - mean).powi(2)).sum::<f64>() / (count - 1.0);
    (mean, (variance / count).sqrt())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stall(detector: &mut Detector, mode: DriftMode) {
        (0..PATIENCE).for_each(|_| detector.note_gain(mode, 0.0));
    }

    #[test]
    fn an_early_stop_raises_the_threshold_until_quiet_steps_relax_it() {
        let mut detector = Detector::new(0.1, 100);
        assert!(detector.judge(&[1.0; 8], false));
        stall(&mut detector, DriftMode::default());
        assert!(!detector.judge(&[1.15; 8], false) && !detector.adapting);
        assert!((0..5).any(|_| detector.judge(&[1.15; 8], false)));
    }

    #[test]
    fn one_outlier_does_not_discard_the_present_workload() {
        let mut detector = Detector::new(0.1, 100);
        assert!(!detector.judge(&[0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 9.0], false));
    }

    #[test]
    fn gamma_follows_where_the_gains_end() {
        let mut detector = Detector::new(0.1, 100);
        let mut mode = DriftMode {
            adequate: true,
            ..DriftMode::default()
        };
        stall(&mut detector, mode);
        assert_eq!(detector.gamma, 200);
        (mode.adequate, mode.few_queries, detector.arrivals) = (false, true, 40);
        stall(&mut detector, mode);
        assert_eq!(detector.gamma, 120);
    }
}
