//! The one rule for whether planning pays.

/// Any statement may take this many nanoseconds of planning, since a wrong plan can cost any amount.
const FREE: f64 = 2e6;
/// Beyond `FREE`, planning may take this fraction of the work that it could save. Arbitrary.
const SHARE: f64 = 0.5;

/// Planning takes about `PER_JOIN` nanoseconds for each join, plus `PER_PAIR_OF_JOINS` for each
/// pair of joins, because each join is rebuilt with the columns of the joins below it.
const PER_JOIN: f64 = 350_000.0;
const PER_PAIR_OF_JOINS: f64 = 15_000.0;

/// The nanoseconds that may be spent on finding a better plan.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PlanningBudget(f64);

impl PlanningBudget {
    /// The budget for a plan that costs `stake`, which is the most that a better plan could save.
    pub fn at_stake(stake: f64) -> Self {
        Self(FREE + Self::for_saving(stake).0)
    }

    /// The budget without the `FREE` part. It is for a plan whose join order is already chosen, and
    /// which is thus unlikely to cost far more than `stake`.
    pub fn for_saving(stake: f64) -> Self {
        Self(SHARE * stake)
    }

    pub fn allows(self, planning: f64) -> bool {
        planning <= self.0
    }
}

/// The nanoseconds that Warper adds to DataFusion's planning of a statement with this many `joins`.
pub(crate) fn planning_cost(joins: usize) -> f64 {
    let joins = joins as f64;
    PER_JOIN * joins + PER_PAIR_OF_JOINS * joins * joins
}
