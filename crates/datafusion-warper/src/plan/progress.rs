//! What a running plan is expected to do, and what it has done so far.

use std::time::Duration;

use foldhash::{HashMap, HashSet};
use warper_core::{Estimate, Source};

use super::{AnnotatedNode, RowEstimate, RowKey};

/// A node that has outgrown its estimate and has not ended is taken to end with this many times
/// the rows that it has given. Arbitrary.
const REST_OF_UNFINISHED: f64 = 4.0;

/// What planning expected of one node.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Expected {
    pub key: Option<RowKey>,
    /// The upper bound of its rows.
    pub most: Option<f64>,
}

impl Expected {
    /// For a join's build side, its probe side and its output.
    pub fn of_join(join: Option<&AnnotatedNode>) -> [Self; 3] {
        let of = |rows: &RowEstimate| Self {
            key: rows.key,
            most: rows.exact.or(rows.estimate.map(|estimate| estimate.high)),
        };
        match join.map(|join| (&join.inputs[..], &join.output)) {
            Some(([build, probe], output)) => [build, probe, output].map(of),
            _ => Default::default(),
        }
    }
}

/// The rows that a statement's runs have shown, where its estimates did not hold.
#[derive(Clone, Debug, Default)]
pub(crate) struct Counts {
    /// Of the nodes that gave all their rows.
    pub whole: HashMap<RowKey, f64>,
    /// Of those that had not ended, or were under a key filter, a dynamic filter or a limit.
    pub at_least: HashMap<RowKey, f64>,
}

impl Counts {
    pub fn keys(&self) -> impl Iterator<Item = &RowKey> {
        self.whole.keys().chain(self.at_least.keys())
    }

    pub fn add(&mut self, other: &Self) {
        self.whole.extend(&other.whole);
        for (key, rows) in &other.at_least {
            let known = self.at_least.entry(*key).or_default();
            *known = known.max(*rows);
        }
    }

    /// What is now known of the rows of `key`, unless `estimate` may still hold.
    pub fn corrected(&self, key: RowKey, estimate: Option<Estimate>) -> Option<Estimate> {
        if let Some(&rows) = self.whole.get(&key) {
            return Some(Estimate::point(rows, Source::Observed));
        }
        let &rows = self.at_least.get(&key)?;
        estimate
            .is_none_or(|estimate| estimate.high < rows)
            .then_some(Estimate {
                rows: REST_OF_UNFINISHED * rows,
                low: rows,
                high: REST_OF_UNFINISHED * REST_OF_UNFINISHED * rows,
                source: Source::Guess,
            })
    }
}

/// A plan at the moment when it is held back.
#[derive(Debug, Default)]
pub(crate) struct Progress {
    pub counts: Counts,
    /// The inputs that its joins build on.
    pub build_sides: HashSet<RowKey>,
    /// What its joins have cost so far, in nanoseconds.
    pub work: f64,
    /// How long it had run when it first outgrew an estimate. Another plan would repeat much of that.
    pub surprised_after: Duration,
}
