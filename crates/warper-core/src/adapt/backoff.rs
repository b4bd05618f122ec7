/// The fewest and most steps that are skipped after one that did not pay. Arbitrary.
const SKIPPED_STEPS: (usize, usize) = (2, 16);

/// Spaces out the steps that generate queries, once they gain little for their cost.
///
/// One poor gain may be noise, and later arrivals teach more, so these steps are never stopped for
/// good.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff {
    interval: usize,
    left: usize,
}

impl Backoff {
    /// Notes whether a step was worth its cost. Each one that was not doubles the interval.
    pub fn note(&mut self, paid: bool) {
        self.interval = if paid {
            self.interval / 2
        } else {
            (2 * self.interval).clamp(SKIPPED_STEPS.0, SKIPPED_STEPS.1)
        };
        self.left = self.interval;
    }

    /// Whether to skip this step.
    pub fn skips(&mut self) -> bool {
        let skips = self.left > 0;
        self.left -= usize::from(skips);
        skips
    }
}

#[cfg(test)]
mod tests {
    use super::Backoff;

    fn steps_run(pays: impl Fn(usize) -> bool) -> Vec<usize> {
        let mut backoff = Backoff::default();
        let runs = |step: &usize| {
            let runs = !backoff.skips();
            if runs {
                backoff.note(pays(*step));
            }
            runs
        };
        (0..30).filter(runs).collect()
    }

    #[test]
    fn steps_thin_out_while_they_do_not_pay() {
        assert_eq!(steps_run(|step| step < 2), [0, 1, 2, 5, 10, 19]);
        assert_eq!(steps_run(|step| step >= 5)[..7], [0, 3, 8, 11, 13, 14, 15]);
    }
}
