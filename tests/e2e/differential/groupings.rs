//! Queries for the rewrites that skip work: aggregates of joins, selective filters that make key
//! filters pay, and sub-plans that repeat.

use itertools::Itertools;
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::queries::Case;
use super::tables::TABLES;

pub fn case(large: bool, rng: &mut StdRng) -> Case {
    let sql = match rng.random_range(0..6) {
        0 => repeated(large, rng),
        _ => grouped(large, rng),
    };
    Case {
        plain_sql: sql.clone(),
        sql,
        is_ordered: false,
    }
}

pub fn pick<'a>(choices: &[&'a str], rng: &mut StdRng) -> &'a str {
    choices.choose(rng).unwrap()
}

/// One of `choices`, with an alias of `scope` for each `$`.
pub fn over(scope: &[String], choices: &[&str], rng: &mut StdRng) -> String {
    let (own, mut parts) = (scope.choose(rng).unwrap(), pick(choices, rng).split('$'));
    let first = parts.next().unwrap().to_owned();
    parts.fold(first, |text, part| match rng.random_bool(0.8) {
        true => text + own + part,
        false => text + scope.choose(rng).unwrap() + part,
    })
}

fn grouped(large: bool, rng: &mut StdRng) -> String {
    let (from, scope) = joins(large, rng);
    let keys = [
        "$.a",
        "$.b",
        "$.s",
        "$.d",
        "$.n",
        "$.n % 3",
        "$.n + $.id",
        "$.f",
        "$.n IS NULL",
    ];
    let keys = (0..rng.random_range(0..3)).map(|_| over(&scope, &keys, rng));
    let keys = keys.unique().join(", ");
    let aggregates = [
        "count(*)",
        "count($.a)",
        "count($.s) FILTER (WHERE $.n > 2)",
        "sum($.n)",
        "sum($.a)",
        "sum($.b)",
        "min($.n)",
        "max($.a)",
        "sum($.f)",
        "sum($.n * $.id)",
        "sum($.id * 4611686018427387904)",
        "sum(CAST($.n AS BIGINT UNSIGNED))",
        "sum(CAST($.id AS DECIMAL(9, 2)) / 4)",
        "sum(coalesce($.n, 1))",
        "sum(2)",
        "sum(60 / $.n)",
        "avg($.n)",
        "avg($.b)",
        "avg(CAST(3 - $.id AS DECIMAL(9, 2)))",
        "min($.s)",
        "max($.d)",
        "max($.id) FILTER (WHERE $.n < 4)",
        "count(DISTINCT $.b)",
        "sum(DISTINCT $.n)",
        "bool_or($.n > 9)",
    ];
    let count = rng.random_range(usize::from(keys.is_empty())..4);
    let aggregates = (0..count).map(|at| format!("{} AS m{at}", over(&scope, &aggregates, rng)));
    let outputs = aggregates
        .chain((!keys.is_empty()).then(|| keys.clone()))
        .join(", ");
    match pick(&["", "", "", "ROLLUP", "CUBE"], rng) {
        _ if keys.is_empty() => format!("SELECT {outputs} FROM {from}"),
        "" => format!("SELECT {outputs} FROM {from} GROUP BY {keys}"),
        sets => format!("SELECT {outputs} FROM {from} GROUP BY {sets} ({keys})"),
    }
}

fn joins(large: bool, rng: &mut StdRng) -> (String, Vec<String>) {
    let relation = |rng: &mut StdRng| {
        let [t, u] = [(); 2].map(|()| format!("t{}", rng.random_range(0..TABLES)));
        match rng.random_range(0..10) {
            0 => format!("(SELECT * FROM {t} UNION ALL SELECT * FROM {u} WHERE n < 3)"),
            1 => format!(
                "(SELECT min(id) AS id, a, b, s, f, d, count(*) AS n FROM {t} GROUP BY a, b, s, f, d)"
            ),
            2..5 => format!(
                "(SELECT * FROM {t} WHERE id % {} = 1)",
                pick(&["2", "5", "50"], rng)
            ),
            _ => t,
        }
    };
    let (mut from, mut scope) = (format!("{} r0", relation(rng)), vec!["r0".to_owned()]);
    for at in 1..rng.random_range(2..=if large { 3 } else { 5 }) {
        let (new, old) = (format!("r{at}"), scope.choose(rng).unwrap());
        let [left, right] = match pick(&["s", "d", "", "", "", "", ""], rng) {
            "" => [(); 2].map(|()| pick(&["id", "a", "b", if large { "id" } else { "n" }], rng)),
            same => [same; 2],
        };
        let also = pick(&["", "", "", "", " AND $.n <= #.n", " AND $.n = #.n"], rng);
        let also = over(&scope, &[also], rng).replace('#', &new);
        let kind = pick(&["", "", "", "", "", "LEFT", "LEFT SEMI", "LEFT ANTI"], rng);
        from += &format!(
            " {kind} JOIN {} {new} ON {old}.{left} = {new}.{right}{also}",
            relation(rng)
        );
        scope.extend((!kind.contains(' ')).then_some(new));
    }
    if rng.random_bool(0.5) {
        let filters = [
            "$.id < 9",
            "$.s LIKE '%1%'",
            "$.n <> 0 AND 9 / $.n > 1",
            "$.n < $.id",
        ];
        from += &format!(" WHERE {}", over(&scope, &filters, rng));
    }
    (from, scope)
}

fn repeated(large: bool, rng: &mut StdRng) -> String {
    let (from, scope) = joins(large, rng);
    let [key, value] = [["$.n % 4"], ["sum($.id)"]].map(|only| over(&scope, &only, rng));
    let uses = pick(
        &[
            "SELECT count(*), sum(x.k * y.total) FROM w x JOIN w y ON x.total <= y.total",
            "SELECT k, total FROM w WHERE total = (SELECT max(total) FROM w) ORDER BY k",
            "SELECT count(*) FROM w WHERE k > 1 UNION ALL SELECT total FROM w WHERE total > 9",
            "SELECT k, sum(total) FROM (SELECT * FROM w UNION ALL SELECT * FROM w) GROUP BY k",
            "SELECT x.k, x.total, y.total AS next FROM w x LEFT JOIN w y ON x.k + 1 = y.k ORDER BY 1",
        ],
        rng,
    );
    format!("WITH w AS (SELECT {key} AS k, {value} AS total FROM {from} GROUP BY 1) {uses}")
}
