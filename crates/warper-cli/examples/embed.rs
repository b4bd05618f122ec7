//! A DataFusion app that turns Warper on, and runs a join that is written in a bad order.

use std::time::Instant;

use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::SessionContext;
use datafusion_warper::{Warper, WarperSessionExt};

const SETUP: [&str; 3] = [
    "CREATE TABLE users AS SELECT value AS id, value % 500 AS city FROM generate_series(0, 999)",
    "CREATE TABLE posts AS SELECT value % 1000 AS author FROM generate_series(1, 300000)",
    "CREATE TABLE votes AS SELECT value * 7 % 1000 AS voter FROM generate_series(1, 300000)",
];

const QUERY: &str = "SELECT count(*) FROM posts JOIN votes ON author = voter \
                     JOIN users ON id = author WHERE city = 7";

#[tokio::main]
async fn main() -> Result<()> {
    let state = SessionStateBuilder::new()
        .with_default_features()
        .with_warper(Warper::new())
        .build();
    let ctx = SessionContext::new_with_state(state);
    for statement in SETUP {
        ctx.sql(statement).await?.collect().await?;
    }

    for enabled in [false, true] {
        ctx.sql(&format!("SET warper.enabled = {enabled}")).await?;
        let started = Instant::now();
        ctx.sql(QUERY).await?.show().await?;
        println!("warper.enabled = {enabled}: {:.0?}", started.elapsed());
    }
    ctx.sql(&format!("EXPLAIN {QUERY}")).await?.show().await
}
