//! Warper on three worker processes.

mod differential;
mod failures;
mod learning;
mod operators;
mod secret;
mod workloads;

use std::process::Command;

use datafusion::prelude::SessionContext;
use datafusion_warper::Warper;
use tempfile::TempDir;
use warper_distributed::ClusterOptions;
use warper_examples::coordinator::{coordinator, register_parquet_files};
use warper_examples::workers::WorkerProcess;

use crate::support::{config, example, run};

const PROGRAM: &str = env!("CARGO_BIN_EXE_cluster");

struct Workers {
    processes: [WorkerProcess; 3],
    memory: Option<usize>,
}

impl Workers {
    fn start(memory: Option<usize>) -> Self {
        let processes =
            [(); 3].map(|()| WorkerProcess::start(Command::new(PROGRAM), memory).unwrap());
        Self { processes, memory }
    }

    fn session(&self, local: &SessionContext, warper: Option<&Warper>) -> SessionContext {
        let mut options = ClusterOptions::default();
        options.worker_memory_bytes = self.memory.unwrap_or(0);
        // Only the tests of lost workers depend on time.
        options.worker_timeout_ms = 0;
        let mut state = local.state();
        state.config_mut().options_mut().extensions.insert(options);
        let urls = self.processes.iter().map(|process| process.url.clone());
        coordinator(&state.into(), urls.collect(), warper).unwrap()
    }
}

fn eager() -> Warper {
    Warper::builder().cpu_share(1.0).build()
}

/// A Warper that reads no table, and so can learn only from what the workers count.
fn blind() -> Warper {
    Warper::builder().cpu_share(1.0).sketches(false).build()
}

/// One stock process on generated Parquet files.
async fn shop() -> (SessionContext, TempDir) {
    let (ctx, folder) = (
        SessionContext::new_with_config(config().with_repartition_file_min_size(0)),
        tempfile::tempdir().unwrap(),
    );
    for (name, columns, rows) in [
        (
            "sales",
            "value % 500 AS item, value * 7919 % 1000 AS price",
            40_000,
        ),
        ("items", "value % 10 AS kind, 'item ' || value AS name", 500),
        (
            "points",
            "arrow_cast([value % 23, value % 29], 'FixedSizeList(2, Float32)') AS v",
            600,
        ),
    ] {
        let path = folder.path().join(format!("{name}.parquet"));
        let select = format!("SELECT value AS id, {columns} FROM range({rows})");
        let groups = format!("'format.max_row_group_size' {}", rows / 12);
        run(
            &ctx,
            &format!("COPY ({select}) TO '{}' OPTIONS ({groups})", path.display()),
        )
        .await;
    }
    register_parquet_files(&ctx, folder.path()).await.unwrap();
    (ctx, folder)
}

#[tokio::test]
async fn the_example_runs_a_file_and_names_what_is_wrong_with_its_input() {
    let (_, folder) = shop().await;
    let sql =
        "SELECT count(*) FROM sales JOIN items ON item = items.id WHERE kind = 3; SELECT 6 * 7";
    let ran = example(PROGRAM, &["run", "--data"], folder.path(), sql);
    let [rows, notes] = [ran.stdout, ran.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(
        ran.status.success() && rows.contains("4000") && rows.contains("42"),
        "{rows}{notes}"
    );
    assert!(
        !notes.lines().next().unwrap().contains(" 0 bytes"),
        "{notes}"
    );

    let empty = tempfile::tempdir().unwrap();
    for (folder, sql, cause) in [
        (empty.path(), sql, "has no .parquet file"),
        (&empty.path().join("absent"), sql, "cannot read the folder"),
        (folder.path(), "SELECT * FROM absent", "absent' not found"),
    ] {
        let ran = example(PROGRAM, &["run", "--data"], folder, sql);
        let error = String::from_utf8(ran.stderr).unwrap();
        assert!(!ran.status.success() && error.contains(cause), "{error}");
    }
    assert_eq!(
        Workers::start(None).processes[0].url.host_str(),
        Some("127.0.0.1")
    );
}
