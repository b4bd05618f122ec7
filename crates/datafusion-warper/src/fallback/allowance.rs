//! Counts the work of a running plan's joins, and holds the plan back once they have done much
//! more than was expected of them.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use datafusion::common::Result;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use futures::future::poll_fn;
use parking_lot::Mutex;
use warper_exec::{Stop, Watcher, watch_pairs, watch_rows};

use super::start::reset_if_it_keeps_memory;
use crate::cost::{CostModel, JoinWork};
use crate::operator::{JoinView, Plan};
use crate::plan::{Expected, Progress};

/// A node may give this many times the upper bound of its estimate before its work counts as
/// unexpected. For a node without an estimate, the bound is the rows that the scans have given to
/// the joins so far.
const SLACK: f64 = 4.0;
/// If no better plan is found, the running plan may do this many times its work so far before it is
/// checked again.
const GROWTH: f64 = 3.0;

/// How much unexpected work a plan may do before Warper looks for a better plan.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Terms {
    pub costs: CostModel,
    /// The nanoseconds of unexpected work that are tolerated, since starting another plan would
    /// cost as much.
    pub grace: f64,
    /// False if the estimates come from the app's own model, since planning again may estimate
    /// differently.
    pub trusts_estimates: bool,
    /// For tests: the plan is held back once a node has given this many rows, whatever was
    /// expected.
    pub forced_after: Option<usize>,
}

/// Meters the work of the joins in one execution.
#[derive(Debug)]
pub(super) struct Allowance {
    gate: Arc<Gate>,
    meters: Vec<Arc<Meter>>,
}

/// What all the meters of one execution share.
#[derive(Debug)]
struct Gate {
    terms: Terms,
    /// The rows that the joins have got from inputs that contain no join.
    scanned: AtomicUsize,
    /// The nanoseconds of unexpected work that are left. `None` once the plan must run to its end.
    left: Mutex<Option<f64>>,
    is_held: AtomicBool,
    /// The tasks that wait for `is_held` to change.
    waiting: Mutex<Vec<Waker>>,
    stop: Stop,
    started: Instant,
    /// The time from `started` to the first unexpected work.
    surprised_after: OnceLock<Duration>,
}

#[derive(Debug)]
struct Meter {
    gate: Arc<Gate>,
    kind: JoinWork,
    expected: Expected,
    /// Whether the metered rows come from an input that contains no join.
    is_scanned: bool,
    rows: AtomicUsize,
}

impl Allowance {
    /// A copy of `plan` that has not run, and the allowance that it runs under. `expected` has an
    /// entry for each of its joins, from the leaves up.
    pub fn new(plan: &Plan, terms: Terms, expected: &[[Expected; 3]]) -> Result<(Plan, Self)> {
        let gate = Arc::new(Gate {
            terms,
            scanned: AtomicUsize::new(0),
            left: Mutex::new(Some(terms.grace)),
            is_held: AtomicBool::new(false),
            waiting: Mutex::default(),
            stop: Stop::default(),
            started: Instant::now(),
            surprised_after: OnceLock::new(),
        });
        let mut allowance = Self {
            gate,
            meters: Vec::new(),
        };
        let (copy, _) = allowance.metered(plan, &mut expected.iter().copied())?;
        Ok((copy, allowance))
    }

    /// Gives a copy of `node` with meters on its joins, and whether it contains a join.
    #[recursive::recursive]
    fn metered(
        &mut self,
        node: &Plan,
        expected: &mut dyn Iterator<Item = [Expected; 3]>,
    ) -> Result<(Plan, bool)> {
        let inputs = node.children().into_iter();
        let inputs = inputs.map(|input| self.metered(input, expected));
        let (mut inputs, have_joins): (Vec<_>, Vec<_>) = inputs.collect::<Result<_>>()?;
        let Some(join) = JoinView::of(node.as_ref()) else {
            let node = replace_children_if_necessary(Arc::clone(node), inputs)?;
            return Ok((reset_if_it_keeps_memory(node)?, have_joins.contains(&true)));
        };
        let [build, probe, output] = expected.next().unwrap_or_default();
        let sides = [(JoinWork::Build, build), (JoinWork::Probe, probe)];
        for ((input, has_join), (kind, expected)) in inputs.iter_mut().zip(have_joins).zip(sides) {
            *input = watch_rows(Arc::clone(input), self.meter(kind, expected, !has_join));
        }
        // A join without keys is known to try every pair.
        let all_pairs = build.most.zip(probe.most).map(|(left, right)| left * right);
        let pairs = Expected {
            key: None,
            most: if join.on.is_empty() {
                all_pairs
            } else {
                output.most
            },
        };
        let node = replace_children_if_necessary(Arc::clone(node), inputs)?;
        let node = reset_if_it_keeps_memory(node)?;
        let node = watch_pairs(node, &self.meter(JoinWork::Pair, pairs, false))?;
        Ok((
            watch_rows(node, self.meter(JoinWork::Output, output, false)),
            true,
        ))
    }

    fn meter(&mut self, kind: JoinWork, expected: Expected, is_scanned: bool) -> Arc<dyn Watcher> {
        let meter = Arc::new(Meter {
            gate: Arc::clone(&self.gate),
            kind,
            expected,
            is_scanned,
            rows: AtomicUsize::new(0),
        });
        self.meters.push(Arc::clone(&meter));
        meter
    }

    /// Waits until the plan has used up its allowance, and is held back.
    pub async fn used_up(&self) {
        poll_fn(|cx| self.gate.poll_until(true, cx)).await;
    }

    /// The nanoseconds that the joins have worked.
    pub fn work(&self) -> f64 {
        let costs = self.gate.terms.costs;
        let each = self.meters.iter();
        each.map(|meter| costs.join_work(meter.kind, meter.rows.load(Relaxed) as f64))
            .sum()
    }

    pub fn progress(&self) -> Progress {
        let mut progress = Progress {
            work: self.work(),
            surprised_after: self.gate.surprised_after.get().copied().unwrap_or_default(),
            ..Progress::default()
        };
        for meter in &self.meters {
            let Some(key) = meter.expected.key else {
                continue;
            };
            let known = progress.counts.at_least.entry(key).or_default();
            *known = known.max(meter.rows.load(Relaxed) as f64);
            if meter.kind == JoinWork::Build {
                progress.build_sides.insert(key);
            }
        }
        progress
    }

    /// Lets the plan go on, with a larger allowance.
    pub fn extend(&self) {
        self.gate.open(Some(GROWTH * self.work()));
    }

    /// Lets the plan run to its end.
    pub fn lift(&self) {
        self.gate.open(None);
    }
}

/// Dropping the allowance means that the plan's rows are not wanted, so its joins fail at their
/// next batch.
impl Drop for Allowance {
    fn drop(&mut self) {
        self.gate.stop.stop();
        self.lift();
    }
}

impl Gate {
    fn poll_until(&self, is_held: bool, cx: &Context) -> Poll<()> {
        if self.is_held.load(Relaxed) == is_held {
            return Poll::Ready(());
        }
        let mut waiting = self.waiting.lock();
        if self.is_held.load(Relaxed) == is_held {
            return Poll::Ready(());
        }
        if !waiting.iter().any(|waker| waker.will_wake(cx.waker())) {
            waiting.push(cx.waker().clone());
        }
        Poll::Pending
    }

    fn set_held(&self, is_held: bool) {
        let mut waiting = self.waiting.lock();
        self.is_held.store(is_held, Relaxed);
        waiting.drain(..).for_each(Waker::wake);
    }

    fn open(&self, allowed: Option<f64>) {
        let mut left = self.left.lock();
        *left = allowed;
        self.set_held(false);
    }

    fn spend(&self, nanos: f64) {
        self.surprised_after.get_or_init(|| self.started.elapsed());
        if let Some(left) = self.left.lock().as_mut() {
            *left -= nanos;
            if *left < 0.0 && !self.is_held.load(Relaxed) {
                self.set_held(true);
            }
        }
    }
}

impl Watcher for Meter {
    fn count(&self, rows: usize) -> Result<()> {
        let (gate, terms) = (&self.gate, &self.gate.terms);
        gate.stop.check()?;
        let given = self.rows.fetch_add(rows, Relaxed) + rows;
        let own = if self.is_scanned { rows } else { 0 };
        let scanned = (gate.scanned.fetch_add(own, Relaxed) + own) as f64;
        let most = match self.expected.most {
            Some(most) if terms.trusts_estimates => most,
            Some(most) => most.min(scanned),
            None => scanned,
        };
        let unexpected = (given as f64 - SLACK * most).min(rows as f64);
        if terms.forced_after.is_some_and(|after| given > after) {
            gate.spend(f64::INFINITY);
        } else if unexpected > 0.0 {
            let all = terms.costs.join_work(self.kind, given as f64);
            gate.spend(all * unexpected / given as f64);
        }
        Ok(())
    }

    fn poll_open(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.gate.poll_until(false, cx)
    }
}
