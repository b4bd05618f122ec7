//! Warper gives stock DataFusion's results on generated tables and queries, whatever it is told.
//!
//! `WARPER_CASES=100000` runs more cases, and `WARPER_FIRST_SEED` starts at another seed.

mod groupings;
mod queries;
mod settings;
mod tables;

use std::time::Duration;

use datafusion::common::{Result, exec_err};
use datafusion::physical_plan::{collect, displayable};
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion_warper::{Warper, plan_choices};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use warper_scan::ScanAnnotator;

use self::queries::Case;
use self::settings::{config, exaggerating, materializing, setting, warper};
use crate::operators::{sorted_rows, spilled_bytes};
use crate::shop::{limited, reference};
use crate::workload::{stock, with_warper};

const QUERIES_PER_SCHEMA: u64 = 20;
/// It only ends a hang.
const TIME_OUT: Duration = Duration::from_secs(60);
/// Enough runs of one query for DataFusion's plan to be tried.
const REPEATS: usize = 7;

struct Outcome {
    /// Sorted, unless the statement has an order of its own.
    rows: Vec<String>,
    joins: Vec<datafusion_warper::JoinChoice>,
    spilled: bool,
}

async fn outcome(ctx: &SessionContext, sql: &str, is_ordered: bool) -> Result<Outcome> {
    let plan = warper_sql::sql(ctx, sql)
        .await?
        .create_physical_plan()
        .await?;
    let joins = plan_choices(&plan);
    let Ok(batches) = tokio::time::timeout(TIME_OUT, collect(plan.clone(), ctx.task_ctx())).await
    else {
        return exec_err!("it hangs\n{}", displayable(plan.as_ref()).indent(false));
    };
    let batches = batches?;
    let each =
        (batches.iter()).flat_map(|batch| (0..batch.num_rows()).map(|row| batch.slice(row, 1)));
    Ok(Outcome {
        rows: match is_ordered {
            true => each.flat_map(|row| sorted_rows(&[row])).collect(),
            false => sorted_rows(&batches),
        },
        joins,
        spilled: spilled_bytes(plan.as_ref(), "SpillingJoinExec") > 0,
    })
}

/// A scan can start before its dynamic filter is ready, and operators race for a finite pool. So
/// whether stock fails can be a matter of luck. Wrong rows are a failure too: stock can fit a pool
/// by leaving out a sort that the right answer needs.
async fn fails_at_times(stock: &SessionContext, case: &Case, expected: &[String]) -> bool {
    for _ in 0..500 {
        let answer = outcome(stock, &case.sql, case.is_ordered).await;
        if !answer.is_ok_and(|answer| answer.rows == expected) {
            return true;
        }
    }
    false
}

/// The same tables, three ways.
struct Sessions {
    /// With nothing to misreport or prune: no declared order, no files and one partition.
    plain: SessionContext,
    stock: SessionContext,
    warper: SessionContext,
}

#[derive(Debug, Default)]
struct Tally {
    compared: u64,
    with_rows: u64,
    replanned: u64,
    spilled: u64,
    grouped_early: u64,
    with_key_filters: u64,
    shared: u64,
    /// Those that only stock's luck lets pass.
    hiding_errors: u64,
    stock_fails_too: u64,
}

impl Sessions {
    /// What is wrong with Warper's answers, if anything.
    async fn compare(&self, case: &Case, runs: usize, tally: &mut Tally) -> Option<String> {
        let Case {
            sql,
            plain_sql,
            is_ordered,
        } = case;
        let expected = match outcome(&self.plain, plain_sql, *is_ordered).await {
            Ok(plain) => plain.rows,
            Err(_) => {
                let stock = outcome(&self.stock, sql, *is_ordered).await.ok()?;
                tally.hiding_errors += 1;
                stock.rows
            }
        };
        tally.compared += 1;
        tally.with_rows += u64::from(!expected.is_empty());
        for run in 0..runs {
            let ours = match outcome(&self.warper, sql, *is_ordered).await {
                Ok(ours) if ours.rows == expected => ours,
                Ok(Outcome { rows, .. }) => {
                    let differing = rows.iter().zip(&expected).find(|(a, b)| a != b);
                    let stock = outcome(&self.stock, sql, *is_ordered).await;
                    let is_shared = stock.is_ok_and(|stock| stock.rows == rows);
                    return Some(format!(
                        "run {run}: {} rows for {}, {differing:?}; stock gives the same: {is_shared}",
                        rows.len(),
                        expected.len()
                    ));
                }
                Err(error)
                    if !error.to_string().contains("it hangs")
                        && fails_at_times(&self.stock, case, &expected).await =>
                {
                    tally.stock_fails_too += 1;
                    return None;
                }
                Err(error) => return Some(format!("run {run}: {error}")),
            };
            if run == 0 {
                // Stock cannot plan every query that its plain session can.
                let stock = warper_sql::sql(&self.stock, sql)
                    .await
                    .unwrap()
                    .create_physical_plan()
                    .await;
                tally.replanned +=
                    u64::from(!stock.is_ok_and(|stock| plan_choices(&stock) == ours.joins));
                tally.spilled += u64::from(ours.spilled);
            }
        }
        // EXPLAIN prints a planning error, where a query would fall back on DataFusion's plan.
        let explain = async |how| {
            let explained = outcome(&self.warper, &format!("EXPLAIN {how} {sql}"), true).await;
            explained.unwrap().rows
        };
        let explained = explain("").await.concat();
        tally.grouped_early += u64::from(explained.contains("grouping=["));
        tally.with_key_filters += u64::from(explained.contains("SendKeysExec"));
        tally.shared += u64::from(explained.contains("shared=["));
        match explained.contains("EstimateExec") {
            true => None,
            false => Some(format!(
                "Warper did not plan it: {}",
                explain("VERBOSE").await.pop()?
            )),
        }
    }
}

/// Compares the queries that `case` writes, under the Warper that `warper` makes for each seed.
async fn compare_generated(
    case: fn(bool, &mut StdRng) -> Case,
    warper: fn(u64, ScanAnnotator) -> Warper,
    wants_sketches: bool,
) -> Tally {
    crate::faults::log::record();
    let (first, cases) = (
        setting("WARPER_FIRST_SEED", 0),
        setting("WARPER_CASES", 600),
    );
    let (mut tally, mut failures) = (Tally::default(), 0);
    for seed in first..first + cases / QUERIES_PER_SCHEMA {
        let (mut rng, large) = (StdRng::seed_from_u64(seed), seed % 7 == 6);
        let plain = SessionContext::new_with_config(materializing().with_target_partitions(1));
        let mut stock = SessionContext::new_with_config(config(large, &mut rng));
        let folder = tempfile::tempdir().unwrap();
        let annotator = tables::register([&stock, &plain], folder.path(), large, &mut rng).await;
        if rng.random_bool(if large { 0.7 } else { 0.25 }) {
            stock = limited(
                &stock,
                *[2 << 20, 12 << 20, 96 << 20].choose(&mut rng).unwrap(),
            );
        }
        let warper = warper(seed, annotator);
        let sessions = Sessions {
            warper: with_warper(&stock, &warper),
            plain,
            stock,
        };
        for _ in 0..QUERIES_PER_SCHEMA {
            let case = case(large, &mut rng);
            // DataFusion cannot optimize every generated query.
            let planned = warper_sql::sql(&sessions.warper, &case.sql).await;
            if wants_sketches && let Ok(plan) = planned.and_then(DataFrame::into_optimized_plan) {
                warper
                    .prepare(&sessions.warper.state(), &[plan])
                    .await
                    .unwrap();
            }
            let runs = if rng.random_bool(0.15) && seed % 4 == 0 {
                REPEATS
            } else {
                1
            };
            if let Some(fault) = sessions.compare(&case, runs, &mut tally).await {
                failures += 1;
                println!("seed {seed}: {}\n  {fault}", case.sql);
            }
        }
    }
    println!("of {cases} cases: {tally:?}");
    assert_eq!(failures, 0);
    assert!(tally.compared * 10 >= cases * 8 && tally.with_rows * 2 >= tally.compared);
    assert!(tally.replanned * 3 >= tally.compared);
    tally
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn generated_queries_give_stock_results() {
    compare_generated(queries::case, warper, false).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn generated_groupings_give_stock_results() {
    let tally = compare_generated(groupings::case, exaggerating, true).await;
    assert!(
        tally.grouped_early * 5 >= tally.compared && tally.with_key_filters * 10 >= tally.compared
    );
    assert!(tally.shared * 50 >= tally.compared);
}

#[tokio::test]
#[ignore = "needs the reference data"]
async fn the_reference_statements_give_stock_results() {
    let file = reference("cases/semantics.sql");
    let (stock, ctx) = (
        stock(),
        with_warper(&stock(), &Warper::builder().cpu_share(1.0).build()),
    );
    let script = std::fs::read_to_string(file).unwrap();
    for sql in script.lines().filter(|line| !line.starts_with("--")) {
        let is_ordered = sql
            .rsplit(')')
            .next()
            .is_some_and(|end| end.contains("ORDER BY"));
        assert_eq!(
            outcome(&ctx, sql, is_ordered).await.unwrap().rows,
            outcome(&stock, sql, is_ordered).await.unwrap().rows,
            "{sql}"
        );
    }
}
