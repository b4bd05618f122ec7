//! Generates the queries that analysts write: windows, joins on `OR` and on ranges, chains of outer
//! joins, distinct aggregates, rollups, and dashboards of ungrouped aggregates.

use itertools::Itertools;
use rand::RngExt;
use rand::rngs::StdRng;

use super::groupings::pick;
use super::queries::Case;
use super::tables::TABLES;

pub fn case(large: bool, rng: &mut StdRng) -> Case {
    // Only the first two tables can be large, and stock tries all pairs of most of these joins.
    let first = if large { 2 } else { 0 };
    let mut tables = [0, first, first].map(|least| {
        let table = format!("t{}", rng.random_range(least..TABLES));
        // A filter hides the table's size. DataFusion knows the true size of a whole table, which
        // is too small for any rewrite.
        match rng.random_bool(0.7) {
            true => format!("(SELECT * FROM {table} WHERE id <> 3)"),
            false => table,
        }
    });
    if rng.random_bool(0.5) {
        tables.swap(0, 1);
    }
    let mut writer = Writer { rng, tables };
    let (sql, plain_sql) = match writer.rng.random_range(0..12) {
        0 => writer.lateral(),
        kind => {
            let write = [
                Writer::first_rows,
                Writer::windows,
                Writer::alternatives,
                Writer::as_of,
                Writer::key_and_range,
                Writer::chain,
                Writer::distinct,
                Writer::rollup,
                Writer::tiles,
                Writer::derived_keys,
                Writer::tuple_keys,
            ];
            let sql = write[kind - 1](&mut writer);
            (sql.clone(), sql)
        }
    };
    Case {
        sql,
        plain_sql,
        is_ordered: false,
    }
}

const JOINS: [&str; 6] = [
    "JOIN",
    "JOIN",
    "JOIN",
    "LEFT JOIN",
    "RIGHT JOIN",
    "FULL JOIN",
];
const DIRECTIONS: [&str; 4] = ["", " DESC", " NULLS FIRST", " DESC NULLS LAST"];
const FILTERS: [&str; 7] = [
    "true",
    "$.n < 9",
    "$.a > 2",
    "$.s <> '1'",
    "$.id % 3 = 1",
    "$.b IS NULL",
    "$.n IN (0, 1, 5)",
];

/// Writes one query, whose tables have the aliases `x`, `y` and `z`.
struct Writer<'a> {
    rng: &'a mut StdRng,
    tables: [String; 3],
}

impl Writer<'_> {
    fn pick(&mut self, choices: &[&str]) -> String {
        pick(choices, self.rng).to_owned()
    }

    fn of(&mut self, alias: &str, choices: &[&str]) -> String {
        self.pick(choices).replace('$', alias)
    }

    /// Picks between one and `most` different items of `choices`.
    fn some(&mut self, most: usize, choices: &[&str]) -> Vec<String> {
        let count = self.rng.random_range(1..=most);
        (0..count).map(|_| self.pick(choices)).unique().collect()
    }

    /// A call of a ranking function, whose result does not depend on how ties are broken.
    fn rank(&mut self, groups: &str, order: &str, unique: &str) -> String {
        let order = format!("{order}{}", self.pick(&DIRECTIONS));
        match self
            .pick(&["row_number", "row_number", "rank", "dense_rank"])
            .as_str()
        {
            "row_number" => format!("row_number() OVER ({groups} ORDER BY {order}, {unique})"),
            rank => format!("{rank}() OVER ({groups} ORDER BY {order})"),
        }
    }

    fn first_rows(&mut self) -> String {
        let groups = self.pick(&[
            "PARTITION BY a",
            "PARTITION BY s",
            "PARTITION BY n, d",
            "PARTITION BY n % 3",
            "",
        ]);
        let order = self.pick(&["n", "d", "b", "f", "id", "n - id"]);
        let (rank, kept) = (
            self.rank(&groups, &order, "id"),
            self.pick(&["= 1", "<= 3", "< 3", "= 2"]),
        );
        let ([x, y, _], filter) = (self.tables.clone(), self.of("y", &FILTERS));
        let ranked = format!("SELECT id, a, s, n, {rank} AS r FROM {x}");
        match self.pick(&["", "a", "s", "n"]).as_str() {
            "" => format!("SELECT * FROM ({ranked}) WHERE r {kept}"),
            key => format!(
                "SELECT x.id AS p, x.r, y.id AS q FROM {y} y {} ({ranked}) x ON x.{key} = y.{key} AND x.r {kept} WHERE {filter}",
                self.pick(&JOINS)
            ),
        }
    }

    fn windows(&mut self) -> String {
        let groups = self.pick(&["PARTITION BY a", "PARTITION BY s", "PARTITION BY n, d", ""]);
        let (key, direction) = (self.pick(&["n", "d", "b", "s"]), self.pick(&DIRECTIONS));
        let of_peers = [
            "rank()",
            "dense_rank()",
            "sum(n)",
            "count(a)",
            "count(*)",
            "min(d)",
            "max(n)",
            "sum(b)",
        ];
        let of_rows = [
            "row_number()",
            "lag(n)",
            "lead(s, 2)",
            "lag(d, 1, DATE '2000-01-01')",
            "lead(n, -1)",
            "sum(n)",
            "max(a)",
        ];
        let (calls, end) = match self.rng.random_range(0..3) {
            0 => (self.some(3, &of_peers), ""),
            1 => (self.some(3, &of_rows), ", id"),
            _ => (self.some(3, &of_rows), ", id ROWS UNBOUNDED PRECEDING"),
        };
        let calls = calls.iter().enumerate().map(|(at, call)| {
            format!("{call} OVER ({groups} ORDER BY {key}{direction}{end}) AS w{at}")
        });
        format!("SELECT id, {} FROM {}", calls.format(", "), self.tables[0])
    }

    /// A query that joins `x` and `y` by a random type of join, on the condition `on`.
    fn joined_on(&mut self, on: &str) -> String {
        let ([x, y, _], filter) = (self.tables.clone(), self.of("x", &FILTERS));
        match self
            .pick(&["", "", "", "EXISTS", "NOT EXISTS", "x.n = 1 OR EXISTS"])
            .as_str()
        {
            "" => format!(
                "SELECT x.id AS p, y.id AS q, y.s FROM {x} x {} {y} y ON {on} WHERE {filter}",
                self.pick(&JOINS)
            ),
            test => format!(
                "SELECT x.id, x.s FROM {x} x WHERE ({test} (SELECT 1 FROM {y} y WHERE {on})) AND {filter}"
            ),
        }
    }

    fn alternatives(&mut self) -> String {
        let ways = [
            "x.a = y.a",
            "x.b = y.a",
            "x.s = y.s",
            "x.d = y.d",
            "x.n + 1 = y.n",
            "x.f = y.f",
            "x.n IN (y.n, y.id)",
            "(x.n = y.n AND x.id < y.id)",
            "(x.a IS NULL AND y.a IS NULL)",
            "(x.n = y.id AND y.s <> '0')",
        ];
        let on = [self.pick(&ways[..8]), self.some(2, &ways).join(" OR ")].join(" OR ");
        let rest = self.pick(&[
            "",
            "",
            " AND x.id <> y.id",
            " AND x.d = y.d",
            " AND y.n < 20",
        ]);
        self.joined_on(&format!("({on}){rest}"))
    }

    fn key_and_range(&mut self) -> String {
        let key = self.pick(&[
            "x.s = y.s",
            "x.a = y.b",
            "x.n = y.n AND x.s = y.s",
            "x.d IS NOT DISTINCT FROM y.d",
        ]);
        let range = self.pick(&[
            "x.id BETWEEN y.id AND y.id + 5",
            "x.n > y.n - 3 AND x.n < y.id",
            "x.d >= y.d AND x.d < y.d + INTERVAL '4 days'",
            "x.f <= y.f AND x.n >= y.n",
            "x.id > y.id + 20",
            "x.d < y.d",
        ]);
        self.joined_on(&format!("{key} AND {range}"))
    }

    fn as_of(&mut self) -> String {
        let key = self.pick(&["x.s = y.s AND", "x.a = y.a AND", ""]);
        let (time, compared) = (
            self.pick(&["n", "d", "id", "f"]),
            self.pick(&["<=", "<", ">=", ">"]),
        );
        let rest = self.pick(&["", "", " AND y.b > 1", " AND y.id <> x.id"]);
        let ([x, y, _], join) = (self.tables.clone(), self.pick(&JOINS));
        let from = format!("{x} x {join} {y} y ON {key} y.{time} {compared} x.{time}{rest}");
        let groups = self.pick(&["x.id", "x.id", "x.n", "x.id, y.s"]);
        if time != "f" && self.rng.random_bool(0.3) {
            return format!(
                "SELECT {groups}, {}(y.{time}) FROM {from} GROUP BY {groups}",
                self.pick(&["min", "max"])
            );
        }
        let rank = self.rank(
            &format!("PARTITION BY {groups}"),
            &format!("y.{time}"),
            "y.id, x.id",
        );
        format!(
            "SELECT * FROM (SELECT x.id AS p, y.id AS q, {rank} AS r FROM {from}) WHERE r {}",
            self.pick(&["= 1", "<= 2"])
        )
    }

    fn chain(&mut self) -> String {
        let [x, y, z] = self.tables.clone();
        let [first, second] = [(); 2]
            .map(|()| self.pick(&["LEFT JOIN", "LEFT JOIN", "FULL JOIN", "RIGHT JOIN", "JOIN"]));
        let key = self.pick(&["y.n", "y.n", "y.n + 1", "coalesce(y.n, 0)", "abs(y.n)"]);
        let on = self.pick(&[
            "v.k = z.n",
            "v.k = z.n",
            "v.k IS NOT DISTINCT FROM z.n",
            "v.k = z.n AND v.p > z.id",
            "(v.k = z.n OR v.p = z.id)",
        ]);
        let filter = self.pick(&[
            "z.a > 1",
            "z.s <> '2'",
            "z.id IS NOT NULL",
            "z.a > 1 OR v.p = 3",
            "lower(v.t) <> '1'",
            "z.id IS NULL",
            "concat(v.t, 'a') <> '1a'",
        ]);
        format!(
            "SELECT v.p, v.q, z.id FROM (SELECT x.id AS p, y.id AS q, {key} AS k, y.s AS t FROM {x} x {first} {y} y ON x.a = y.a) v \
            {second} {z} z ON {on} WHERE {filter}"
        )
    }

    fn measures(&mut self) -> Vec<String> {
        self.some(
            3,
            &[
                "count(*)",
                "sum(n)",
                "count(a)",
                "min(s)",
                "max(d)",
                "avg(n)",
                "sum(b)",
                "count(*) FILTER (WHERE n > 3)",
            ],
        )
    }

    fn distinct(&mut self) -> String {
        let mut calls = self.some(
            3,
            &[
                "count(DISTINCT s)",
                "count(DISTINCT d)",
                "sum(DISTINCT n)",
                "count(DISTINCT b)",
                "count(DISTINCT d) FILTER (WHERE n < 5)",
                "string_agg(DISTINCT CAST(n AS VARCHAR), ',' ORDER BY CAST(n AS VARCHAR))",
                "length(string_agg(DISTINCT CAST(d AS VARCHAR), '-'))",
                "array_agg(DISTINCT n ORDER BY n DESC)",
                "array_sort(array_agg(DISTINCT d))",
            ],
        );
        let others = self.measures().into_iter();
        calls.extend(others.skip(1));
        let (keys, filter) = (
            self.some(2, &["n", "d", "id % 9", "id"]).join(", "),
            self.of("x", &FILTERS),
        );
        format!(
            "SELECT {keys}, {} FROM {} x WHERE {filter} GROUP BY {keys}",
            named(calls),
            self.tables[0]
        )
    }

    fn rollup(&mut self) -> String {
        let keys = self.some(4, &["n", "d", "a", "id % 3", "CAST(s AS VARCHAR)"]);
        let (all, first, last) = (keys.join(", "), &keys[0], &keys[keys.len() - 1]);
        let sets = match self.rng.random_range(0..4) {
            0 => format!("CUBE ({all})"),
            1 => format!(
                "GROUPING SETS ({}, ({first}, {last}), ())",
                keys.iter().map(|key| format!("({key})")).format(", ")
            ),
            _ => format!("ROLLUP ({all})"),
        };
        let (calls, filter) = (
            named(self.measures()),
            self.of("x", &[&FILTERS[..], &["$.id < 0"]].concat()),
        );
        format!(
            "SELECT {all}, grouping({last}) AS g, {calls} FROM {} x WHERE {filter} GROUP BY {sets}",
            self.tables[0]
        )
    }

    fn tuple_keys(&mut self) -> String {
        let tuples = [
            "[n, a]",
            "[a]",
            "[n % 3, b, n]",
            "[s, 'k' || n]",
            "(d, n)",
            "(s, a)",
            "(n, f)",
        ];
        let keys = self.some(2, &tuples).into_iter();
        let keys = keys.map(|key| key + &self.pick(&DIRECTIONS)).join(", ");
        let limit = self.pick(&["1", "7", "5 OFFSET 3", "1500"]);
        let [x, ..] = &self.tables;
        // A small table is planned only if the statement has a join.
        format!(
            "SELECT x.id, y.n FROM (SELECT id FROM {x} ORDER BY {keys}, id LIMIT {limit}) x \
            JOIN {x} y ON x.id = y.id ORDER BY 1"
        )
    }

    fn tiles(&mut self) -> String {
        let table = self.tables[0].clone();
        let tiles = (0..self.rng.random_range(2..5)).map(|_| {
            let (call, filter) = (self.measures().remove(0), self.of("x", &FILTERS));
            format!("(SELECT {call} AS m FROM {table} x WHERE {filter})")
        });
        let tiles = tiles.collect_vec();
        match self.rng.random_range(0..4) {
            0 => format!(
                "SELECT {} FROM {}",
                named((0..tiles.len()).map(|at| format!("x{at}.m")).collect()),
                tiles
                    .iter()
                    .enumerate()
                    .map(|(at, tile)| format!("{tile} x{at}"))
                    .format(", ")
            ),
            1 => {
                let (key, compared) = (
                    self.pick(&["id", "d", "n", "f"]),
                    self.pick(&["=", ">", "<="]),
                );
                let (extreme, filter) = (self.pick(&["min", "max"]), self.of("y", &FILTERS));
                let bound = if key == "f" { "n" } else { &key };
                format!(
                    "SELECT id, s FROM {table} WHERE {key} {compared} (SELECT {extreme}({bound}) FROM {} y WHERE {filter})",
                    self.tables[1]
                )
            }
            _ => format!("SELECT {}", named(tiles)),
        }
    }

    fn derived_keys(&mut self) -> String {
        let ([x, y, _], filter) = (self.tables.clone(), self.of("y", &FILTERS));
        let key = self.pick(&[
            "n + 1",
            "n % 4",
            "coalesce(n, 2)",
            "CASE WHEN n > 3 THEN n END",
            "length(s)",
        ]);
        let inner = match self.rng.random_range(0..3) {
            0 => format!("SELECT {key} AS k, count(*) AS m FROM {x} GROUP BY 1"),
            1 => format!("SELECT {key} AS k, sum(id) OVER (PARTITION BY n) AS m FROM {x}"),
            _ => format!("SELECT {key} AS k, id AS m FROM {x}"),
        };
        let on = self.pick(&["x.k = y.n", "x.k - 1 = y.n"]);
        format!(
            "SELECT y.id, x.k, x.m FROM {y} y {} ({inner}) x ON {on} WHERE {filter}",
            self.pick(&JOINS)
        )
    }

    /// A `LATERAL` query, and its plain form. Stock DataFusion cannot run the first, so the second
    /// ranks a join instead.
    fn lateral(&mut self) -> (String, String) {
        let [x, y, _] = self.tables.clone();
        let test = self.pick(&["y.s = x.s", "y.a = x.b", "y.n = x.n AND y.id <> x.id"]);
        let order = format!(
            "y.{}{}, y.id",
            self.pick(&["n", "d", "s"]),
            self.pick(&DIRECTIONS)
        );
        let (skip, fetch) = (self.rng.random_range(0..3), self.rng.random_range(0..4));
        let (join, on) = (
            self.pick(&["JOIN", "LEFT JOIN"]),
            self.pick(&["true", "l.n <> x.n", "l.id > 4", "x.n > 2"]),
        );
        let select = format!("SELECT x.id AS p, l.id AS q, l.one FROM {x} x {join}");
        (
            format!(
                "{select} LATERAL (SELECT y.id, y.n, 1 AS one FROM {y} y WHERE {test} ORDER BY {order} LIMIT {fetch} OFFSET {skip}) l ON {on}"
            ),
            format!(
                "{select} (SELECT x.id AS owner, y.id, y.n, 1 AS one, row_number() OVER (PARTITION BY x.id ORDER BY {order}) AS r \
                FROM {x} x JOIN {y} y ON {test}) l ON l.owner = x.id AND l.r > {skip} AND l.r <= {skip} + {fetch} AND {on}"
            ),
        )
    }
}

fn named(exprs: Vec<String>) -> String {
    exprs
        .iter()
        .enumerate()
        .map(|(at, expr)| format!("{expr} AS m{at}"))
        .join(", ")
}
