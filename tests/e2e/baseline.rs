//! Baselines of an app's queries. The time limit is switched off, so nothing here depends on the
//! clock.

use std::fs;
use std::path::{Path, PathBuf};

use datafusion::prelude::{SessionContext, col, lit};
use datafusion_warper::Warper;
use tempfile::TempDir;
use warper_test::{Finding, Report, Suite, TestError, Verdict};
use warper_tpch::Tpch;

use crate::{shop, workload};

fn with_warper() -> SessionContext {
    workload::with_warper(&workload::stock(), &Warper::new())
}

fn suite(ctx: &SessionContext, file: &Path) -> Suite {
    let suite = Suite::new(ctx, file).runs(3);
    suite.limits("time=off".parse().unwrap())
}

async fn run(ctx: &SessionContext, script: &str) {
    for sql in script.split_terminator(';') {
        workload::run(ctx, sql).await;
    }
}

/// If a change to Warper is meant to alter these plans, run this with `WARPER_SAVE_BASELINE=1`,
/// and read the diff.
#[tokio::test]
async fn tpch_plans_do_no_more_work_than_their_baseline() {
    let folder = tempfile::tempdir().unwrap();
    Tpch::new(0.05).unwrap().write(folder.path()).unwrap();
    let ctx = workload::with_warper(&workload::stock_on(&folder).await, &Warper::new());
    let suite = suite(&ctx, "baselines/tpch.yaml".as_ref()).runs(7);
    suite.files(folder.path().join("queries")).assert().await;
}

/// One query's saved baseline.
struct Saved {
    ctx: SessionContext,
    sql: String,
    file: PathBuf,
    _folder: TempDir,
}

impl Saved {
    async fn new(ctx: SessionContext, set_up: &str, sql: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        run(&ctx, set_up).await;
        let saved = Self {
            ctx,
            sql: sql.into(),
            file: folder.path().join("new/baseline.yaml"),
            _folder: folder,
        };
        assert!(saved.suite().save().await.unwrap().passed());
        assert_eq!(saved.after("").await.verdict, Verdict::Passed);
        saved
    }

    fn suite(&self) -> Suite {
        suite(&self.ctx, &self.file).sql("q", &self.sql)
    }

    async fn after(&self, change: &str) -> Finding {
        run(&self.ctx, change).await;
        self.suite().check().await.unwrap().findings.remove(0)
    }

    async fn regresses_after(&self, change: &str, note: &str) -> Finding {
        let finding = self.after(change).await;
        assert_eq!(finding.verdict, Verdict::Regressed, "{finding:#?}");
        assert!(finding.notes.concat().contains(note), "{finding:#?}");
        finding
    }
}

const SHOP: &str = "
    CREATE TABLE items AS SELECT value AS id, value % 500 AS kind FROM range(1000);
    CREATE TABLE sales AS SELECT value AS sale, value % 1000 AS item FROM range(100000);";

const PAIRS: &str = "SELECT a.sale, b.sale FROM sales a JOIN sales b ON a.item = b.item
    JOIN items ON id = b.item WHERE kind = 7";

const SOLD: &str = "SELECT sale FROM sales JOIN items ON id = item WHERE kind = 7";

#[tokio::test]
async fn switching_warper_off_points_at_the_join_that_grew() {
    let saved = Saved::new(with_warper(), SHOP, PAIRS).await;
    let off = "SET warper.enabled = false; SET datafusion.optimizer.enable_dynamic_filter_pushdown = false";
    let note = "on item = item\", which gave 10000000 rows";
    let [then, now] = saved.regresses_after(off, note).await.plans.unwrap();
    assert!(
        then.contains("scan items | rows=1000 scanned=1000"),
        "{then}"
    );
    let mut marked = now.lines().filter(|line| line.ends_with("<-- grew"));
    assert!(marked.any(|line| line.contains("rows=10000000")), "{now}");
}

#[tokio::test]
async fn skew_under_the_same_plan_shows_warpers_estimate() {
    let saved = Saved::new(with_warper(), SHOP, SOLD).await;
    let skew = "INSERT INTO sales SELECT value, 7 FROM range(4000)";
    let finding = saved
        .regresses_after(skew, "4200 rows against an estimate of ")
        .await;
    let (_, estimate) = finding.notes[0].rsplit_once(' ').unwrap();
    assert!(
        (2100..8400).contains(&estimate.parse().unwrap()),
        "{finding:#?}"
    );
}

#[tokio::test]
async fn small_batches_are_more_work() {
    let saved = Saved::new(SessionContext::new(), SHOP, SOLD).await;
    let small = "SET datafusion.execution.batch_size = 64";
    saved.regresses_after(small, "batches: ").await;
}

#[tokio::test]
async fn a_condition_that_is_no_longer_a_key_compares_more_pairs() {
    let sql = "SELECT count(*) FROM items a JOIN items b ON a.id = b.id";
    let mut saved = Saved::new(SessionContext::new(), SHOP, sql).await;
    saved.sql = sql.replace("a.id = b.id", "a.id - b.id = 0");
    saved
        .regresses_after("", "pairs compared: 0 became 1000000")
        .await;
}

#[tokio::test]
async fn a_lost_file_pruning_scans_more_rows() {
    let data = tempfile::tempdir().unwrap();
    let set_up = format!(
        "COPY (SELECT value AS id, value % 10 AS day FROM range(20000)) TO '{0}/' STORED AS PARQUET PARTITIONED BY (day);
         CREATE EXTERNAL TABLE log STORED AS PARQUET LOCATION '{0}/' PARTITIONED BY (day)",
        data.path().display()
    );
    let sql = "SELECT sum(id) FROM log WHERE day = '3'";
    let mut saved = Saved::new(SessionContext::new(), &set_up, sql).await;
    saved.sql = sql.replace("day = '3'", "id % 10 = 3");
    let note = "rows scanned: 2000 became 20000, over the limit of 1.25 times; most of all in \"scan log\"";
    saved.regresses_after("", note).await;
}

#[tokio::test]
async fn a_new_spill_fails() {
    let sql = "SELECT count(*) FROM sales a JOIN sales b ON a.sale * 99 = b.sale * 99";
    let mut saved = Saved::new(with_warper(), SHOP, sql).await;
    saved.ctx = shop::limited(&saved.ctx, 1 << 20);
    saved
        .regresses_after("", "bytes spilled: 0.0 B became")
        .await;
}

#[tokio::test]
async fn another_plan_that_is_no_worse_is_only_reported() {
    let ctx = with_warper();
    run(&ctx, "SET warper.enabled = false").await;
    let saved = Saved::new(ctx, SHOP, PAIRS).await;
    let finding = saved.after("SET warper.enabled = true").await;
    assert_eq!(finding.verdict, Verdict::Changed, "{finding:#?}");
    assert!(finding.plans.is_some());
}

#[tokio::test]
async fn a_querys_own_limit_holds_for_it_alone() {
    let (ctx, folder) = (SessionContext::new(), tempfile::tempdir().unwrap());
    run(&ctx, SHOP).await;
    let suite = async || {
        let frame = ctx.table("sales").await.unwrap();
        let frame = frame.filter(col("item").eq(lit(3))).unwrap();
        suite(&ctx, &folder.path().join("b.yaml"))
            .sql("usual", "SELECT * FROM sales")
            .sql("strict", "-- limits: scanned=1.05\nSELECT * FROM sales")
            .dataframe("usual frame", frame.clone())
            .dataframe_within("strict frame", frame, "rows=1".parse().unwrap())
    };
    suite().await.save().await.unwrap();
    run(&ctx, "INSERT INTO sales SELECT value, 0 FROM range(10000)").await;
    let report = suite().await.check().await.unwrap();
    assert_eq!(
        verdicts(&report),
        "usual passed, strict regressed, usual frame passed, strict frame regressed"
    );
}

fn verdicts(report: &Report) -> String {
    let findings = report.findings.iter();
    Vec::from_iter(findings.map(|own| format!("{} {}", own.name, own.verdict))).join(", ")
}

#[tokio::test]
async fn new_missing_and_failing_queries_are_named_and_only_the_last_fail() {
    let saved = Saved::new(SessionContext::new(), SHOP, SOLD).await;
    let with = |name| saved.suite().sql(name, "SELECT 1");
    with("old").save().await.unwrap();
    let report = with("young").check().await.unwrap();
    assert_eq!(verdicts(&report), "q passed, young new, old missing");
    assert!(report.passed());
    let others = suite(&saved.ctx, &saved.file).sql("young", "SELECT 1");
    assert!(matches!(
        others.check().await,
        Err(TestError::OtherQueries(_))
    ));

    run(&saved.ctx, "DROP TABLE items").await;
    let report = with("old").check().await.unwrap();
    assert_eq!(verdicts(&report), "q failed, old passed");
    assert!(
        !report.passed() && report.to_string().contains("items"),
        "{report}"
    );
}

#[tokio::test]
async fn a_save_keeps_what_has_not_changed_and_loses_no_file() {
    let saved = Saved::new(SessionContext::new(), SHOP, SOLD).await;
    let text = || fs::read_to_string(&saved.file).unwrap();
    let without_clock = |text: &str| {
        let lines = text.lines().filter(|line| !line.contains("_ms: "));
        Vec::from_iter(lines.map(str::to_owned))
    };
    let first = text();
    // Rewrite the file as an editor on Windows would save it.
    fs::write(
        &saved.file,
        format!("\u{feff}{}", first.replace('\n', " \r\n")),
    )
    .unwrap();
    assert_eq!(saved.after("").await.verdict, Verdict::Passed);
    saved.suite().save().await.unwrap();
    assert_eq!(without_clock(&text()), without_clock(&first));

    let before = text();
    let failing = saved.suite().sql("bad", "SELECT 1 / (id - id) FROM items");
    assert_eq!(verdicts(&failing.save().await.unwrap()), "bad failed");
    assert_eq!(text(), before);

    fs::write(&saved.file, "my notes").unwrap();
    assert!(matches!(
        saved.suite().save().await,
        Err(TestError::NotBaseline(_))
    ));
    assert_eq!(text(), "my notes");
}

#[tokio::test]
async fn a_mistake_in_a_suite_is_named_before_anything_runs() {
    let new = || Suite::new(&SessionContext::new(), "absent.yaml");
    for (suite, why) in [
        (new(), "has no query"),
        (new().sql("a", "SELECT 1"), "no baseline at absent.yaml"),
        (new().sql("a", "SELECT 1").sql("a", "SELECT 2"), "named `a`"),
        (new().sql("a\nb", "SELECT 1"), "needs a name"),
        (new().sql("a", "DROP TABLE t"), "`a`: it is not one query"),
        (new().sql("a", "-- limits: fast\nSELECT 1"), "limit `fast`"),
        (new().files("absent.sql"), "cannot read absent.sql"),
    ] {
        let error = suite.check().await.unwrap_err().to_string();
        assert!(error.contains(why), "{error}");
    }
}
