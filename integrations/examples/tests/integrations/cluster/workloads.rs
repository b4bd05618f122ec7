#[path = "../../../../../tpch/src/queries.rs"]
mod tpch_queries;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use datafusion::arrow::array::RecordBatchReader;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::prelude::SessionContext;
use datafusion_warper::Warper;
use tpchgen::generators::*;
use tpchgen_arrow::*;
use warper_core::fingerprint;
use warper_examples::coordinator::{network_bytes, register_parquet_files};

use super::{Workers, eager};
use crate::beliefs::believing;
use crate::rows::sorted_rows;
use crate::support::{config, optimized, run};

const SCALE: f64 = 0.02;

fn write_tpch(folder: &Path) {
    macro_rules! table {
        ($name:literal, $arrow:ident, $generator:ident) => {
            (
                $name,
                Box::new($arrow::new($generator::new(SCALE, 1, 1))) as Box<dyn RecordBatchReader>,
            )
        };
    }
    for (name, batches) in [
        table!("region", RegionArrow, RegionGenerator),
        table!("nation", NationArrow, NationGenerator),
        table!("supplier", SupplierArrow, SupplierGenerator),
        table!("customer", CustomerArrow, CustomerGenerator),
        table!("part", PartArrow, PartGenerator),
        table!("partsupp", PartSuppArrow, PartSuppGenerator),
        table!("orders", OrderArrow, OrderGenerator),
        table!("lineitem", LineItemArrow, LineItemGenerator),
    ] {
        let file = File::create(folder.join(format!("{name}.parquet"))).unwrap();
        let groups = WriterProperties::builder().set_max_row_group_row_count(Some(5000));
        let mut writer =
            ArrowWriter::try_new(file, batches.schema(), Some(groups.build())).unwrap();
        batches.for_each(|batch| writer.write(&batch.unwrap()).unwrap());
        writer.close().unwrap();
    }
}

/// Floats may differ by a relative 1e-9.
fn is_same_row(a: &str, b: &str) -> bool {
    let mut cells = a.split('|').zip(b.split('|'));
    cells.all(|(a, b)| match (a.parse::<f64>(), b.parse::<f64>()) {
        (Ok(x), Ok(y)) if a.contains('.') => (x - y).abs() <= 1e-9 * y.abs(),
        _ => a == b,
    })
}

/// Queries, each with its rows.
struct Workload {
    local: SessionContext,
    queries: Vec<(String, Vec<String>)>,
}

impl Workload {
    /// Checks every result, and gives the bytes that crossed the network.
    async fn run(&self, name: &str, workers: &Workers, warper: Option<Warper>) -> usize {
        let ctx = workers.session(&self.local, warper.as_ref());
        if let Some(warper) = &warper {
            let mut plans = Vec::new();
            for (sql, _) in &self.queries {
                plans.push(optimized(&ctx, sql).await);
            }
            warper.prepare(&ctx.state(), &plans).await.unwrap();
        }
        let (mut bytes, mut time) = (Vec::new(), Duration::ZERO);
        for (sql, expected) in &self.queries {
            let started = Instant::now();
            let (batches, plan) = run(&ctx, sql).await;
            time += started.elapsed();
            let rows = sorted_rows(&batches);
            let is_same = rows.iter().zip(expected).all(|(a, b)| is_same_row(a, b));
            assert!(is_same && rows.len() == expected.len(), "{name}: {sql}");
            bytes.push(network_bytes(&plan).await.expect("all tasks send metrics"));
        }
        let all = bytes.iter().sum();
        println!("{name}: {time:.1?}, {all} bytes, of which each query {bytes:?}");
        all
    }
}

/// Wrong by up to eight orders of magnitude.
fn hostile() -> Warper {
    believing(|query| Some(10f64.powi((fingerprint(query) % 9) as i32)))
}

async fn on_files(folder: &Path) -> SessionContext {
    let local = SessionContext::new_with_config(config());
    register_parquet_files(&local, folder).await.unwrap();
    local
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn tpch_gives_stock_results_and_sends_no_more_bytes() {
    let folder = tempfile::tempdir().unwrap();
    write_tpch(folder.path());
    let (local, mut queries) = (on_files(folder.path()).await, Vec::new());
    for sql in tpch_queries::all(SCALE) {
        let rows = sorted_rows(&run(&local, &sql).await.0);
        queries.push((sql, rows));
    }
    let (tpch, workers) = (Workload { local, queries }, Workers::start(None));
    let stock = tpch.run("stock", &workers, None).await;
    let ours = tpch.run("Warper", &workers, Some(eager())).await;
    let limited = Workers::start(Some(32 << 20));
    tpch.run("Warper in 32 MiB", &limited, Some(eager())).await;
    tpch.run("hostile estimates in 32 MiB", &limited, Some(hostile()))
        .await;
    assert!(ours <= stock, "{ours} bytes against {stock}");
}

/// Larger joins are too slow for an unoptimised build.
const MOST_JOINED_ROWS: u64 = 5_000_000;

/// The indexes, among the remaining queries, of those that are also too slow in their written
/// order. Two of them do not finish in a release build either.
const SLOW_AS_WRITTEN: [usize; 7] = [5, 19, 21, 24, 25, 38, 41];

async fn travel() -> Workload {
    let root = std::env::var_os("WARPER_TEST_REFERENCE").expect("set WARPER_TEST_REFERENCE");
    let folder = PathBuf::from(root).join("data/travel");
    let script = std::fs::read_to_string(folder.join("queries.sql")).unwrap();
    let labelled = script
        .lines()
        .filter_map(|line| line.split_once("; -- card="));
    let queries = labelled
        .filter(|(_, rows)| rows.parse::<u64>().unwrap() <= MOST_JOINED_ROWS)
        .map(|(sql, rows)| (sql.to_owned(), vec![rows.to_owned()]));
    let (local, queries) = (on_files(&folder).await, queries.collect());
    Workload { local, queries }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs the reference data"]
async fn reference_travel_queries_give_stock_results() {
    let (mut travel, workers) = (travel().await, Workers::start(None));
    travel.run("Warper", &workers, Some(eager())).await;
    let limited = Workers::start(Some(32 << 20));
    travel
        .run("Warper in 32 MiB", &limited, Some(eager()))
        .await;

    let mut places = 1..;
    (travel.queries).retain(|_| !SLOW_AS_WRITTEN.contains(&places.next().unwrap()));
    let stock = travel.run("stock, subset", &workers, None).await;
    let ours = travel.run("Warper, subset", &workers, Some(eager())).await;
    assert!(2 * ours <= stock, "{ours} bytes against {stock}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs the reference data"]
async fn reference_travel_queries_survive_hostile_estimates() {
    let (mut travel, limited) = (travel().await, Workers::start(Some(32 << 20)));
    // A bad order of a longer join can take minutes in an unoptimised build.
    (travel.queries).retain(|(sql, _)| sql.matches(',').count() < 3);
    let name = format!("{} with hostile estimates in 32 MiB", travel.queries.len());
    travel.run(&name, &limited, Some(hostile())).await;
}
