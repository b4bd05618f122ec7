//! Runs the [`Worker`] on a background thread, with a clock and a limit on its CPU time.
//!
//! Start with `run` in this file, which is that thread's loop.
//!
//! | File | Job |
//! | --- | --- |
//! | `clock` | the wall clock, or a manual clock that the app advances |
//! | `first_query` | delays long sketching while the query that asked for it runs |
//! | `threads` | the thread pools. Work runs at low priority, unless a caller waits for it |

mod clock;
mod first_query;
mod threads;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use clock::Clock;
use cpu_time::ThreadTime;
use rayon::ThreadPool;

use self::first_query::FirstQueries;
use crate::learn::{Shared, Worker};

/// The thread wakes this often to take in row counts, so that queries never have to wake it.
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
    let mut first = None;
    loop {
        // On a manual clock no time passes by waiting, so only a job ends the wait.
        let debt = if clock.is_manual() {
            Duration::MAX
        } else {
            worker.debt(clock.now())
        };
        let (mut pending, stop) = shared.inbox.receive(debt, ROUND);
        if shared.inbox.dropped.is_due() {
            return worker.guarded(Worker::save_on_exit);
        }
        let mut jobs = std::mem::take(&mut pending.quick_jobs);
        jobs.append(&mut pending.jobs);
        // No throttling with a manual clock, which sleeping does not advance, or when a job is
        // waiting.
        let (throttled, is_urgent) = (!clock.is_manual() && jobs.is_empty(), pending.urgent);
        let charged = |worker: &mut Worker, pool: Option<&ThreadPool>, work: Work| {
            let timed = || {
                let started = cpu_time();
                worker.set_pace(stop.clone(), throttled);
                worker.guarded(work);
                worker.spend(cpu_time() - started);
            };
            match pool {
                Some(pool) => pool.install(timed),
                None => timed(),
            }
        };
        let (awaited, now) = (pending.urgent || !jobs.is_empty(), clock.now());
        let improves = jobs.is_empty() || pending.round_is_due;
        let columns = std::mem::take(&mut pending.awaited);
        // Whether the first query has ended, as its report shows. Reports that arrive with an
        // urgent request are from earlier queries.
        let has_ended = !jobs.is_empty() || !pending.urgent && !pending.reports.is_empty();
        // Use the low-priority pool only if no caller waits for a job or for a table's first
        // sketch.
        let cores;
        let mut pool = (!awaited).then_some(quiet);
        charged(
            &mut worker,
            pool,
            Box::new(|worker| worker.take_in(pending, now)),
        );
        if improves && worker.debt(now).is_zero() {
            // A query that waits for its sketches leaves its cores idle, so the sketching may use
            // them.
            let is_waited_for =
                is_urgent && jobs.is_empty() && (first.is_some() || !columns.is_empty());
            cores = is_waited_for.then(threads::all_cores).and_then(Result::ok);
            if worker.has_quick_sketches() {
                (first, pool) = (None, cores.as_ref().or(pool));
            } else if jobs.is_empty() && (awaited || !columns.is_empty()) {
                let first = first.get_or_insert_with(|| FirstQueries::new(now));
                first.add(columns);
                if awaited {
                    let publish = |worker: &mut Worker| worker.publish_rough(&first.columns);
                    charged(&mut worker, cores.as_ref(), Box::new(publish));
                }
                pool = Some(quiet);
            } else if first.is_none() {
                charged(&mut worker, pool, Box::new(Worker::publish));
            }
            first.take_if(|first| has_ended || first.have_had_their_time(now));
            if first.is_none() {
                charged(&mut worker, pool, Box::new(Worker::improve));
            }
        }
        for job in jobs {
            let job = |worker: &mut Worker| worker.unbudgeted(job);
            match threads::all_cores() {
                Ok(pool) => pool.install(|| job(&mut worker)),
                Err(_) => job(&mut worker),
            }
        }
    }
}

/// The CPU time of all the threads of the current pool.
fn cpu_time() -> Duration {
    rayon::broadcast(|_| ThreadTime::now().as_duration())
        .into_iter()
        .sum()
}

type Work<'a> = Box<dyn FnOnce(&mut Worker) + Send + 'a>;
