//! Warper gives stock DataFusion's results on generated tables and queries, whatever its estimates
//! are.
//!
//! `WARPER_CASES=100000` runs more cases of each kind, and `WARPER_FIRST_SEED` starts at another
//! seed. `WARPER_KIND` runs only the kind of that name.

mod analytics;
mod changing;
mod cost;
mod groupings;
mod queries;
mod sessions;
mod settings;
mod statement;
mod switching;
mod tables;
mod typed;
mod typed_tables;

use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::{DataFrame, SessionContext};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use self::cost::{CpuClock, Meter};
use self::sessions::{ANALYTIC_REWRITES, REWRITES, Sessions, Tally};
use self::settings::{config, exaggerating, magnifying, materializing, setting, warper};
use self::statement::{Form, PARAMETER, Statement};
use crate::shop::reference;
use crate::workload::{run, stock, with_warper};

const QUERIES_PER_SCHEMA: u64 = 20;
/// Enough runs of one query for DataFusion's plan to be tried.
const REPEATS: usize = 7;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Joins,
    Groupings,
    Types,
    Analytics,
}

/// Compares the cases of one schema, and prints those that fail.
async fn compare_schema(kind: Kind, seed: u64, clock: &CpuClock, tally: &mut Tally) {
    let (mut rng, large) = (StdRng::seed_from_u64(seed), seed % 7 == 6);
    let plain = SessionContext::new_with_config(materializing().with_target_partitions(1));
    // The table `series` must stay in one partition.
    let config = config(large, &mut rng).with_repartition_file_scans(kind != Kind::Types);
    let stock = SessionContext::new_with_config(config);
    let (both, folder) = ([&stock, &plain], tempfile::tempdir().unwrap());
    let annotator = match kind {
        Kind::Types => typed_tables::register(both, folder.path(), &mut rng).await,
        _ => tables::register(both, folder.path(), large, &mut rng).await,
    };
    let limits = [2 << 20, 12 << 20, 96 << 20];
    let limit = (rng.random_bool(if large { 0.7 } else { 0.25 }))
        .then(|| *limits.choose(&mut rng).unwrap());
    let meter = Meter::new(clock, limit);
    let state = SessionStateBuilder::new_from_existing(stock.state());
    let stock = SessionContext::from(state.with_runtime_env(meter.environment()).build());

    let (warper, wants_sketches, is_honest) = match (kind, seed % 6) {
        (Kind::Joins, _) => (warper(seed, annotator), false, seed % 4 < 2),
        (Kind::Types, 1) => (warper(seed / 6, annotator), false, seed / 6 % 4 < 2),
        (Kind::Types, 2..) => (magnifying(annotator), true, false),
        _ => (exaggerating(seed, annotator), true, seed.is_multiple_of(4)),
    };
    // Forbid retries for some seeds, so that a fallback cannot hide a failure of Warper's own plan.
    if seed % 5 == 2 || seed % 5 == 4 && kind == Kind::Types {
        let schema = stock
            .catalog("datafusion")
            .unwrap()
            .schema("public")
            .unwrap();
        for name in schema.table_names() {
            warper.scan_once(&stock.table_provider(name).await.unwrap());
        }
    }
    let sessions = Sessions {
        warper: with_warper(&stock, &warper),
        plain,
        stock,
        meter,
        has_finite_pool: limit.is_some(),
        is_honest,
    };
    // Without `replan`, Warper never skips planning. So each case first runs Warper's plan, however
    // small its tables are.
    run(&sessions.warper, "SET warper.replan = false").await;
    let mut points = StdRng::seed_from_u64(!seed);
    for at in 0..QUERIES_PER_SCHEMA {
        let case = match kind {
            Kind::Joins => queries::case(large, &mut rng),
            Kind::Groupings => groupings::case(large, &mut rng),
            Kind::Types => typed::case(&mut rng),
            Kind::Analytics => analytics::case(large, &mut rng),
        };
        // DataFusion cannot optimize every generated query.
        let planned = warper_sql::sql(&sessions.warper, &case.sql).await;
        if wants_sketches && let Ok(plan) = planned.and_then(DataFrame::into_optimized_plan) {
            let state = sessions.warper.state();
            warper.prepare(&state, &[plan]).await.unwrap();
        }
        let repeats = rng.random_bool(0.15) && seed.is_multiple_of(4);
        let form = match at % 10 {
            0..5 if case.sql.contains(PARAMETER) => Form::Prepared,
            9 if !case.is_ordered => Form::Inserted,
            _ => Form::Query,
        };
        let runs = if repeats { REPEATS } else { 1 };
        let compared = sessions.compare(&case, form, runs, &mut points, tally);
        if let Err(fault) = compared.await {
            *tally.entry("faults").or_default() += 1;
            println!("{kind:?}, seed {seed}, {form:?}: {}\n  {fault}", case.sql);
        }
    }
}

fn compare_kind(kind: Kind, cases: u64) -> Tally {
    let (first, clock) = (setting("WARPER_FIRST_SEED", 0), CpuClock::default());
    let (runtime, mut tally) = (clock.runtime(), Tally::from([("faults", 0)]));
    for seed in first..first + cases / QUERIES_PER_SCHEMA {
        runtime.block_on(compare_schema(kind, seed, &clock, &mut tally));
    }
    println!("of {cases} cases of {kind:?}: {tally:?}");
    tally
}

#[test]
fn generated_queries_give_stock_results() {
    crate::faults::log::record();
    let (cases, only) = (setting("WARPER_CASES", 600), std::env::var("WARPER_KIND"));
    let mut kinds = vec![Kind::Joins, Kind::Groupings, Kind::Types, Kind::Analytics];
    kinds.retain(|kind| only.iter().all(|only| *only == format!("{kind:?}")));
    assert!(!kinds.is_empty(), "there is no kind {only:?}");
    let threads = kinds
        .iter()
        .map(|&kind| std::thread::spawn(move || compare_kind(kind, cases)));
    let tallies = Vec::from_iter(
        Vec::from_iter(threads)
            .into_iter()
            .map(|thread| thread.join().unwrap()),
    );

    let of_joins = || {
        kinds
            .iter()
            .zip(&tallies)
            .filter(|(kind, _)| **kind != Kind::Analytics)
    };
    let percent = |what| {
        let total: u64 = of_joins().map(|(_, tally)| tally[what]).sum();
        100.0 * total as f64 / (cases * of_joins().count() as u64) as f64
    };
    for (rewrite, _) in REWRITES {
        println!("{rewrite} fired in {:.1}% of the cases", percent(rewrite));
    }
    assert!(tallies.iter().all(|tally| tally["faults"] == 0));
    for (&kind, tally) in kinds.iter().zip(&tallies) {
        let compared = tally["compared"];
        assert!(
            compared * 10 >= cases * 8 && tally["with rows"] * 2 >= compared,
            "{kind:?}"
        );
        if kind == Kind::Analytics {
            // Half of the analytic cases have no join.
            for (rewrite, _) in ANALYTIC_REWRITES {
                assert!(tally[rewrite] * 200 >= compared, "{rewrite}");
            }
            continue;
        }
        assert!(tally["with other joins"] * 3 >= compared, "{kind:?}");
        assert!(tally["switched"] * 4 >= compared, "{kind:?}");
        if kind == Kind::Groupings {
            assert!(
                tally["early grouping"] * 5 >= compared && tally["key filters"] * 10 >= compared
            );
        }
    }
    if kinds == [Kind::Analytics] {
        return;
    }
    for what in [
        "switched under a finite pool",
        "switched in a write",
        "cancelled",
    ] {
        assert!(percent(what) >= 1.0, "{what}");
    }
    for (rewrite, _) in REWRITES.into_iter().filter(|_| only.is_err()) {
        assert!(percent(rewrite) >= 2.0, "{rewrite}");
    }
}

#[tokio::test]
#[ignore = "needs the reference data"]
async fn the_reference_statements_give_stock_results() {
    let file = reference("cases/semantics.sql");
    let warper = datafusion_warper::Warper::builder().cpu_share(1.0).build();
    let (stock, ctx) = (stock(), with_warper(&stock(), &warper));
    let script = std::fs::read_to_string(file).unwrap();
    for sql in script.lines().filter(|line| !line.starts_with("--")) {
        let end = sql.rsplit(')').next();
        let statement = Statement {
            sql,
            form: Form::Query,
            is_ordered: end.is_some_and(|end| end.contains("ORDER BY")),
        };
        assert_eq!(
            statement.run(&ctx).await.unwrap().rows,
            statement.run(&stock).await.unwrap().rows,
            "{sql}"
        );
    }
}
