//! Whatever breaks, queries answer, the last good state survives, and one warning says why.

pub mod log;
pub mod store;

use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use datafusion::prelude::SessionContext;
use datafusion_warper::{StateStore, Warper};
use futures::StreamExt;
use futures::executor::block_on;
use object_store::memory::InMemory;
use object_store::{Error, ObjectStore, ObjectStoreExt};

use self::store::{Call, Interrupted};
use crate::shop::{BAD_ORDER, app, believing, estimate, eventually, limited, prepare, shop, text};
use crate::state::{folder, is_warm, learn_and_save, snapshots, started};
use crate::workload::{optimized, run, with_warper};

/// Names the folder in which the test below, run as a child process, saves until it is killed.
const SAVE_FOREVER: &str = "WARPER_TEST_SAVE_FOREVER";

#[tokio::test]
async fn a_process_killed_during_a_save_leaves_the_last_state() {
    if let Ok(path) = std::env::var(SAVE_FOREVER) {
        let (ctx, warper) = started(folder(path.as_ref())).await;
        // A large sample makes a save last long enough for the kill to land in it.
        let wide = "SELECT value, repeat('x', 20000) || value AS text FROM range(256)";
        run(&ctx, &format!("CREATE TABLE wide AS {wide}")).await;
        for round in 0..10_000 {
            run(
                &ctx,
                &format!("SELECT value FROM wide WHERE value > {round}"),
            )
            .await;
            warper.settle().await.unwrap();
            warper.save().await.unwrap();
        }
        return;
    }
    let dir = tempfile::tempdir().unwrap();
    learn_and_save(folder(dir.path())).await.unwrap();
    let mut kills_in_a_save = 0;
    while kills_in_a_save < 3 {
        let before = unfinished(dir.path());
        let mut child = Command::new(std::env::current_exe().unwrap())
            .arg("a_process_killed_during_a_save")
            .env(SAVE_FOREVER, dir.path())
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        while unfinished(dir.path()) <= before {
            assert!(child.try_wait().unwrap().is_none(), "no save was seen");
        }
        child.kill().unwrap();
        child.wait().unwrap();
        kills_in_a_save += usize::from(unfinished(dir.path()) > before);
        assert!(is_warm(folder(dir.path())).await);
    }
    assert!(log::warnings_about(dir.path().to_str().unwrap()).is_empty());

    let (ctx, warper) = started(folder(dir.path())).await;
    for round in 0..5 {
        run(&ctx, &format!("SELECT id FROM items WHERE id > {round}")).await;
        warper.settle().await.unwrap();
        warper.save().await.unwrap();
    }
    assert_eq!(unfinished(dir.path()), 0);
}

fn unfinished(state: &Path) -> usize {
    let files = snapshots(state).into_iter();
    files.filter(|f| f.extension().unwrap() != "warper").count()
}

#[tokio::test]
async fn a_store_that_is_down_full_or_read_only_is_reported_once_and_keeps_its_state() {
    let failed = || Error::Generic {
        store: "test",
        source: "the server quotes hunter2".into(),
    };
    let denied = || Error::PermissionDenied {
        path: String::new(),
        source: "the server quotes hunter2".into(),
    };
    for (name, reads, error, message) in [
        ("down-store", false, failed as fn() -> Error, "cannot read"),
        ("full-store", true, failed, "cannot save"),
        ("read-only-store", true, denied, "access was denied"),
    ] {
        let files = InMemory::new();
        let sound = StateStore::new(Arc::new(files.clone()), "state".into());
        learn_and_save(sound.clone()).await.unwrap();
        let before = move |call| {
            (reads && call == Call::Read)
                .then_some(())
                .ok_or_else(error)
        };
        let store = Arc::new(Interrupted {
            name,
            files,
            before,
        });

        let (ctx, warper) = started(StateStore::new(Arc::clone(&store) as _, "state".into())).await;
        let expected = text(&shop().await, BAD_ORDER).await;
        for _ in 0..3 {
            assert_eq!(text(&ctx, BAD_ORDER).await, expected);
            warper.settle().await.unwrap();
        }
        let error = warper.save().await.unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
        drop((ctx, warper));
        eventually("the thread end", async || Arc::strong_count(&store) == 1).await;

        let warnings = log::warnings_about(name);
        assert!(
            matches!(&warnings[..], [only] if only.contains(message) && !only.contains("hunter2")),
            "{warnings:?}"
        );
        assert!(is_warm(sound).await);
    }
}

#[tokio::test]
async fn a_model_that_panics_or_gives_nan_is_reported_once() {
    let stock = shop().await;
    let panics = believing(|_| std::panic::resume_unwind(Box::new(())));
    for (warper, message) in [
        (panics, "a model panicked"),
        (believing(|_| Some(f64::NAN)), "a model gave NaN"),
    ] {
        let ctx = with_warper(&stock, &warper);
        for _ in 0..3 {
            assert_eq!(text(&ctx, BAD_ORDER).await, text(&stock, BAD_ORDER).await);
        }
        assert_eq!(log::warnings_about(message).len(), 1);
    }
}

#[derive(Clone, Copy, Debug)]
enum Mishap {
    Dropped,
    Replaced,
    Rewritten,
}

#[tokio::test]
async fn a_table_that_changes_during_a_background_scan_is_followed() {
    for mishap in [Mishap::Dropped, Mishap::Replaced, Mishap::Rewritten] {
        let (ctx, warper) = app().await;
        let reads = store_that_changes_mid_scan(&ctx, mishap).await;
        let table =
            "CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 'memory://bucket/old.parquet'";
        run(&ctx, table).await;
        warper.allow_scans(&ctx.table_provider("t").await.unwrap());
        let sql = "SELECT * FROM t WHERE value >= 0";
        let plans = [optimized(&ctx, sql).await];
        // A rewritten file may no longer fit the footer that was read.
        warper.prepare(&ctx.state(), &plans).await.ok();
        assert!(reads.load(SeqCst) > READS_BEFORE_CHANGE, "{mishap:?}");
        drop(plans);

        assert_eq!(
            text(&ctx, BAD_ORDER).await,
            text(&shop().await, BAD_ORDER).await
        );
        if let Mishap::Dropped = mishap {
            let tracked = "SELECT name FROM warper_tables() WHERE name = 't'";
            assert_eq!(text(&ctx, tracked).await, "");
        } else {
            prepare(&warper, &ctx, sql).await;
            let rows = estimate(&warper, &ctx, sql).await.unwrap().rows;
            assert_eq!(rows, 50.0, "{mishap:?}");
        }
    }
}

/// Enough reads for the footer, and for some of the 20 row groups.
const READS_BEFORE_CHANGE: usize = 5;

/// Registers a store with a table of 2,000 rows, which becomes one of 50 while Warper reads it.
/// Gives the count of Warper's reads.
async fn store_that_changes_mid_scan(ctx: &SessionContext, mishap: Mishap) -> Arc<AtomicUsize> {
    let (files, reads) = (InMemory::new(), Arc::new(AtomicUsize::new(0)));
    let (app, app_thread) = (ctx.clone(), std::thread::current().id());
    let (own_files, own_reads) = (files.clone(), Arc::clone(&reads));
    let small = run(ctx, "SELECT * FROM range(50)").await.remove(0);
    let before = move |call| {
        let is_warpers = call == Call::Read && std::thread::current().id() != app_thread;
        if !is_warpers || own_reads.fetch_add(1, SeqCst) != READS_BEFORE_CHANGE {
            return Ok(());
        }
        match mishap {
            Mishap::Dropped => drop(app.deregister_table("t")),
            Mishap::Replaced => {
                app.deregister_table("t").unwrap();
                app.register_batch("t", small.clone()).unwrap();
            }
            Mishap::Rewritten => {
                block_on(own_files.copy(&"new.parquet".into(), &"old.parquet".into()))?;
            }
        }
        Ok(())
    };
    let store = Interrupted {
        name: "bucket",
        files,
        before,
    };
    ctx.register_object_store(&"memory://bucket".parse().unwrap(), Arc::new(store));
    for (name, rows) in [("old", 2000), ("new", 50)] {
        let to = format!("'memory://bucket/{name}.parquet'");
        let options = "OPTIONS ('format.max_row_group_size' 100)";
        run(
            ctx,
            &format!("COPY (SELECT * FROM range({rows})) TO {to} {options}"),
        )
        .await;
    }
    reads
}

#[tokio::test]
async fn a_query_cancelled_while_it_spills_gives_back_its_memory_and_files() {
    let stock = shop().await;
    run(&stock, "CREATE TABLE big AS SELECT * FROM range(300000)").await;
    let ctx = with_warper(&limited(&stock, 2 << 20), &Warper::new());
    let sql = "SELECT a.value FROM big a JOIN big b ON a.value = b.value";
    let query = warper_sql::sql(&ctx, sql).await.unwrap();
    let mut rows = query.execute_stream().await.unwrap();
    rows.next().await.unwrap().unwrap();
    let runtime = ctx.runtime_env();
    assert!(runtime.disk_manager.used_disk_space() > 0);
    drop(rows);
    let is_free =
        async || runtime.memory_pool.reserved() == 0 && runtime.disk_manager.used_disk_space() == 0;
    eventually("the memory and files freed", is_free).await;
    let count = format!("SELECT count(*) FROM ({sql})");
    assert_eq!(text(&ctx, &count).await, "300000");
}

#[tokio::test]
async fn a_read_that_ends_with_the_app_is_no_warning() {
    let (ctx, warper) = app().await;
    let (files, turns) = (InMemory::new(), Arc::new(std::sync::Barrier::new(2)));
    files.put(&"t.csv".into(), "id\n1\n".into()).await.unwrap();
    let (is_armed, reader) = (Arc::new(AtomicUsize::new(0)), Arc::clone(&turns));
    let arm = Arc::clone(&is_armed);
    let before = move |_| {
        let thread = std::thread::current();
        let is_ours = thread.name().is_some_and(|name| name.starts_with("warper"));
        if is_ours && is_armed.swap(0, SeqCst) > 0 {
            reader.wait();
            reader.wait();
        }
        Ok(())
    };
    let name = "cut_short";
    let store = Arc::new(Interrupted {
        name,
        files,
        before,
    });
    ctx.register_object_store(&"memory://bucket".parse().unwrap(), store);
    let table = format!("{name} (id INT) STORED AS CSV LOCATION 'memory://bucket/t.csv'");
    run(&ctx, &format!("CREATE EXTERNAL TABLE {table}")).await;
    let provider = ctx.table_provider(name).await.unwrap();
    warper.allow_scans(&provider);
    arm.store(1, SeqCst);
    run(&ctx, &format!("SELECT * FROM {name} WHERE id > 0")).await;

    let held = Arc::downgrade(&provider);
    turns.wait();
    drop((ctx, warper, provider));
    turns.wait();
    eventually("the thread end", async || held.strong_count() == 0).await;
    assert_eq!(log::warnings_about(name), [""; 0]);
}

#[tokio::test]
async fn a_row_that_cannot_be_parsed_is_quoted_in_no_log_or_error() {
    let (ctx, warper) = app().await;
    let dir = tempfile::tempdir().unwrap();
    for (format, rows) in [
        ("csv", "id,age,card\n1,30,x\n2,private-age,private-card\n"),
        ("json", r#"{"id": 2, "age": "private-age", "card": "x"}"#),
    ] {
        let (name, path) = (
            format!("leaky_{format}"),
            dir.path().join(format!("t.{format}")),
        );
        std::fs::write(&path, rows).unwrap();
        let table = format!("{name} (id INT, age INT, card TEXT) STORED AS {format}");
        run(
            &ctx,
            &format!(
                "CREATE EXTERNAL TABLE {table} LOCATION '{}'",
                path.display()
            ),
        )
        .await;
        let sql = format!("SELECT id FROM {name} WHERE id > 1");
        assert_eq!(text(&ctx, &sql).await, "2");
        let plans = [optimized(&ctx, &sql).await];
        let error = warper.prepare(&ctx.state(), &plans).await.unwrap_err();
        let shown = format!("{error} {error:?}");
        assert!(
            shown.contains("a row does not fit") && !shown.contains("private"),
            "{shown}"
        );
        assert_eq!(log::warnings_about(&name).len(), 1);
        assert_eq!(log::warnings_about("private-"), [""; 0]);
    }
}

#[tokio::test]
async fn a_snapshot_that_is_pruned_between_listing_and_reading_is_made_up_for() {
    let files = InMemory::new();
    learn_and_save(StateStore::new(Arc::new(files.clone()), "state".into()))
        .await
        .unwrap();
    let (own, reads) = (files.clone(), AtomicUsize::new(0));
    let before = move |call| {
        if call == Call::Read && reads.fetch_add(1, SeqCst) == 1 {
            let listed = block_on(own.list(None).next()).unwrap()?.location;
            block_on(own.rename(&listed, &"state/snapshots/0000000099.warper".into()))?;
        }
        Ok(())
    };
    let name = "pruning-store";
    let store = Interrupted {
        name,
        files,
        before,
    };
    assert!(is_warm(StateStore::new(Arc::new(store), "state".into())).await);
    assert_eq!(log::warnings_about(name), [""; 0]);
}
