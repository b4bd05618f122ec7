//! Stored state: restarts, damage, other versions, other writers and stores that fail.

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use datafusion::prelude::SessionContext;
use datafusion_warper::{Estimate, Source, StateError, StateStore, Warper, WarperError};
use object_store::memory::InMemory;
use object_store::throttle::{ThrottleConfig, ThrottledStore};

use crate::shop::{BAD_ORDER, estimate, prepare, shop, text};
use crate::workload::{optimized, run, stock, with_warper};

const FILTER: &str = "SELECT * FROM sales WHERE qty < 3 AND shop > 10";
const HAVING: &str = "SELECT item FROM sales GROUP BY item HAVING count(*) > 160";

pub fn keeping(store: StateStore) -> Warper {
    Warper::builder().sample_rows(256).state(store).build()
}

/// An app that has started anew on the same data.
pub async fn started(store: StateStore) -> (SessionContext, Warper) {
    let warper = keeping(store);
    (with_warper(&shop().await, &warper), warper)
}

pub async fn learn_and_save(store: StateStore) -> Result<(), WarperError> {
    let (ctx, warper) = started(store).await;
    let mut plans = Vec::new();
    for area in 0..40 {
        plans.push(optimized(&ctx, &format!("SELECT * FROM sales s JOIN items i ON s.item = i.id WHERE s.id < {}000 AND kind < 5", area + 1)).await);
    }
    warper.learn(&ctx.state(), &plans).await.unwrap();
    run(&ctx, HAVING).await;
    warper.settle().await.unwrap();
    warper.save().await
}

pub async fn is_warm(store: StateStore) -> bool {
    let (ctx, warper) = started(store).await;
    prepare(&warper, &ctx, HAVING).await;
    estimate(&warper, &ctx, HAVING).await.unwrap().source == Source::Observed
}

pub fn folder(path: &Path) -> StateStore {
    StateStore::folder(path).unwrap()
}

pub fn snapshots(path: &Path) -> Vec<PathBuf> {
    let files = path.join("snapshots").read_dir().unwrap();
    let mut files: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    files.sort();
    files
}

#[tokio::test]
async fn a_restarted_app_is_warm_and_the_files_are_private() {
    let dir = tempfile::tempdir().unwrap();
    assert!(!is_warm(folder(&dir.path().join("empty"))).await);
    learn_and_save(folder(dir.path())).await.unwrap();
    assert!(is_warm(folder(dir.path())).await);
    #[cfg(unix)]
    for path in [
        dir.path().join("snapshots"),
        snapshots(dir.path()).remove(0),
    ] {
        use std::os::unix::fs::PermissionsExt;
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0);
    }
}

/// Never regenerate the data file: it stands for what users stored with format 1.
#[tokio::test]
async fn a_state_of_format_1_opens_whole() {
    let dir = tempfile::tempdir().unwrap();
    store_one(dir.path(), include_bytes!("../data/format-1.warper"));
    // The stored samples have 256 rows; new ones would have more.
    let warper = Warper::builder().state(folder(dir.path())).build();
    let ctx = with_warper(&shop().await, &warper);
    let join =
        "SELECT * FROM sales s JOIN items i ON s.item = i.id WHERE s.id < 12345 AND kind < 5";
    prepare(&warper, &ctx, join).await;

    assert_eq!(
        text(
            &ctx,
            "SELECT name, sampled_rows <= 256, join_keys FROM warper_tables()"
        )
        .await,
        "items|true|id\nsales|true|item"
    );
    let counted = estimate(&warper, &ctx, &join.replace("12345", "12000"))
        .await
        .unwrap();
    assert_eq!(
        (counted.source, counted.rows.to_string()),
        (
            Source::Observed,
            text(
                &ctx,
                &join.replace("12345", "12000").replace('*', "count(*)")
            )
            .await
        )
    );
    assert_eq!(
        estimate(&warper, &ctx, join).await.unwrap().source,
        Source::Model
    );
}

const SEARCH: &str =
    "SELECT id FROM points WHERE array_distance(v, [1.0, 2.0, 3.0]) <= 2.5 AND id > 99";

/// An app with `rows` points on a lattice, which has `SEARCH` prepared.
async fn with_points(warper: &Warper, rows: usize) -> SessionContext {
    let ctx = with_warper(&stock(), warper);
    let table = format!(
        "CREATE TABLE points AS SELECT value id, [value % 7 * 0.5, value % 11 * 1.0, value % 13 * 1.0] v \
        FROM generate_series(1, {rows})"
    );
    run(&ctx, &table).await;
    prepare(warper, &ctx, SEARCH).await;
    ctx
}

/// The estimate of `SEARCH` by a Warper whose own vector models would be trained differently.
async fn restarted_estimate(dir: &Path, rows: usize) -> Estimate {
    let warper = Warper::builder().seed(77).state(folder(dir)).build();
    let ctx = with_points(&warper, rows).await;
    estimate(&warper, &ctx, SEARCH).await.unwrap()
}

#[tokio::test]
async fn a_vector_model_is_saved_until_its_table_changes_or_is_forgotten() {
    let dir = tempfile::tempdir().unwrap();
    let anew = restarted_estimate(&dir.path().join("empty"), 2000).await;
    let warper = keeping(folder(dir.path()));
    let ctx = with_points(&warper, 2000).await;
    let saved = estimate(&warper, &ctx, SEARCH).await.unwrap();
    assert_ne!(saved, anew);
    warper.save().await.unwrap();
    let copy = tempfile::tempdir().unwrap();
    store_one(
        copy.path(),
        &std::fs::read(snapshots(dir.path()).pop().unwrap()).unwrap(),
    );

    assert_eq!(restarted_estimate(dir.path(), 2000).await, saved);
    // A process with no room for the model leaves it in the store.
    let short = Warper::builder()
        .max_sketch_bytes(1)
        .state(folder(dir.path()))
        .build();
    run(
        &with_points(&short, 2000).await,
        "SELECT * FROM points WHERE id < 9",
    )
    .await;
    short.settle().await.unwrap();
    short.save().await.unwrap();
    assert_eq!(restarted_estimate(dir.path(), 2000).await, saved);
    assert!(restarted_estimate(copy.path(), 6000).await.rows > 2.0 * saved.rows);
    assert!(warper.forget("points").await.unwrap());
    assert_eq!(restarted_estimate(dir.path(), 2000).await, anew);
}

/// Never regenerate the data file: it stands for what users stored with format 3.
#[tokio::test]
async fn a_state_of_format_3_opens_with_its_vector_model() {
    let dir = tempfile::tempdir().unwrap();
    let anew = restarted_estimate(&dir.path().join("empty"), 2000).await;
    store_one(dir.path(), include_bytes!("../data/format-3.warper"));
    let warper = Warper::builder()
        .learning(false)
        .state(folder(dir.path()))
        .build();
    let ctx = with_points(&warper, 2000).await;
    let stored = estimate(&warper, &ctx, SEARCH).await.unwrap();
    assert_eq!(restarted_estimate(dir.path(), 2000).await, stored);
    assert_ne!(stored, anew);
    let count = text(&ctx, &SEARCH.replacen("id", "count(*)", 1)).await;
    assert_eq!(stored.source, Source::Model);
    assert!(warper_core::q_error(stored.rows, count.parse().unwrap(), 1.0) < 1.3);
}

pub fn store_one(dir: &Path, snapshot: &[u8]) {
    std::fs::create_dir(dir.join("snapshots")).unwrap();
    std::fs::write(dir.join("snapshots/0000000001.warper"), snapshot).unwrap();
}

#[tokio::test]
async fn damaged_snapshots_are_passed_over_for_the_last_good_one() {
    let dir = tempfile::tempdir().unwrap();
    learn_and_save(folder(dir.path())).await.unwrap();
    let good = std::fs::read(snapshots(dir.path()).pop().unwrap()).unwrap();
    let flipped = |at: usize| {
        let mut bytes = good.clone();
        bytes[at] ^= 4;
        bytes
    };
    let damaged = [
        Vec::new(),
        good[..good.len() / 2].to_vec(),
        flipped(0),
        flipped(8),
        flipped(good.len() / 2),
        flipped(good.len() - 1),
    ];
    for bytes in damaged {
        let copy = tempfile::tempdir().unwrap();
        let files = copy.path().join("snapshots");
        std::fs::create_dir(&files).unwrap();
        std::fs::write(files.join("0000000002.warper"), &bytes).unwrap();
        // What a process leaves if it is killed while it saves.
        std::fs::write(files.join("0000000003.warper#1"), &good[..100]).unwrap();
        std::fs::write(files.join("0000000001.warper"), &good).unwrap();
        assert!(is_warm(folder(copy.path())).await);
    }
}

#[tokio::test]
async fn a_stray_file_among_the_snapshots_is_left_alone() {
    for name in [
        "7.warper",
        "+000000007.warper",
        "18446744073709551615.warper",
    ] {
        let dir = tempfile::tempdir().unwrap();
        let stray = dir.path().join("snapshots").join(name);
        std::fs::create_dir(stray.parent().unwrap()).unwrap();
        std::fs::write(&stray, "not a snapshot").unwrap();
        learn_and_save(folder(dir.path())).await.unwrap();
        assert!(
            is_warm(folder(dir.path())).await && stray.exists(),
            "{name}"
        );
    }
}

#[tokio::test]
async fn a_newer_format_is_neither_used_nor_replaced() {
    let dir = tempfile::tempdir().unwrap();
    let mut bytes = b"WARPER\r\n\x04\0\0\0anything".to_vec();
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    store_one(dir.path(), &bytes);
    let error = learn_and_save(folder(dir.path())).await.unwrap_err();
    assert!(matches!(
        error,
        WarperError::State(StateError::NewerFormat { version: 4, .. })
    ));
    assert_eq!(
        snapshots(dir.path())
            .iter()
            .map(|file| std::fs::read(file).unwrap())
            .collect::<Vec<_>>(),
        [bytes]
    );
}

#[tokio::test]
async fn the_state_of_other_data_or_another_schema_is_not_used() {
    for (columns, keeps_the_old) in [
        (
            "value AS id, value AS item, value AS shop, value AS qty",
            false,
        ),
        ("value AS shop, value AS qty", true),
    ] {
        let dir = tempfile::tempdir().unwrap();
        learn_and_save(folder(dir.path())).await.unwrap();
        let warper = keeping(folder(dir.path()));
        let ctx = with_warper(&stock(), &warper);
        run(
            &ctx,
            &format!("CREATE TABLE sales AS SELECT {columns} FROM generate_series(1, 20)"),
        )
        .await;
        prepare(&warper, &ctx, FILTER).await;
        assert_eq!(estimate(&warper, &ctx, FILTER).await.unwrap().rows, 0.0);
        warper.save().await.unwrap();
        assert!(is_warm(folder(dir.path())).await || !keeps_the_old);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn writers_that_share_a_location_lose_nothing_and_prune() {
    let dir = tempfile::tempdir().unwrap();
    let session = async |warper: &Warper, writer: usize| {
        let ctx = with_warper(&stock(), warper);
        run(
            &ctx,
            &format!("CREATE TABLE t{writer} AS SELECT * FROM generate_series(1, 99)"),
        )
        .await;
        (ctx, move |round: usize| {
            format!("SELECT * FROM t{writer} WHERE value > {round}")
        })
    };
    let writers = (0..3).map(async |writer| {
        let warper = keeping(folder(dir.path()));
        let (ctx, query) = session(&warper, writer).await;
        for round in 0..3 {
            run(&ctx, &query(round)).await;
            warper.settle().await.unwrap();
            warper.save().await.unwrap();
        }
    });
    futures::future::join_all(writers).await;
    assert_eq!(snapshots(dir.path()).len(), 3);

    let reader = Warper::builder()
        .learning(false)
        .state(folder(dir.path()))
        .build();
    for writer in 0..3 {
        let (ctx, query) = session(&reader, writer).await;
        prepare(&reader, &ctx, &query(2)).await;
        assert_eq!(
            estimate(&reader, &ctx, &query(2)).await.unwrap().source,
            Source::Observed
        );
    }
}

#[tokio::test]
async fn a_running_reader_picks_up_what_a_writer_saves() {
    let dir = tempfile::tempdir().unwrap();
    let reader = Warper::builder().learning(false).state(folder(dir.path()));
    let reader = reader.build();
    let ctx = with_warper(&shop().await, &reader);
    prepare(&reader, &ctx, HAVING).await;
    let source = async || estimate(&reader, &ctx, HAVING).await.unwrap().source;
    assert_ne!(source().await, Source::Observed);
    learn_and_save(folder(dir.path())).await.unwrap();
    reader.settle().await.unwrap();
    assert_eq!(source().await, Source::Observed);
}

#[tokio::test]
async fn queries_answer_while_the_store_hangs_or_cannot_be_written() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(
        dir.path().join("snapshots"),
        "a file where the folder should be",
    )
    .unwrap();
    let never = ThrottleConfig {
        wait_list_with_delimiter_per_call: Duration::from_secs(3600),
        ..ThrottleConfig::default()
    };
    let hanging = StateStore::new(
        Arc::new(ThrottledStore::new(InMemory::new(), never)),
        "state".into(),
    );
    for (store, cause) in [(hanging, "no answer"), (folder(dir.path()), "cannot")] {
        let (ctx, warper) = started(store).await;
        assert_eq!(
            text(&ctx, BAD_ORDER).await,
            text(&shop().await, BAD_ORDER).await
        );
        warper.settle().await.unwrap();
        let error = warper.save().await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn credentials_in_a_url_are_refused_and_not_repeated() {
    let error = StateStore::open("s3://key:hunter2@bucket/state", [])
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("credentials") && !error.contains("hunter2"),
        "{error}"
    );
}

#[cfg(unix)]
#[tokio::test]
async fn a_folder_that_exists_keeps_its_permissions() {
    use std::os::unix::fs::PermissionsExt;
    let dir = tempfile::tempdir().unwrap();
    let files = dir.path().join("snapshots");
    std::fs::create_dir(&files).unwrap();
    std::fs::set_permissions(&files, PermissionsExt::from_mode(0o775)).unwrap();
    learn_and_save(folder(dir.path())).await.unwrap();
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(
        (mode(&files), mode(&snapshots(dir.path())[0])),
        (0o775, 0o600)
    );
}

/// A store on a port of the test's own, with one more option.
fn s3_with(server: &TcpListener, key: &str, value: &str) -> Result<StateStore, StateError> {
    let endpoint = format!("http://{}", server.local_addr().unwrap());
    let options = [
        ("aws_endpoint", &*endpoint),
        ("aws_allow_http", "true"),
        ("aws_access_key_id", "test-key"),
        ("aws_secret_access_key", "test-secret"),
        (key, value),
    ];
    StateStore::open(
        "s3://bucket/state",
        options.map(|(k, v)| (k.into(), v.into())),
    )
}

#[test]
fn a_misspelt_option_is_refused_but_an_environment_variable_is_not() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let error = s3_with(&server, "aws_endpiont", "hunter2")
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("'aws_endpiont'") && !error.contains("hunter2"),
        "{error}"
    );
    s3_with(&server, "AWS_REGION", "eu-west-1").unwrap();
    s3_with(&server, "PATH", &std::env::var("PATH").unwrap()).unwrap();
}

#[tokio::test]
async fn the_timeout_option_is_how_long_a_silent_store_is_waited_for() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let warper = keeping(s3_with(&server, "timeout", "250ms").unwrap());
    let error = warper.forget("t").await.unwrap_err().to_string();
    assert!(error.contains("no answer in 0.25 s"), "{error}");
}

/// `.ci/run` starts a server on loopback, and names it here.
#[tokio::test]
#[ignore = "needs the server that .ci/with-s3 starts"]
async fn state_is_kept_on_s3() {
    let endpoint = std::env::var("WARPER_TEST_S3_ENDPOINT").expect("the server's address");
    let url = format!("s3://warper/{}", rand::random::<u64>());
    let open = |key: &str| {
        let options = [
            ("aws_endpoint", &*endpoint),
            ("aws_allow_http", "true"),
            ("aws_region", "us-east-1"),
            ("aws_access_key_id", key),
            ("aws_secret_access_key", "test-secret"),
        ];
        StateStore::open(
            &url,
            options.map(|(key, value)| (key.to_owned(), value.to_owned())),
        )
        .unwrap()
    };
    learn_and_save(open("test-key")).await.unwrap();
    assert!(is_warm(open("test-key")).await);

    assert!(keeping(open("test-key")).forget("sales").await.unwrap());
    assert!(!is_warm(open("test-key")).await);

    let error = learn_and_save(open("unknown-key")).await.unwrap_err();
    let error = format!("{error} {error:?} {:?}", open("unknown-key"));
    assert!(
        !error.contains("unknown-key") && !error.contains("test-secret"),
        "{error}"
    );
}
