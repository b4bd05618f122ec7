//! What simulations, experiments and tests use. An app needs none of it.
//!
//! | To | Use |
//! | --- | --- |
//! | decide when background work runs, and see its cost | [`manual_clock`], [`advance`] and [`Spent`] |
//! | teach Warper a plan's row counts without running it | [`observe`] |
//! | freeze what Warper estimates now | [`estimator`] |
//! | compare models, in all decisions or in one | [`OwnModels`], [`estimator_for`] and [`Decision`] |
//! | test the replacement of a running plan | [`ForcedSwitch`] |
//!
//! [`manual_clock`]: crate::WarperBuilder::manual_clock
//! [`estimator_for`]: crate::WarperBuilder::estimator_for
//! [`advance`]: crate::Warper::advance
//! [`observe`]: crate::Warper::observe
//! [`estimator`]: crate::Warper::estimator

use std::sync::Arc;
use std::time::Duration;

use warper_core::Estimator;

/// A planning decision that depends on estimates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Decision {
    /// The order of joins.
    JoinOrder,
    /// The side that a join builds on.
    BuildSide,
    /// The algorithm of a join.
    JoinType,
    /// Whether a join starts in memory or on disk.
    Spill,
}

/// The app's own models. As an extension of a `SessionConfig`, they take the place of the
/// builder's in that session, so that models can be compared on one set of sketches.
#[derive(Clone, Default)]
pub struct OwnModels {
    /// As [`WarperBuilder::estimator`](crate::WarperBuilder::estimator) sets it.
    pub estimator: Option<Arc<dyn Estimator>>,
    /// As [`WarperBuilder::estimator_for`](crate::WarperBuilder::estimator_for) sets them.
    pub overrides: Vec<(Decision, Arc<dyn Estimator>)>,
}

impl OwnModels {
    pub(crate) fn are_set(&self) -> bool {
        self.estimator.is_some() || !self.overrides.is_empty()
    }
}

/// What background work has cost.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Spent {
    /// The CPU time of background work, without the work that the app asked for and waited for.
    pub cpu: Duration,
    /// How many sub-plans background work has counted by reading tables.
    pub labels: usize,
}

/// For tests. As an extension of a `SessionConfig`, it forces each running plan to be replaced,
/// whether or not another plan is better.
#[derive(Clone, Copy, Debug)]
pub struct ForcedSwitch {
    /// The plan is replaced once a join has seen more than this many rows.
    pub after_rows: usize,
}
