//! Gives the [`Worker`] a thread, a clock and its share of a core.
//!
//! | File | Job |
//! | --- | --- |
//! | `clock` | the wall clock, or one that the app moves |
//! | `threads` | where work runs: at low priority, unless somebody waits |

mod clock;
mod threads;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

pub(crate) use clock::Clock;
use cpu_time::ThreadTime;
use rayon::ThreadPool;

use crate::learn::{Shared, Worker};

/// Row counts wait this long at most, so that queries never have to wake the thread.
const ROUND: Duration = Duration::from_millis(100);

pub(crate) fn spawn(
    shared: Arc<Shared>,
    clock: Arc<Clock>,
) -> Result<(), Box<dyn std::error::Error>> {
    let (pool, quiet) = (threads::one()?, threads::one_of_low_priority()?);
    let worker = Worker::new(Arc::clone(&shared), clock.now())?;
    pool.spawn(move || run(worker, &shared, &clock, &quiet));
    Ok(())
}

fn run(mut worker: Worker, shared: &Shared, clock: &Clock, quiet: &ThreadPool) {
    let mut pause = Duration::ZERO;
    loop {
        // On a manual clock no time passes by waiting, so only a job ends the wait.
        let debt = if clock.is_manual() {
            Duration::MAX
        } else {
            worker.debt(clock.now())
        };
        let mut pending = shared
            .inbox
            .receive(debt, std::mem::replace(&mut pause, ROUND));
        if shared.inbox.stopped.load(SeqCst) {
            return guarded(&mut worker, Worker::save_on_exit);
        }
        let jobs = std::mem::take(&mut pending.jobs);
        let (awaited, now) = (pending.urgent || !jobs.is_empty(), clock.now());
        let improves = jobs.is_empty() || pending.round_is_due;
        let round = || {
            let started = ThreadTime::now();
            guarded(&mut worker, |worker| worker.take_in(pending, now));
            if improves && worker.debt(now).is_zero() {
                guarded(&mut worker, Worker::improve);
            }
            worker.spend(started.elapsed());
        };
        // Somebody waits for a job, and for the first sketch of a table.
        if awaited {
            round()
        } else {
            quiet.install(round)
        }
        for job in jobs {
            let job = |worker: &mut Worker| worker.unbudgeted(|worker| guarded(worker, job));
            match threads::all_cores() {
                Ok(pool) => pool.install(|| job(&mut worker)),
                Err(_) => job(&mut worker),
            }
        }
    }
}

fn guarded(worker: &mut Worker, work: impl FnOnce(&mut Worker)) {
    if catch_unwind(AssertUnwindSafe(|| work(worker))).is_err() {
        tracing::warn!("Warper's background work panicked; the last snapshot stays in use");
    }
}
