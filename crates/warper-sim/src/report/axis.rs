use std::ops::Range;

use plotters::coord::ranged1d::{DefaultFormatting, KeyPointHint, Ranged};
use plotters::coord::types::RangedCoordf64;

/// Marks within each power of ten, from few to many.
const LADDERS: [&[f64]; 3] = [&[1.0], &[1.0, 2.0, 5.0], &[1.0, 1.5, 2.0, 3.0, 5.0, 7.0]];

/// The fewest marks that show an axis to be logarithmic.
const MIN_MARKS: usize = 4;

/// An axis of natural logarithms that is marked at round values. The logarithmic axis of `plotters`
/// has almost no marks on a span within one power of ten.
pub struct LogAxis(pub Range<f64>);

impl Ranged for LogAxis {
    type FormatOption = DefaultFormatting;
    type ValueType = f64;

    fn map(&self, log: &f64, pixels: (i32, i32)) -> i32 {
        RangedCoordf64::from(self.range()).map(log, pixels)
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        let values = self.0.start.exp()..self.0.end.exp();
        let powers = values.start.log10().floor() as i32..=values.end.log10() as i32;
        let ladders = LADDERS.map(|ladder| {
            let marks = powers.clone();
            let marks = marks.flat_map(|power| ladder.iter().map(move |m| m * 10f64.powi(power)));
            Vec::from_iter(marks.filter(|mark| values.contains(mark)))
        });
        let marks = ladders.into_iter().find(|marks| marks.len() >= MIN_MARKS);
        let marks = marks.unwrap_or_else(|| RangedCoordf64::from(values).key_points(hint));
        marks.into_iter().map(f64::ln).collect()
    }

    fn range(&self) -> Range<f64> {
        self.0.clone()
    }
}
