use std::sync::Arc;
use std::time::{Duration, Instant};

use cpu_time::ProcessTime;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::TryStreamExt;
use itertools::izip;

use super::engine::{Engine, Planner};
use super::outline::outline;
use crate::Result;

use crate::scenario::{Clock, Scenario};
use crate::timings::Measured;

/// A plan that has less than this share of a query's uses is run only once, since its noise hardly
/// matters. Arbitrary.
const COMMON_SHARE: f64 = 0.1;

/// One of the plans that arms chose for a query.
pub struct CandidatePlan<'a> {
    pub description: String,
    pub planner: &'a Planner,
    /// How many results it counts towards.
    pub uses: usize,
    pub only_stock: bool,
}

/// Times a query's plans in turn, so that a slow spell of the machine affects all alike.
///
/// A plan is repeated only where noise would show: if many results use it and the arms disagree.
pub fn time_in_turn(
    engine: &Engine,
    logical: &LogicalPlan,
    candidates: Vec<CandidatePlan<'_>>,
    scenario: &Scenario,
) -> Result<Vec<Measured>> {
    let uses: usize = candidates.iter().map(|candidate| candidate.uses).sum();
    let is_common = |candidate: &CandidatePlan<'_>| {
        !candidate.only_stock && candidate.uses as f64 >= COMMON_SHARE * uses as f64
    };
    let contested = candidates
        .iter()
        .filter(|candidate| is_common(candidate))
        .count()
        > 1;
    let mut results = vec![Measured::default(); candidates.len()];
    let rounds = if contested {
        scenario.timing.repeats
    } else {
        1
    };
    // All are planned first, since Warper plans a statement differently once it has failed.
    let plan = |candidate: &CandidatePlan<'_>| {
        let runs = if is_common(candidate) { rounds } else { 1 };
        (0..runs)
            .map(|_| engine.physical(candidate.planner, logical))
            .collect()
    };
    let mut plans: Vec<Vec<_>> = candidates.iter().map(plan).collect::<Result<_>>()?;
    for _ in 0..rounds {
        for (candidate, plans, result) in izip!(&candidates, &mut plans, &mut results) {
            if let Some(plan) = plans.pop()
                && result.failure.is_none()
            {
                run(engine, candidate, plan, scenario, result);
            }
        }
    }
    Ok(results)
}

fn run(
    engine: &Engine,
    candidate: &CandidatePlan<'_>,
    plan: Arc<dyn ExecutionPlan>,
    scenario: &Scenario,
    result: &mut Measured,
) {
    let timeout = scenario.timeout_seconds();
    let (wall, cpu) = (Instant::now(), ProcessTime::now());
    let outcome = engine.runtime.block_on(async {
        let drain = async {
            let batches = execute_stream(plan.clone(), candidate.planner.state.task_ctx())?;
            batches.try_for_each(|_| async { Ok(()) }).await
        };
        tokio::time::timeout(Duration::from_secs_f64(timeout), drain).await
    });
    let elapsed = match scenario.timing.clock {
        Clock::Wall => wall.elapsed(),
        Clock::Cpu => cpu.elapsed(),
    };
    result.description.clone_from(&candidate.description);
    result.outline = outline(&plan);
    result.runs_ms.push(elapsed.as_secs_f64() * 1e3);
    result.failure = match outcome {
        Ok(finished) => finished.err().map(|error| error.strip_backtrace()),
        Err(_) => Some(format!("it timed out after {timeout} s")),
    };
    (result.rows_built, result.bytes_spilled) = work(&*plan);
    if let Some(cause) = &result.failure {
        tracing::debug!(plan = candidate.description, cause, "a timed query failed");
        drop(plan);
        wait_for_memory(candidate.planner);
    }
}

/// The rows that a plan put in hash tables, and the bytes that it spilled.
fn work(plan: &dyn ExecutionPlan) -> (usize, usize) {
    let metrics = plan.metrics().unwrap_or_default();
    let built = metrics
        .sum_by_name("build_input_rows")
        .map_or(0, |rows| rows.as_usize());
    let own = (built, metrics.spilled_bytes().unwrap_or(0));
    let children = plan.children().into_iter().map(|child| work(&**child));
    children.fold(own, |sum, child| (sum.0 + child.0, sum.1 + child.1))
}

/// A failed query's tasks end a moment after it does, and must not starve the next one.
fn wait_for_memory(planner: &Planner) {
    let started = Instant::now();
    while planner.state.runtime_env().memory_pool.reserved() > 0 && started.elapsed().as_secs() < 1
    {
        std::thread::sleep(Duration::from_millis(1));
    }
}
