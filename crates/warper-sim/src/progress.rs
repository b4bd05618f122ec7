/// Receives a simulation's progress. It may be called from several threads.
pub trait Progress: Send + Sync {
    /// A stage of `total` parts begins.
    fn begin(&self, _stage: &str, _total: usize) {}

    /// One part of the stage is done.
    fn advance(&self) {}

    /// Something that the user should know before the run goes on.
    fn warn(&self, _message: &str) {}
}

impl Progress for () {}
