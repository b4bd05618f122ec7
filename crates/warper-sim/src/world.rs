//! What all arms and seeds share: the versions of the data, the schedule and the test queries.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use itertools::Itertools;
use rand::SeedableRng;
use warper_core::{Annotator, Example, Query, Random, TableId, fingerprint};

use crate::data::{self, DataSet, Tables};
use crate::scenario::{Change, Literals, Phase, Scenario, Shape};
use crate::workload::{Case, Workload, WorkloadSpec};
use crate::{Result, SimError};

/// Draws allowed for each query that is wanted, when some must be passed over. Arbitrary.
pub const DRAWS_PER_QUERY: usize = 20;

/// The data between two changes.
pub struct Version {
    pub tables: Tables,
    pub annotator: Arc<dyn Annotator>,
    /// The share of each table's rows that differs from the version before.
    pub changed: Vec<(TableId, f64)>,
}

/// A workload as it is drawn from one version of the data, with its test queries.
pub struct Stream {
    pub spec: WorkloadSpec,
    pub workload: Box<dyn Workload>,
    version: usize,
    tests: Vec<Case>,
}

/// A test query, with the true count of its part in each scope.
pub struct Test {
    pub case: Case,
    pub parts: Vec<Option<Example>>,
}

impl Test {
    /// Whether its true counts are available.
    pub fn is_counted(&self) -> bool {
        self.parts.iter().any(Option::is_some)
    }
}

/// One adaptation period. Step 0 has the conditions of step 1, but nothing arrives in it.
#[derive(Clone)]
pub struct Step {
    pub phase: usize,
    /// When the step ends, in virtual time.
    pub minute: f64,
    /// The queries that have arrived by then.
    pub arrivals: usize,
    pub version: usize,
    /// The earlier stream and the phase's own, and the share of queries that are from the latter.
    pub streams: [usize; 2],
    pub share: f64,
    pub tests: Vec<Arc<Test>>,
}

pub struct World {
    pub data: Box<dyn DataSet>,
    pub versions: Vec<Version>,
    pub streams: Vec<Stream>,
    /// The streams that the starting model learns, one after the other.
    pub training_streams: Vec<usize>,
    pub steps: Vec<Step>,
    /// The test queries and their parts, which nothing may learn from.
    reserved: HashSet<u64>,
}

/// A random generator that is seeded by `purpose`, so that draws for other purposes do not affect
/// it.
pub fn random(purpose: impl std::hash::Hash) -> Random {
    Random::seed_from_u64(fingerprint(&purpose))
}

impl World {
    pub fn new(scenario: &Scenario, data: Box<dyn DataSet>) -> Result<Self> {
        let tables = match &scenario.data.until {
            Some(until) => {
                data.calendar()
                    .arrived(data.tables(), until, &scenario.source, "data.until")?
            }
            None => data.tables().clone(),
        };
        let mut world = Self {
            data,
            versions: Vec::new(),
            streams: Vec::new(),
            training_streams: Vec::new(),
            steps: Vec::new(),
            reserved: HashSet::new(),
        };
        world.add_version(tables, Vec::new())?;
        let queries = &scenario.workload;
        for name in [&queries.train].into_iter().chain(&queries.adapted_to) {
            let spec = world.spec(
                scenario,
                name,
                &queries.train_tables,
                "workload.train_tables",
            )?;
            let stream = world.stream(scenario, spec)?;
            world.training_streams.push(stream);
        }
        world.schedule(scenario)?;
        world.set_tests(scenario)?;
        Ok(world)
    }

    /// Whether `query` is a test query, or a scope's part of one.
    pub fn is_reserved(&self, query: &Query) -> bool {
        self.reserved.contains(&fingerprint(query))
    }

    /// Whether `case` is a test query, and so may not arrive. A statement that only shares its join
    /// with a test may arrive, but is then not counted.
    pub fn is_test(&self, case: &Case) -> bool {
        let mut parts = self.data.scopes().iter().filter_map(|s| s.part(case));
        match &case.sql {
            Some(sql) => self.reserved.contains(&fingerprint(sql)),
            None => parts.any(|part| self.is_reserved(&part)),
        }
    }

    /// Each case's part in each scope, counted on one version of the data where that can be done.
    pub fn label(&self, cases: &[Case], version: usize) -> Vec<Vec<Option<Example>>> {
        let mut labelled = vec![Vec::new(); cases.len()];
        for scope in self.data.scopes() {
            let parts: Vec<_> = cases.iter().map(|case| scope.part(case)).collect();
            let distinct = parts.iter().flatten().unique_by(fingerprint);
            let queries: Vec<_> = distinct.cloned().collect();
            let counts = self.versions[version].annotator.count(&queries);
            let counts: HashMap<_, _> = queries.iter().map(fingerprint).zip(counts).collect();
            for (examples, part) in labelled.iter_mut().zip(parts) {
                examples.push(part.and_then(|query| {
                    Some(Example {
                        rows: (*counts.get(&fingerprint(&query))?)?,
                        query,
                    })
                }));
            }
        }
        labelled
    }

    fn schedule(&mut self, scenario: &Scenario) -> Result<()> {
        let mut lasting = self.streams[self.training_streams[self.training_streams.len() - 1]]
            .spec
            .clone();
        let period = scenario.arrivals.period_seconds / 60.0;
        for (index, phase) in scenario.timeline.iter().enumerate() {
            let (_, name) = scenario.phase_workload(index);
            let own = self.spec(
                scenario,
                name,
                &phase.tables,
                &format!("timeline.{index}.tables"),
            )?;
            let periods = scenario.periods(phase.minutes);
            let mut streams = [0; 2];
            for offset in 0..periods {
                let due = (phase.changes.iter().enumerate())
                    .filter(|(_, change)| scenario.periods(change.at_minute) == offset)
                    .map(|(i, change)| (format!("timeline.{index}.changes.{i}"), change));
                self.change(scenario, due.collect())?;
                if offset == 0 {
                    streams = [
                        self.stream(scenario, lasting.clone())?,
                        self.stream(scenario, own.clone())?,
                    ];
                }
                let minute = (self.steps.len() + 1) as f64 * period;
                self.steps.push(Step {
                    phase: index,
                    minute,
                    arrivals: (minute * scenario.arrivals.per_minute).round() as usize,
                    version: self.versions.len() - 1,
                    streams,
                    share: share(phase, offset, periods),
                    tests: Vec::new(),
                });
            }
            if matches!(phase.shape, Shape::Abrupt | Shape::Gradual) {
                lasting = own;
            }
        }
        let start = Step {
            minute: 0.0,
            arrivals: 0,
            ..self.steps[0].clone()
        };
        self.steps.insert(0, start);
        Ok(())
    }

    fn spec(
        &self,
        scenario: &Scenario,
        name: &str,
        tables: &[String],
        key: &str,
    ) -> Result<WorkloadSpec> {
        let table = |(i, name): (usize, &String)| {
            Ok(self
                .data
                .tables()
                .named(name, &scenario.source, &format!("{key}.{i}"))?
                .name()
                .clone())
        };
        Ok(WorkloadSpec {
            name: name.into(),
            tables: tables
                .iter()
                .enumerate()
                .map(table)
                .collect::<Result<_>>()?,
        })
    }

    /// The stream of `spec` on the latest data.
    fn stream(&mut self, scenario: &Scenario, spec: WorkloadSpec) -> Result<usize> {
        let version = self.versions.len() - 1;
        if let Some(known) = self
            .streams
            .iter()
            .position(|s| s.spec == spec && s.version == version)
        {
            return Ok(known);
        }
        let workload = self.data.workload(&spec, &self.versions[version].tables)?;
        let wanted = scenario.workload.test_queries;
        let mut random = random(("tests", &spec));
        let drawn = (0..wanted * DRAWS_PER_QUERY).map(|_| workload.draw_test(&mut random));
        // A query with no filter is never a test, so that models can learn it. Planners ask about
        // those too.
        let filtered = drawn.filter(|case| {
            let mut relations = case.query.iter().flat_map(|query| &query.relations);
            case.sql.is_some() || relations.any(|relation| !relation.filters.is_empty())
        });
        let tests: Vec<_> = filtered.unique_by(fingerprint).take(wanted).collect();
        if tests.is_empty() {
            let message = format!(
                "{} has no query with a filter; do its tables join?",
                spec.name
            );
            return Err(SimError::Data(message));
        }
        self.streams.push(Stream {
            spec,
            workload,
            version,
            tests,
        });
        Ok(self.streams.len() - 1)
    }

    /// Applies the changes of one moment as one new version of the data. Each change comes with its
    /// key in the scenario.
    fn change(&mut self, scenario: &Scenario, changes: Vec<(String, &Change)>) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        let mut tables = self.versions[self.versions.len() - 1].tables.clone();
        let mut changed = Vec::new();
        for (key, change) in changes {
            let Some(until) = &change.until else {
                let table =
                    data::apply(change, &tables, &scenario.source, &key, &mut random(&key))?;
                changed.push((table.name().clone(), change.fraction));
                tables.insert(table);
                continue;
            };
            let (calendar, key) = (self.data.calendar(), format!("{key}.until"));
            let after = calendar.arrived(self.data.tables(), until, &scenario.source, &key)?;
            let pairs = tables.iter().zip(after.iter());
            for (old, new) in pairs.filter(|(old, new)| old.rows() != new.rows()) {
                let share = new.rows().abs_diff(old.rows()) as f64 / old.rows().max(1) as f64;
                changed.push((new.name().clone(), share));
            }
            tables = after;
        }
        self.add_version(tables, changed)
    }

    fn add_version(&mut self, tables: Tables, changed: Vec<(TableId, f64)>) -> Result<()> {
        let annotator = self.data.annotator(&tables)?;
        self.versions.push(Version {
            tables,
            annotator,
            changed,
        });
        Ok(())
    }

    /// Gives each step its mix of the two streams' test queries, counted on its data.
    fn set_tests(&mut self, scenario: &Scenario) -> Result<()> {
        let mut counted = HashMap::<_, Vec<_>>::new();
        for index in 0..self.steps.len() {
            let Step {
                streams,
                share,
                version,
                ..
            } = self.steps[index];
            let mut tests = Vec::new();
            for (side, stream) in streams.into_iter().enumerate() {
                let cases = &self.streams[stream].tests;
                // Spread the phase's own queries evenly, so that the few that are timed have the
                // right mix.
                let is_own =
                    |i: usize| ((i + 1) as f64 * share) as usize > (i as f64 * share) as usize;
                for i in (0..cases.len()).filter(|i| usize::from(is_own(*i)) == side) {
                    let all = counted.entry((stream, version)).or_insert_with(|| {
                        let labelled = cases.iter().cloned().zip(self.label(cases, version));
                        labelled
                            .map(|(case, parts)| Arc::new(Test { case, parts }))
                            .collect()
                    });
                    tests.push((i, Arc::clone(&all[i])));
                }
            }
            tests.sort_by_key(|(position, _)| *position);
            tests.retain(|(_, test)| test.is_counted() || test.case.sql.is_some());
            if tests.is_empty() {
                return Err(SimError::Data(
                    "no test query can be counted; joins must be acyclic equalities".into(),
                ));
            }
            self.steps[index].tests = tests.into_iter().map(|(_, test)| test).collect();
        }
        for test in counted.values().flatten() {
            let parts = test.parts.iter().flatten();
            self.reserved
                .extend(parts.map(|example| fingerprint(&example.query)));
            if scenario.workload.literals != Some(Literals::Repeat) {
                self.reserved.extend(test.case.sql.iter().map(fingerprint));
            }
        }
        Ok(())
    }
}

/// The share of queries that come from `phase`'s own workload, in one of its `periods`.
fn share(phase: &Phase, offset: usize, periods: usize) -> f64 {
    let middle = (offset as f64 + 0.5) / periods as f64;
    match phase.shape {
        Shape::Abrupt => 1.0,
        Shape::Gradual => (offset + 1) as f64 / periods as f64,
        Shape::ShortLived => f64::from(middle < phase.share),
        Shape::Periodic => f64::from((middle * phase.cycles as f64).fract() < phase.share),
        Shape::Overlapping => phase.share,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shapes_give_their_shares() {
        let shares = |shape| {
            [0, 1, 2, 3].map(|offset| {
                share(
                    &Phase {
                        shape,
                        ..Phase::default()
                    },
                    offset,
                    4,
                )
            })
        };
        assert_eq!(shares(Shape::Abrupt), [1.0; 4]);
        assert_eq!(shares(Shape::Gradual), [0.25, 0.5, 0.75, 1.0]);
        assert_eq!(shares(Shape::ShortLived), [1.0, 1.0, 0.0, 0.0]);
        assert_eq!(shares(Shape::Periodic), [1.0, 0.0, 1.0, 0.0]);
        assert_eq!(shares(Shape::Overlapping), [0.5; 4]);
    }
}
