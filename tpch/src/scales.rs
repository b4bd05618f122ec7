//! The scale factors that the generators accept, which their errors also name.

use std::ops::RangeInclusive;

pub const TPCH: RangeInclusive<f64> = 0.001..=100_000.0;
pub const TPCDS: RangeInclusive<f64> = 0.01..=100_000.0;
