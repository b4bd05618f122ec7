use datafusion::common::{Result, internal_datafusion_err};
use parking_lot::Mutex;

use super::Batches;

/// The streams of a node's current execution that have not been handed out yet.
#[derive(Default)]
pub(crate) struct Rounds(Mutex<Vec<Option<Batches>>>);

impl Rounds {
    /// Takes the stream of one partition. The first call of each execution runs `start`, which
    /// makes the streams of all partitions.
    pub fn take(
        &self,
        partition: usize,
        start: impl FnOnce() -> Result<Vec<Batches>>,
    ) -> Result<Batches> {
        let mut streams = self.0.lock();
        if streams.get(partition).is_none_or(Option::is_none) {
            *streams = start()?.into_iter().map(Some).collect();
        }
        let stream = streams.get_mut(partition).and_then(Option::take);
        stream.ok_or_else(|| internal_datafusion_err!("there is no partition {partition}"))
    }
}

/// A clone starts empty, without the streams of the original.
impl Clone for Rounds {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl std::fmt::Debug for Rounds {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Rounds")
    }
}
