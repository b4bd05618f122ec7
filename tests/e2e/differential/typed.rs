//! Queries on the tables of many types.

use itertools::Itertools;
use rand::RngExt;
use rand::rngs::StdRng;

use super::groupings::{over, pick};
use super::queries::Case;
use super::statement::PARAMETER;
use super::typed_tables::{DECIMALS, TABLES};

pub fn case(rng: &mut StdRng) -> Case {
    let (sql, is_ordered) = match rng.random_range(0..40) {
        0..5 => (grouped(rng), false),
        5..8 => (totals(rng), false),
        8..10 => (streamed(rng), false),
        10..13 => (sieved(rng), false),
        13..16 | 32 => (top_k(rng), true),
        16..19 => (top_k_of_series(rng), true),
        19..25 => (ranges(rng), false),
        25..28 => (search(rng), true),
        28..30 => (nearest(rng), false),
        30 => (set_operation(rng), false),
        31 => (unnested(rng), false),
        _ => (through_view(rng), false),
    };
    let sql = sql.replace(".x", &format!(".x{}", rng.random_range(0..DECIMALS.len())));
    Case {
        plain_sql: sql.clone(),
        sql,
        is_ordered,
    }
}

fn small(rng: &mut StdRng) -> &'static str {
    pick(&TABLES[1..], rng)
}

fn any(rng: &mut StdRng) -> &'static str {
    pick(&[TABLES[0], small(rng)], rng)
}

/// Join conditions. `#` stands for the table that is being joined, and `$` for an earlier table.
const KEYS: &[&str] = &[
    "$.k = #.k",
    "$.k = #.k",
    "$.k = #.k",
    "$.k = #.k",
    "$.k = #.id",
    "$.p = #.k",
    "$.i = #.i",
    "$.w = #.w",
    "$.i = #.w",
    "$.x = #.x",
    "$.t = #.t",
    "$.l = #.l",
    "$.u = #.u",
    "$.r['a'] = #.k",
    "$.k = #.p AND ($.w IS NOT DISTINCT FROM #.w)",
];

/// Conditions that look safe, but fail on some extreme value.
const GUARDED: &[&str] = &[
    "$.w / NULLIF(#.w, 0) <= 9",
    "$.i / NULLIF(#.i, 0) <= 9",
    "$.x % NULLIF(#.y, 0) < 9",
    "CASE WHEN #.w <> 0 THEN $.w / #.w END <= 9",
    "abs($.i) >= #.p",
    "$.x * #.y < 9",
    "$.t + INTERVAL '1 day' > #.t",
];

const FILTERS: &[&str] = &[
    "$.p = 1",
    "$.p <> 0",
    "$.w < 9223372036854775807",
    "$.w > -9223372036854775808",
    "$.i BETWEEN -128 AND 127",
    "$.x > 0",
    "$.z >= 0",
    "$.l > 'é'",
    "$.r['b'] = 'm'",
    "array_has($.u, 1)",
    "$.t IS NOT NULL",
];

/// What follows `FROM` for `first` and `more` small tables, and their aliases. Each join gets one
/// of [`GUARDED`] with the probability `guarded`.
fn joins(first: &str, more: usize, guarded: f64, rng: &mut StdRng) -> (String, Vec<String>) {
    let (mut from, mut scope) = (format!("{first} r0"), vec!["r0".to_owned()]);
    for at in 1..=more {
        let mut on = over(&scope, KEYS, rng);
        if rng.random_bool(guarded) {
            on += &format!(" AND {}", over(&scope, GUARDED, rng));
        }
        let (kind, new) = (pick(&["", "", "", "LEFT"], rng), format!("r{at}"));
        from += &format!(
            " {kind} JOIN {} {new} ON {}",
            small(rng),
            on.replace('#', &new)
        );
        scope.push(new);
    }
    let mut filters = (0..rng.random_range(0..3)).map(|_| match rng.random_bool(0.3) {
        true => over(&scope, &[&format!("$.id < {PARAMETER}")], rng),
        false => over(&scope, FILTERS, rng),
    });
    let filters = filters.join(" AND ");
    if !filters.is_empty() {
        from += &format!(" WHERE {filters}");
    }
    (from, scope)
}

fn grouped(rng: &mut StdRng) -> String {
    let (from, scope) = joins(any(rng), rng.random_range(1..3), 0.05, rng);
    let aggregates = [
        "count(*)",
        "count($.r)",
        "count(DISTINCT $.w)",
        "sum($.i)",
        "sum($.w)",
        "sum($.x)",
        "sum($.y)",
        "avg($.i)",
        "avg($.x)",
        "avg(r0.x)",
        "avg(r0.x)",
        "avg(r0.x)",
        "avg($.y)",
        "min($.w)",
        "max($.x)",
        "min($.t)",
        "max($.l)",
        "max($.u)",
        "max($.r['a'])",
    ];
    let ordered = [
        "first_value(r0.w ORDER BY r0.id DESC)",
        "last_value(r1.l ORDER BY r1.id)",
        "array_agg(r1.i ORDER BY r1.i)",
        "string_agg(r1.r['b'], '' ORDER BY r1.id)",
    ];
    let outputs = (0..rng.random_range(1..4)).map(|at| {
        let choices = if rng.random_bool(0.1) {
            &ordered[..]
        } else {
            &aggregates
        };
        format!("{} AS m{at}", over(&scope, choices, rng))
    });
    let outputs = outputs.collect_vec().join(", ");
    let keys = [
        "", "", "$.k", "$.p", "$.i", "$.w", "$.x", "$.t", "$.l", "$.u", "$.r",
    ];
    match over(&scope, &keys, rng).as_str() {
        "" => format!("SELECT {outputs} FROM {from}"),
        key => format!("SELECT {key} AS key, {outputs} FROM {from} GROUP BY 1"),
    }
}

/// Sums over joins that repeat each row some dozens of times, which makes the largest sums.
fn totals(rng: &mut StdRng) -> String {
    let (big, [a, b]) = (TABLES[0], [(); 2].map(|()| small(rng)));
    format!(
        "SELECT avg(r0.x), sum(r0.x), avg(r0.i), sum(r0.w) \
        FROM {big} r0 JOIN {a} r1 ON r0.k = r1.k JOIN {b} r2 ON r0.p = r2.p"
    )
}

/// A query that sends rows while its joins run, so a late failure cannot be retried.
fn streamed(rng: &mut StdRng) -> String {
    let (from, scope) = joins(small(rng), rng.random_range(2..4), 0.5, rng);
    let column = over(&scope, &["$.w", "$.x", "$.t", "$.l", "$.u", "$.r"], rng);
    format!("SELECT r0.id, {column} AS c FROM {from}")
}

/// A query whose first join drops the rows with extreme values. The second join is the better one
/// to start with, but would fail on those rows.
fn sieved(rng: &mut StdRng) -> String {
    let (big, test) = (TABLES[0], pick(GUARDED, rng));
    let column = &test[test.find('$').unwrap() + 1..][..2];
    let usual = match column {
        ".t" => "BETWEEN '1970-01-01' AND '1971-01-01'",
        _ => "BETWEEN -9 AND 9",
    };
    format!(
        "SELECT r0.id, r2.id AS other FROM {big} r0 JOIN {big} r1 ON r0.id = r1.id AND r1{column} {usual} \
        JOIN {} r2 ON r0.id = r2.id AND {}",
        small(rng),
        test.replace('$', "r0").replace('#', "r2")
    )
}

fn top_k(rng: &mut StdRng) -> String {
    let (from, ties) = match rng.random_bool(0.3) {
        true => (
            format!("{} r0 JOIN {} r1 ON r0.k = r1.id", TABLES[0], small(rng)),
            "r0.id",
        ),
        false => (
            format!("{} r0", TABLES[0]),
            pick(&["r0.id", "r0.id DESC"], rng),
        ),
    };
    let keys = (0..rng.random_range(1..3)).map(|_| {
        let key = pick(&["i", "w", "x", "t", "l", "p", "r['a']", "u"], rng);
        format!(
            "r0.{key} {}",
            pick(&["", "DESC", "NULLS FIRST", "DESC NULLS LAST"], rng)
        )
    });
    let keys = keys.collect_vec().join(", ");
    let column = pick(&["r0.w", "r0.l", "r0.r", "CAST(r0.w AS INT)"], rng);
    let limit = pick(&["1000", "1100", "1000 OFFSET 7"], rng);
    format!("SELECT r0.id, {column} AS c FROM {from} ORDER BY {keys}, {ties} LIMIT {limit}")
}

fn top_k_of_series(rng: &mut StdRng) -> String {
    let [z, id] = [(); 2].map(|()| pick(&["", "DESC"], rng));
    format!("SELECT id FROM series ORDER BY z {z}, id {id} LIMIT 1000")
}

fn ranges(rng: &mut StdRng) -> String {
    let [a, b] = [(); 2].map(|()| pick(&["i", "w", "x", "t", "z", "k"], rng));
    let kind = pick(&["", "LEFT", "FULL", "LEFT SEMI", "LEFT ANTI"], rng);
    // Two large tables are joined only on conditions that give few rows.
    let (right, on) = match rng.random_bool(0.5) {
        true => (
            TABLES[0],
            format!("r0.{a} >= r1.{a} AND r0.id BETWEEN r1.id - 2 AND r1.id + r1.k"),
        ),
        false => {
            let right = if kind.contains(' ') {
                TABLES[0]
            } else {
                small(rng)
            };
            (right, format!("r0.{a} > r1.{a} AND r0.{b} <= r1.{b}"))
        }
    };
    let from = format!("{} r0 {kind} JOIN {right} r1 ON {on}", TABLES[0]);
    format!("SELECT r0.k, count(*), sum(r0.id) FROM {from} GROUP BY 1")
}

fn search(rng: &mut StdRng) -> String {
    let (table, filter) = (any(rng), over(&["b".into()], FILTERS, rng));
    let order = "array_distance(v, [1.0, 0.0, 2.0]), id";
    format!("SELECT id, t, b.x FROM {table} b WHERE {filter} ORDER BY {order} LIMIT 5")
}

fn nearest(rng: &mut StdRng) -> String {
    let (left, right, distance) = (small(rng), any(rng), "array_distance(a.v, b.v)");
    let filter = over(&["b".into()], FILTERS, rng);
    match rng.random_range(0..3) {
        0 => format!(
            "SELECT a.id, min({distance}) FROM {left} a, {right} b WHERE {filter} GROUP BY 1"
        ),
        1 => format!(
            "SELECT a.id, b.w FROM {left} a JOIN {right} b ON {distance} < 1.5 AND {filter}"
        ),
        _ => format!(
            "SELECT * FROM (SELECT a.id, b.x, rank() OVER (PARTITION BY a.id ORDER BY {distance}) AS place \
            FROM {left} a, {right} b WHERE {filter}) WHERE place <= 2"
        ),
    }
}

fn set_operation(rng: &mut StdRng) -> String {
    let columns = pick(&["$.w", "$.i, $.p", "$.x", "$.t", "$.l, $.k"], rng);
    let [left, right] = [(); 2].map(|()| {
        let (from, scope) = joins(small(rng), rng.random_range(0..3), 0.05, rng);
        format!("SELECT {} FROM {from}", over(&scope, &[columns], rng))
    });
    let how = [
        "UNION",
        "UNION ALL",
        "INTERSECT",
        "INTERSECT ALL",
        "EXCEPT",
        "EXCEPT ALL",
    ];
    format!("{left} {} {right}", pick(&how, rng))
}

fn unnested(rng: &mut StdRng) -> String {
    let items = format!("(SELECT id, k, w, unnest(u) AS item FROM {})", any(rng));
    let (from, _) = joins(small(rng), 1, 0.0, rng);
    let others = format!("(SELECT r0.id, r1.k, r1.i, unnest(r1.u) AS item FROM {from})");
    let key = pick(&["id", "k", "item"], rng);
    format!(
        "SELECT a.item, count(*), sum(b.i), max(a.w) FROM {items} a JOIN {others} b ON a.item = b.{key} GROUP BY 1"
    )
}

fn through_view(rng: &mut StdRng) -> String {
    let computed = [
        "a.w + b.k",
        "a.i - b.i",
        "coalesce(a.x, b.x)",
        "a.l || b.l",
        "a.z * b.k",
    ];
    let view = format!(
        "SELECT a.id, b.id AS other, {} AS c FROM {} a JOIN {} b ON a.k = b.k",
        pick(&computed, rng),
        any(rng),
        small(rng)
    );
    let (key, outer) = (pick(&["id", "other"], rng), small(rng));
    format!(
        "SELECT o.p, count(c), max(c) FROM ({view}) j JOIN {outer} o ON j.{key} = o.id \
        WHERE o.p = 1 AND o.k * 9 < {PARAMETER} GROUP BY 1"
    )
}
