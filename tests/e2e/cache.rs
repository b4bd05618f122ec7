//! The cache of columns, as an app sees it. `differential` compares its results while files change.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant, SystemTime};

use datafusion::physical_plan::{ExecutionPlan, collect, displayable};
use datafusion::prelude::SessionContext;
use datafusion_warper::Warper;
use object_store::ObjectStore;
use object_store::aws::AmazonS3Builder;
use object_store::memory::InMemory;
use tempfile::TempDir;
use warper_test::Suite;

use crate::faults::store::{Call, Interrupted};
use crate::rows::rows_in_order;
use crate::shop::{prepare, text};
use crate::workload::{run, stock, with_warper};

type Plan = Arc<dyn ExecutionPlan>;

/// Four row groups, in pages of 1,000 rows. Only the last page of the first row group has prices
/// of 0.
const SALES: &str = "SELECT value AS id, value % 500 AS item, 'shop ' || (value % 7) AS shop, \
    CASE WHEN value / 1000 = 19 THEN 0 ELSE 1 + value * 7919 % 1000 END AS price FROM range(80000)";
const ITEMS: &str = "SELECT value AS id, 'item ' || value AS name FROM range(500)";
const LAYOUT: &str = "OPTIONS (max_row_group_size 20000, data_page_row_count_limit 1000, \
    write_batch_size 1000)";
const DASHBOARD: [&str; 3] = [
    "SELECT shop, sum(price) FROM sales GROUP BY shop ORDER BY shop",
    "SELECT count(*), max(id) FROM sales WHERE price < 40 AND shop LIKE '%3'",
    "SELECT sum(price) FROM sales JOIN items ON item = items.id WHERE name LIKE '%77'",
];
/// A file must be this old before the cache keeps its columns.
const SETTLED: Duration = Duration::from_millis(2100);

/// The sum of a metric over all nodes.
pub fn total(plan: &Plan, metric: &str) -> usize {
    let own = plan.metrics().and_then(|all| all.sum_by_name(metric));
    let below = plan
        .children()
        .into_iter()
        .map(|input| total(input, metric));
    own.map_or(0, |own| own.as_usize()) + below.sum::<usize>()
}

struct App {
    stock: SessionContext,
    ctx: SessionContext,
    warper: Warper,
    folder: TempDir,
}

impl App {
    fn without_tables(cache_bytes: usize) -> Self {
        let builder = Warper::builder().cpu_share(1.0).cache_bytes(cache_bytes);
        let (stock, warper) = (stock(), builder.build());
        Self {
            ctx: with_warper(&stock, &warper),
            stock,
            warper,
            folder: tempfile::tempdir().unwrap(),
        }
    }

    async fn new(cache_bytes: usize) -> Self {
        let app = Self::without_tables(cache_bytes);
        app.create(app.folder.path().to_str().unwrap(), SALES).await;
        for file in app.folder.path().read_dir().unwrap() {
            let file = File::open(file.unwrap().path()).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
        }
        app
    }

    async fn on(url: &str, store: Arc<dyn ObjectStore>, sales: &str) -> Self {
        let app = Self::without_tables(256 << 20);
        app.ctx.register_object_store(&url.parse().unwrap(), store);
        app.create(url, sales).await;
        tokio::time::sleep(SETTLED).await;
        app
    }

    async fn create(&self, folder: &str, sales: &str) {
        for (name, rows) in [("sales", sales), ("items", ITEMS)] {
            let file = format!("'{folder}/{name}.parquet'");
            run(
                &self.stock,
                &format!("COPY ({rows} ORDER BY id) TO {file} {LAYOUT}"),
            )
            .await;
            let create = format!("CREATE EXTERNAL TABLE {name} STORED AS PARQUET LOCATION {file}");
            run(&self.ctx, &create).await;
        }
    }

    /// Runs `sql`, checks that it gives stock DataFusion's rows in the same order, and gives the
    /// plan.
    async fn checked(&self, sql: &str) -> Plan {
        let (plan, rows) = ran(&self.ctx, sql).await;
        assert_eq!(rows, rows_in_order(&run(&self.stock, sql).await), "{sql}");
        plan
    }

    /// Runs `sql` three times, and gives the last plan.
    async fn warm(&self, sql: &str) -> Plan {
        self.checked(sql).await;
        self.checked(sql).await;
        self.checked(sql).await
    }

    async fn bytes(&self, table: &str) -> usize {
        let sum = "SELECT coalesce(sum(cache_bytes), 0) FROM warper_tables()";
        let sum = text(&self.ctx, &format!("{sum} WHERE name LIKE '{table}'")).await;
        sum.parse().unwrap()
    }
}

async fn ran(ctx: &SessionContext, sql: &str) -> (Plan, Vec<String>) {
    let query = warper_sql::sql(ctx, sql).await.unwrap();
    let plan = query.create_physical_plan().await.unwrap();
    let rows = collect(Arc::clone(&plan), ctx.task_ctx()).await;
    (
        plan,
        rows_in_order(&rows.unwrap_or_else(|error| panic!("{sql}: {error}"))),
    )
}

fn is_from_memory(plan: &Plan) -> bool {
    total(plan, "cache_hits") > 0 && total(plan, "bytes_scanned") == 0
}

fn fell_back(plan: &Plan) -> bool {
    (displayable(plan.as_ref()).indent(false).to_string()).contains("fell_back=[")
}

#[tokio::test]
async fn new_queries_gain_from_the_columns_of_earlier_ones_and_that_shows() {
    let app = App::new(64 << 20).await;
    app.warm(DASHBOARD[0]).await;
    let counts = "SELECT cache_bytes > 0, cache_hits, cache_misses FROM warper_tables()";
    assert_eq!(text(&app.ctx, counts).await, "true|8|16");

    let new = "SELECT avg(price) FROM sales WHERE shop = 'shop 3'";
    assert!(is_from_memory(&app.checked(new).await));
    let explained = text(&app.ctx, &format!("EXPLAIN ANALYZE {new}")).await;
    for shown in ["cache_hits=8", "cache_misses=0", "cache_hit_bytes="] {
        assert!(explained.contains(shown), "{explained}");
    }

    let mut scan = app.checked("SELECT sum(price) FROM sales").await;
    assert!(is_from_memory(&scan));
    while let Some(&input) = scan.children().first() {
        scan = Arc::clone(input);
    }
    let given = scan.metrics().unwrap().output_rows().unwrap().to_string();
    assert_eq!(given, text(&app.ctx, "SELECT count(*) FROM sales").await);
}

#[tokio::test]
async fn there_is_no_cache_without_a_size_or_in_a_session_that_declines_it() {
    let app = App::new(0).await;
    assert_eq!(total(&app.warm(DASHBOARD[0]).await, "cache_misses"), 0);
    for switch in ["cache", "enabled"] {
        let app = App::new(64 << 20).await;
        app.warm(DASHBOARD[0]).await;
        run(&app.ctx, &format!("SET warper.{switch} = false")).await;
        assert_eq!(total(&app.checked(DASHBOARD[0]).await, "cache_hits"), 0);
    }
}

#[tokio::test]
async fn only_the_columns_and_row_groups_that_a_query_uses_are_kept() {
    let app = App::new(64 << 20).await;
    let plan = app
        .warm("SELECT sum(price) FROM sales WHERE id BETWEEN 21000 AND 22000")
        .await;
    assert_eq!(
        (total(&plan, "cache_hits"), total(&plan, "cache_misses")),
        (2, 0)
    );
    // Two columns of 20,000 rows, at two bytes each.
    assert!((80_000..90_000).contains(&app.bytes("sales").await));
}

#[tokio::test]
async fn orders_limits_and_filters_in_the_reader_still_hold() {
    for settings in ["pushdown_filters", "enable_exact_reverse_scan", "pruning"] {
        let app = App::new(64 << 20).await;
        for ctx in [&app.stock, &app.ctx] {
            run(
                ctx,
                &format!("SET datafusion.execution.parquet.{settings} = true"),
            )
            .await;
        }
        let file = app.folder.path().join("sales.parquet");
        let sorted = "CREATE EXTERNAL TABLE sorted STORED AS PARQUET WITH ORDER (id)";
        run(&app.ctx, &format!("{sorted} LOCATION '{}'", file.display())).await;
        // The second and fourth row groups come from memory, and at first the others do not.
        app.warm("SELECT max(shop), sum(price) FROM sales WHERE id IN (30000, 70000)")
            .await;
        for sql in [
            "SELECT id, shop FROM sorted WHERE price < 9 ORDER BY id",
            "SELECT id, shop FROM sorted WHERE price < 9 ORDER BY id DESC",
            "SELECT id, shop FROM sorted WHERE price < 9 ORDER BY id DESC LIMIT 300",
            "SELECT id, price FROM sales WHERE shop = 'shop 1' ORDER BY id DESC LIMIT 3",
            "SELECT count(DISTINCT id) FROM (SELECT id FROM sales WHERE price < 9 LIMIT 1200)",
        ] {
            app.warm(sql).await;
        }
        let top = app
            .checked("SELECT id, price FROM sales ORDER BY id DESC LIMIT 3")
            .await;
        assert!(
            total(&top, "cache_hits") < 8,
            "{settings}: a top-k prunes row groups"
        );
    }
}

#[tokio::test]
async fn a_row_that_stock_skips_by_its_page_fails_no_query() {
    let app = App::new(64 << 20).await;
    app.warm("SELECT sum(id + item + price) FROM sales").await;
    for sql in [
        "SELECT count(*) FROM sales WHERE id < 17000 AND 1000 / price > 2",
        "SELECT count(*) FROM sales WHERE 1000 / price > 2 AND id < 17000",
        "SELECT sum(1000 / price) FROM sales WHERE id < 17000",
    ] {
        assert!(is_from_memory(&app.checked(sql).await), "{sql}");
    }
    // Only the join's dynamic filter skips the page with the zeros, so the query must fall back to
    // DataFusion's own plan and reader.
    run(&app.ctx, "SET warper.key_filters = false").await;
    run(&app.ctx, "SET warper.early_grouping = false").await;
    let sums = "SELECT id, sum(1000 / price) AS own FROM sales GROUP BY id";
    let join = format!("SELECT sum(own) FROM items JOIN ({sums}) s ON s.id = items.id");
    assert!(fell_back(&app.warm(&join).await));
}

#[tokio::test]
async fn a_query_that_fails_on_stock_fails_with_its_error() {
    let app = App::new(64 << 20).await;
    app.warm("SELECT sum(id + price) FROM sales").await;
    let sql = "SELECT max(id) FROM sales WHERE 1000 / price > 2";
    let failed = warper_sql::sql(&app.ctx, sql)
        .await
        .unwrap()
        .collect()
        .await;
    assert!(failed.unwrap_err().to_string().contains("Divide by zero"));
}

#[tokio::test]
async fn forgetting_or_dropping_a_table_empties_only_its_entries() {
    for is_dropped in [false, true] {
        let app = App::new(64 << 20).await;
        assert!(is_from_memory(&app.warm(DASHBOARD[2]).await));
        let items = app.bytes("items").await;
        if is_dropped {
            run(&app.ctx, "DROP TABLE sales").await;
            let file = app.folder.path().join("sales.parquet");
            let create = "CREATE EXTERNAL TABLE sales STORED AS PARQUET LOCATION";
            run(&app.ctx, &format!("{create} '{}'", file.display())).await;
        } else {
            app.warper.forget("sales").await.unwrap();
        }
        let plan = app.checked("SELECT sum(price) FROM sales").await;
        assert_eq!(
            (total(&plan, "cache_hits"), app.bytes("%").await),
            (0, items)
        );
        assert!(items > 0);
    }
}

#[tokio::test]
async fn sketches_and_baselines_fill_nothing_and_baselines_use_nothing() {
    let app = App::new(64 << 20).await;
    for sql in DASHBOARD {
        prepare(&app.warper, &app.ctx, sql).await;
    }
    let suite = || {
        let suite = Suite::new(&app.ctx, app.folder.path().join("baseline.yaml"));
        suite
            .limits("time=off".parse().unwrap())
            .runs(3)
            .sql("q", DASHBOARD[2])
    };
    assert!(suite().save().await.unwrap().passed());
    assert_eq!(app.bytes("%").await, 0);

    app.warm(DASHBOARD[2]).await;
    let hits = "SELECT sum(cache_hits) FROM warper_tables()";
    let before = text(&app.ctx, hits).await;
    assert!(suite().check().await.unwrap().passed());
    assert_eq!(text(&app.ctx, hits).await, before);
}

#[tokio::test(flavor = "multi_thread")]
async fn sixteen_clients_stay_within_a_small_cache() {
    const SIZE: usize = 200_000;
    let app = Arc::new(App::new(SIZE).await);
    let clients = (0..16).map(|client| {
        let app = Arc::clone(&app);
        tokio::spawn(async move {
            let mut hits = 0;
            for sql in DASHBOARD.iter().cycle().skip(client).take(6) {
                hits += total(&app.checked(sql).await, "cache_hits");
                assert!(app.bytes("sales").await <= SIZE);
            }
            hits
        })
    });
    let hits = futures::future::try_join_all(clients).await.unwrap();
    assert!(hits.iter().sum::<usize>() > 0);
}

#[tokio::test]
async fn a_repeated_dashboard_asks_its_store_only_for_versions() {
    let reads = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&reads);
    let store = Interrupted {
        name: "remote",
        files: InMemory::new(),
        before: move |call| {
            counted.fetch_add(usize::from(call == Call::Read), SeqCst);
            Ok(())
        },
    };
    let app = App::on("remote://bucket", Arc::new(store), SALES).await;
    for sql in DASHBOARD {
        app.warm(sql).await;
    }
    assert!(reads.swap(0, SeqCst) > 0);
    for sql in DASHBOARD {
        ran(&app.ctx, sql).await;
    }
    assert_eq!(reads.load(SeqCst), 0);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs an S3 server"]
async fn a_repeated_dashboard_fetches_no_data_on_s3() {
    let store = AmazonS3Builder::new()
        .with_endpoint(std::env::var("WARPER_TEST_S3_ENDPOINT").expect("the server's address"))
        .with_allow_http(true)
        .with_region("us-east-1")
        .with_bucket_name("warper")
        .with_access_key_id("test-key")
        .with_secret_access_key("test-secret");
    let store = Arc::new(store.build().unwrap());
    let url = format!("s3://warper/{}", rand::random::<u64>());
    let app = App::on(&url, store, &SALES.replace("80000", "1000000")).await;
    for sql in DASHBOARD {
        assert!(is_from_memory(&app.warm(sql).await), "{sql}");
    }
    for uses_cache in [true, false] {
        run(&app.ctx, &format!("SET warper.cache = {uses_cache}")).await;
        let (started, mut bytes) = (Instant::now(), 0);
        for sql in DASHBOARD.repeat(5) {
            bytes += total(&ran(&app.ctx, sql).await.0, "bytes_scanned");
        }
        let time = started.elapsed() / 5;
        println!(
            "warper.cache = {uses_cache}: {time:.1?} and {} bytes a run",
            bytes / 5
        );
        assert_eq!(bytes == 0, uses_cache);
    }
}
