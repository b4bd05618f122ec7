use std::time::Instant;

use super::Label;
use crate::{Annotator, Query};

/// Queries counted between looks at the clock, when a step's time is limited. Arbitrary.
const TIMED_BATCH: usize = 64;

/// The annotator, under one step's budgets of labels and time.
pub struct BudgetedAnnotator<'a> {
    pub annotator: &'a dyn Annotator,
    allowed: usize,
    pub spent: usize,
    started: Instant,
    max_seconds: Option<f64>,
}

impl<'a> BudgetedAnnotator<'a> {
    pub fn new(annotator: &'a dyn Annotator, allowed: usize, max_seconds: Option<f64>) -> Self {
        Self {
            annotator,
            allowed,
            spent: 0,
            started: Instant::now(),
            max_seconds,
        }
    }

    pub fn left(&self) -> usize {
        let late =
            (self.max_seconds).is_some_and(|most| self.started.elapsed().as_secs_f64() >= most);
        if late {
            0
        } else {
            self.allowed.saturating_sub(self.spent)
        }
    }

    /// Labels for the leading `queries`, as many as there is time for.
    pub fn count(&mut self, queries: &[Query]) -> Vec<Label> {
        let mut labels = Vec::new();
        for batch in queries.chunks(self.max_seconds.map_or(usize::MAX, |_| TIMED_BATCH)) {
            if self.left() == 0 {
                break;
            }
            self.spent += batch.len();
            let mut counts = self.annotator.count(batch);
            counts.resize(batch.len(), None);
            labels.extend(
                counts
                    .into_iter()
                    .map(|rows| Label::counted(rows).unwrap_or(Label::Uncountable)),
            );
        }
        labels
    }
}
