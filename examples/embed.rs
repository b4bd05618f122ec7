//! A DataFusion app that turns Warper on, and runs a join that is written in a bad order.

use std::time::Instant;

use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::SessionContext;
use datafusion_warper::{Warper, WarperSessionExt};

/// Statements that generate three tables, and then the query.
const SCRIPT: &str = include_str!("../crates/warper-cli/examples/embed.sql");

#[tokio::main]
async fn main() -> Result<()> {
    let state = SessionStateBuilder::new()
        .with_default_features()
        .with_warper(Warper::new())
        .build();
    let ctx = SessionContext::new_with_state(state);
    let (set_up, query) = SCRIPT.rsplit_once(';').unwrap_or_default();
    for statement in set_up.split(';') {
        ctx.sql(statement).await?.collect().await?;
    }

    for enabled in [false, true] {
        ctx.sql(&format!("SET warper.enabled = {enabled}")).await?;
        for run in ["first", "second"] {
            let started = Instant::now();
            ctx.sql(query).await?.show().await?;
            println!(
                "warper.enabled = {enabled}, {run} run: {:.1?}",
                started.elapsed()
            );
        }
        ctx.sql(&format!("EXPLAIN {query}")).await?.show().await?;
    }
    Ok(())
}
