//! What a running plan is expected to do, and what it has done so far.

use std::time::Duration;

use foldhash::{HashMap, HashSet};
use warper_core::{Estimate, Source};

use super::{AnnotatedNode, RowEstimate, RowKey};

/// If a node has outgrown its estimate and is still running, its final count is assumed to be this
/// many times its count so far. Arbitrary.
const REST_OF_UNFINISHED: f64 = 4.0;

/// What planning expected of one node.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Expected {
    pub key: Option<RowKey>,
    /// The upper bound of the node's estimated rows.
    pub most: Option<f64>,
}

impl Expected {
    /// The expectations for a join's build side, its probe side and its output, in that order.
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

/// The row counts from plans of a statement that outgrew their estimates.
#[derive(Clone, Debug, Default)]
pub(crate) struct Counts {
    /// The exact counts of the nodes that gave all their rows.
    pub whole: HashMap<RowKey, f64>,
    /// Lower bounds, for the nodes that had not ended, or whose rows were reduced by a key filter,
    /// a dynamic filter or a limit.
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

    /// A new estimate for the rows of `key`. Gives `None` if no count contradicts `estimate`.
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

/// The state of a running plan at the moment when it is held back for outgrowing its estimates.
#[derive(Debug, Default)]
pub(crate) struct Progress {
    pub counts: Counts,
    /// The row keys of the build sides of the plan's joins.
    pub build_sides: HashSet<RowKey>,
    /// What the plan's joins have cost so far, in nanoseconds.
    pub work: f64,
    /// How long the plan had run when it first outgrew an estimate. A new plan would repeat much of
    /// that work.
    pub surprised_after: Duration,
}
