use std::time::Duration;

use parking_lot::Mutex;

use super::totals;

/// A shape is planned in full `FIRST_RUNS` times before its history is trusted. After that it is
/// still planned once in `RUNS_PER_FULL_PLAN` runs, so that Warper learns from it and notices a
/// change.
const FIRST_RUNS: u64 = 2;
const RUNS_PER_FULL_PLAN: u64 = 256;
/// Planning is not worth skipping if it takes less than this fraction of a statement's time.
const NEGLIGIBLE_SHARE: f64 = 0.04;
/// The weight of the latest run in an average.
const LATEST: f64 = 0.25;

#[derive(Debug)]
pub(crate) struct Shape {
    pub text: String,
    /// The incarnation of each of the shape's tables. A table that is not tracked has a hash
    /// instead, which no caller can see.
    pub tables: Vec<u64>,
    record: Mutex<Record>,
}

/// The statistics of a shape that users are shown. No decision reads them, since times differ from
/// run to run.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Figures {
    pub runs: u64,
    /// The time of physical planning and execution together.
    pub total: Duration,
    pub planning: Duration,
    pub worst_q_error: Option<f64>,
    pub switches: u64,
    pub fallbacks: u64,
    pub spills: u64,
    /// What DataFusion's plan took in its trial, if it ended.
    pub stock: Option<Duration>,
}

/// A run that has given all its rows.
pub(crate) struct Ended {
    pub execution: Duration,
    pub worst_q_error: Option<f64>,
}

/// Work is in nanoseconds by the cost model, and each figure is an average of recent runs.
#[derive(Debug, Default)]
struct Record {
    figures: Figures,
    requests: u64,
    planned_runs: u64,
    /// The work of the joins of Warper's plans.
    our_work: Option<f64>,
    /// The work of the joins of DataFusion's plans: as it was estimated, and as it was measured.
    /// The estimate also has the other work that Warper's plan saves.
    expected_work: Option<f64>,
    stock_work: Option<f64>,
    /// What the scans cost.
    scanning: f64,
}

fn add_to(average: &mut Option<f64>, latest: f64) {
    *average = Some(average.map_or(latest, |earlier| earlier + LATEST * (latest - earlier)));
}

impl Shape {
    pub fn new(text: String, tables: Vec<u64>) -> Self {
        Self {
            text,
            tables,
            record: Mutex::default(),
        }
    }

    /// Whether this statement should skip planning, which costs `planning`, and get DataFusion's
    /// plan. Until the shape has been planned once, `is_small` decides, which says whether its
    /// tables are small.
    pub fn spares(&self, planning: f64, is_small: bool) -> bool {
        let mut record = self.record.lock();
        record.requests += 1;
        if record.requests.is_multiple_of(RUNS_PER_FULL_PLAN) {
            // The measured work may come from a rare literal, so it decays.
            record.stock_work = record.stock_work.map(|work| work / 2.0);
            return false;
        }
        record.is_cheap(planning, is_small)
    }

    /// Like `spares`, but does not count as a request.
    pub fn is_cheap(&self, planning: f64, is_small: bool) -> bool {
        self.record.lock().is_cheap(planning, is_small)
    }

    pub fn scanning(&self) -> f64 {
        self.record.lock().scanning
    }

    /// Notes the `work` of a plan of Warper's, beside what was `expected` of DataFusion's.
    pub fn ran_planned(&self, work: f64, expected: f64, scanning: f64) {
        let mut record = self.record.lock();
        (record.planned_runs, record.scanning) = (record.planned_runs + 1, scanning);
        add_to(&mut record.our_work, work);
        add_to(&mut record.expected_work, expected);
    }

    /// Notes the `work` of DataFusion's plan, up to its end or to a switch.
    pub fn ran_spared(&self, work: f64) {
        add_to(&mut self.record.lock().stock_work, work);
    }

    pub fn planned(&self, time: Duration) {
        let figures = &mut self.record.lock().figures;
        (figures.planning, figures.total) = (figures.planning + time, figures.total + time);
        totals::time("warper_planning_seconds", time);
    }

    pub fn ended(&self, run: Ended) {
        let figures = &mut self.record.lock().figures;
        figures.runs += 1;
        figures.total += run.execution;
        let errors = figures.worst_q_error.into_iter().chain(run.worst_q_error);
        figures.worst_q_error = errors.reduce(f64::max);
        totals::count("warper_statements_total", 1);
        totals::time("warper_execution_seconds", run.execution);
    }

    pub fn spilled(&self, spills: usize) {
        if spills > 0 {
            self.record.lock().figures.spills += spills as u64;
            totals::count("warper_spills_total", spills as u64);
        }
    }

    pub fn switched(&self) {
        self.record.lock().figures.switches += 1;
        totals::count("warper_switches_total", 1);
    }

    pub fn fell_back(&self) {
        self.record.lock().figures.fallbacks += 1;
        totals::count("warper_fallbacks_total", 1);
    }

    pub fn tried_stock(&self, time: Duration) {
        self.record.lock().figures.stock = Some(time);
    }

    pub fn figures(&self) -> Figures {
        self.record.lock().figures
    }
}

impl Record {
    fn is_cheap(&self, planning: f64, is_small: bool) -> bool {
        let saves_little = |stock: f64| stock - self.our_work.unwrap_or(0.0) < planning;
        let is_promising = match self.expected_work {
            None => is_small,
            Some(expected) => {
                self.planned_runs >= FIRST_RUNS
                    && saves_little(expected)
                    && planning > NEGLIGIBLE_SHARE * (self.scanning + expected)
            }
        };
        is_promising && self.stock_work.is_none_or(saves_little)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLANNING: f64 = 1e6;

    /// Which of `runs` runs are planned, if DataFusion's plan is estimated at `expected` and really
    /// costs `stock`, and Warper's plan costs next to nothing.
    fn planned(runs: u64, expected: f64, stock: f64, scanning: f64) -> Vec<u64> {
        let shape = Shape::new(String::new(), Vec::new());
        let is_planned = |_: &u64| {
            let is_spared = shape.spares(PLANNING, false);
            if is_spared {
                shape.ran_spared(stock);
            } else {
                shape.ran_planned(1e3, expected, scanning);
            }
            !is_spared
        };
        (1..=runs).filter(is_planned).collect()
    }

    #[test]
    fn a_shape_that_planning_cannot_repay_is_planned_once_in_many_runs() {
        assert_eq!(planned(600, 1e5, 1e5, 1e5), [1, 2, 256, 512]);
    }

    #[test]
    fn a_shape_is_planned_if_that_saves_work_or_is_a_small_part_of_it() {
        assert_eq!(planned(5, 1e7, 1e7, 1e5), [1, 2, 3, 4, 5]);
        assert_eq!(planned(5, 1e5, 1e5, 1e9), [1, 2, 3, 4, 5]);
    }

    #[test]
    fn measured_work_overrules_the_estimate() {
        assert_eq!(planned(6, 1e5, 1e7, 1e5), [1, 2, 4, 5, 6]);
    }
}
