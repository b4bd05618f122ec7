//! Keeps background work within its share of a core as it runs, and ends it when it must stop.

use std::sync::Arc;
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use cpu_time::ThreadTime;
use warper_exec::Stop;

use super::{Budget, ReadFailure};

/// While work sleeps for its CPU budget, it checks this often whether it must stop.
const NAP: Duration = Duration::from_millis(5);

/// The stop signal and the CPU budget that background work checks between its batches.
#[derive(Clone, Default)]
pub(crate) struct Pace {
    pub stop: Stop,
    /// `None` for work that may take all the CPU time it needs.
    pub throttle: Option<Throttle>,
}

/// The CPU budget of one thread, from the moment at which its work began.
#[derive(Clone)]
pub(crate) struct Throttle {
    budget: Budget,
    thread: ThreadId,
    began: (Instant, Duration),
    /// Called with `true` when the work starts to sleep, and with `false` when it goes on.
    set_resting: Arc<dyn Fn(bool) + Send + Sync>,
}

impl Throttle {
    pub fn new(budget: Budget, set_resting: impl Fn(bool) + Send + Sync + 'static) -> Self {
        Self {
            budget,
            thread: thread::current().id(),
            began: (Instant::now(), ThreadTime::now().as_duration()),
            set_resting: Arc::new(set_resting),
        }
    }

    fn is_in_debt(&self) -> bool {
        let mut budget = self.budget.clone();
        budget.spend((ThreadTime::now().as_duration() - self.began.1).as_secs_f64());
        budget.refill(self.began.0.elapsed());
        !budget.debt().is_zero()
    }
}

impl Pace {
    /// Sleeps until the CPU budget is out of debt. Fails if the work must stop.
    pub fn check(&self) -> Result<(), ReadFailure> {
        if let Some(throttle) = &self.throttle
            && throttle.thread == thread::current().id()
            && throttle.is_in_debt()
        {
            (throttle.set_resting)(true);
            while throttle.is_in_debt() && !self.stop.is_due() {
                thread::sleep(NAP);
            }
            (throttle.set_resting)(false);
        }
        if self.stop.is_due() {
            return Err(ReadFailure::Stopped);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;

    #[test]
    fn work_in_debt_rests_until_it_is_stopped() {
        let mut budget = Budget::new(1e-9, 1.0);
        budget.spend(2.0);
        let (stop, rests) = (Stop::default(), Arc::new(AtomicUsize::new(0)));
        let (stopper, counter) = (stop.clone(), Arc::clone(&rests));
        let throttle = Throttle::new(budget, move |is_resting| {
            counter.fetch_add(is_resting.into(), SeqCst);
            stopper.stop_in(4 * NAP);
        });
        let throttle = Some(throttle);
        assert_eq!(Pace { stop, throttle }.check(), Err(ReadFailure::Stopped));
        assert_eq!(rests.load(SeqCst), 1);
    }
}
