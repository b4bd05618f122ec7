use std::io;
use std::sync::{Mutex, Once};

use tracing_subscriber::filter::LevelFilter;

/// The warnings of every test in the process, since each Warper logs from a thread of its own.
static WARNINGS: Mutex<Vec<u8>> = Mutex::new(Vec::new());

struct Recorder;

impl io::Write for Recorder {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        WARNINGS.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Starts to record warnings, if no other test has.
pub fn record() {
    static STARTED: Once = Once::new();
    let subscriber = tracing_subscriber::fmt().with_max_level(LevelFilter::WARN);
    STARTED.call_once(|| subscriber.with_writer(|| Recorder).init());
}

pub fn warnings_about(subject: &str) -> Vec<String> {
    let all = String::from_utf8(WARNINGS.lock().unwrap().clone()).unwrap();
    let own = all.lines().filter(|line| line.contains(subject));
    own.map(String::from).collect()
}
