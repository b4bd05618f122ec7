//! The baselines of the `feedback` arm: its model, refitted at every step and blind to drifts.

use std::sync::Arc;
use std::time::Duration;

use cpu_time::ThreadTime;
use warper_core::{Estimator, Example};
use warper_models::{Count, FeedbackLearner};

use crate::table::Tables;

#[derive(Default)]
pub struct Refit {
    learner: FeedbackLearner,
    pub cpu: Duration,
}

impl Refit {
    pub fn learn<'a>(&mut self, tables: &Tables, counts: impl Iterator<Item = &'a Example>) {
        let started = ThreadTime::now();
        for table in tables.iter() {
            self.learner.declare_rows(table.name(), table.rows() as f64);
        }
        for Example { query, rows } in counts {
            self.learner.observe(query.clone(), Count::Exact(*rows));
        }
        self.learner.step();
        self.cpu += started.elapsed();
    }

    pub fn model(&self) -> Arc<dyn Estimator> {
        self.learner.model()
    }
}
