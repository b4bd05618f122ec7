//! A Warper on a manual clock learns only when it is told to, and from counts that it is given.

use std::time::Duration;

use datafusion_warper::{Annotator, Query, Source, Warper};

use crate::shop::{estimate, shop};
use crate::workload::{counted, optimized, with_warper};

struct Always(f64);

impl Annotator for Always {
    fn count(&self, queries: &[Query]) -> Vec<Option<f64>> {
        vec![Some(self.0); queries.len()]
    }
}

#[tokio::test]
async fn nothing_is_learned_until_the_clock_is_moved() {
    let warper = Warper::builder().manual_clock().build();
    let ctx = with_warper(&shop().await, &warper);
    let sql = "SELECT count(*) FROM sales JOIN items ON item = items.id WHERE kind = 1";
    let (state, join) = (ctx.state(), counted(&ctx, sql).await);
    let query = warper.describe(&state, &join).unwrap();
    warper
        .observe(&state, &optimized(&ctx, sql).await, &Always(77.0))
        .unwrap();
    let before = warper.estimator();

    let spent = warper.advance(Duration::from_secs(1)).await.unwrap();
    assert!(!spent.cpu.is_zero());
    assert_eq!(before.estimate(&query), None);
    assert_eq!(
        warper.estimator().estimate(&query).unwrap().source,
        Source::Sketch
    );
    let items = estimate(&warper, &ctx, "SELECT id FROM items WHERE kind = 1")
        .await
        .unwrap();
    assert_eq!((items.rows, items.source), (77.0, Source::Observed));
}
