//! Carries estimates into the physical plan, and makes each join's decisions.
//!
//! DataFusion's rules rebuild nodes and tell a statistics provider nothing of the query. So the
//! planner leaves its notes in a task-local [`Planning`], and four rules take it from there:
//!
//! | Rule | Place | Job |
//! | --- | --- | --- |
//! | `warper_attach` | before `join_selection` | puts an [`EstimateExec`] on each input of a join |
//! | `warper_joins` | after it | chooses build side, join type and spilling |
//! | `warper_detach` | next | takes them out again, so that they block no pushdown |
//! | `warper_observe` | last | balances partitions, and puts them back to count rows and explain |

mod algorithms;
mod choices;
mod decide;
mod estimate_exec;
mod landmark;
mod observe;
mod provider;
mod rules;
mod spill;
mod spread;

use std::cell::RefCell;
use std::sync::Arc;

pub use choices::{JoinAlgorithm, JoinChoice, plan_choices};
pub(crate) use decide::{Input, with_reasons};
pub(crate) use estimate_exec::EstimateExec;
pub(crate) use landmark::Landmark;
pub(crate) use provider::EstimateProvider;
pub(crate) use rules::with_our_rules;

use crate::analyse::Note;
use crate::learn::RunHeader;

/// What the rules know of the query that is being planned.
#[derive(Default)]
pub(crate) struct Planning {
    pub landmarks: Vec<Landmark>,
    pub root: Note,
    pub choose_build_side: bool,
    pub choose_join_type: bool,
    /// A similarity join reads no row that the nested loop would not, so it hides the same errors.
    pub choose_similarity_join: bool,
    /// The memory pool's limit, if it has one and joins may spill.
    pub memory_limit: Option<usize>,
    /// On disk a join prunes no scan. A query that may owe its success to pruning goes there only
    /// when the pool runs out.
    pub spill_only_if_forced: bool,
    pub vectors: Arc<warper_vector::VectorModels>,
    pub explain: bool,
    /// Set if the plan is to report its row counts.
    pub run: Option<Arc<RunHeader>>,
}

tokio::task_local! {
    static PLANNING: RefCell<Option<Planning>>;
}

/// Runs a planner, and shows `planning` to the rules that it runs.
pub(crate) async fn with_planning<T>(
    planning: Option<Planning>,
    planner: impl Future<Output = T>,
) -> T {
    PLANNING.scope(RefCell::new(planning), planner).await
}

/// Whether this query is planned as a part of another, as a view may be.
pub(crate) fn is_nested() -> bool {
    PLANNING.try_with(|_| ()).is_ok()
}
