use std::collections::VecDeque;

/// The share of counts that a range should hold.
const TARGET: f64 = 0.9;

/// With this many arrivals, the share that is measured has a standard error of 2.2 points.
const WINDOW: usize = 180;

/// With fewer than this, too few lie outside a range to judge it by. Arbitrary.
const MIN_ARRIVALS: usize = 40;

/// The least and most that ranges are scaled by, in logarithms. Arbitrary.
const SCALES: (f64, f64) = (0.25, 3.0);

/// Checks ranges against arrivals, which no model has seen when they arrive.
///
/// Held-out queries are few or generated, and training stops on them, so their errors can mislead.
#[derive(Clone, Debug, Default)]
pub struct CoverageWindow {
    /// For each of the latest arrivals, the scale at which its range would just have held it.
    needed: VecDeque<f64>,
}

impl CoverageWindow {
    pub fn extend(&mut self, needed: impl IntoIterator<Item = f64>) {
        self.needed.extend(needed);
        self.needed
            .drain(..self.needed.len().saturating_sub(WINDOW));
    }

    /// The scale at which ranges would have held their share of those arrivals.
    pub fn scale(&self) -> f64 {
        if self.needed.len() < MIN_ARRIVALS {
            return 1.0;
        }
        let mut needed = Vec::from(self.needed.clone());
        needed.sort_by(f64::total_cmp);
        let rank = (TARGET * (needed.len() + 1) as f64).ceil() as usize;
        needed[rank - 1].clamp(SCALES.0, SCALES.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scale_holds_nine_in_ten_of_the_latest_arrivals() {
        let mut window = CoverageWindow::default();
        window.extend([2.5; MIN_ARRIVALS - 1]);
        assert_eq!(window.scale(), 1.0);
        window.extend([2.5; WINDOW]);
        assert_eq!(window.scale(), 2.5);
        window.extend((1..=WINDOW).map(|i| i as f64 / WINDOW as f64));
        assert!((0.9..0.91).contains(&window.scale()));
    }
}
