use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::plan::{Counts, TimingKey};

/// A statement must have run this often before DataFusion's plan for it is tried.
const RUNS_BEFORE_TRIAL: u32 = 5;
/// DataFusion's plan wins if it is this many times faster, and faster by more than the noise.
const MIN_WIN: f64 = 1.2;
const NOISE: Duration = Duration::from_millis(2);
/// A trial holds its whole result until it has won, so larger results get none.
const MAX_TRIAL_BYTES: usize = 32 << 20;
/// The row counts of a replaced plan are used for this many later plans. They then expire, since
/// the data may have changed in ways that the statement's key does not show.
const USES_OF_COUNTS: u32 = 64;
const MAX_STATEMENTS: usize = 4096;

/// Which plan a statement is to get.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Verdict {
    #[default]
    Ours,
    /// DataFusion's order, sides and algorithms proved faster.
    Reverted,
    /// Our plan failed.
    Failed,
}

#[derive(Debug, Default)]
pub(crate) struct History(Mutex<HashMap<TimingKey, Record>>);

#[derive(Debug, Default)]
struct Record {
    verdict: Verdict,
    /// The row counts from the latest plan that was replaced as it ran.
    counts: Option<Arc<Counts>>,
    uses_left: u32,
    /// The hash of the Warper plan that `runs` and `fastest` describe.
    plan: u64,
    runs: u32,
    /// The fastest run stands for the plan, since noise only ever adds time.
    fastest: Option<Duration>,
    tried: bool,
}

/// The permission to run one trial of DataFusion's plan. The trial wins only by a call of
/// [`History::decide`], so a trial that is cancelled or fails has lost.
pub(super) struct Ticket {
    pub ours: Duration,
}

impl Ticket {
    /// The time within which the trial must end in order to win.
    pub fn limit(&self) -> Duration {
        (self.ours - NOISE).div_f64(MIN_WIN)
    }
}

impl History {
    /// Which plan the statement is to get, and the row counts from any plan of it that was
    /// replaced.
    pub fn recall(&self, key: TimingKey) -> (Verdict, Option<Arc<Counts>>) {
        let mut records = self.0.lock();
        let Some(record) = records.get_mut(&key) else {
            return Default::default();
        };
        match record.uses_left {
            0 => record.counts = None,
            _ => record.uses_left -= 1,
        }
        (record.verdict, record.counts.clone())
    }

    pub(super) fn counted(&self, key: TimingKey, counts: Arc<Counts>) {
        self.update(key, |record| {
            (record.counts, record.uses_left) = (Some(counts), USES_OF_COUNTS);
        });
    }

    pub(super) fn decide(&self, key: TimingKey, verdict: Verdict) {
        self.update(key, |record| record.verdict = verdict);
    }

    /// Notes a run of our `plan` that ended.
    pub(super) fn ran(&self, key: TimingKey, plan: u64, elapsed: Duration, result_bytes: usize) {
        self.update(key, |record| {
            if record.plan != plan {
                (record.plan, record.runs, record.fastest) = (plan, 0, None);
            }
            record.runs = record.runs.saturating_add(1);
            record.fastest = Some(record.fastest.map_or(elapsed, |best| best.min(elapsed)));
            record.tried |= result_bytes > MAX_TRIAL_BYTES;
        });
    }

    /// Gives the statement's only ticket to the first execution that asks after a trial has become
    /// due.
    pub(super) fn claim_trial(&self, key: TimingKey, plan: u64) -> Option<Ticket> {
        let mut records = self.0.lock();
        let record = records.get_mut(&key)?;
        let ours = record.fastest.filter(|&ours| ours > 2 * NOISE)?;
        let is_due = record.plan == plan && record.runs >= RUNS_BEFORE_TRIAL;
        (is_due && !std::mem::replace(&mut record.tried, true)).then_some(Ticket { ours })
    }

    fn update(&self, key: TimingKey, change: impl FnOnce(&mut Record)) {
        let mut records = self.0.lock();
        if records.len() >= MAX_STATEMENTS {
            // Evict the statements that have not repeated first.
            records.retain(|_, record| record.runs > 1 || record.verdict != Verdict::Ours);
            if records.len() >= MAX_STATEMENTS / 2 {
                records.clear();
            }
        }
        change(records.entry(key).or_default());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: TimingKey = TimingKey(7);

    /// Which of nine runs get a ticket.
    fn tickets(run: impl Fn(u64) -> (u64, u64, usize)) -> Vec<u64> {
        let history = History::default();
        let gets_one = |&at: &u64| {
            let (plan, millis, bytes) = run(at);
            let ticket = history.claim_trial(KEY, plan);
            history.ran(KEY, plan, Duration::from_millis(millis), bytes);
            ticket.is_some()
        };
        let tickets = (0..9).filter(gets_one).collect();
        assert_eq!(history.recall(KEY).0, Verdict::Ours);
        tickets
    }

    #[test]
    fn one_execution_gets_the_ticket_and_dropping_it_is_a_loss() {
        assert_eq!(tickets(|_| (1, 100, 0)), [5]);
    }

    #[test]
    fn a_new_plan_of_ours_is_timed_anew() {
        assert_eq!(tickets(|at| (at.min(2), 100, 0)), [7]);
    }

    #[test]
    fn quick_statements_and_large_results_get_no_trial() {
        assert!(tickets(|_| (1, 3, 0)).is_empty());
        assert!(tickets(|_| (1, 100, 1 << 30)).is_empty());
    }
}
