//! Tells Warper the row counts that queries would have produced, without running them.

use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion_warper::Warper;
use parking_lot::Mutex;
use warper_core::{Annotator, Example, Query};

use crate::{Result, SimError};

/// Queries whose sub-plans are counted in one scan. Each adds a few frames to the stack.
const BATCH: usize = 32;

type Counts = Vec<Option<f64>>;

/// An annotator made of a function.
pub struct CountWith<F>(pub F);

impl<F: Fn(&[Query]) -> Counts + Send + Sync> Annotator for CountWith<F> {
    fn count(&self, queries: &[Query]) -> Counts {
        self.0(queries)
    }
}

pub struct Observer<'a> {
    pub warper: &'a Warper,
    pub state: &'a SessionState,
    pub annotator: &'a dyn Annotator,
    /// The counts that have been reported.
    pub shown: Mutex<Vec<Example>>,
}

impl Observer<'_> {
    /// Reports `plans` in order.
    pub fn observe(&self, plans: &[LogicalPlan]) -> Result<()> {
        (plans.chunks(BATCH)).try_for_each(|plans| self.nested(plans, &[]).map(drop))
    }

    /// Reports `plans`, and returns the counts of `waiting`.
    ///
    /// Warper asks for one plan's counts at a time, but a scan costs far more than a count. So this
    /// recurses: each request stays open while the earlier plans make theirs, and the innermost
    /// call counts them all in one scan.
    fn nested(&self, plans: &[LogicalPlan], waiting: &[Query]) -> Result<Counts> {
        let Some((last, earlier)) = plans.split_last() else {
            return Ok(self.annotator.count(waiting));
        };
        let outcome = Mutex::new(None);
        let counts = CountWith(|asked: &[Query]| {
            let mut all = self.nested(earlier, &[waiting, asked].concat());
            let own = all.as_mut().map(|all| all.split_off(waiting.len()));
            let own = own.unwrap_or_default();
            let shown = asked.iter().zip(&own).filter_map(|(query, rows)| {
                let query = query.clone();
                rows.map(|rows| Example { query, rows })
            });
            self.shown.lock().extend(shown);
            *outcome.lock() = Some(all);
            own
        });
        (self.warper.observe(self.state, last, &counts)).map_err(SimError::other)?;
        let outcome = outcome.into_inner();
        outcome.unwrap_or_else(|| self.nested(earlier, waiting))
    }
}
