//! Records queries for a baseline. A query that has not really changed keeps its old figures, so
//! that a diff of the file shows only real changes.

use crate::baseline::{Baseline, Entry};
use crate::limits::{Limit, Limits};
use crate::machine::Machine;
use crate::query::Query;
use crate::report::{Finding, Verdict};
use crate::session::{Failure, Session, Threads};
use crate::work::{Counter, Spread, rounded};

/// A query that has run this long is not timed again.
const ENOUGH_MS: f64 = 2000.0;

pub(crate) struct Recorder {
    /// The baseline that is replaced.
    earlier: Option<Baseline>,
    has_like_machine: bool,
    runs: usize,
    /// The machine that the times are given for.
    pub machine: Machine,
    pub entries: Vec<Entry>,
}

impl Recorder {
    pub fn new(earlier: Option<Baseline>, mut machine: Machine, runs: usize) -> Self {
        machine.calibration_ms = rounded(machine.calibration_ms);
        let like = earlier.as_ref().map(Baseline::machine);
        let like = like.filter(|earlier| earlier.is_like(&machine));
        Self {
            earlier,
            has_like_machine: like.is_some(),
            runs,
            machine: like.unwrap_or(machine),
            entries: Vec::new(),
        }
    }

    pub fn record(&mut self, session: &mut Session, query: &Query) -> Result<Finding, Failure> {
        // This run also fills the caches, and its time is not used.
        let alone = session.run(query, Threads::One)?;
        let mut runs = vec![session.run(query, Threads::All)?];
        while runs.len() < self.runs && runs.iter().map(|run| run.ms).sum::<f64>() < ENOUGH_MS {
            runs.push(session.run(query, Threads::All)?);
        }
        runs.sort_by(|a, b| a.ms.total_cmp(&b.ms));
        let (fastest, median) = (&runs[0], &runs[runs.len() / 2]);
        let work = Counter::ALL.into_iter().map(|counter| {
            let counts = runs.iter().chain([&alone]).map(|run| run.work[counter]);
            (counter, Spread::of(counts))
        });
        let mut entry = Entry {
            name: query.name.clone(),
            time_ms: Spread::of([fastest.ms, median.ms].into_iter().map(rounded)),
            work: work.filter(|(_, spread)| spread.high > 0.0).collect(),
            plan: median.plan.clone(),
        };

        let earlier = self.earlier.as_ref().and_then(|all| all.entry(&query.name));
        if let Some(earlier) =
            earlier.filter(|earlier| is_same_work(earlier, &entry, &query.limits))
        {
            let limit = query.limits.of_time();
            let is_same_time =
                self.has_like_machine && is_near(earlier.time_ms, entry.time_ms, limit);
            entry = Entry {
                time_ms: if is_same_time {
                    earlier.time_ms
                } else {
                    entry.time_ms
                },
                ..earlier.clone()
            };
        }
        self.entries.push(entry);
        Ok(Finding::of(query, Verdict::Saved).timed(fastest.ms))
    }
}

fn is_same_work(earlier: &Entry, entry: &Entry, limits: &Limits) -> bool {
    let is_same = |counter: Counter| {
        let (then, now) = (earlier.spread(counter), entry.spread(counter));
        if counter.counts_rows() {
            then.low.max(now.low) <= then.high.min(now.high)
        } else {
            is_near(then, now, limits.of(counter))
        }
    };
    earlier.plan.has_shape_of(&entry.plan) && Counter::ALL.into_iter().all(is_same)
}

/// Whether each of the two ranges is well within the limit of the other.
fn is_near(then: Spread, now: Spread, limit: Limit) -> bool {
    let limit = limit.halved();
    now.low <= limit.above(then.high) && then.low <= limit.above(now.high)
}
