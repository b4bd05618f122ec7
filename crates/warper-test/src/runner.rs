//! Runs work under a time-out, and leaves nothing of it running.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};

/// As large as the main thread's, since planning recurses.
pub(crate) const STACK_BYTES: usize = 8 << 20;

/// How long work that has failed is given to stop.
const GRACE: Duration = Duration::from_secs(10);

/// A runtime on all cores, whose threads have the stack that planning needs.
pub fn runtime() -> io::Result<Runtime> {
    builder().build()
}

fn builder() -> Builder {
    let mut builder = Builder::new_multi_thread();
    builder.thread_stack_size(STACK_BYTES).enable_all();
    builder
}

/// Why work gave no result of its own.
#[derive(Debug, thiserror::Error)]
pub enum Unfinished {
    /// It took longer than the time-out.
    #[error("timed out after {0:?}")]
    TimedOut(Duration),
    /// It panicked.
    #[error("panicked")]
    Panicked,
    /// Its runtime could not be started.
    #[error("cannot start a thread: {0}")]
    NotStarted(#[from] io::Error),
}

/// Runs one piece of work at a time, on a runtime of its own.
#[derive(Debug)]
pub struct Runner {
    runtime: Option<Runtime>,
    timeout: Duration,
    threads: Option<usize>,
}

impl Runner {
    /// A runner on all cores.
    pub fn new(timeout: Duration) -> Self {
        Self {
            runtime: None,
            timeout,
            threads: None,
        }
    }

    pub(crate) fn on_one_thread(timeout: Duration) -> Self {
        Self {
            threads: Some(1),
            ..Self::new(timeout)
        }
    }

    /// Blocks until `work` ends or times out. After a failure it calls `stop`, which must end
    /// whatever does not yield, and waits for the work's tasks so that they slow no later run.
    pub fn run<T: Send + 'static, E: From<Unfinished> + Send + 'static>(
        &mut self,
        work: impl Future<Output = Result<T, E>> + Send + 'static,
        stop: impl FnOnce(),
    ) -> Result<T, E> {
        let runtime = self.runtime.take().map_or_else(|| self.start(), Ok)?;
        let (finish, finished) = mpsc::channel();
        runtime.spawn(async move { finish.send(work.await).ok() });
        let outcome = match finished.recv_timeout(self.timeout) {
            Ok(outcome) => outcome,
            Err(RecvTimeoutError::Timeout) => Err(Unfinished::TimedOut(self.timeout).into()),
            Err(RecvTimeoutError::Disconnected) => Err(Unfinished::Panicked.into()),
        };
        if outcome.is_ok() {
            self.runtime = Some(runtime);
            return outcome;
        }
        let started = Instant::now();
        stop();
        runtime.shutdown_timeout(GRACE);
        if started.elapsed() >= GRACE {
            tracing::warn!("a query has not stopped, and may slow those after it");
        }
        outcome
    }

    fn start(&self) -> Result<Runtime, Unfinished> {
        let mut builder = builder();
        if let Some(threads) = self.threads {
            builder.worker_threads(threads);
        }
        Ok(builder.build()?)
    }
}
