//! Runs a case again with plans that are replaced at random points, and cancelled at others.

use std::pin::pin;
use std::sync::Arc;

use datafusion::prelude::SessionContext;
use datafusion_warper::simulation::ForcedSwitch;
use futures::future::poll_immediate;
use rand::RngExt;
use rand::rngs::StdRng;

use super::statement::Statement;
use crate::workload::run;

/// A copy of `ctx` whose plans may be replaced as they run. In most such sessions a switch is
/// forced, whether or not another plan is better.
pub async fn switching(ctx: &SessionContext, rng: &mut StdRng) -> SessionContext {
    let mut state = ctx.state();
    if rng.random_bool(0.9) {
        let most = 1 << rng.random_range(0..10);
        let after_rows = rng.random_range(0..most);
        (state.config_mut()).set_extension(Arc::new(ForcedSwitch { after_rows }));
    }
    let ctx = SessionContext::new_with_state(state);
    run(&ctx, "SET warper.replan = true").await;
    ctx
}

/// Drops a run of `statement` after some polls, and says whether it had not ended by then.
pub async fn cancel(statement: Statement<'_>, ctx: &SessionContext, rng: &mut StdRng) -> bool {
    let Ok(plan) = statement.plan(ctx).await else {
        return false;
    };
    let mut running = pin!(datafusion::physical_plan::collect(plan, ctx.task_ctx()));
    for _ in 0..1 << rng.random_range(0..8) {
        if poll_immediate(&mut running).await.is_some() {
            return false;
        }
        tokio::task::yield_now().await;
    }
    true
}
