//! The one rule for whether planning pays.

/// Any statement may take this many nanoseconds of planning, since a wrong plan can cost any amount.
const FREE: f64 = 2e6;
/// Beyond that, planning may take this share of the work that it could save. Arbitrary.
const SHARE: f64 = 0.5;

/// To plan a statement takes about these nanoseconds for each join, and these for each pair of
/// joins, because each join is rebuilt with the columns of those below it.
const PER_JOIN: f64 = 350_000.0;
const PER_PAIR_OF_JOINS: f64 = 15_000.0;

/// The nanoseconds that may be spent on finding a better plan.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PlanningBudget(f64);

impl PlanningBudget {
    /// For a plan that costs `stake`, which is the most that a better one could save.
    pub fn at_stake(stake: f64) -> Self {
        Self(FREE + Self::for_saving(stake).0)
    }

    /// The same for a plan whose order is already chosen, and so holds no nasty surprise.
    pub fn for_saving(stake: f64) -> Self {
        Self(SHARE * stake)
    }

    pub fn allows(self, planning: f64) -> bool {
        planning <= self.0
    }
}

/// What estimating, rewriting and choosing add to DataFusion's planning of so many joins.
pub(crate) fn planning_cost(joins: usize) -> f64 {
    let joins = joins as f64;
    PER_JOIN * joins + PER_PAIR_OF_JOINS * joins * joins
}
