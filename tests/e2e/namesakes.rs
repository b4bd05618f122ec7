//! What is learned of one table never reaches another of the same name and schema.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::prelude::{SessionContext, col, lit};
use datafusion_warper::{Source, TableInfo, Warper, WarperBuilder};
use tempfile::{TempDir, tempdir};

use crate::shop::{Metered, estimate, prepare};
use crate::state::{folder, store_one};
use crate::workload::{run, stock, with_warper};

type Provider = Arc<dyn TableProvider>;

/// 2,000 accounts in memory, of which `percent` are overdrawn. Those share a few branches.
async fn accounts(percent: usize) -> Provider {
    let (ctx, is_overdrawn) = (stock(), format!("value % 100 < {percent}"));
    let columns = format!(
        "value AS id, CASE WHEN {is_overdrawn} THEN 'overdrawn' ELSE 'sound' END AS standing, \
        CASE WHEN {is_overdrawn} THEN value % 100 ELSE value + 100 END AS branch"
    );
    run(
        &ctx,
        &format!("CREATE TABLE accounts AS SELECT {columns} FROM range(2000)"),
    )
    .await;
    ctx.table_provider("accounts").await.unwrap()
}

/// The same, in a provider that Warper may not read.
async fn private_accounts(percent: usize) -> Provider {
    Arc::new(Metered(accounts(percent).await, Arc::default()))
}

fn session(warper: &Warper, accounts: Provider) -> SessionContext {
    let ctx = with_warper(&stock(), warper);
    ctx.register_table("accounts", accounts).unwrap();
    ctx
}

fn overdrawn(bound: usize) -> String {
    format!(
        "SELECT id FROM accounts WHERE standing = 'overdrawn' AND id < {}",
        1000 + 25 * bound
    )
}

fn crowded(bound: usize) -> String {
    format!(
        "SELECT branch FROM accounts GROUP BY 1 HAVING count(*) * 100 > {}",
        200 + bound
    )
}

async fn teach(warper: &Warper, ctx: &SessionContext, query: fn(usize) -> String) {
    prepare(warper, ctx, &query(0)).await;
    for bound in 0..40 {
        run(ctx, &query(bound)).await;
    }
    warper.settle().await.unwrap();
    warper.save().await.unwrap();
}

/// Two estimates of a query that has not run: one made at once, and one after the background thread
/// has checked the table.
async fn estimates(
    warper: &Warper,
    ctx: &SessionContext,
    query: fn(usize) -> String,
) -> [Option<f64>; 2] {
    let rows = async || Some(estimate(warper, ctx, &query(41)).await?.rows);
    let at_once = rows().await;
    prepare(warper, ctx, &query(41)).await;
    warper.settle().await.unwrap();
    [at_once, rows().await]
}

fn on(state: &TempDir, builder: WarperBuilder) -> Warper {
    builder.state(folder(state.path())).build()
}

#[tokio::test]
async fn a_new_process_is_told_nothing_of_a_table_that_it_cannot_recognise() {
    for (query, sketches) in [(overdrawn as fn(usize) -> String, false), (crowded, true)] {
        let (state, builder) = (tempdir().unwrap(), || Warper::builder().sketches(sketches));
        let of = async |warper: Warper, percent| {
            warper.settle().await.unwrap();
            estimates(&warper, &session(&warper, accounts(percent).await), query).await
        };
        let first = on(&state, builder());
        teach(&first, &session(&first, accounts(37).await), query).await;

        // The same rows show that it is the same table, if they may be read.
        let same = of(on(&state, builder().learning(false)), 37).await;
        assert_eq!(same != of(builder().build(), 37).await, sketches);
        assert_eq!(
            of(on(&state, builder()), 0).await,
            of(builder().build(), 0).await
        );
    }
}

#[tokio::test]
async fn nor_is_the_next_tenant_of_the_same_process() {
    for (query, is_private) in [
        (overdrawn as fn(usize) -> String, true),
        (crowded, true),
        (crowded, false),
    ] {
        let table = async |percent| match is_private {
            true => private_accounts(percent).await,
            false => accounts(percent).await,
        };
        let (shared, alone) = (Warper::new(), Warper::new());
        teach(&shared, &session(&shared, table(37).await), query).await;
        assert_eq!(
            estimates(&shared, &session(&shared, table(0).await), query).await,
            estimates(&alone, &session(&alone, table(0).await), query).await
        );
    }
}

#[tokio::test]
async fn a_name_is_followed_only_within_its_catalog_and_schema() {
    let warper = Warper::new();
    let ctx = session(&warper, private_accounts(37).await);
    teach(&warper, &ctx, overdrawn).await;
    ctx.deregister_table("accounts").unwrap();
    ctx.register_table("accounts", private_accounts(37).await)
        .unwrap();
    let [followed, _] = estimates(&warper, &ctx, overdrawn).await;
    assert!((650.0..850.0).contains(&followed.unwrap()), "{followed:?}");

    ctx.deregister_table("accounts").unwrap();
    run(&ctx, "CREATE SCHEMA other").await;
    run(&ctx, "SET datafusion.catalog.default_schema = 'other'").await;
    ctx.register_table("accounts", private_accounts(0).await)
        .unwrap();
    assert_eq!(estimates(&warper, &ctx, overdrawn).await, [None; 2]);
}

#[tokio::test]
async fn providers_that_no_catalog_holds_share_nothing() {
    let warper = Warper::new();
    let ctx = with_warper(&stock(), &warper);
    let below = |table: &Provider, bound: i64| {
        let rows = ctx.read_table(Arc::clone(table)).unwrap();
        rows.filter(col("id").lt(lit(bound))).unwrap()
    };
    let source = |table: &Provider| {
        let plan = below(table, 555).into_optimized_plan().unwrap();
        Some(warper.estimate(&ctx.state(), &plan).unwrap()?.source)
    };
    let first = private_accounts(37).await;
    for bound in 1..40 {
        below(&first, 50 * bound).collect().await.unwrap();
    }
    warper.settle().await.unwrap();
    assert_eq!(source(&first), Some(Source::Model));
    drop(first);
    assert_eq!(source(&private_accounts(0).await), None);
}

/// Never regenerate the data file: it stands for counts that were stored under a name alone.
#[tokio::test]
async fn counts_stored_under_a_name_are_kept_until_the_hook_claims_them() {
    let state = tempdir().unwrap();
    store_one(
        state.path(),
        include_bytes!("../data/format-3-names.warper"),
    );
    let restart = async |describe: fn(TableInfo) -> Option<TableInfo>| {
        let warper = on(
            &state,
            Warper::builder().table_info(move |name, _| {
                assert_eq!(*name, TableReference::from("datafusion.public.accounts"));
                describe(TableInfo::new("bank://accounts", 1))
            }),
        );
        let ctx = session(&warper, private_accounts(37).await);
        let [_, rows] = estimates(&warper, &ctx, overdrawn).await;
        run(&ctx, "SELECT id FROM accounts").await;
        warper.settle().await.unwrap();
        warper.save().await.unwrap();
        rows.is_some_and(|rows| (650.0..850.0).contains(&rows))
    };
    assert!(!restart(|_| None).await);
    assert!(!restart(Some).await);
    assert!(restart(|info| Some(info.claim_stored_counts())).await);
    assert!(restart(Some).await);
}
