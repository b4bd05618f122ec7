//! The cluster gives one stock process's results on the generated cases of the main tests.
//!
//! `WARPER_CASES=1000` runs more of each kind, and `WARPER_FIRST_SEED` starts at another seed.

#[path = "../../../../../tests/e2e/differential/groupings.rs"]
mod groupings;
#[path = "../../../../../tests/e2e/differential/queries.rs"]
mod queries;
#[path = "../../../../../tests/e2e/differential/settings.rs"]
mod settings;
#[path = "../../../../../tests/e2e/differential/tables.rs"]
mod tables;

use std::time::Duration;

use datafusion::common::{Result, exec_err};
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::displayable;
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion_warper::{Warper, WarperSessionExt};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use warper_distributed::distributed_part;
use warper_scan::ScanAnnotator;

use self::queries::Case;
use self::settings::{config, exaggerating, materializing, setting, warper};
use super::Workers;
use crate::rows::{rows_in_order, sorted_rows};
use crate::support::{Plan, try_run};

const QUERIES_PER_SCHEMA: u64 = 20;
/// A time-out that only a hang reaches.
const TIME_OUT: Duration = Duration::from_secs(300);
/// Each task has this many streams to each other one.
const MOST_PARTITIONS: usize = 4;

async fn outcome(ctx: &SessionContext, sql: &str, is_ordered: bool) -> Result<(Vec<String>, Plan)> {
    let ran = tokio::time::timeout(TIME_OUT, try_run(ctx, sql)).await;
    let (batches, plan) = ran.unwrap_or_else(|_| exec_err!("it hangs"))?;
    let rows = if is_ordered {
        rows_in_order
    } else {
        sorted_rows
    };
    Ok((rows(&batches), plan))
}

/// A reference session: stock DataFusion on one partition, plus the guard without which DataFusion
/// 55 splits a group of a rollup.
fn one_process() -> SessionContext {
    let builder = SessionStateBuilder::new_with_default_features()
        .with_config(materializing().with_target_partitions(1));
    let guarded = SessionStateBuilder::new()
        .with_warper(Warper::new())
        .build();
    let guard = (guarded.physical_optimizers().iter()).filter(|rule| rule.name() == "warper_scans");
    let rules = guard.cloned().chain(PhysicalOptimizer::new().rules);
    (builder
        .with_physical_optimizer_rules(rules.collect())
        .build())
    .into()
}

#[derive(Debug, Default)]
struct Tally {
    compared: u64,
    with_rows: u64,
    split: u64,
    in_a_finite_pool: u64,
    stock_cluster_fails_too: u64,
    faults: u64,
}

/// Whether stock fails can be a matter of luck, since operators race for a finite pool.
async fn fails_at_times(stock: &SessionContext, case: &Case, expected: &[String]) -> bool {
    for _ in 0..10 {
        let answer = outcome(stock, &case.sql, case.is_ordered).await;
        if !answer.is_ok_and(|(rows, _)| rows == expected) {
            return true;
        }
    }
    false
}

async fn compare_generated(
    case: fn(bool, &mut StdRng) -> Case,
    warper: fn(u64, ScanAnnotator) -> Warper,
    wants_sketches: bool,
) {
    let (first, cases) = (
        setting("WARPER_FIRST_SEED", 0),
        setting("WARPER_CASES", 100),
    );
    let mut tally = Tally::default();
    for seed in first..first + cases / QUERIES_PER_SCHEMA {
        let (mut rng, large) = (StdRng::seed_from_u64(seed), seed % 25 == 6);
        let plain = one_process();
        let config = config(large, &mut rng);
        let partitions = config.target_partitions().min(MOST_PARTITIONS);
        let local = SessionContext::new_with_config(config.with_target_partitions(partitions));
        let folder = tempfile::tempdir().unwrap();
        let annotator = tables::register([&local, &plain], folder.path(), large, &mut rng).await;
        let pool = *[2 << 20, 12 << 20, 96 << 20].choose(&mut rng).unwrap();
        let workers = Workers::start((large || rng.random_bool(0.3)).then_some(pool));
        let warper = warper(seed, annotator);
        let [stock, ours] = [None, Some(&warper)].map(|warper| workers.session(&local, warper));
        for _ in 0..QUERIES_PER_SCHEMA {
            let case = case(large, &mut rng);
            let Ok((expected, _)) = outcome(&plain, &case.plain_sql, case.is_ordered).await else {
                continue;
            };
            if wants_sketches
                && let Ok(plan) = ours
                    .sql(&case.sql)
                    .await
                    .and_then(DataFrame::into_optimized_plan)
            {
                warper.prepare(&ours.state(), &[plan]).await.unwrap();
            }
            let fault = match outcome(&ours, &case.sql, case.is_ordered).await {
                Ok((rows, plan)) if rows == expected => {
                    tally.compared += 1;
                    tally.with_rows += u64::from(!rows.is_empty());
                    tally.split += u64::from(distributed_part(&plan).is_some());
                    tally.in_a_finite_pool += u64::from(workers.memory.is_some());
                    continue;
                }
                Ok((rows, plan)) => {
                    let plan = displayable(plan.as_ref()).indent(false);
                    let [own, stock] = [&rows, &expected].map(|all| &all[..all.len().min(5)]);
                    let sizes = format!("{} rows for {}", rows.len(), expected.len());
                    format!("{sizes}, which start {own:?} and {stock:?}\n{plan}")
                }
                Err(error)
                    if !error.to_string().contains("it hangs")
                        && fails_at_times(&stock, &case, &expected).await =>
                {
                    println!(
                        "seed {seed}: as stock, {}",
                        error.to_string().lines().next().unwrap()
                    );
                    tally.stock_cluster_fails_too += 1;
                    continue;
                }
                Err(error) => error.to_string(),
            };
            tally.faults += 1;
            println!("seed {seed}: FAULT {}\n  {fault}", case.sql);
        }
    }
    println!("of {cases} cases: {tally:?}");
    assert_eq!(tally.faults, 0);
    assert!(tally.compared * 10 >= cases * 8 && tally.with_rows * 2 >= tally.compared);
    assert!(tally.split * 3 >= tally.compared);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn generated_queries_give_stock_results() {
    compare_generated(queries::case, warper, false).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn generated_groupings_give_stock_results() {
    compare_generated(groupings::case, exaggerating, true).await;
}
