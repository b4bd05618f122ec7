//! Gives the [`Worker`] a thread, a clock and its share of a core.
//!
//! | File | Job |
//! | --- | --- |
//! | `clock` | the wall clock, or one that the app moves |
//! | `first_query` | holds long work back while the query that asked for it runs |
//! | `threads` | where work runs: at low priority, unless somebody waits |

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
        // Resting would not move a manual clock, and must not hold up a job.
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
        // Reports that arrive with a request are of earlier queries.
        let has_ended = !jobs.is_empty() || !pending.urgent && !pending.reports.is_empty();
        // Somebody waits for a job, and for the first sketch of a table.
        let cores;
        let mut pool = (!awaited).then_some(quiet);
        charged(
            &mut worker,
            pool,
            Box::new(|worker| worker.take_in(pending, now)),
        );
        if improves && worker.debt(now).is_zero() {
            // A query that waits for its tables leaves its cores idle.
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
