//! Takes statements and backslash commands, from a terminal or a pipe.

use std::io::IsTerminal;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use clap::ValueEnum;
use futures::FutureExt;
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;
use tokio::sync::Notify;
use warper_sql::dialect::{Typed, typed};
use warper_sql::statement::Script;

use crate::args::{Format, row_count};
use crate::executor::Executor;
use crate::interrupt::Interrupt;

const HELP: &str = r"End a statement with a semicolon. Ctrl-C cancels one that is running.

\d                  list the tables
\d TABLE            list a table's columns
\h                  list the functions
\h FUNCTION         describe a function
\i FILE             run the statements in a file
\pset format NAME   print rows as table, csv, tsv, json or ndjson
\pset maxrows N     show at most N rows of a table, or inf for all
\quiet [BOOLEAN]    hide the timings, or show them again
\?                  show this help
\q, exit, quit      leave";

const TABLES: &str = "SELECT table_schema, table_name, table_type FROM information_schema.tables \
    WHERE table_schema <> 'information_schema' ORDER BY 1, 2";
const FUNCTIONS: &str =
    "SELECT DISTINCT routine_name, function_type FROM information_schema.routines ORDER BY 1";
const FUNCTION: &str = "SELECT DISTINCT syntax_example, description \
    FROM information_schema.routines WHERE routine_name =";

/// The status of a process that SIGINT has ended.
const INTERRUPTED: i32 = 130;

pub async fn run(executor: &mut Executor) -> Result<()> {
    let shell = Shell {
        executor,
        pending: String::new(),
        statements: 0,
    };
    if std::io::stdin().is_terminal() {
        shell.read_terminal().await
    } else {
        shell.read_pipe().await
    }
}

/// What the lines so far ask for.
enum Entry {
    Command(String),
    Sql(String),
}

struct Shell<'a> {
    executor: &'a mut Executor,
    /// The lines of a statement that has not ended.
    pending: String,
    statements: usize,
}

impl Shell<'_> {
    /// Runs the statements from a pipe, and stops at the first failure.
    async fn read_pipe(mut self) -> Result<()> {
        for line in std::io::stdin().lines() {
            if let Some(entry) = self.add(&line.context("cannot read standard input")?)?
                && self.execute(&entry).await?.is_break()
            {
                return Ok(());
            }
        }
        let last = std::mem::take(&mut self.pending);
        self.sql(&last).await
    }

    async fn read_terminal(mut self) -> Result<()> {
        eprintln!(r"End a statement with a semicolon. \? lists the commands, and \q leaves.");
        let interrupt = Arc::clone(&self.executor.engine.interrupt);
        let cancelled = listen_for_ctrl_c(Arc::clone(&interrupt))?;
        let mut editor = DefaultEditor::new()?;
        loop {
            let prompt = if self.pending.is_empty() {
                "warper> "
            } else {
                "     -> "
            };
            let entry = match editor.readline(prompt) {
                Ok(line) => self.add(&line)?,
                Err(ReadlineError::Interrupted) => {
                    self.pending.clear();
                    None
                }
                Err(ReadlineError::Eof) => return Ok(()),
                Err(error) => return Err(error.into()),
            };
            let Some(entry @ (Entry::Command(text) | Entry::Sql(text))) = &entry else {
                continue;
            };
            editor.add_history_entry(text)?;
            interrupt.resume();
            let outcome = tokio::select! {
                biased;
                () = cancelled.notified() => Err(anyhow!("cancelled")),
                outcome = self.execute(entry) => outcome,
            };
            match (outcome, interrupt.resume()) {
                (Ok(Break(())), _) => return Ok(()),
                (Ok(Continue(())), _) => {}
                (Err(_), true) => eprintln!("cancelled"),
                (Err(error), false) => eprintln!("error: {}", crate::message(&error)),
            }
        }
    }

    fn add(&mut self, line: &str) -> Result<Option<Entry>> {
        let typed = |text: &str| typed(text, &self.executor.syntax());
        let bare = line.trim().trim_end_matches(';');
        let leaves = ["exit", "quit"]
            .iter()
            .any(|w| bare.eq_ignore_ascii_case(w));
        if (leaves || bare.starts_with('\\')) && typed(&self.pending)? == Typed::Nothing {
            self.pending.clear();
            return Ok(Some(Entry::Command(
                if leaves { r"\q" } else { bare }.into(),
            )));
        }
        if !self.pending.is_empty() {
            self.pending.push('\n');
        }
        self.pending.push_str(line);
        // Looking at the whole statement after each of its lines would take quadratic time.
        let may_end = (line.split(';').skip(1).map(str::trim))
            .any(|after| after.is_empty() || after.starts_with(['-', '/', '#']));
        let has_ended = may_end && typed(&self.pending)? == Typed::Statements;
        Ok(has_ended.then(|| Entry::Sql(std::mem::take(&mut self.pending))))
    }

    async fn execute(&mut self, entry: &Entry) -> Result<ControlFlow<()>> {
        let command = match entry {
            Entry::Sql(sql) => return self.sql(sql).await.map(Continue),
            Entry::Command(command) => command,
        };
        let (name, rest) = first_word(command);
        let printer = &mut self.executor.printer;
        match (name, first_word(rest)) {
            (r"\q", _) => return Ok(Break(())),
            (r"\?", _) => eprintln!("{HELP}"),
            (r"\d" | r"\dt", ("", _)) => self.sql(TABLES).await?,
            (r"\d", _) => self.sql(&format!("DESCRIBE {rest}")).await?,
            (r"\h", ("", _)) => self.sql(FUNCTIONS).await?,
            (r"\h", (function, _)) => {
                let function = function.to_lowercase().replace('\'', "''");
                self.sql(&format!("{FUNCTION} '{function}'")).await?;
            }
            (r"\i", _) if !rest.is_empty() => {
                let script = Script::read(rest.as_ref(), self.executor.syntax())?;
                self.executor.run(&script).await?;
            }
            (r"\pset", ("format", format)) => {
                printer.format = Format::from_str(format, true).map_err(|why| anyhow!(why))?;
            }
            (r"\pset", ("maxrows", rows)) => {
                printer.max_rows = row_count(rows).map_err(|why| anyhow!(why))?;
            }
            (r"\quiet", ("", _)) => printer.is_quiet ^= true,
            (r"\quiet", (is_quiet, _)) => printer.is_quiet = is_quiet.parse()?,
            _ => bail!(r"'{command}' is not a command; \? lists them"),
        }
        Ok(Continue(()))
    }

    async fn sql(&mut self, sql: &str) -> Result<()> {
        let script = Script::parse(sql, self.executor.syntax(), self.statements);
        let script = script.with_context(|| format!("query {}", self.statements + 1))?;
        self.statements += script.statements.len();
        self.executor.run(&script).await
    }
}

fn first_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (word, rest.trim())
}

/// Ctrl-C stops the statement, and a second Ctrl-C ends the process. The listener has a thread of
/// its own, since a query may keep all the others busy.
fn listen_for_ctrl_c(interrupt: Arc<Interrupt>) -> Result<Arc<Notify>> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build()?;
    // The line editor restores the signal handler that it found, so ours must be installed before
    // the editor starts.
    let entered = runtime.enter();
    tokio::signal::ctrl_c().now_or_never();
    drop(entered);
    let cancelled = Arc::new(Notify::new());
    let cancel = Arc::clone(&cancelled);
    let listen = async move {
        while tokio::signal::ctrl_c().await.is_ok() {
            if interrupt.stop() {
                std::process::exit(INTERRUPTED);
            }
            cancel.notify_waiters();
        }
    };
    std::thread::spawn(move || runtime.block_on(listen));
    Ok(cancelled)
}
