use arrow::array::Array;
use arrow::buffer::BooleanBuffer;
use warper_core::Metric;

use super::{DistanceLimits, Nulls, Role};
use crate::Result;
use crate::distance::to_raw;
use crate::kernel::bounds_from;

/// Which rows of a column are within a distance of a point.
#[derive(Debug)]
pub struct Within {
    /// The rows that surely are within the distance.
    pub certain: BooleanBuffer,
    /// The rows, including NULLs, for which the caller must evaluate the distance itself.
    pub unsure: BooleanBuffer,
}

/// Measures `column` from the one value of `point`.
pub fn within(
    metric: Metric,
    point: &dyn Array,
    column: &dyn Array,
    threshold: f64,
) -> Result<Within> {
    let (bounds, raw) = (
        bounds_from(metric, point, column)?,
        to_raw(metric, threshold),
    );
    let is_within =
        |end: usize| BooleanBuffer::collect_bool(bounds.len(), |row| bounds[row][end] <= raw);
    // An infinite upper bound says that nothing is known, even under a threshold that overflows.
    let certain = if raw.is_finite() {
        is_within(1)
    } else {
        BooleanBuffer::new_unset(bounds.len())
    };
    Ok(Within {
        unsure: &is_within(0) ^ &certain,
        certain,
    })
}

/// Picks, from each part of a column, the rows that may be among the nearest to a point.
#[derive(Debug)]
pub struct NearestRows {
    metric: Metric,
    nulls: Nulls,
    limits: DistanceLimits,
}

impl NearestRows {
    /// Picks the `count` nearest rows, and all that may tie with those.
    pub fn new(metric: Metric, count: usize, nulls: Nulls) -> Self {
        Self {
            metric,
            nulls,
            limits: DistanceLimits::new(Role::Query, 1, count),
        }
    }

    /// The rows of the next part that the parts so far do not rule out.
    pub fn pick(&mut self, point: &dyn Array, part: &dyn Array) -> Result<BooleanBuffer> {
        let mut bounds = bounds_from(self.metric, point, part)?;
        if let Some(valid) = part.nulls() {
            for row in (!valid.inner()).set_indices() {
                bounds[row][0] = self.nulls.raw().into();
            }
        }
        let mut limit = f64::from(self.limits.of_row(0));
        for &[_, upper] in &bounds {
            if upper < limit {
                self.limits.offer(0, (upper as f32).next_up());
                limit = self.limits.of_row(0).into();
            }
        }
        let may_be_near = |row: usize| bounds[row][0] <= limit;
        Ok(BooleanBuffer::collect_bool(bounds.len(), may_be_near))
    }
}
