//! Estimates of joins on keys that have no bins, beside their true counts.

use datafusion::prelude::SessionContext;
use datafusion_warper::{Estimate, Source, Warper};
use itertools::iproduct;
use warper_core::q_error;

use crate::shop::{estimate, prepare, text};
use crate::workload::{run, stock, with_warper};

/// `calls` is larger than its sample, and `visits` is not. In each, a fifth of the rows have the
/// same town.
async fn tables() -> (SessionContext, Warper) {
    let warper = Warper::builder().learning(false).sample_rows(2000).build();
    let ctx = with_warper(&stock(), &warper);
    for (name, rows) in [("calls", 12_000), ("visits", 1500)] {
        let columns = "value AS id, to_timestamp(value * 3600) AS at, \
            (10 + value * 7 % 25) || '-' || value AS phone, \
            CASE WHEN value % 5 = 0 THEN 'Oslo' ELSE 'Town ' || value END AS town, \
            CASE WHEN value % 3 = 0 THEN value END AS agent, [value % 4, value % 7 + 9] AS tags";
        run(
            &ctx,
            &format!("CREATE TABLE {name} AS SELECT {columns} FROM range({rows})"),
        )
        .await;
    }
    (ctx, warper)
}

async fn beside_truth(ctx: &SessionContext, warper: &Warper, join: &str) -> (Estimate, f64) {
    let sql = format!("SELECT 1 FROM {join}");
    prepare(warper, ctx, &sql).await;
    let rows = text(ctx, &format!("SELECT count(*) FROM {join}")).await;
    let estimate = estimate(warper, ctx, &sql).await;
    (estimate.expect(join), rows.parse().unwrap())
}

#[tokio::test]
async fn keys_that_a_sample_can_show_are_measured() {
    let (ctx, warper) = tables().await;
    let keys = [
        "left(phone, 2)",
        "date_trunc('month', at)",
        "CAST(at AS DATE)",
        "lower(town)",
        "town",
        "id + 1",
    ];
    let paths = [
        "SELECT KEY AS k FROM calls",
        "SELECT KEY AS k FROM calls WHERE town <> 'Oslo'",
        "SELECT KEY AS k FROM calls UNION ALL SELECT KEY FROM visits",
        "SELECT k FROM (SELECT KEY AS k, row_number() OVER (ORDER BY id) AS n FROM calls) WHERE n IS NOT NULL OR k IS NULL",
        "SELECT DISTINCT KEY AS k FROM calls",
        "SELECT DISTINCT KEY AS k, id % 10 AS digit FROM calls",
        "SELECT KEY AS k, unnest(tags) AS tag FROM calls",
    ];
    let mut missed = Vec::new();
    for (key, path) in iproduct!(keys, paths) {
        let path = path.replace("KEY", key);
        let join = format!("({path}) a JOIN visits ON a.k = {key}");
        let (estimate, rows) = beside_truth(&ctx, &warper, &join).await;
        assert!(
            rows <= 2.0 * estimate.high,
            "{join}: {estimate:?} for {rows}"
        );
        if !(estimate.low.round()..=estimate.high.round()).contains(&rows) {
            missed.push(format!("{join}: {estimate:?} for {rows}"));
        }
    }
    assert!(missed.len() * 10 <= keys.len() * paths.len(), "{missed:#?}");
}

#[tokio::test]
async fn skew_items_and_matching_nulls_are_counted() {
    let (ctx, warper) = tables().await;
    for join in [
        "calls a JOIN visits b ON lower(a.town) = lower(b.town)",
        "calls a JOIN visits b ON left(a.phone, 2) = left(b.phone, 2)",
        "calls a LEFT JOIN visits b ON upper(a.town) = upper(b.town)",
        "calls a JOIN visits b ON (a.agent IS NOT DISTINCT FROM b.agent)",
        "(SELECT unnest(tags) AS tag FROM calls) a JOIN (SELECT unnest(tags) AS tag FROM visits) b USING (tag)",
    ] {
        let (estimate, rows) = beside_truth(&ctx, &warper, join).await;
        assert!(
            q_error(estimate.rows, rows, 1.0) < 1.3,
            "{join}: {estimate:?} for {rows}"
        );
    }
}

#[tokio::test]
async fn a_key_that_no_sample_shows_is_a_guess_that_holds_the_worst_case() {
    let (ctx, warper) = tables().await;
    let ranked = "(SELECT rank() OVER (ORDER BY id / 100000) AS k FROM visits)";
    let counted = "(SELECT count(*) AS k FROM visits GROUP BY id)";
    for side in [ranked, counted] {
        let join = format!("{side} a JOIN {side} b ON a.k = b.k");
        let (estimate, rows) = beside_truth(&ctx, &warper, &join).await;
        assert_eq!((estimate.source, rows), (Source::Guess, 1500.0 * 1500.0));
        assert!(estimate.high >= 0.95 * rows, "{join}: {estimate:?}");
    }
}
