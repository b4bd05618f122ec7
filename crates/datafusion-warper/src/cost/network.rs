use super::joins::SHUFFLE_SETUP;
use super::{CostModel, Size};
use crate::cluster::ClusterSize;

impl CostModel {
    /// The cost model for a cluster. Each worker is assumed to have the partitions and the memory
    /// of this session.
    pub fn on_cluster(self, size: ClusterSize) -> Self {
        let workers = size.workers.max(1) as f64;
        Self {
            partitions: self.partitions * workers,
            workers,
            network: 1e9 / size.bytes_per_second.max(1.0),
            ..self
        }
    }

    pub fn workers(self) -> f64 {
        self.workers
    }

    /// The cost of a broadcast. The rows come from a stage of their own, and every worker receives
    /// those that it has not read itself.
    pub(super) fn send_to_all(self, rows: Size) -> f64 {
        match self.workers > 1.0 {
            true => SHUFFLE_SETUP + self.receive(rows.bytes()),
            false => 0.0,
        }
    }

    /// The cost of a shuffle by key, in which every worker receives an equal part of the `bytes`.
    pub(super) fn send_by_key(self, bytes: f64) -> f64 {
        match self.workers > 1.0 {
            true => self.receive(bytes / self.workers),
            false => 0.0,
        }
    }

    fn receive(self, bytes: f64) -> f64 {
        bytes * self.network * (1.0 - self.workers.recip())
    }
}
