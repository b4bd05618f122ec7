//! Work runs inside a rayon pool, so that the parallel kernels use that pool's threads alone.

use rayon::{ThreadPool, ThreadPoolBuildError, ThreadPoolBuilder};

type Built = Result<ThreadPool, ThreadPoolBuildError>;

/// Planning recurses, so each thread gets as much stack as a main thread.
fn pool() -> ThreadPoolBuilder {
    ThreadPoolBuilder::new().stack_size(8 << 20)
}

fn pool_of_one() -> ThreadPoolBuilder {
    pool().num_threads(1).thread_name(|_| "warper".into())
}

pub(super) fn all_cores() -> Built {
    pool().thread_name(|at| format!("warper-{at}")).build()
}

pub(super) fn one() -> Built {
    pool_of_one().build()
}

/// A pool of one thread that gives way to the app's threads, so that it adds nothing to their
/// latency when all cores are busy. It is a separate thread, because a thread cannot raise its
/// priority again.
pub(super) fn one_of_low_priority() -> Built {
    pool_of_one().start_handler(|_| lower_priority()).build()
}

/// Only Linux has a priority for each thread. Elsewhere this call would slow the whole process.
#[allow(unsafe_code)]
fn lower_priority() {
    // SAFETY: `nice` touches no memory. At 10, a busy core gives this thread a tenth of its time.
    #[cfg(target_os = "linux")]
    unsafe {
        libc::nice(10);
    }
}
