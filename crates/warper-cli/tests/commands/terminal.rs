//! The commands on a pseudo-terminal.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;
use std::process::{Child, Command};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use nix::pty::{Winsize, openpty};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::{NO_PAIR, WARPER};

/// A time-out that only a failing test reaches.
const PATIENCE: Duration = Duration::from_secs(300);

struct Terminal {
    child: Child,
    keyboard: File,
    screen: Receiver<Vec<u8>>,
    unread: String,
}

impl Terminal {
    fn run(folder: &Path, arguments: &str) -> Self {
        let size = Winsize {
            ws_row: 24,
            ws_col: 200,
            ws_xpixel: 0,
            ws_ypixel: 0,
        };
        let ends = openpty(&size, None).unwrap();
        let end = || ends.slave.try_clone().unwrap();
        let mut command = Command::new(WARPER);
        command.current_dir(folder).args(arguments.split(' '));
        command.env("TERM", "xterm").env_remove("NO_COLOR");
        let child = command.stdin(end()).stdout(end()).stderr(end()).spawn();

        let (keyboard, (shown, screen)) = (File::from(ends.master), channel());
        let (mut output, mut buffer) = (keyboard.try_clone().unwrap(), [0; 4096]);
        std::thread::spawn(move || {
            while let Ok(bytes @ 1..) = output.read(&mut buffer) {
                shown.send(buffer[..bytes].to_vec()).ok();
            }
        });
        Self {
            child: child.unwrap(),
            keyboard,
            screen,
            unread: String::new(),
        }
    }

    /// What is shown before `text`.
    fn until(&mut self, text: &str) -> String {
        while !self.unread.contains(text) {
            let more = self.screen.recv_timeout(PATIENCE);
            let more = more.unwrap_or_else(|_| panic!("no '{text}' in: {}", self.unread));
            self.unread += &String::from_utf8_lossy(&more);
        }
        let unread = std::mem::take(&mut self.unread);
        let (before, after) = unread.split_once(text).unwrap();
        self.unread = after.into();
        before.into()
    }

    fn enter(&mut self, line: &str) {
        self.until("warper> ");
        writeln!(self.keyboard, "{line}").unwrap();
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.child.kill().ok();
    }
}

#[test]
fn the_shell_caps_rows_and_outlives_errors_and_cancelled_queries() {
    let mut shell = Terminal::run(".".as_ref(), "sql");
    shell.enter("SELECT 'row' FROM range(1000);");
    assert_eq!(shell.until("1000 rows in").matches("| row ").count(), 40);
    shell.enter("SELECT nothing;");
    shell.until("error: ");
    for _ in 0..2 {
        shell.enter(&format!("SELECT 1; {NO_PAIR};"));
        shell.until("1 row in");
        std::thread::sleep(Duration::from_millis(500));
        kill(Pid::from_raw(shell.child.id() as i32), Signal::SIGINT).unwrap();
        shell.until("cancelled");
    }
    shell.enter("SELECT count(*) FROM range(9) a JOIN range(9) b ON a.value + b.value < 3;");
    shell.until("| 6 ");
    shell.enter("exit");
    assert!(shell.child.wait().unwrap().success());
}

#[test]
fn long_work_shows_its_progress() {
    let folder = tempfile::tempdir().unwrap();
    let query = "SELECT count(*) FROM nation JOIN region ON n_regionkey = r_regionkey";
    fs::write(folder.path().join("q.sql"), query).unwrap();
    for (command, progress) in [
        (
            "generate tpch --scale 0.001 --out data",
            "B written to data",
        ),
        (
            "learn --data data --state state -f q.sql",
            "sketching the tables",
        ),
        ("bench --data data --runs 1 -f q.sql", " 0/1 "),
    ] {
        let mut terminal = Terminal::run(folder.path(), command);
        terminal.until(progress);
        assert!(terminal.child.wait().unwrap().success());
    }
}
