//! Divides a column into cells, by the literals that queries compared it with. The model learns
//! each cell's share of the rows, so a selectivity is a sum of shares, and grows with its range.

use std::collections::BTreeMap;
use std::f64::consts::PI;

use nalgebra::{SMatrix, SVector};
use warper_core::Value;

use super::condition::{Cut, Test};
use super::feature_id::FeatureId;

/// The cells of an axis. Arbitrary: they fill a few vector registers.
pub(super) const CELLS: usize = 32;
/// The number of shapes, which are smooth patterns in which the cells' shares can change together.
pub(super) const SHAPES: usize = 4;
/// The cell of the rows that no test passes: NULLs, or values that no query named.
pub(super) const REST: usize = CELLS - 1;
/// On an axis of set filters, the cell that stands for each value without a cell of its own.
const OTHER: usize = CELLS - 2;
/// The log share of a cell that is not in use.
pub(super) const UNUSED: f32 = -40.0;
/// A string is ordered by this many characters, which in base 96 just fit a float's 53 bits.
const TEXT_DIGITS: usize = 8;
/// The longest common prefix that is skipped. Arbitrary.
const MAX_PREFIX: usize = 64;
/// How far a cell's initial share follows its width rather than its number of literals. It is also
/// the prior deviation of that mix. Doubling or halving it was no better on the travel queries.
const UNIFORMITY: f64 = 0.3;
/// The log share of NULLs before the fit. It was tuned as `UNIFORMITY` was.
const NULL_LOG_SHARE: f32 = -2.5;
/// The log share, before the fit, of the values that no set filter named. Arbitrary.
const UNNAMED_LOG_SHARE: f32 = -1.0;
/// The lower bound on the logarithm of a cell's width relative to its share of literals. Arbitrary.
const MIN_LOG_WIDTH: f64 = -8.0;

pub(super) type Cells = SVector<f32, CELLS>;

/// One column's cells.
pub(super) struct Axis {
    layout: Layout,
    /// The log shares before anything is learned.
    pub prior: Cells,
    pub shapes: SMatrix<f32, CELLS, SHAPES>,
}

enum Layout {
    /// A cell lies below each knot, and one above the last.
    Ordered { knots: Vec<f64>, prefix: Vec<u8> },
    /// A cell for each of the values that were named most.
    Values(Vec<FeatureId>),
}

/// The part of an axis that a test passes.
pub(super) struct Selection {
    /// The fraction of each cell that passes.
    pub cover: Cells,
    /// The middle of a range among the literals, from -1 to 1.
    pub centre: f32,
    /// Whether a literal lies outside of all that were seen.
    pub is_new: bool,
}

impl Axis {
    /// The axis for the `tests` of one subject, unless they are opaque.
    pub fn new(tests: &[Test]) -> Option<Self> {
        match tests.first()? {
            Test::Range(..) => Some(Self::ordered(tests)),
            Test::Set(_) => Some(Self::of_values(tests)),
            Test::Opaque => None,
        }
    }

    fn ordered(tests: &[Test]) -> Self {
        let cuts = tests.iter().flat_map(|test| match test {
            Test::Range(low, high) => [low.as_ref(), high.as_ref()],
            _ => [None, None],
        });
        let prefix = common_prefix(cuts.clone().flatten());
        let mut places: Vec<_> = cuts.flatten().map(|cut| place(cut, &prefix)).collect();
        places.sort_unstable_by(f64::total_cmp);
        let (knots, ranks) = knots_and_ranks(&places);

        let mut prior = Cells::repeat(UNUSED);
        let mut shapes = SMatrix::<f32, CELLS, SHAPES>::zeros();
        let span = knots.last().map_or(0.0, |last| last - knots[0]);
        for cell in 0..=knots.len() {
            let low = cell.checked_sub(1).map_or(0.0, |below| ranks[below]);
            let high = ranks.get(cell).copied().unwrap_or(1.0);
            let by_rank = (high - low).ln();
            // Literals may follow the data, or the data may be uniform. The fit finds the mix.
            let to_uniform = if (1..knots.len()).contains(&cell) {
                (((knots[cell] - knots[cell - 1]) / span).ln() - by_rank).max(MIN_LOG_WIDTH)
            } else {
                0.0
            };
            prior[cell] = (by_rank + UNIFORMITY * to_uniform) as f32;
            let wave = |halves: f64| (PI * halves * (low + high) / 2.0).cos() / halves;
            let row = [wave(1.0), wave(2.0), wave(3.0), UNIFORMITY * to_uniform];
            shapes.row_mut(cell).copy_from_slice(&row.map(|x| x as f32));
        }
        prior[REST] = NULL_LOG_SHARE;
        Self {
            layout: Layout::Ordered { knots, prefix },
            prior,
            shapes,
        }
    }

    fn of_values(tests: &[Test]) -> Self {
        let mut uses = BTreeMap::<FeatureId, f32>::new();
        for test in tests {
            if let Test::Set(values) = test {
                (values.iter()).for_each(|value| *uses.entry(*value).or_default() += 1.0);
            }
        }
        let mut uses: Vec<_> = uses.into_iter().collect();
        uses.sort_by(|a, b| b.1.total_cmp(&a.1));
        let even_share = -(uses.len() as f32 + 1.0).ln();
        let mean_uses = uses.iter().map(|u| u.1).sum::<f32>() / uses.len().max(1) as f32;
        let other_uses = uses.get(OTHER).map_or(1.0, |u| u.1);
        uses.truncate(OTHER);

        let mut prior = Cells::repeat(UNUSED);
        let mut shapes = SMatrix::<f32, CELLS, SHAPES>::zeros();
        let cells = uses.iter().map(|u| u.1).enumerate();
        for (cell, uses) in cells.chain([(OTHER, other_uses)]) {
            prior[cell] = even_share;
            // Values that are asked for often may be common ones.
            shapes[(cell, 0)] = (uses / mean_uses.max(1.0)).ln() / 2.0;
        }
        shapes[(OTHER, 1)] = 1.0;
        prior[REST] = UNNAMED_LOG_SHARE;
        Self {
            layout: Layout::Values(uses.into_iter().map(|u| u.0).collect()),
            prior,
            shapes,
        }
    }

    pub fn select(&self, test: &Test) -> Selection {
        let mut selection = Selection {
            cover: Cells::zeros(),
            centre: 0.0,
            is_new: false,
        };
        match (&self.layout, test) {
            (Layout::Ordered { knots, prefix }, Test::Range(low, high)) => {
                let end = knots.len() as f64 + 1.0;
                let [low, high] =
                    [low, high].map(|cut| Some(position(knots, place(cut.as_ref()?, prefix))));
                let is_outside = |at: f64| !(1.0..=end - 1.0).contains(&at);
                selection.is_new = low.into_iter().chain(high).any(is_outside);
                let (low, high) = (low.unwrap_or(0.0), high.unwrap_or(end));
                for cell in low as usize..(high.ceil() as usize).min(REST) {
                    let covered = high.min(cell as f64 + 1.0) - low.max(cell as f64);
                    selection.cover[cell] = covered.max(0.0) as f32;
                }
                let [a, b] = [low, high].map(|at| -(PI * at / end).cos() as f32);
                selection.centre = (a + b) / 2.0;
            }
            (Layout::Values(known), Test::Set(values)) => {
                for value in values {
                    selection.cover[known.iter().position(|k| k == value).unwrap_or(OTHER)] += 1.0;
                }
                selection.is_new = selection.cover[OTHER] * 2.0 > values.len() as f32;
            }
            _ => {}
        }
        selection
    }
}

/// Chooses knots (cell boundaries) among the sorted `places`, and returns them with their ranks
/// from 0 to 1. Knots are denser at the ends, where a few rows of a skewed column can make most of
/// a join.
fn knots_and_ranks(places: &[f64]) -> (Vec<f64>, Vec<f64>) {
    const MAX_KNOTS: usize = CELLS - 2;
    let runs: Vec<_> = places.chunk_by(|a, b| a == b).collect();
    // Rank half by uses and half by distinct values, so that one popular literal takes few knots.
    let mut below = 0.0;
    let ranked = runs.iter().map(|run| {
        let step = (run.len() as f64 / places.len() as f64 + 1.0 / runs.len() as f64) / 2.0;
        below += step;
        (run[0], below - step / 2.0)
    });
    let mut ranked: Vec<_> = ranked.collect();
    if ranked.len() > MAX_KNOTS {
        let picked = (0..MAX_KNOTS).map(|knot| {
            let rank = (1.0 - (PI * knot as f64 / (MAX_KNOTS - 1) as f64).cos()) / 2.0;
            ranked[ranked.partition_point(|r| r.1 < rank).min(ranked.len() - 1)]
        });
        ranked = picked.collect();
        ranked.dedup();
    }
    ranked.into_iter().unzip()
}

/// The index of the cell in which `place` lies, plus the fraction of that cell below `place`.
fn position(knots: &[f64], place: f64) -> f64 {
    let (Some(&first), Some(&last)) = (knots.first(), knots.last()) else {
        return 0.5;
    };
    // Half of an outer cell is taken to lie within this distance. Arbitrary.
    let reach = if last > first {
        last - first
    } else {
        first.abs().max(1.0)
    } / 2.0;
    let cell = knots.partition_point(|&knot| knot <= place);
    match cell {
        0 => reach / (reach + first - place),
        _ if cell == knots.len() => cell as f64 + (place - last) / (reach + place - last),
        _ => cell as f64 + (place - knots[cell - 1]) / (knots[cell] - knots[cell - 1]),
    }
}

/// Maps a cut to a finite number, keeping the order of cuts. Strings are read after `prefix`.
fn place(cut: &Cut, prefix: &[u8]) -> f64 {
    const LIMIT: f64 = 1e150;
    let step = f64::from(u8::from(cut.above));
    match &cut.value {
        Value::Int(value) => *value as f64 + step,
        Value::Float(value) if value.is_nan() => LIMIT,
        Value::Float(value) => value.clamp(-LIMIT, LIMIT),
        Value::Text(text) => match text.as_bytes().strip_prefix(prefix) {
            Some(rest) => {
                let digit = |at| {
                    rest.get(at)
                        .map_or(0, |&byte: &u8| byte.clamp(31, 126) - 31)
                };
                (0..TEXT_DIGITS).fold(0.0, |sum, at| sum * 96.0 + f64::from(digit(at))) + step
            }
            None if text.as_bytes() < prefix => -LIMIT,
            None => LIMIT,
        },
    }
}

fn common_prefix<'a>(cuts: impl Iterator<Item = &'a Cut>) -> Vec<u8> {
    let texts = cuts.filter_map(|cut| match &cut.value {
        Value::Text(text) => Some(&text.as_bytes()[..text.len().min(MAX_PREFIX)]),
        _ => None,
    });
    let prefix = texts.reduce(|a, b| &a[..a.iter().zip(b).take_while(|(a, b)| a == b).count()]);
    prefix.unwrap_or_default().to_vec()
}
