use std::time::{Duration, Instant};

use datafusion::prelude::SessionContext;
use datafusion_warper::{Source, Warper};

use super::{Workers, blind, shop};
use crate::support::{estimate, run, text};

/// Waits for a count of `sql`, since no query waits for its workers' counts.
async fn observed(warper: &Warper, ctx: &SessionContext, sql: &str) -> f64 {
    let started = Instant::now();
    loop {
        warper.settle().await.unwrap();
        match estimate(warper, ctx, sql).await {
            Some(known) if known.source == Source::Observed => return known.rows,
            _ => assert!(
                started.elapsed() < Duration::from_secs(120),
                "no count of {sql}"
            ),
        }
    }
}

fn join(price: u64, kind: u64) -> String {
    format!("FROM sales JOIN items ON item = items.id WHERE price < {price} AND kind < {kind}")
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn estimates_improve_from_the_workers_counts() {
    let ((local, _folder), workers, warper) = (shop().await, Workers::start(None), blind());
    let ctx = workers.session(&local, Some(&warper));
    run(&ctx, "SET warper.early_grouping = false").await;
    let error = async || {
        let mut sum = 0.0;
        for unseen in [join(77, 3), join(333, 8), join(901, 5)] {
            let rows: f64 = text(&local, &format!("SELECT count(*) {unseen}"))
                .await
                .parse()
                .unwrap();
            let guess = estimate(&warper, &ctx, &format!("SELECT price {unseen}")).await;
            sum += (guess.map_or(1.0, |guess| guess.rows) / rows).ln().abs();
        }
        (sum / 3.0).exp()
    };
    let mut errors = Vec::new();
    for at in 0..30 {
        // The coordinator sees only the count's one row. The join's rows exist only on the workers.
        let join = join(50 + at * 370 % 950, 2 + at % 8);
        let rows: f64 = text(&ctx, &format!("SELECT count(*) {join}"))
            .await
            .parse()
            .unwrap();
        assert_eq!(
            observed(&warper, &ctx, &format!("SELECT price {join}")).await,
            rows
        );
        if at == 0 || at == 29 {
            errors.push(error().await);
        }
    }
    println!("q-error after 1 query and after 30: {errors:.2?}");
    assert!(errors[0] > 2.0 && errors[1] < 1.25, "{errors:?}");
    // Three tasks received these rows, and they were counted once.
    assert_eq!(
        observed(&warper, &ctx, "SELECT id FROM items WHERE kind < 3").await,
        150.0
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_join_that_a_limit_cuts_short_gives_no_count() {
    let ((local, _folder), workers, warper) = (shop().await, Workers::start(None), blind());
    let ctx = workers.session(&local, Some(&warper));
    let pairs = "SELECT a.id FROM sales a JOIN sales b ON a.item = b.item JOIN items ON a.item = items.id WHERE kind < 9";
    run(&ctx, &format!("{pairs} LIMIT 3")).await;
    // Its build side was read whole, and comes in the same report.
    assert_eq!(
        observed(&warper, &ctx, "SELECT id FROM items WHERE kind < 9").await,
        450.0
    );
    let source = estimate(&warper, &ctx, pairs).await.map(|rows| rows.source);
    assert_ne!(source, Some(Source::Observed));
}
