//! Generated Delta tables that change between queries, read through deltalake's own provider.

use datafusion::prelude::SessionContext;
use datafusion_warper::{Source, Warper};
use deltalake_core::DeltaTable;
use tempfile::TempDir;
use url::Url;
use warper_examples::lake::Lake;

use crate::support::{config, estimate, example, optimized, run, text};

/// Joins `sales` with itself before the filter that makes it small.
const BAD_ORDER: &str = "SELECT sum(a.price * b.price) FROM sales a JOIN sales b ON a.item = b.item \
    JOIN items ON id = b.item WHERE name = 'item 4'";

/// Another process's view of the tables.
struct Writer(TempDir);

impl Writer {
    async fn new() -> Self {
        let writer = Self(tempfile::tempdir().unwrap());
        let items = "value AS id, value % 10 AS kind, 'item ' || value AS name";
        writer.append("items", items, 500).await;
        for _ in 0..2 {
            writer
                .append(
                    "sales",
                    "value % 500 AS item, value * 7 % 997 AS price",
                    3_000,
                )
                .await;
        }
        writer
    }

    async fn table(&self, name: &str) -> DeltaTable {
        let path = self.0.path().join(name);
        std::fs::create_dir_all(&path).unwrap();
        DeltaTable::try_from_url(Url::from_directory_path(path).unwrap())
            .await
            .unwrap()
    }

    async fn append(&self, name: &str, columns: &str, rows: usize) {
        let (batches, _) = run(
            &SessionContext::new(),
            &format!("SELECT {columns} FROM range({rows})"),
        )
        .await;
        self.table(name).await.write(batches).await.unwrap();
    }

    async fn compact(&self) {
        let (_, metrics) = self.table("sales").await.optimize().await.unwrap();
        assert!(metrics.num_files_removed >= 2 && metrics.num_files_added == 1);
    }
}

struct App {
    ctx: SessionContext,
    warper: Warper,
    queries: u64,
}

fn join(at: u64) -> String {
    let (price, kind) = (50 + at * 373 % 900, 2 + at % 8);
    format!(
        "SELECT price FROM sales JOIN items ON item = id WHERE price < {price} AND kind < {kind}"
    )
}

impl App {
    /// Runs joins with new literals, and gives the mean q-error of their estimates.
    async fn serve(&mut self, queries: u64) -> f64 {
        let mut errors = 0.0;
        for sql in (self.queries..self.queries + queries).map(join) {
            let expected = estimate(&self.warper, &self.ctx, &sql).await;
            let rows: usize = run(&self.ctx, &sql)
                .await
                .0
                .iter()
                .map(|b| b.num_rows())
                .sum();
            errors += (expected.map_or(1.0, |e| e.rows) / rows as f64).ln().abs();
        }
        self.queries += queries;
        self.warper.settle().await.unwrap();
        (errors / queries as f64).exp()
    }

    /// The q-error once the estimates have had `queries` to learn from.
    async fn recovered(&mut self, queries: u64) -> f64 {
        let first = self.serve(1).await;
        self.serve(queries).await;
        let error = self.serve(8).await;
        println!("q-error {first:.2} at first, and {error:.2} after {queries} queries");
        error
    }

    async fn assert_reorders(&self) {
        run(&self.ctx, "SET warper.enabled = false").await;
        let expected = text(&self.ctx, BAD_ORDER).await;
        run(&self.ctx, "SET warper.enabled = true").await;
        assert_eq!(text(&self.ctx, BAD_ORDER).await, expected);
        self.warper.settle().await.unwrap();
        let explained = text(&self.ctx, &format!("EXPLAIN {BAD_ORDER}")).await;
        assert!(explained.contains("order=[(("), "{explained}");
        assert_eq!(text(&self.ctx, BAD_ORDER).await, expected);
    }

    /// Everything observable about what Warper has learned.
    async fn knowledge(&self) -> (Vec<(f64, Source)>, String) {
        let plan = optimized(&self.ctx, &join(0)).await;
        self.warper
            .prepare(&self.ctx.state(), &[plan])
            .await
            .unwrap();
        self.warper.settle().await.unwrap();
        let mut estimates = Vec::new();
        for sql in [self.queries - 1, 1000, 1001].map(join) {
            let known = estimate(&self.warper, &self.ctx, &sql).await.unwrap();
            estimates.push((known.rows, known.source));
        }
        (
            estimates,
            text(&self.ctx, "SELECT count(*) FROM warper_drifts()").await,
        )
    }
}

async fn follow_commits(allow_scans: bool, queries_to_learn: u64) {
    let writer = Writer::new().await;
    let lake = Lake::open(writer.0.path()).await.unwrap();
    let warper = lake.warper(allow_scans).cpu_share(1.0).build();
    let ctx = lake.session(config(), warper.clone()).unwrap();
    // With `replan`, statements on such small tables are not planned, and so leave no counts.
    run(&ctx, "SET warper.replan = false").await;
    let mut app = App {
        ctx,
        warper,
        queries: 0,
    };
    assert!(app.recovered(queries_to_learn).await < 1.25);
    app.assert_reorders().await;

    // Sales of only the cheapest goods, which make most counts many times what they were.
    writer
        .append("sales", "value % 500 AS item, value % 47 AS price", 12_000)
        .await;
    assert!(app.recovered(queries_to_learn).await < 1.25);
    app.assert_reorders().await;

    let before = app.knowledge().await;
    assert_eq!(before.0[0].1, Source::Observed);
    writer.compact().await;
    assert_eq!(app.knowledge().await, before);
    app.assert_reorders().await;

    let sales = writer.table("sales").await;
    sales.delete().with_predicate("price < 40").await.unwrap();
    assert!(app.recovered(queries_to_learn).await < 1.25);
    app.assert_reorders().await;

    // A compaction that follows an append before any query counts as no more than that append.
    writer
        .append("sales", "value % 500 AS item, value AS price", 20)
        .await;
    writer.compact().await;
    app.serve(1).await;
    assert!(app.serve(8).await < 1.25);
    let drifts = text(
        &app.ctx,
        "SELECT * FROM warper_drifts() WHERE kind = 'data'",
    )
    .await;
    let is_slight = |cell: &str| cell.starts_with("0.") && cell.contains("% of the table changed");
    assert!(
        drifts.lines().count() == 3 && drifts.split('|').any(is_slight),
        "{drifts}"
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn sketches_follow_appends_deletes_and_compactions() {
    follow_commits(true, 1).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn feedback_follows_them_without_a_scan() {
    follow_commits(false, 40).await;
}

#[tokio::test]
async fn the_example_runs_a_file_and_names_a_folder_without_tables() {
    let (program, writer) = (env!("CARGO_BIN_EXE_delta"), Writer::new().await);
    let sql = "INSERT INTO sales VALUES (4, 1); SELECT count(*) FROM sales JOIN items ON item = id";
    let ran = example(program, &["--allow-scans", "--lake"], writer.0.path(), sql);
    assert!(
        String::from_utf8_lossy(&ran.stdout).contains("6001"),
        "{ran:?}"
    );

    let ran = example(program, &["--lake"], &writer.0.path().join("sales"), sql);
    let error = String::from_utf8_lossy(&ran.stderr);
    assert!(
        !ran.status.success() && error.contains("no folder with a _delta_log"),
        "{error}"
    );
}
