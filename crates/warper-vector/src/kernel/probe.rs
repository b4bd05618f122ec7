/// A query, and the largest raw distance that interests it.
#[derive(Clone, Copy, Debug)]
pub struct Probe {
    pub query: usize,
    pub limit: f64,
}

/// A point that may be within a probe's limit. Its true distance is within `error` of `raw`.
#[derive(Clone, Copy, Debug)]
pub struct Hit {
    pub row: usize,
    pub raw: f64,
    pub error: f64,
}
