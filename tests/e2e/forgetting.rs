//! A dropped table leaves no row or literal in the state. A table whose provider is only
//! deregistered loses nothing.

use std::path::Path;
use std::sync::Arc;

use datafusion::catalog::listing_schema::ListingSchemaProvider;
use datafusion::datasource::provider::DefaultTableFactory;
use datafusion::prelude::SessionContext;
use datafusion_warper::{StateStore, Warper};
use futures::executor::block_on;
use futures::{StreamExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::{ObjectStore, ObjectStoreExt};
use tempfile::{TempDir, tempdir};

use crate::faults::store::{Call, Interrupted};
use crate::shop::{eventually, prepare, text};
use crate::state::{folder, keeping, snapshots};
use crate::workload::{run, stock, with_warper};

const ROW: &str = "sampled-name";
const LITERAL: &str = "searched-name";
const OTHER_ROW: &str = "kept-name";

fn has(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|w| w == text.as_bytes())
}

fn is_stored(state: &Path, text: &str) -> bool {
    let mut files = snapshots(state).into_iter().flat_map(std::fs::read);
    files.any(|bytes| has(&bytes, text))
}

#[track_caller]
fn assert_forgotten(state: &Path) {
    let stored = [ROW, LITERAL, OTHER_ROW].map(|text| is_stored(state, text));
    assert_eq!(stored, [false, false, true]);
}

async fn create(ctx: &SessionContext, table: &str, name: &str) {
    let rows = format!("SELECT value AS id, '{name}' AS name FROM range(50)");
    run(ctx, &format!("CREATE TABLE {table} AS {rows}")).await;
}

async fn query_and_save(ctx: &SessionContext, warper: &Warper, sql: &str) {
    // With `replan`, a cheap statement is not planned, and so leaves no literal to forget.
    run(ctx, "SET warper.replan = false").await;
    prepare(warper, ctx, sql).await;
    run(ctx, sql).await;
    warper.settle().await.unwrap();
    warper.save().await.unwrap();
}

/// An app whose table `people` is stored in three snapshots, beside another table.
async fn app_with(people: &str) -> (TempDir, SessionContext, Warper) {
    let state = tempdir().unwrap();
    let warper = keeping(folder(state.path()));
    let ctx = with_warper(&stock(), &warper);
    for sql in ["CREATE SCHEMA s", "CREATE DATABASE d", "CREATE SCHEMA d.s"] {
        run(&ctx, sql).await;
    }
    create(&ctx, people, ROW).await;
    create(&ctx, "other", OTHER_ROW).await;
    for round in 0..3 {
        let join = format!("SELECT * FROM {people} p JOIN other USING (id)");
        let sql = format!("{join} WHERE p.name = '{LITERAL}-{round}'");
        query_and_save(&ctx, &warper, &sql).await;
    }
    assert_eq!(snapshots(state.path()).len(), 3);
    assert!(is_stored(state.path(), ROW) && is_stored(state.path(), LITERAL));
    (state, ctx, warper)
}

#[tokio::test]
async fn a_dropped_table_leaves_every_snapshot_unasked() {
    for (table, drop) in [
        ("people", "DROP TABLE people"),
        ("s.people", "DROP SCHEMA s CASCADE"),
        ("d.s.people", "DROP DATABASE d CASCADE"),
    ] {
        let (state, ctx, warper) = app_with(table).await;
        let unfinished = state.path().join("snapshots/0000000004.warper#1");
        std::fs::write(unfinished, ROW).unwrap();
        run(&ctx, drop).await;
        eventually(drop, async || !is_stored(state.path(), ROW)).await;
        assert_forgotten(state.path());
        query_and_save(&ctx, &warper, "SELECT * FROM other WHERE id > 3").await;
        assert_forgotten(state.path());
    }
}

#[tokio::test]
async fn a_forgotten_table_is_learned_again_only_once_it_is_queried() {
    let (state, ctx, warper) = app_with("people").await;
    assert!(!warper.forget("nobody").await.unwrap());
    assert!(warper.forget("people").await.unwrap());
    assert_forgotten(state.path());
    query_and_save(&ctx, &warper, "SELECT * FROM other WHERE id > 3").await;
    assert_forgotten(state.path());
    assert_eq!(
        text(&ctx, "SELECT name FROM warper_tables()").await,
        "other"
    );

    query_and_save(&ctx, &warper, "SELECT * FROM people WHERE id > 3").await;
    assert!(is_stored(state.path(), ROW) && !is_stored(state.path(), LITERAL));
}

#[tokio::test]
async fn a_having_over_several_tables_is_forgotten_with_any_of_them() {
    const BOUND: f64 = 1234.5678;
    for table in ["people", "other"] {
        let (state, ctx, warper) = app_with("people").await;
        let is_stored = || {
            let mut files = snapshots(state.path()).into_iter().flat_map(std::fs::read);
            files.any(|bytes| bytes.array_windows().any(|w| *w == BOUND.to_le_bytes()))
        };
        let groups = "SELECT p.id FROM people p JOIN other USING (id) GROUP BY 1";
        let sql = format!("{groups} HAVING avg(other.id) < {BOUND}");
        query_and_save(&ctx, &warper, &sql).await;
        assert!(is_stored());
        warper.forget(table).await.unwrap();
        assert!(!is_stored(), "{table}");
    }
}

#[tokio::test]
async fn a_process_that_never_queried_a_table_can_drop_it_even_with_a_new_schema() {
    let (state, ..) = app_with("people").await;
    let reader = Warper::builder().learning(false);
    let warper = reader.state(folder(state.path())).build();
    let ctx = with_warper(&stock(), &warper).enable_url_table();
    run(&ctx, "CREATE TABLE people (id INT)").await;
    run(&ctx, "DROP TABLE people").await;
    warper.settle().await.unwrap();
    assert_forgotten(state.path());
}

#[tokio::test]
async fn another_process_does_not_bring_a_forgotten_table_back() {
    let (state, ctx, warper) = app_with("people").await;
    assert!(
        keeping(folder(state.path()))
            .forget("people")
            .await
            .unwrap()
    );
    query_and_save(&ctx, &warper, "SELECT * FROM other WHERE id > 3").await;
    assert_forgotten(state.path());
    assert_eq!(
        text(&ctx, "SELECT name FROM warper_tables()").await,
        "other"
    );
}

#[tokio::test]
async fn nor_does_a_save_that_erasures_overtake() {
    let files = InMemory::new();
    let eraser = keeping(StateStore::new(Arc::new(files.clone()), "state".into()));
    let first_write = std::sync::Once::new();
    let before = move |call| {
        if call == Call::Write {
            // The second erasure frees the number that the save is about to take.
            let erase = |name| block_on(eraser.forget(name)).map(drop).unwrap();
            first_write.call_once(|| ["people", "nobody"].into_iter().for_each(erase));
        }
        Ok(())
    };
    let store = Interrupted {
        name: "overtaken",
        files: files.clone(),
        before,
    };
    let warper = keeping(StateStore::new(Arc::new(store), "state".into()));
    let ctx = with_warper(&stock(), &warper);
    create(&ctx, "people", ROW).await;
    create(&ctx, "other", OTHER_ROW).await;
    query_and_save(&ctx, &warper, "SELECT * FROM people JOIN other USING (id)").await;

    let read =
        async |file: object_store::ObjectMeta| files.get(&file.location).await?.bytes().await;
    let stored = files.list(None).and_then(read).map(Result::unwrap);
    let stored = stored.collect::<Vec<_>>().await.concat();
    assert!(!has(&stored, ROW) && has(&stored, OTHER_ROW));
}

#[tokio::test]
async fn releasing_a_provider_or_a_session_forgets_nothing() {
    let (state, ctx, warper) = app_with("people").await;
    ctx.deregister_table("people").unwrap().unwrap();
    run(&ctx, "DROP VIEW IF EXISTS other").await;
    drop(ctx);
    let ctx = with_warper(&stock(), &warper);
    create(&ctx, "third", "x").await;
    for round in 0..4 {
        let sql = format!("SELECT * FROM third WHERE id > {round}");
        query_and_save(&ctx, &warper, &sql).await;
    }
    for text in [ROW, LITERAL, OTHER_ROW] {
        assert!(is_stored(state.path(), text), "{text}");
    }
}

#[tokio::test]
async fn a_drop_spares_a_namesake_in_use_and_the_table_that_follows_it() {
    let (state, ctx, warper) = app_with("people").await;
    let tenant = with_warper(&stock(), &warper);
    create(&tenant, "people", "tenant-name").await;
    let sql = "SELECT * FROM people WHERE id > 3";
    query_and_save(&tenant, &warper, sql).await;
    run(&ctx, "DROP TABLE people").await;
    create(&ctx, "people", "successor-name").await;
    query_and_save(&ctx, &warper, sql).await;
    assert_forgotten(state.path());
    assert!(is_stored(state.path(), "tenant-name") && is_stored(state.path(), "successor-name"));
}

#[tokio::test]
async fn an_apps_own_schema_can_still_be_downcast() {
    let ctx = with_warper(&stock(), &Warper::new());
    let own = ListingSchemaProvider::new(
        "memory://".into(),
        "tables".into(),
        Arc::new(DefaultTableFactory::new()),
        Arc::new(InMemory::new()),
        "csv".into(),
    );
    let catalog = ctx.catalog("datafusion").unwrap();
    catalog.register_schema("own", Arc::new(own)).unwrap();
    assert!(catalog.schema("own").unwrap().is::<ListingSchemaProvider>());
}
