//! The scale factors that the generators accept, which their errors also name.

use std::ops::RangeInclusive;

pub const IMDB: RangeInclusive<f64> = 0.001..=50.0;
