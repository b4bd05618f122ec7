//! Refuses what parses but cannot run. Each upper limit is far above real use.

use itertools::Itertools;
use warper_core::AdaptOptions;

use super::{ChangeKind, DataKind, Mixture, Scenario, SearchKind, Setting};
use crate::Result;

const MAX_QUERIES: f64 = 1e6;
const MAX_STEPS: usize = 2000;

/// Each change keeps a copy of its table in memory.
const MAX_CHANGES: usize = 64;

impl Scenario {
    pub(super) fn check(&self) -> Result<()> {
        self.check_numbers()?;
        self.check_data()?;
        self.check_timeline()?;
        self.resolve_arms()?;
        self.check_comparisons()
    }

    fn within(&self, prefix: &str, limits: &[(&str, f64, f64, f64)]) -> Result<()> {
        match limits
            .iter()
            .find(|(_, value, min, max)| !(min..=max).contains(&value))
        {
            Some((key, value, min, max)) => {
                let message = format!("expected a number from {min} to {max}, not {value:?}");
                Err(self.source.mistake(&format!("{prefix}{key}"), message))
            }
            None => Ok(()),
        }
    }

    fn require(&self, holds: bool, key: &str, message: &str) -> Result<()> {
        if holds {
            Ok(())
        } else {
            Err(self.source.mistake(key, message))
        }
    }

    fn check_numbers(&self) -> Result<()> {
        let Self {
            workload,
            arrivals,
            timing,
            ..
        } = self;
        let [fewest, most] = workload.clauses.unwrap_or([1, 1]).map(|n| n as f64);
        let [plan_fewest, plan_most] = self.plan.clauses.map(|n| n as f64);
        let plan_timeout = self.plan.timeout_seconds.unwrap_or(1.0);
        let limits = [
            ("data.scale", self.data.scale, 0.001, 100.0),
            ("seed", self.seed as f64, 0.0, 1e18),
            ("seeds", self.seeds as f64, 1.0, 1000.0),
            ("training_steps", self.training_steps as f64, 0.0, 1e7),
            (
                "workload.train_queries",
                workload.train_queries as f64,
                20.0,
                MAX_QUERIES,
            ),
            (
                "workload.test_queries",
                workload.test_queries as f64,
                1.0,
                MAX_QUERIES,
            ),
            ("workload.clauses.0", fewest, 0.0, 1000.0),
            ("workload.clauses.1", most, fewest.max(1.0), 1000.0),
            ("workload.max_tables", workload.max_tables as f64, 1.0, 20.0),
            ("arrivals.per_minute", arrivals.per_minute, 0.001, 1e5),
            ("arrivals.period_seconds", arrivals.period_seconds, 0.1, 1e6),
            ("timing.queries", self.timed_queries() as f64, 1.0, 1e4),
            ("timing.max_rounds", timing.max_rounds as f64, 1.0, 100.0),
            ("timing.repeats", timing.repeats as f64, 2.0, 100.0),
            ("timing.partitions", timing.partitions as f64, 1.0, 1024.0),
            ("timing.memory_mib", timing.memory_mib, 1.0, 1e7),
            ("timing.timeout_seconds", self.timeout_seconds(), 0.001, 1e4),
            ("timing.min_tables", timing.min_tables as f64, 1.0, 20.0),
            ("timing.min_rows", timing.min_rows, 0.0, 1e18),
            ("timing.max_rows", timing.max_rows, timing.min_rows, 1e18),
            ("plan.scale", self.plan.scale.unwrap_or(1.0), 0.001, 100.0),
            ("plan.clauses.0", plan_fewest, 0.0, 1000.0),
            ("plan.clauses.1", plan_most, plan_fewest.max(1.0), 1000.0),
            ("plan.max_rows", self.plan.max_rows, 0.0, 1e18),
            ("plan.timeout_seconds", plan_timeout, 0.001, 1e4),
        ];
        self.within("", &limits)
    }

    pub(super) fn check_options(&self, options: &AdaptOptions, prefix: &str) -> Result<()> {
        let gan = options.gan;
        let limits = [
            (
                "generated_per_arrival",
                options.generated_per_arrival,
                0.0,
                1e4,
            ),
            ("labels_per_arrival", options.labels_per_arrival, 0.0, 1e4),
            ("max_labels", options.max_labels as f64, 0.0, MAX_QUERIES),
            ("min_gain", options.min_gain, 0.0, 100.0),
            ("steps", options.steps as f64, 0.0, 1e7),
            ("learning_rate", options.learning_rate.into(), 0.0, 1.0),
            ("replay", options.replay, 0.0, 1000.0),
            ("max_seconds", options.max_seconds.unwrap_or(0.0), 0.0, 1e6),
            ("threshold", options.threshold, 0.0, 100.0),
            ("window", options.window as f64, 8.0, MAX_QUERIES),
            ("changed_rows", options.changed_rows, 0.0, 1000.0),
            ("pool_size", options.pool_size as f64, 100.0, 1e7),
            ("gan.width", gan.width as f64, 1.0, 2048.0),
            ("gan.layers", gan.layers as f64, 0.0, 16.0),
            ("gan.embedding", gan.embedding as f64, 1.0, 2048.0),
            ("gan.iterations", gan.iterations as f64, 0.0, 1e5),
            ("gan.pretraining", gan.pretraining as f64, 0.0, 1e6),
            ("gan.noise", gan.noise.into(), 0.0, 100.0),
        ];
        self.within(prefix, &limits)
    }

    fn check_data(&self) -> Result<()> {
        let kind = self.data.kind;
        let needs_path = matches!(kind, DataKind::File | DataKind::Tables);
        let message = "name the data here, or with --set data.path=PATH";
        self.require(
            !needs_path || self.data.path.is_some(),
            "data.path",
            message,
        )?;
        let is_generated = matches!(kind, DataKind::Tpch | DataKind::Poker);
        let message =
            "this kind of data is generated; to read a path, set `data.kind` to `file` or `tables`";
        self.require(
            !is_generated || self.data.path.is_none(),
            "data.path",
            message,
        )?;
        for setting in [Setting::Spill, Setting::Plan] {
            self.require(
                kind == DataKind::Tpch || !self.settings.contains(&setting),
                "settings",
                &format!("`{}` needs `tpch` data", setting.name()),
            )?;
        }
        self.require(
            self.settings.iter().all_unique(),
            "settings",
            "a setting is listed twice",
        )?;

        for (key, name) in self.workload_names() {
            if kind == DataKind::Tables {
                let exists = self.source.path(&key, name).exists();
                self.require(
                    exists,
                    &key,
                    &format!("expected a SQL file or a folder of them, not `{name}`"),
                )?;
            } else if kind == DataKind::Vectors {
                name.parse::<SearchKind>()
                    .map_err(|message| self.source.mistake(&key, message))?;
            } else {
                name.parse::<Mixture>()
                    .map_err(|message| self.source.mistake(&key, message))?;
            }
        }
        Ok(())
    }

    /// Every workload that the scenario names, each after the key that names it.
    pub fn workload_names(&self) -> Vec<(String, &str)> {
        let mut names = vec![("workload.train".into(), self.workload.train.as_str())];
        names.extend(
            self.workload
                .adapted_to
                .as_deref()
                .map(|name| ("workload.adapted_to".into(), name)),
        );
        names.extend((0..self.timeline.len()).map(|phase| self.phase_workload(phase)));
        names
    }

    fn check_timeline(&self) -> Result<()> {
        self.require(
            !self.timeline.is_empty(),
            "timeline",
            "expected at least one phase",
        )?;
        let period = self.arrivals.period_seconds / 60.0;
        let can_arrive = matches!(self.data.kind, DataKind::Imdb | DataKind::Vectors)
            || !self.data.arrive_by.is_empty();
        let message = "say in `data.arrive_by` which column dates each table's rows";
        self.require(
            can_arrive || self.data.until.is_none(),
            "data.until",
            message,
        )?;
        for (i, phase) in self.timeline.iter().enumerate() {
            let limits = [
                ("minutes", phase.minutes, period, period * MAX_STEPS as f64),
                ("share", phase.share, 0.0, 1.0),
                ("cycles", phase.cycles as f64, 1.0, 1000.0),
            ];
            self.within(&format!("timeline.{i}."), &limits)?;
            for (j, change) in phase.changes.iter().enumerate() {
                let key = format!("timeline.{i}.changes.{j}");
                let most = if change.kind == ChangeKind::Append {
                    10.0
                } else {
                    1.0
                };
                let limits = [
                    (".fraction", change.fraction, 0.0, most),
                    (".top", change.top, 0.0, 1.0),
                    (".at_minute", change.at_minute, 0.0, phase.minutes - period),
                ];
                self.within(&key, &limits)?;
                let arrives = change.kind == ChangeKind::Arrive;
                self.require(
                    arrives == change.until.is_some(),
                    &key,
                    "`arrive` and `until` go together",
                )?;
                let message = "`arrive` needs `data.until`, which says what is there at first";
                self.require(!arrives || self.data.until.is_some(), &key, message)?;
            }
        }
        let minutes: f64 = self.timeline.iter().map(|phase| phase.minutes).sum();
        let changes: Vec<_> = self
            .timeline
            .iter()
            .flat_map(|phase| &phase.changes)
            .collect();
        let kinds_mix = !changes
            .iter()
            .map(|c| c.kind == ChangeKind::Arrive)
            .all_equal();
        self.require(
            !kinds_mix,
            "timeline",
            "`arrive` would undo changes of other kinds, so they cannot mix",
        )?;
        let fits = self.periods(minutes) <= MAX_STEPS
            && minutes * self.arrivals.per_minute <= MAX_QUERIES
            && changes.len() <= MAX_CHANGES;
        let message = format!(
            "at most {MAX_STEPS} periods, {MAX_QUERIES} arrivals and {MAX_CHANGES} changes fit"
        );
        self.require(fits, "timeline", &message)
    }

    fn check_comparisons(&self) -> Result<()> {
        self.require(!self.arms.is_empty(), "arms", "expected at least one arm")?;
        let expect = &self.expect;
        let bounds = [
            ("min_speedup", expect.min_speedup),
            ("max_gmq_ratio", expect.max_gmq_ratio),
            ("max_regret_ratio", expect.max_regret_ratio),
            ("max_regret_to_static", expect.max_regret_to_static),
            ("min_static_regret", expect.min_static_regret),
            ("max_worse_settings", expect.max_worse_settings),
            ("min_coverage", expect.min_coverage),
            ("max_coverage", expect.max_coverage),
            ("max_latency_to_stock", expect.max_latency_to_stock),
            ("max_failures", expect.max_failures),
        ];
        self.within(
            "expect.",
            &bounds.map(|(key, bound)| (key, bound.unwrap_or(0.0), 0.0, 1e9)),
        )
    }
}
