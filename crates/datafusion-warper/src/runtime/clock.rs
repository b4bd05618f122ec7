use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// The wall clock, or a manual clock, which holds the time that the app has set.
pub(crate) struct Clock(Option<Mutex<Instant>>);

impl Clock {
    pub fn new(manual: bool) -> Self {
        Self(manual.then(|| Mutex::new(Instant::now())))
    }

    pub fn is_manual(&self) -> bool {
        self.0.is_some()
    }

    pub fn now(&self) -> Instant {
        self.0.as_ref().map_or_else(Instant::now, |now| *now.lock())
    }

    /// Advances a manual clock. It does nothing to the wall clock.
    pub fn advance(&self, time: Duration) {
        if let Some(now) = &self.0 {
            *now.lock() += time;
        }
    }
}
