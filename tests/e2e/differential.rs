//! Warper gives stock DataFusion's results on generated tables and queries, whatever it is told.
//!
//! `WARPER_CASES=100000` runs more cases, and `WARPER_FIRST_SEED` starts at another seed.

mod queries;
mod tables;

use datafusion::common::Result;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_warper::{Query, Warper};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use warper_core::{Annotator, fingerprint};
use warper_scan::ScanAnnotator;

use crate::operators::sorted_rows;
use crate::shop::{believing, choices, limited, reference};
use crate::workload::{stock, with_warper};

const QUERIES_PER_SCHEMA: u64 = 20;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Sorted, unless the statement has an order of its own.
async fn result(ctx: &SessionContext, sql: &str) -> Result<Vec<String>> {
    let batches = warper_sql::sql(ctx, sql).await?.collect().await?;
    let ordered = sql
        .rsplit(')')
        .next()
        .is_some_and(|end| end.contains("ORDER BY"));
    let rows = batches
        .iter()
        .flat_map(|batch| (0..batch.num_rows()).map(|row| batch.slice(row, 1)));
    Ok(match ordered {
        true => rows.flat_map(|row| sorted_rows(&[row])).collect(),
        false => sorted_rows(&batches),
    })
}

/// A scan can start before its dynamic filter is ready, so whether stock meets a row that would
/// fail can be a race.
async fn fails_at_times(stock: &SessionContext, sql: &str) -> bool {
    for _ in 0..500 {
        if result(stock, sql).await.is_err() {
            return true;
        }
    }
    false
}

fn warper(kind: u64, seed: u64, annotator: ScanAnnotator) -> Warper {
    let exact = move |query: &Query| annotator.count(std::slice::from_ref(query))[0];
    match kind {
        0 => Warper::builder().sample_rows(16).cpu_share(1.0).build(),
        1 => believing(exact),
        2 => believing(move |query| Some(10f64.powi((fingerprint(&(seed, query)) % 9) as i32))),
        _ => believing(move |query| match fingerprint(&(seed, query)) % 8 {
            0 => Some(0.0),
            1 => Some(1e18),
            2 => Some(f64::NAN),
            _ => Some(1e7 / (1.0 + exact(query).unwrap_or(0.0))),
        }),
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn generated_queries_give_stock_results() {
    crate::faults::log::record();
    let first = setting("WARPER_FIRST_SEED", 0);
    let cases = setting("WARPER_CASES", 400);
    let (mut compared, mut with_rows, mut replanned, mut racy) = (0, 0, 0, 0);
    let mut failures = Vec::new();
    for seed in first..first + cases / QUERIES_PER_SCHEMA {
        let mut rng = StdRng::seed_from_u64(seed);
        let config = SessionConfig::new()
            .with_target_partitions(*[1, 2, 3, 8].choose(&mut rng).unwrap())
            .with_batch_size(*[16, 8192].choose(&mut rng).unwrap());
        let stock = SessionContext::new_with_config(config);
        let folder = tempfile::tempdir().unwrap();
        let annotator = tables::register(&stock, folder.path(), &mut rng).await;
        let pool = match rng.random_range(0..3) {
            0 => limited(&stock, *[12 << 20, 96 << 20].choose(&mut rng).unwrap()),
            _ => stock.clone(),
        };
        let ctx = with_warper(&pool, &warper(seed % 4, seed, annotator));

        for _ in 0..QUERIES_PER_SCHEMA {
            let sql = queries::query(&mut rng);
            let Ok(expected) = result(&pool, &sql).await else {
                continue;
            };
            compared += 1;
            with_rows += u64::from(!expected.is_empty());
            replanned += u64::from(choices(&ctx, &sql).await != choices(&pool, &sql).await);
            // EXPLAIN prints a planning error, where a query would fall back on DataFusion's plan.
            let explained = result(&ctx, &format!("EXPLAIN {sql}"))
                .await
                .unwrap()
                .concat();
            if !explained.contains("EstimateExec") {
                failures.push(format!("seed {seed}: {sql}\n  Warper did not plan it"));
            }
            match result(&ctx, &sql).await {
                Ok(rows) if rows == expected => {}
                Err(_) if fails_at_times(&pool, &sql).await => racy += 1,
                other => failures.push(format!(
                    "seed {seed}: {sql}\n  {:?}\n{explained}",
                    other.map(|rows| (rows.len(), expected.len()))
                )),
            }
        }
    }
    println!(
        "{compared} of {cases} cases ran on stock; {with_rows} have rows; {replanned} got other joins; \
         {racy} fail at times on stock too"
    );
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(compared * 10 >= cases * 8 && with_rows * 2 >= compared && replanned * 3 >= compared);
}

#[tokio::test]
async fn the_reference_statements_give_stock_results() {
    let Some(file) = reference("cases/semantics.sql") else {
        return;
    };
    let (stock, ctx) = (
        stock(),
        with_warper(&stock(), &Warper::builder().cpu_share(1.0).build()),
    );
    let script = std::fs::read_to_string(file).unwrap();
    for sql in script.lines().filter(|line| !line.starts_with("--")) {
        assert_eq!(
            result(&ctx, sql).await.unwrap(),
            result(&stock, sql).await.unwrap(),
            "{sql}"
        );
    }
}
