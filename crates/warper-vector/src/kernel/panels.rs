//! The kernel for vectors: a blocked matrix product that compares as it goes.

mod loops;

use warper_core::Metric;

use super::probe::Hit;
use crate::sums::square;

/// The vectors in a panel: two AVX-512 registers of floats.
const PANEL: usize = 32;

/// Up to this width, Euclidean distance is summed from differences. That costs twice as much as a
/// dot product, but stays accurate for near points far from the origin, such as coordinates.
const MAX_DIFFERENCED: usize = 8;

/// An absolute error that allows for products that underflow.
const TINY: f64 = 1e-30;

/// One item of each of a panel's vectors.
#[derive(Clone, Copy, Debug)]
#[repr(align(32))]
struct Lanes<T>([T; PANEL]);

// What is summed over a vector's items.
const PRODUCTS: u8 = 0;
const SQUARES: u8 = 1;
const MAGNITUDES: u8 = 2;

/// Vectors in panels, each stored item by item.
#[derive(Clone, Debug)]
pub struct Panels<T> {
    metric: Metric,
    width: usize,
    items: Vec<Lanes<T>>,
    /// What each vector's sum starts from. Infinite for the padding of the last panel.
    starts: Vec<Lanes<f32>>,
}

/// A query as the kernel takes it, and how to turn its sums into distances.
#[derive(Clone, Copy)]
struct Scale {
    /// A lower bound on the distance is `factor * sum + offset`.
    factor: f64,
    offset: f64,
    /// The query's own part of the error.
    error: f64,
}

impl<T: Copy + Default + Into<f32>> Panels<T> {
    pub fn new<'a>(
        metric: Metric,
        width: usize,
        vectors: impl ExactSizeIterator<Item = &'a [f32]>,
        narrow: impl Fn(f32) -> T,
    ) -> Self {
        let count = vectors.len().div_ceil(PANEL);
        let mut panels = Self {
            metric,
            width,
            items: vec![Lanes([T::default(); PANEL]); count * width],
            starts: vec![Lanes([f32::INFINITY; PANEL]); count],
        };
        let share = panels.start_share();
        for (row, vector) in vectors.enumerate() {
            let (panel, lane) = (row / PANEL, row % PANEL);
            panels.starts[panel].0[lane] = (share * square(vector)) as f32;
            for (lanes, &item) in panels.items[panel * width..].iter_mut().zip(vector) {
                lanes.0[lane] = narrow(item);
            }
        }
        panels
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.items[..]) + size_of_val(&self.starts[..])
    }

    pub fn vector(&self, row: usize) -> impl Iterator<Item = f32> {
        self.panel(row / PANEL)
            .iter()
            .map(move |lanes| lanes.0[row % PANEL].into())
    }

    #[inline(always)]
    fn panel(&self, panel: usize) -> &[Lanes<T>] {
        &self.items[panel * self.width..][..self.width]
    }

    fn terms(&self) -> u8 {
        match self.metric {
            Metric::Manhattan => MAGNITUDES,
            Metric::InnerProduct => PRODUCTS,
            _ if self.width <= MAX_DIFFERENCED => SQUARES,
            _ => PRODUCTS,
        }
    }

    /// A bound on the relative error of a sum: a rounding for each term, and some for narrowing
    /// the inputs from 64 bits and for the norms, with a margin.
    fn rounding(&self) -> f64 {
        (self.width as f64 + 16.0) * 1.5 * f64::from(f32::EPSILON)
    }

    /// A vector's sum starts at this multiple of its squared length, which already allows for the
    /// vector's part of the rounding error.
    fn start_share(&self) -> f64 {
        match (self.terms(), self.metric) {
            (PRODUCTS, Metric::InnerProduct) => -self.rounding(),
            (PRODUCTS, _) => (1.0 - self.rounding()) / 2.0,
            _ => 0.0,
        }
    }

    /// What a sum is multiplied by, whatever the query.
    #[inline(always)]
    fn factor(&self) -> f64 {
        match (self.terms(), self.metric) {
            (PRODUCTS, Metric::InnerProduct) => 1.0,
            (PRODUCTS, _) => 2.0,
            (SQUARES, _) => 1.0 - SQUARES_ERROR,
            _ => 1.0 - self.rounding(),
        }
    }

    #[inline(always)]
    fn scale(&self, query: &[f32]) -> Scale {
        let (square, rounding) = (square(query), self.rounding());
        let (offset, error) = match (self.terms(), self.metric) {
            (PRODUCTS, Metric::InnerProduct) => (0.0, rounding * square),
            (PRODUCTS, _) => (square, rounding * square),
            // Narrowing to 32 bits moves both points by at most `moved`. The bound then uses
            // `2ab <= a^2 / r + r b^2`.
            (SQUARES, _) => {
                let moved = f64::from(f32::EPSILON) * square.sqrt();
                (0.0, 2.0 * moved * moved / SQUARES_ERROR)
            }
            _ => {
                let moved = 2.0 * f64::from(f32::EPSILON) * (self.width as f64 * square).sqrt();
                (0.0, moved)
            }
        };
        Scale {
            factor: self.factor(),
            offset: offset - error - TINY,
            error: error + TINY,
        }
    }

    fn hit(&self, row: usize, sum: f32, scale: Scale) -> Hit {
        let start = f64::from(self.starts[row / PANEL].0[row % PANEL]);
        let error = scale.error
            + match self.terms() {
                PRODUCTS => self.rounding() * start / self.start_share(),
                _ => (1.0 - scale.factor) * f64::from(sum),
            };
        let raw = scale.factor * f64::from(sum) + scale.offset + error;
        Hit { row, raw, error }
    }
}

/// The relative error allowed to a sum of squares. Far above its rounding, to shrink the
/// absolute error that it is traded against.
const SQUARES_ERROR: f64 = 1e-2;
