//! [`Suite`], the API that a test calls.

use std::collections::HashSet;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, panic, thread};

use datafusion::common::config::SqlParserOptions;
use datafusion::execution::SessionState;
use datafusion::prelude::{DataFrame, SessionContext};
use futures::channel::oneshot;
use warper_sql::statement::Script;

use crate::baseline::{Baseline, pinned_partitions};
use crate::check::Checker;
use crate::error::{Result, TestError};
use crate::limits::Limits;
use crate::machine::{Calibration, Machine};
use crate::query::{Query, QuerySource, Step, check_names};
use crate::report::{Finding, Report, Verdict};
use crate::runner::STACK_BYTES;
use crate::save::Recorder;
use crate::session::{Failure, Session};

const SAVE_VARIABLE: &str = "WARPER_SAVE_BASELINE";

type OnQuery = Box<dyn Fn(usize, &str) + Send>;

/// Queries, the session that they run in, and the file that holds their baseline.
///
/// They run in a copy of the session, which shares its tables. In it the partitions are pinned, and
/// Warper learns nothing. A mistake in building the suite is reported when it runs.
#[must_use]
pub struct Suite {
    state: SessionState,
    baseline: PathBuf,
    steps: Vec<Step>,
    statements: usize,
    limits: Limits,
    partitions: Option<usize>,
    timeout: Duration,
    runs: usize,
    on_query: OnQuery,
    mistake: Option<TestError>,
}

impl Suite {
    /// A suite with no queries yet. In a test, a relative path starts at the package's root.
    pub fn new(ctx: &SessionContext, baseline: impl Into<PathBuf>) -> Self {
        Self {
            state: ctx.state(),
            baseline: baseline.into(),
            steps: Vec::new(),
            statements: 0,
            limits: Limits::default(),
            partitions: None,
            timeout: Duration::from_secs(60),
            runs: 7,
            on_query: Box::new(|_, _| ()),
            mistake: None,
        }
    }

    /// Adds a query, an `EXECUTE`, or an `INSERT ... SELECT`, of which only the query runs. A
    /// `-- limits:` comment before it sets its own [`Limits`].
    pub fn sql(self, name: &str, sql: &str) -> Self {
        self.try_to(|suite| {
            let invalid = |why| TestError::Invalid(format!("query `{name}`: {why}"));
            let script = Script::parse(sql, suite.syntax(), suite.statements);
            let script = script.map_err(|error| invalid(error.to_string()))?;
            let query = match &script.statements[..] {
                [only] if only.has_query() => Query::of(only, only.number)?,
                _ => return Err(invalid("it is not one query".into())),
            };
            suite.add(name, query.source, query.limits);
            Ok(())
        })
    }

    /// Adds a DataFrame's plan. It runs in the suite's session.
    pub fn dataframe(self, name: &str, dataframe: DataFrame) -> Self {
        self.dataframe_within(name, dataframe, Limits::default())
    }

    /// Like [`Self::dataframe`], with limits for this query alone.
    pub fn dataframe_within(mut self, name: &str, dataframe: DataFrame, limits: Limits) -> Self {
        let plan = Arc::new(dataframe.into_unoptimized_plan());
        self.add(name, QuerySource::Plan(plan), limits);
        self
    }

    /// Adds a SQL file, or a folder of them. A query is named by a `-- name:` comment, or else by
    /// its file. Any other statement runs once, in its place, and so does an `INSERT` after its query.
    pub fn files(self, path: impl AsRef<Path>) -> Self {
        match Script::read(path.as_ref(), self.syntax()) {
            Ok(script) => self.script(script),
            Err(error) => self.try_to(|_| Err(error.into())),
        }
    }

    /// Like [`Self::files`], for a script that has already been read.
    pub fn script(self, script: Script) -> Self {
        self.try_to(|suite| {
            for statement in script.statements {
                suite.statements += 1;
                if statement.has_query() {
                    let query = Query::of(&statement, suite.statements)?;
                    suite.steps.push(Step::Query(query));
                }
                if statement.has_effect() {
                    suite.steps.push(Step::SetUp(statement));
                }
            }
            Ok(())
        })
    }

    /// The limits of all queries, where they have none of their own.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// The partitions that queries run in. By default the baseline's, and 4 for a new one.
    pub fn partitions(mut self, partitions: usize) -> Self {
        self.partitions = Some(partitions);
        self
    }

    /// A run that takes longer fails its query; 60 s by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// The most runs of each query that a save times; 7 by default. Timing also stops after 2 s.
    pub fn runs(mut self, runs: usize) -> Self {
        self.runs = runs;
        self
    }

    /// Calls `tell` before each query, with the number of finished queries and this query's name.
    pub fn on_query(mut self, tell: impl Fn(usize, &str) + Send + 'static) -> Self {
        self.on_query = Box::new(tell);
        self
    }

    /// Checks the queries, or saves them if `WARPER_SAVE_BASELINE` is 1, and prints the report.
    ///
    /// # Panics
    ///
    /// If a query has regressed or fails, or if there is no report.
    pub async fn assert(self) {
        let report = if env::var_os(SAVE_VARIABLE).is_some_and(|value| value == "1") {
            self.save().await
        } else {
            self.check().await
        };
        let report = report.unwrap_or_else(|error| panic!("{error}"));
        assert!(
            report.passed(),
            "{report}\nTo accept what has changed, run the test with {SAVE_VARIABLE}=1."
        );
        eprintln!("{report}");
    }

    /// Compares each query with the baseline.
    pub async fn check(self) -> Result<Report> {
        self.on_own_thread(Self::check_now).await
    }

    /// Writes the baseline, unless a query fails. A file that is not a baseline is never
    /// overwritten.
    pub async fn save(self) -> Result<Report> {
        self.on_own_thread(Self::save_now).await
    }

    fn syntax(&self) -> SqlParserOptions {
        self.state.config_options().sql_parser.clone()
    }

    fn add(&mut self, name: &str, source: QuerySource, limits: Limits) {
        self.statements += 1;
        self.steps.push(Step::Query(Query {
            name: name.into(),
            number: self.statements,
            source,
            limits,
        }));
    }

    fn try_to(mut self, change: impl FnOnce(&mut Self) -> Result<()>) -> Self {
        if self.mistake.is_none() {
            self.mistake = change(&mut self).err();
        }
        self
    }

    /// Runs `work` on a thread of its own, because the runs block, and the caller's runtime may
    /// have to serve a table's connections meanwhile.
    async fn on_own_thread(
        mut self,
        work: fn(Self, NonZeroU16) -> Result<Report>,
    ) -> Result<Report> {
        self.mistake.take().map_or(Ok(()), Err)?;
        check_names(&self.steps)?;
        for step in &mut self.steps {
            if let Step::Query(query) = step {
                query.limits = self.limits.clone().with(&query.limits);
            }
        }
        let partitions = (self.partitions).unwrap_or_else(|| pinned_partitions(&self.baseline));
        let partitions = u16::try_from(partitions).ok().and_then(NonZeroU16::new);
        let partitions = partitions
            .ok_or_else(|| TestError::Invalid("a baseline needs 1 to 65535 partitions".into()))?;

        let (running, ended) = oneshot::channel::<()>();
        let thread = thread::Builder::new().stack_size(STACK_BYTES);
        let thread = thread.spawn(move || {
            let _until_the_end = running;
            work(self, partitions)
        });
        let thread = thread.map_err(TestError::Thread)?;
        ended.await.ok();
        thread
            .join()
            .unwrap_or_else(|cause| panic::resume_unwind(cause))
    }

    fn check_now(self, partitions: NonZeroU16) -> Result<Report> {
        let (baseline, partitions) = (Baseline::read(&self.baseline)?, partitions.get().into());
        let names = self.steps.iter().filter_map(Step::query);
        let names: HashSet<_> = names.map(|query| &query.name).collect();
        let missing = baseline
            .queries
            .iter()
            .filter(|entry| !names.contains(&entry.name));
        let missing = Vec::from_iter(missing.map(|entry| Finding::missing(&entry.name)));
        if missing.len() == baseline.queries.len() {
            return Err(TestError::OtherQueries(self.baseline));
        }
        let checker = Checker {
            baseline: &baseline,
            machine: Machine::measure(partitions),
        };
        let mut report = self.run(partitions, |session, query| checker.check(session, query))?;
        report.findings.extend(missing);
        if partitions != baseline.partitions() {
            let saved = baseline.partitions();
            (report.notes).push(format!(
                "The baseline has {saved} partitions, and this check {partitions}."
            ));
        }
        if !checker.machine.is_like(&baseline.machine()) {
            let note = "The baseline is from another kind of machine or build, so time cannot fail this check.";
            report.notes.push(note.into());
        }
        Ok(report)
    }

    fn save_now(self, partitions: NonZeroU16) -> Result<Report> {
        let (earlier, count) = (
            Baseline::to_replace(&self.baseline)?,
            partitions.get().into(),
        );
        let mut recorder = Recorder::new(earlier, Machine::measure(count), self.runs);
        let mut report = self.run(count, |session, query| recorder.record(session, query))?;
        if report.passed() {
            if (0..3).all(|_| Calibration::run(count).is_busy) {
                let note = "The machine is busy, so the saved times may be too long to guard much.";
                report.notes.push(note.into());
            }
            Baseline::new(partitions, recorder.machine, recorder.entries).write(&self.baseline)?;
        } else {
            report.findings.retain(|finding| finding.verdict.fails());
        }
        Ok(report)
    }

    /// Takes the steps in their order. A query sees the set-up before it, and none after it.
    fn run(
        &self,
        partitions: usize,
        mut judge: impl FnMut(&mut Session, &Query) -> Result<Finding, Failure>,
    ) -> Result<Report> {
        let mut session = Session::new(self.state.clone(), partitions, self.timeout)?;
        let mut report = Report::new(&self.baseline);
        for steps in self.steps.split_inclusive(|step| step.query().is_none()) {
            let queries = Vec::from_iter(steps.iter().filter_map(Step::query));
            let started = Instant::now();
            session.prepare(&queries)?;
            report.sketching += started.elapsed();
            for query in queries {
                (self.on_query)(report.findings.len(), &query.name);
                let finding = judge(&mut session, query).unwrap_or_else(|why| Finding {
                    notes: vec![why],
                    ..Finding::of(query, Verdict::Failed)
                });
                report.findings.push(finding);
            }
            if let Some(Step::SetUp(statement)) = steps.last() {
                session.set_up(statement)?;
            }
        }
        Ok(report)
    }
}
