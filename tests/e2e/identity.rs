//! Providers share what is known only if they read the same rows.

use std::sync::Arc;

use datafusion::datasource::TableProvider;
use datafusion::prelude::SessionContext;
use datafusion_warper::{Source, Warper};
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;

use crate::shop::{estimate, prepare};
use crate::workload::{run, stock, with_warper};

const ALL: &str = "SELECT * FROM t WHERE v <> 'none'";

async fn store_of(rows: usize) -> Arc<InMemory> {
    let (store, text) = (InMemory::new(), format!("v\n{}", "x\n".repeat(rows)));
    store.put(&"t.csv".into(), text.into()).await.unwrap();
    Arc::new(store)
}

fn session_on(store: &Arc<InMemory>, warper: &Warper) -> SessionContext {
    let ctx = with_warper(&stock(), warper);
    ctx.register_object_store(&"memory://bucket".parse().unwrap(), Arc::clone(store) as _);
    ctx
}

async fn create(ctx: &SessionContext, options: &str) -> Arc<dyn TableProvider> {
    let table = "t (v TEXT) STORED AS CSV LOCATION 'memory://bucket/t.csv'";
    run(ctx, &format!("CREATE EXTERNAL TABLE {table} {options}")).await;
    ctx.table_provider("t").await.unwrap()
}

async fn sketched_rows(warper: &Warper, ctx: &SessionContext) -> Option<f64> {
    let estimate = estimate(warper, ctx, ALL).await?;
    (estimate.source == Source::Sketch).then_some(estimate.rows.round())
}

#[tokio::test]
async fn other_stores_or_options_at_one_url_share_no_sketch() {
    let (warper, small, large) = (Warper::new(), store_of(10).await, store_of(500).await);
    let mut sessions = Vec::new();
    for (store, options, rows) in [
        (&small, "", 10.0),
        (&large, "", 500.0),
        (&small, "OPTIONS ('format.has_header' false)", 11.0),
    ] {
        let ctx = session_on(store, &warper);
        warper.allow_scans(&create(&ctx, options).await);
        prepare(&warper, &ctx, ALL).await;
        sessions.push((ctx, rows));
    }
    // Even one provider reads other rows in a session with another store.
    let ctx = session_on(&store_of(70).await, &warper);
    let shared = sessions[0].0.table_provider("t").await.unwrap();
    ctx.register_table("t", shared).unwrap();
    prepare(&warper, &ctx, ALL).await;
    sessions.push((ctx, 70.0));
    for (ctx, rows) in &sessions {
        assert_eq!(sketched_rows(&warper, ctx).await, Some(*rows));
    }
}

#[tokio::test]
async fn a_table_is_read_through_any_provider_that_is_allowed() {
    let (warper, store) = (Warper::new(), store_of(10).await);
    let (first, second) = (session_on(&store, &warper), session_on(&store, &warper));
    create(&first, "").await;
    prepare(&warper, &first, ALL).await;
    assert_eq!(sketched_rows(&warper, &first).await, None);
    warper.allow_scans(&create(&second, "").await);
    prepare(&warper, &second, ALL).await;
    assert_eq!(sketched_rows(&warper, &second).await, Some(10.0));
}
