//! Faults of DataFusion do not show, whichever side and mode a join gets.

use std::time::Duration;

use datafusion::arrow::array::AsArray;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_warper::{Query, Warper};
use tempfile::TempDir;

use crate::own_plan::rows_given;
use crate::shop::{believing, limited, text};
use crate::workload::{optimized, run, with_warper};

/// Each table in Parquet, in row groups of 100 rows.
async fn files(config: SessionConfig, tables: &[(&str, &str)]) -> (SessionContext, TempDir) {
    let (ctx, folder) = (
        SessionContext::new_with_config(config),
        TempDir::new().unwrap(),
    );
    for (name, select) in tables {
        let file = folder
            .path()
            .join(format!("{name}.parquet"))
            .display()
            .to_string();
        run(
            &ctx,
            &format!("COPY ({select}) TO '{file}' OPTIONS ('format.max_row_group_size' 100)"),
        )
        .await;
        run(
            &ctx,
            &format!("CREATE EXTERNAL TABLE {name} STORED AS PARQUET LOCATION '{file}'"),
        )
        .await;
    }
    (ctx, folder)
}

/// Sessions that each estimate one of `tables` as tiny, with and without a finite pool.
fn every_way(stock: &SessionContext, tables: &[&'static str]) -> Vec<SessionContext> {
    let each = tables.iter().flat_map(|&tiny| {
        let rows = move |query: &Query| match &query.relations[..] {
            [only] if only.table.as_str() == tiny => Some(5.0),
            _ => Some(1e7),
        };
        [stock.clone(), limited(stock, 64 << 20)].map(|pool| with_warper(&pool, &believing(rows)))
    });
    each.collect()
}

#[tokio::test]
async fn a_join_of_sorted_inputs_is_sorted_again_when_probe_rows_tie() {
    for (partitions, hashes) in [(1, true), (2, true), (2, false)] {
        let mut config = SessionConfig::new().with_target_partitions(partitions);
        config.options_mut().optimizer.prefer_hash_join = hashes;
        let tables = [
            ("ties", "SELECT value % 3 AS k FROM range(9)"),
            ("others", "SELECT value % 3 AS k, value AS v FROM range(6)"),
        ];
        let (stock, _folder) = files(config, &tables).await;
        for order in ["v", "k, v"] {
            let join = format!(
                "(SELECT k FROM ties WHERE k < 5 ORDER BY k LIMIT 99) a \
                JOIN (SELECT k, v FROM others WHERE v < 9 ORDER BY {order} LIMIT 99) b ON a.k = b.k"
            );
            for ctx in every_way(&stock, &["ties", "others"]) {
                let top = format!("SELECT v FROM {join} ORDER BY a.k, v LIMIT 3");
                assert_eq!(text(&ctx, &top).await, "0\n0\n0");
                let steps = format!("SELECT v - lag(v) OVER (ORDER BY a.k, v) AS step FROM {join}");
                assert_eq!(
                    text(
                        &ctx,
                        &format!("SELECT count(*) FROM ({steps}) WHERE step < 0")
                    )
                    .await,
                    "2"
                );
                let groups = format!("SELECT count(*) AS n FROM {join} GROUP BY a.k, v");
                assert_eq!(
                    text(&ctx, &format!("SELECT count(*), min(n) FROM ({groups})")).await,
                    "6|3"
                );
            }
        }
    }
}

#[tokio::test]
async fn nan_and_both_zeros_find_their_partners_in_any_row_group() {
    for (own, other) in [("'NaN'", "'NaN'"), ("'-0.0'", "'0.0'"), ("'0.0'", "'-0.0'")] {
        for pushdown in [false, true] {
            let table = |rows, special, from| {
                format!(
                    "SELECT CASE WHEN value = 1 THEN CAST({special} AS DOUBLE) ELSE value + {from} END AS f, value AS n FROM range({rows})"
                )
            };
            let (few, many) = (table(3, own, 9000.5), table(1000, other, 0.5));
            let mut config = SessionConfig::new().with_target_partitions(2);
            config.options_mut().execution.parquet.pushdown_filters = pushdown;
            let (stock, _folder) = files(config, &[("few", &few), ("many", &many)]).await;
            let sql = "SELECT count(*), sum(few.n + many.n) FROM few JOIN many USING (f) WHERE few.n > 0 AND many.n > 0";
            for ctx in every_way(&stock, &["few", "many"]) {
                assert_eq!(text(&ctx, sql).await, "1|2", "{own} with {other}");
            }
        }
    }
}

#[tokio::test]
async fn nan_beside_one_number_is_not_read_as_that_number() {
    let select = "SELECT CASE WHEN value = 1 THEN CAST('NaN' AS DOUBLE) ELSE 5 END f FROM range(3)";
    let (stock, _folder) = files(SessionConfig::new(), &[("t", select)]).await;
    let warper = Warper::new();
    let ctx = with_warper(&stock, &warper);
    assert_eq!(text(&ctx, "SELECT f FROM t").await, "5.0\n5.0\nNaN");
    assert_eq!(text(&ctx, "SELECT max(f) FROM t").await, "NaN");
    let fives = "SELECT f FROM t WHERE f = 5";
    assert_eq!(text(&ctx, fives).await, "5.0\n5.0");
    let plans = [optimized(&ctx, fives).await];
    assert_eq!(warper.count(&ctx.state(), &plans).await.unwrap(), [Some(2)]);
}

#[tokio::test]
async fn a_partitioned_join_with_empty_partitions_does_not_strand_the_join_below() {
    let tables = [
        ("one", "SELECT value AS k FROM range(2)"),
        ("small", "SELECT value AS k FROM range(50)"),
        ("big", "SELECT value % 500 AS k FROM range(2000)"),
    ];
    let sql = "SELECT count(n), sum(n) FROM (SELECT * FROM one WHERE k > 0) one LEFT JOIN (SELECT g.* FROM small \
        JOIN (SELECT k, count(*) AS n FROM big GROUP BY k) g ON small.k = g.k WHERE small.k > 0) j ON one.k = j.k";
    for partitions in [4, 16] {
        let (stock, _folder) = files(
            SessionConfig::new().with_target_partitions(partitions),
            &tables,
        )
        .await;
        let rows = |query: &Query| match query.relations[0].table.as_str() {
            "small" => Some(5e3),
            "one" => Some(1e7),
            _ => Some(1e13),
        };
        for pool in [stock.clone(), limited(&stock, 1 << 40)] {
            let ctx = with_warper(&pool, &believing(rows));
            run(&ctx, "SET datafusion.optimizer.join_reordering = false").await;
            let plan = text(&ctx, &format!("EXPLAIN {sql}")).await;
            assert!(plan.contains("StartAllExec"), "{plan}");
            let answer = tokio::time::timeout(Duration::from_secs(120), text(&ctx, sql)).await;
            assert_eq!(answer.unwrap(), "1|4");
        }
    }
}

#[tokio::test]
async fn zeros_of_both_signs_match_before_another_key() {
    let config = SessionConfig::new().set_bool("datafusion.optimizer.prefer_hash_join", false);
    let signed =
        "SELECT CASE WHEN value < 5 THEN 0.0 ELSE -0.0 END AS f, value AS n FROM range(10)";
    let tables = [
        ("l", signed),
        ("r", "SELECT 0.0 AS f, value AS n FROM range(10)"),
    ];
    let (stock, _folder) = files(config.with_target_partitions(2), &tables).await;
    for ctx in every_way(&stock, &["l", "r"]) {
        let pairs = text(
            &ctx,
            "SELECT count(*) FROM l JOIN r ON l.f = r.f AND l.n = r.n",
        )
        .await;
        assert_eq!(pairs, text(&stock, "SELECT count(*) FROM l").await);
    }
}

/// The numbers up to 1,000, with a NaN of each sign in the fourth and the sixth row group.
const FLOATS_WITH_NAN: &str = "SELECT value AS id, CASE value WHEN 350 THEN CAST('NaN' AS DOUBLE) \
    WHEN 550 THEN -CAST('NaN' AS DOUBLE) ELSE value END AS f FROM range(1000)";

#[tokio::test]
async fn nan_in_parquet_is_found_as_it_is_in_memory() {
    for (pushdown, float) in [(false, "Float64"), (true, "Float64"), (true, "Float32")] {
        let mut config = SessionConfig::new().with_target_partitions(2);
        config.options_mut().execution.parquet.pushdown_filters = pushdown;
        let select = format!("SELECT id, arrow_cast(f, '{float}') AS f FROM ({FLOATS_WITH_NAN})");
        let (stock, _folder) = files(config, &[("stored", &select)]).await;
        run(&stock, &format!("CREATE TABLE held AS {select}")).await;
        let ctx = with_warper(&stock, &believing(|_| None));
        for sql in [
            "SELECT min(f), max(f) FROM #",
            "SELECT max(f) FROM # WHERE id > 5",
            "SELECT id FROM # WHERE f > 5000",
            "SELECT id FROM # WHERE f < -1 OR id = 7",
            "SELECT id FROM # WHERE f = CAST('NaN' AS DOUBLE)",
            "SELECT count(*) FROM # WHERE f BETWEEN 290 AND 620",
            "SELECT count(*) FROM # WHERE f BETWEEN 290 AND 620 AND id > 5",
            "SELECT count(*) FROM (SELECT id FROM # WHERE f BETWEEN 290 AND 620 LIMIT 330)",
            "SELECT id FROM # WHERE f BETWEEN 1 AND 3 OR f > 5000",
            "SELECT id FROM # WHERE f IN (1, 2, 3, 4, CAST('NaN' AS DOUBLE))",
            "SELECT count(*) FROM # WHERE f NOT IN (1, 2, 3, 4, 5)",
            "SELECT count(DISTINCT f), count(DISTINCT id) FROM # WHERE f > 5000",
            "SELECT id FROM # ORDER BY f DESC LIMIT 2",
            "SELECT id FROM # ORDER BY f LIMIT 2",
            "SELECT f, count(*) FROM # WHERE f >= 999 GROUP BY f",
            "SELECT a.id FROM # a JOIN held b ON a.id = b.id WHERE a.f > 998",
        ] {
            let expected = text(&stock, &sql.replace('#', "held")).await;
            let stored = text(&ctx, &sql.replace('#', "stored")).await;
            assert_eq!(stored, expected, "{sql}, {float}, pushdown: {pushdown}");
        }
    }
}

#[tokio::test]
async fn floats_are_still_pruned_where_a_file_counts_no_nan() {
    let clean = "SELECT CAST(value AS DOUBLE) AS f FROM range(1000)";
    let tables = [("clean", clean), ("some", FLOATS_WITH_NAN)];
    let (stock, _folder) = files(SessionConfig::new().with_target_partitions(1), &tables).await;
    let ctx = with_warper(&stock, &believing(|_| None));
    for (table, rows) in [("clean", 100), ("some", 300)] {
        let sql = format!("SELECT f FROM {table} WHERE f > 950");
        assert_eq!(
            rows_given(&ctx, &sql, "DataSourceExec").await,
            rows,
            "{table}"
        );
    }
    let plan = text(&ctx, "EXPLAIN SELECT max(f) FROM clean").await;
    assert!(!plan.contains("DataSourceExec"), "{plan}");
}

#[tokio::test]
async fn a_filter_that_no_nan_passes_prunes_by_any_bounds() {
    let config = SessionConfig::new().with_target_partitions(1);
    let (stock, _folder) = files(config, &[("t", FLOATS_WITH_NAN)]).await;
    let ctx = with_warper(&stock, &believing(|_| None));
    for test in [
        "f = 950",
        "f BETWEEN 950 AND 960",
        "f = 950 OR f > 960 AND f < 970",
        "f IN (950, 951, 952, 953, 954)",
    ] {
        let sql = format!("SELECT f FROM t WHERE {test}");
        assert_eq!(
            rows_given(&ctx, &sql, "DataSourceExec").await,
            100,
            "{test}"
        );
    }
}

#[tokio::test]
async fn a_grouping_keeps_only_its_first_groups_if_nothing_reads_the_others() {
    let keys = "SELECT value % 40 AS k, value AS v FROM range(400)";
    let (stock, _folder) = files(SessionConfig::new(), &[("t", keys)]).await;
    let ctx = with_warper(&stock, &believing(|_| None));
    for (sql, expected) in [
        (
            "SELECT k, sum(k) OVER () FROM t GROUP BY k ORDER BY k LIMIT 1",
            "0|780",
        ),
        (
            "SELECT max(v) AS m, count(*) OVER () FROM t GROUP BY k ORDER BY m DESC LIMIT 1",
            "399|40",
        ),
        (
            "SELECT a.k, count(*) OVER () FROM t a JOIN t b USING (v) GROUP BY 1 ORDER BY 1 LIMIT 1",
            "0|40",
        ),
        (
            "SELECT (k - 7) * (k - 7) AS k FROM (SELECT DISTINCT k FROM t) ORDER BY 1 LIMIT 1",
            "0",
        ),
    ] {
        assert_eq!(text(&ctx, sql).await, expected, "{sql}");
    }
    for select in ["k AS first", "min(v) AS first"] {
        let sql =
            format!("EXPLAIN SELECT {select} FROM t GROUP BY k ORDER BY first NULLS LAST LIMIT 3");
        let limits = |plan: String| plan.matches("lim=[3]").count();
        assert_eq!(limits(text(&stock, &sql).await), 2, "{sql}");
        assert_eq!(limits(text(&ctx, &sql).await), 2, "{sql}");
    }
}

#[tokio::test]
async fn a_null_within_a_key_loses_no_other_key() {
    for key in ["[nullif(value, 2)]", "struct(nullif(value, 2))"] {
        let stock = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(2));
        for (name, rows) in [("few", 3), ("many", 500)] {
            let select = format!("SELECT value AS id, {key} AS k FROM range({rows})");
            run(&stock, &format!("CREATE TABLE {name} AS {select}")).await;
        }
        // The sort below the join tests each row by the dynamic filter.
        let sql = "SELECT array_agg(many.id ORDER BY many.id) FROM few JOIN many USING (k)";
        for ctx in every_way(&stock, &["few", "many"]) {
            assert_eq!(text(&ctx, sql).await, "[0, 1, 2]", "{key}");
        }
    }
}

#[tokio::test]
async fn a_chain_of_joins_does_not_multiply_the_buffers_of_its_strings() {
    let config = SessionConfig::new().with_target_partitions(1);
    let stock = SessionContext::new_with_config(config.with_batch_size(100));
    let name = "arrow_cast(CASE value % 3 WHEN 0 THEN 'short' WHEN 1 THEN repeat('long ' || value, 99) END, 'Utf8View')";
    for table in [
        format!("names AS SELECT value AS id, {name} AS name FROM range(1000)"),
        "ids AS SELECT value AS id FROM range(1000)".into(),
    ] {
        run(&stock, &format!("CREATE TABLE {table}")).await;
    }
    run(&stock, "SET datafusion.optimizer.join_reordering = false").await;
    let ctx = with_warper(&stock, &believing(|_| None));
    let sql = "SELECT n.id, name FROM names n JOIN ids a ON n.id = a.id JOIN ids b ON a.id = b.id \
        JOIN ids c ON b.id = c.id JOIN ids d ON c.id = d.id";
    let longest_list = async |ctx| {
        let batches = run(ctx, sql).await;
        let lists = batches.iter().map(|batch| batch.column(1).as_string_view());
        lists.map(|names| names.data_buffers().len()).max().unwrap()
    };
    assert!(longest_list(&stock).await >= 10_000);
    assert!(longest_list(&ctx).await <= 200);
    assert_eq!(text(&ctx, sql).await, text(&stock, sql).await);
}

#[tokio::test]
async fn the_limit_of_a_top_k_stays_above_a_window_over_all_rows() {
    let mut config = SessionConfig::new().with_target_partitions(2);
    config.options_mut().optimizer.repartition_file_min_size = 1;
    let sorted = "SELECT value AS id FROM range(1000) ORDER BY id";
    let (stock, _folder) = files(config, &[("t", sorted)]).await;
    let ctx = with_warper(&stock, &believing(|_| None));
    for order in ["id", "[id]"] {
        let counted = format!("SELECT id, count(*) OVER () FROM t ORDER BY {order} LIMIT 2");
        assert_eq!(text(&ctx, &counted).await, "0|1000\n1|1000");
        let skipped =
            format!("SELECT id FROM (SELECT id FROM t OFFSET 5) ORDER BY {order} LIMIT 2");
        assert_eq!(text(&ctx, &skipped).await.lines().count(), 2);
    }
}
