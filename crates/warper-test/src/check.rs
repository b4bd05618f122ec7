//! Judges queries against a baseline.

use crate::baseline::{Baseline, Entry};
use crate::limits::Limits;
use crate::machine::{Calibration, Machine};
use crate::query::Query;
use crate::report::{Finding, Verdict};
use crate::session::{Failure, Measurement, Session, Threads};
use crate::work::{Counter, Work, rounded};

/// The extra runs that are made, in this order, while a query exceeds a limit on work.
const WORK_REPEATS: [Threads; 3] = [Threads::All, Threads::All, Threads::One];

/// How many extra runs are made while a query exceeds its limit on time. The first run may be slow
/// because it fills caches.
const TIME_REPEATS: usize = 2;

/// A query counts as slower only if this many further runs on a quiet machine are too slow, and no
/// run is fast enough.
const CONFIRMATIONS: usize = 7;

/// After this many slow runs that noise could explain, the verdict is `Unsure`.
const MAX_NOISY_RUNS: usize = 3;

/// A changed plan may trade one kind of rows for another. It counts as no worse if the sum of all
/// kinds grows by at most this ratio.
const MAX_OTHER_PLAN_RATIO: f64 = 1.05;

pub(crate) struct Checker<'a> {
    pub baseline: &'a Baseline,
    pub machine: Machine,
}

impl Checker<'_> {
    pub fn check(&self, session: &mut Session, query: &Query) -> Result<Finding, Failure> {
        let mut best = session.run(query, Threads::All)?;
        let Some(entry) = self.baseline.entry(&query.name) else {
            return Ok(Finding::of(query, Verdict::New).timed(best.ms));
        };
        for threads in WORK_REPEATS {
            if !exceeded(entry, &best, &query.limits).is_empty() {
                keep_least(&mut best, &session.run(query, threads)?);
            }
        }

        let mut finding = Finding::of(query, Verdict::Passed);
        let (exceeded, mut grown) = (exceeded(entry, &best, &query.limits), Vec::new());
        if exceeded.is_empty() {
            self.check_time(session, query, entry, &mut best, &mut finding)?;
        } else {
            finding.verdict = Verdict::Regressed;
        }
        if finding.verdict.fails()
            && let Some(estimated) = session.estimated(query)
        {
            best.plan.take_estimates(&estimated);
        }
        for counter in exceeded {
            let place = best.plan.grew_most(&entry.plan, counter);
            let note = growth_note(entry, &best, counter, &query.limits, place);
            finding.notes.push(note);
            grown.extend(place);
        }

        let has_changed = !best.plan.has_shape_of(&entry.plan);
        if has_changed && grown.is_empty() {
            let (then, now) = (entry.most_work().rows(), best.work.rows());
            let note =
                format!("the plan has changed, and handles {now} rows where it handled {then}");
            finding.notes.push(note);
            finding.verdict = finding.verdict.max(Verdict::Changed);
        }
        if has_changed || finding.verdict.fails() {
            finding.plans = Some([entry.plan.pointing_at(&[]), best.plan.pointing_at(&grown)]);
        }
        Ok(finding.timed(best.ms).against(self.expected_ms(entry)))
    }

    /// The baseline's time. On another kind of machine it is scaled by the two calibrations.
    fn expected_ms(&self, entry: &Entry) -> f64 {
        let saved_on = self.baseline.machine();
        if self.machine.is_like(&saved_on) {
            entry.time_ms.high
        } else {
            entry.time_ms.high * self.machine.slowness(&saved_on)
        }
    }

    fn check_time(
        &self,
        session: &mut Session,
        query: &Query,
        entry: &Entry,
        best: &mut Measurement,
        finding: &mut Finding,
    ) -> Result<(), Failure> {
        let (limit, expected) = (query.limits.of_time(), self.expected_ms(entry));
        let allowed = limit.above(expected);
        for _ in 0..TIME_REPEATS {
            if best.ms > allowed {
                keep_least(best, &session.run(query, Threads::All)?);
            }
        }
        let saved_on = self.baseline.machine();
        let mut doubt = Some("the baseline is from another kind of machine or build");
        if best.ms > allowed && self.machine.is_like(&saved_on) {
            let partitions = session.partitions;
            let run = || {
                keep_least(best, &session.run(query, Threads::All)?);
                Ok(best.ms)
            };
            let is_sure =
                is_surely_slower(allowed, &saved_on, run, || Calibration::run(partitions))?;
            doubt = (!is_sure).then_some("the machine is too busy to tell");
        }
        if best.ms > allowed {
            let (then, now, ratio) = (rounded(expected), rounded(best.ms), limit.ratio);
            let note = format!("time: {then} ms became {now} ms, over the limit of {ratio} times");
            finding.notes.push(match doubt {
                Some(doubt) => format!("{note}, but {doubt}"),
                None => format!("{note}, in each of {CONFIRMATIONS} further runs"),
            });
            finding.verdict = doubt.map_or(Verdict::Regressed, |_| Verdict::Unsure);
        }
        Ok(())
    }
}

/// Whether fresh runs take longer than `allowed`, although the calibrations before and after each
/// run show a machine that is neither busy nor slow. `run` runs the query again, and returns its
/// fastest time so far.
fn is_surely_slower(
    allowed: f64,
    saved_on: &Machine,
    mut run: impl FnMut() -> Result<f64, Failure>,
    mut calibrate: impl FnMut() -> Calibration,
) -> Result<bool, Failure> {
    let (mut confirmed, mut noisy, mut before) = (0, 0, calibrate());
    while confirmed < CONFIRMATIONS && noisy < MAX_NOISY_RUNS {
        let ms = run()?;
        if ms <= allowed {
            return Ok(false);
        }
        let after = calibrate();
        let slowness = before.ms.max(after.ms) / saved_on.calibration_ms;
        if before.is_busy || after.is_busy || ms <= allowed * slowness {
            noisy += 1
        } else {
            confirmed += 1
        }
        before = after;
    }
    Ok(confirmed == CONFIRMATIONS)
}

/// Noise can only increase a figure, so each figure is judged by its minimum over the runs.
fn keep_least(best: &mut Measurement, run: &Measurement) {
    best.ms = best.ms.min(run.ms);
    best.work = Work::from_fn(|counter| best.work[counter].min(run.work[counter]));
}

/// The counters that are over their limits.
fn exceeded(entry: &Entry, run: &Measurement, limits: &Limits) -> Vec<Counter> {
    let then = entry.most_work();
    let is_trade = !run.plan.has_shape_of(&entry.plan)
        && run.work.rows() <= then.rows() * MAX_OTHER_PLAN_RATIO;
    let judged = Counter::ALL
        .into_iter()
        .filter(|own| !(is_trade && own.counts_rows()));
    (judged.filter(|&own| run.work[own] > limits.of(own).above(then[own]))).collect()
}

fn growth_note(
    entry: &Entry,
    run: &Measurement,
    counter: Counter,
    limits: &Limits,
    place: Option<usize>,
) -> String {
    let [then, now] = [entry.spread(counter).high, run.work[counter]].map(|n| counter.show(n));
    let (label, ratio) = (counter.label(), limits.of(counter).ratio);
    let mut note = format!("{label}: {then} became {now}, over the limit of {ratio} times");
    if let Some(node) = place.map(|at| &run.plan.0[at]) {
        note += &format!(
            "; most of all in \"{}\", which gave {} rows",
            node.title, node.rows
        );
        note += &node.estimate.map_or(" with no estimate".into(), |rows| {
            format!(" against an estimate of {rows}")
        });
    }
    note
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Judges `times` against a limit of 10 ms, saved on a machine whose calibration took 20 ms.
    fn is_sure(times: &[f64], calibration_ms: f64, busy_every: usize) -> bool {
        let saved_on = Machine {
            description: String::new(),
            calibration_ms: 20.0,
        };
        let (mut times, mut calibrations) = (times.iter().cycle(), 1..);
        let calibrate = || Calibration {
            ms: calibration_ms,
            is_busy: calibrations.next().unwrap() % busy_every == 0,
        };
        is_surely_slower(10.0, &saved_on, || Ok(*times.next().unwrap()), calibrate).unwrap()
    }

    #[test]
    fn time_fails_only_if_every_fresh_run_is_slow_and_nothing_else_explains_it() {
        assert!(is_sure(&[15.0], 20.0, 100));
        assert!(is_sure(&[15.0], 20.0, 6), "one disturbance is outlasted");
        assert!(!is_sure(&[15.0, 15.0, 15.0, 9.0], 20.0, 100));
        assert!(!is_sure(&[15.0], 20.0, 2), "the machine is busy");
        assert!(!is_sure(&[15.0], 32.0, 100), "the machine has slowed too");
    }
}
