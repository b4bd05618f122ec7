/// A query, and the largest raw distance at which it needs points.
#[derive(Clone, Copy, Debug)]
pub struct Probe {
    /// The query's position among the query points.
    pub query: usize,
    /// Points at a larger raw distance are not reported.
    pub limit: f64,
}

/// A point that may be within a probe's limit. Its true distance is within `error` of `raw`.
#[derive(Clone, Copy, Debug)]
pub struct Hit {
    /// The point's row in its block.
    pub row: usize,
    /// The raw distance, as the kernel computed it.
    pub raw: f64,
    /// A bound on the rounding error of `raw`.
    pub error: f64,
}
