//! Tables that Warper may not read, in a catalog that makes a new provider for each query.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::catalog::{SchemaProvider, TableProvider};
use datafusion::common::Result;
use datafusion::datasource::MemTable;
use datafusion::prelude::SessionContext;
use datafusion_warper::{Source, TableInfo, Warper, WarperBuilder};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::shop::{Metered, estimate, prepare, text};
use crate::state::{folder, snapshots};
use crate::workload::{run, stock, with_warper};

/// A catalog in which each table is a list of files, one for each commit.
#[derive(Debug, Default)]
struct Lake {
    tables: Mutex<BTreeMap<String, Vec<Vec<RecordBatch>>>>,
    scans: Arc<AtomicUsize>,
}

#[async_trait]
impl SchemaProvider for Lake {
    fn table_names(&self) -> Vec<String> {
        self.tables.lock().unwrap().keys().cloned().collect()
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let files = self.tables.lock().unwrap().get(name).cloned();
        let rows = files.map(|files| MemTable::try_new(files[0][0].schema(), files).unwrap());
        Ok(rows.map(|rows| Arc::new(Metered(Arc::new(rows), Arc::clone(&self.scans))) as _))
    }

    fn table_exist(&self, name: &str) -> bool {
        self.tables.lock().unwrap().contains_key(name)
    }
}

impl Lake {
    async fn new() -> Arc<Self> {
        let lake = Arc::new(Self::default());
        let items = "value AS id, value % 10 AS kind, 'item ' || value AS name";
        lake.commit("items", items, 500).await;
        let sales = "value % 500 AS item, value % 1000 AS price";
        lake.commit("sales", sales, 10_000).await;
        lake
    }

    async fn commit(&self, table: &str, columns: &str, rows: usize) {
        let select = format!("SELECT {columns} FROM generate_series(0, {rows} - 1)");
        let file = run(&stock(), &select).await;
        let mut tables = self.tables.lock().unwrap();
        tables.entry(table.into()).or_default().push(file);
    }

    /// Commits many sales of only the cheapest goods, which multiplies most row counts.
    async fn commit_a_sale(&self) {
        let sales = "value % 500 AS item, value % 97 AS price";
        self.commit("sales", sales, 60_000).await;
    }

    fn info(&self, table: &str) -> Option<TableInfo> {
        let files = self.tables.lock().unwrap().get(table)?.clone();
        let rows = |file: &Vec<RecordBatch>| file.iter().map(|b| b.num_rows() as u64).sum::<u64>();
        let sizes: Vec<_> = (files.iter().enumerate())
            .map(|(commit, file)| (format!("{commit}.parquet"), 16 * rows(file)))
            .collect();
        let info = TableInfo::new(format!("lake://{table}"), files.len() as u64)
            .with_rows(files.iter().map(rows).sum())
            .with_files(move || sizes.clone());
        Some(info)
    }

    fn described(self: &Arc<Self>, finish: fn(TableInfo) -> TableInfo) -> WarperBuilder {
        let lake = Arc::clone(self);
        Warper::builder().table_info(move |name, _| lake.info(name.table()).map(finish))
    }

    fn app(self: &Arc<Self>, builder: WarperBuilder) -> (SessionContext, Warper) {
        let (stock, warper) = (stock(), builder.cpu_share(1.0).build());
        let catalog = stock.catalog("datafusion").unwrap();
        (catalog.register_schema("public", Arc::clone(self) as _)).unwrap();
        (with_warper(&stock, &warper), warper)
    }
}

/// Runs joins with new literals. Gives the mean q-error of their estimates, which is infinite if
/// one had none.
async fn serve((ctx, warper): &(SessionContext, Warper), seed: u64, queries: usize) -> f64 {
    let (mut random, mut errors) = (StdRng::seed_from_u64(seed), 0.0);
    for _ in 0..queries {
        let (price, kind) = (random.random_range(50..1000), random.random_range(2..10));
        let sql = format!(
            "SELECT price FROM sales JOIN items ON item = id WHERE price < {price} AND kind < {kind}"
        );
        let expected = estimate(warper, ctx, &sql).await;
        let rows: usize = run(ctx, &sql).await.iter().map(|b| b.num_rows()).sum();
        errors += (expected.map_or(0.0, |e| e.rows) / rows as f64).ln().abs();
    }
    warper.settle().await.unwrap();
    (errors / queries as f64).exp()
}

#[tokio::test]
async fn estimates_improve_and_recover_from_a_commit_without_a_scan() {
    for has_hook in [true, false] {
        let lake = Lake::new().await;
        let app = lake.app(match has_hook {
            true => lake.described(|info| info),
            false => Warper::builder(),
        });
        let mut errors = Vec::new();
        for round in 0..9 {
            if round == 4 {
                lake.commit_a_sale().await;
            }
            errors.push(serve(&app, round, if round == 0 { 5 } else { 30 }).await);
        }
        let [cold, _, _, learned, drifted, .., recovered] = errors[..] else {
            unreachable!()
        };
        assert!(cold > 2.0 && learned < 1.25, "{has_hook}: {errors:?}");
        assert!(
            drifted > learned && recovered < 1.25,
            "{has_hook}: {errors:?}"
        );
        assert_eq!(lake.scans.load(SeqCst), (5 + 8 * 30) * 2);
        let drifts = text(&app.0, "SELECT tables, kind FROM warper_drifts()").await;
        assert_eq!(drifts, if has_hook { "sales|data" } else { "" });
    }
}

#[tokio::test]
async fn a_sketch_passes_to_new_providers_only_by_the_apps_word() {
    let sql = "SELECT item FROM sales WHERE price < 100";
    let lake = Lake::new().await;
    let (ctx, warper) = lake.app(lake.described(TableInfo::allow_scans));
    prepare(&warper, &ctx, sql).await;
    let scans = lake.scans.load(SeqCst);
    prepare(&warper, &ctx, sql).await;
    let before = estimate(&warper, &ctx, sql).await.unwrap();
    assert_eq!((before.rows, before.source), (1000.0, Source::Sketch));
    assert_eq!(lake.scans.load(SeqCst), scans);

    lake.commit_a_sale().await;
    prepare(&warper, &ctx, sql).await;
    let after = estimate(&warper, &ctx, sql).await.unwrap();
    assert!((58_000.0..64_000.0).contains(&after.rows), "{after:?}");

    let (ctx, warper) = lake.app(Warper::builder());
    let first = ctx.table("sales").await.unwrap().into_unoptimized_plan();
    let datafusion::logical_expr::LogicalPlan::TableScan(scan) = &first else {
        unreachable!()
    };
    warper.allow_scans(&datafusion::datasource::source_as_provider(&scan.source).unwrap());
    let (state, plans) = (ctx.state(), [first]);
    warper.prepare(&state, &plans).await.unwrap();
    assert!(warper.estimate(&state, &plans[0]).unwrap().is_some());
    assert_eq!(estimate(&warper, &ctx, sql).await, None);
}

#[tokio::test]
async fn a_commit_that_changes_no_row_keeps_the_counts_whatever_its_files() {
    let (lake, commits) = (Lake::new().await, Arc::new(Mutex::new(vec![(0u64, 0)])));
    let told = Arc::clone(&commits);
    let app = lake.app(Warper::builder().table_info(move |name, _| {
        let commits = told.lock().unwrap().clone();
        let version = commits.last()?.0;
        let info = TableInfo::new(name.table(), version).with_rows(10_000);
        let info = info.with_files(move || vec![(format!("{version}.parquet"), 1000)]);
        Some(info.with_commits(move || commits.clone()))
    }));
    let sql = "SELECT item FROM sales WHERE price < 7";
    let forgotten = vec![(9, 0)];
    for (listed, is_kept) in [
        (vec![(0, 0), (1, 0)], true),
        (vec![(0, 0), (1, 0), (2, 5), (3, 0)], false),
        (vec![(2, 5), (3, 0), (4, 0), (5, 0)], true),
        (forgotten, false),
    ] {
        run(&app.0, sql).await;
        app.1.settle().await.unwrap();
        *commits.lock().unwrap() = listed.clone();
        run(&app.0, "SELECT item FROM sales").await;
        app.1.settle().await.unwrap();
        let source = estimate(&app.1, &app.0, sql).await.map(|rows| rows.source);
        assert_eq!(source == Some(Source::Observed), is_kept, "{listed:?}");
    }
}

#[tokio::test]
async fn feedback_is_saved_and_leaves_with_its_table() {
    let (lake, dir) = (Lake::new().await, tempfile::tempdir().unwrap());
    let start = || lake.app(lake.described(|info| info).state(folder(dir.path())));
    let is_stored = || {
        let files = snapshots(dir.path()).into_iter();
        let mut bytes = files.map(|file| std::fs::read(file).unwrap());
        bytes.any(|bytes| bytes.windows(6).any(|window| window == b"secret"))
    };
    let first = start();
    serve(&first, 0, 60).await;
    run(&first.0, "SELECT id FROM items WHERE name = 'secret'").await;
    first.1.settle().await.unwrap();
    first.1.save().await.unwrap();
    assert!(is_stored());
    drop(first);

    let (ctx, warper) = start();
    let sql = "SELECT price FROM sales JOIN items ON item = id WHERE price < 501 AND kind < 5";
    prepare(&warper, &ctx, sql).await;
    let source = async || estimate(&warper, &ctx, sql).await.map(|rows| rows.source);
    assert_eq!(source().await, Some(Source::Model));
    assert!(warper.forget("items").await.unwrap());
    assert!(!is_stored());
    assert_eq!(source().await, Some(Source::Guess));
}

/// Never regenerate the data file: it stands for what users stored with format 2.
#[tokio::test]
async fn a_state_of_format_2_opens_whole() {
    let (lake, dir) = (Lake::new().await, tempfile::tempdir().unwrap());
    let described = Arc::clone(&lake);
    let builder = Warper::builder().table_info(move |name, _| {
        let info = described.info(name.table())?;
        Some(if name.table() == "items" {
            info.allow_scans()
        } else {
            info
        })
    });
    let (ctx, warper) = lake.app(builder.state(folder(dir.path())));
    let join = "SELECT price FROM sales JOIN items ON item = id WHERE price < 500 AND kind < 5";
    std::fs::create_dir_all(dir.path().join("snapshots")).unwrap();
    let stored = include_bytes!("../data/format-2.warper");
    std::fs::write(dir.path().join("snapshots/0000000001.warper"), stored).unwrap();
    prepare(&warper, &ctx, join).await;

    for (sql, rows, source) in [
        (join, 2500.0, Source::Model),
        ("SELECT id FROM items WHERE id < 77", 77.0, Source::Sketch),
        (
            "SELECT item FROM sales WHERE price < 7",
            70.0,
            Source::Observed,
        ),
    ] {
        let known = estimate(&warper, &ctx, sql).await.unwrap();
        assert_eq!(known.source, source, "{sql}");
        assert!((known.rows / rows - 1.0).abs() < 0.1, "{sql}: {known:?}");
    }
    assert_eq!(lake.scans.load(SeqCst), 0);
}

#[tokio::test]
async fn a_hook_that_panics_fails_no_query() {
    let lake = Lake::new().await;
    let hooks = [
        Warper::builder().table_info(|_, _| panic!("no catalog")),
        lake.described(|info| info.with_files(|| panic!("no files"))),
    ];
    for builder in hooks {
        let (ctx, warper) = lake.app(builder);
        let sql = "SELECT count(*) FROM sales JOIN items ON item = id";
        assert_eq!(text(&ctx, sql).await, "10000");
        warper.settle().await.unwrap();
    }
}
