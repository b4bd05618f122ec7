use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::tables::TABLES;

pub const COLUMNS: [&str; 8] = ["id", "a", "b", "s", "f", "d", "n", "v"];

/// A query whose result is fully determined by SQL's rules.
pub struct Case {
    pub sql: String,
    /// The same query without any sorted subquery, whose order DataFusion's joins can misreport.
    pub plain_sql: String,
    /// Whether the order of the result's rows is determined too.
    pub is_ordered: bool,
}

/// On `large` tables, every join has a key.
pub fn case(large: bool, rng: &mut StdRng) -> Case {
    let mut writer = Writer {
        rng,
        large,
        sorted_by: Vec::new(),
        ctes: Vec::new(),
    };
    let (count, is_short) = (writer.rng.random_range(2..=5), writer.rng.random_bool(0.3));
    let (from, scope) = match is_short {
        true => writer.short_join(),
        false => writer.joins(count, 0),
    };
    let [mut x, mut y, z] = [(); 3].map(|()| writer.pick(&scope).clone());
    if is_short {
        let first = writer.rng.random_range(0..2);
        (x, y) = (scope[first].clone(), scope[1 - first].clone());
    }
    let [p, q] = [&x, &y].map(|alias| writer.sort_column(alias));
    let choice = writer.rng.random_range(0..if is_short { 5 } else { 12 });
    let limit = *writer.pick(&[7, 7, 1200]);
    let select = match choice {
        0 => format!("SELECT {p} AS p, {q} AS q FROM {from} ORDER BY p NULLS FIRST, q NULLS FIRST"),
        1 => format!(
            "SELECT {p} AS p, {q} AS q FROM {from} ORDER BY p NULLS FIRST, q NULLS FIRST LIMIT {limit}"
        ),
        2 => format!("SELECT {x}.id AS p, {y}.a AS q FROM {from} ORDER BY p DESC, q LIMIT {limit}"),
        3 => format!(
            "SELECT {p} AS p, {q} AS q, lag({q}) OVER (ORDER BY {p} NULLS FIRST, {q} NULLS FIRST) AS r FROM {from}"
        ),
        4 => format!("SELECT {p} AS p, {q} AS q, count(*) FROM {from} GROUP BY 1, 2"),
        5 => format!("SELECT min({x}.id), max({y}.n), max({z}.d) FROM {from}"),
        6 => format!("SELECT count(*), sum({x}.n), min({y}.a), count(DISTINCT {z}.b) FROM {from}"),
        7 => format!(
            "SELECT {x}.s, count(*), max({y}.id) FROM {from} GROUP BY {x}.s HAVING count(*) > 1"
        ),
        8 => format!("SELECT DISTINCT {x}.b AS p, {y}.n AS q FROM {from}"),
        9 => format!("SELECT count(*) FROM (SELECT {x}.id FROM {from} LIMIT 9)"),
        _ => format!("SELECT {x}.id AS p, {y}.s AS q, {z}.d AS r FROM {from}"),
    };
    let sql = match &writer.ctes[..] {
        [] => select,
        ctes => format!("WITH {} {select}", ctes.join(", ")),
    };
    // `{sorted~plain}` gives the two forms of a subquery.
    let form = |form: usize| {
        let parts = sql.split(['{', '}']).enumerate();
        let parts = parts.map(|(at, part)| part.split('~').nth(at % 2 * form).unwrap());
        parts.collect()
    };
    Case {
        sql: form(0),
        plain_sql: form(1),
        is_ordered: choice < 3,
    }
}

struct Writer<'a> {
    rng: &'a mut StdRng,
    large: bool,
    /// For each alias, a column that it may be sorted by.
    sorted_by: Vec<&'static str>,
    ctes: Vec<String>,
}

impl Writer<'_> {
    fn pick<'t, T>(&mut self, choices: &'t [T]) -> &'t T {
        choices.choose(self.rng).unwrap()
    }

    /// What follows `FROM`, and the aliases in scope.
    fn joins(&mut self, count: usize, depth: usize) -> (String, Vec<String>) {
        let (mut from, first) = self.relation(depth);
        let mut scope = vec![first];
        let has_lookups = self.rng.random_bool(0.25);
        for _ in 1..count {
            let (relation, alias) = self.relation(depth);
            let kind = match self.rng.random_bool(0.7) {
                true if has_lookups => *self.pick(&["INNER", "LEFT"]),
                true => "INNER",
                false => *self.pick(&[
                    "LEFT",
                    "RIGHT",
                    "FULL",
                    "LEFT SEMI",
                    "LEFT ANTI",
                    "RIGHT SEMI",
                    "RIGHT ANTI",
                ]),
            };
            from += &format!(
                " {kind} JOIN {relation} ON {}",
                self.condition(&scope, &alias)
            );
            match kind {
                "LEFT SEMI" | "LEFT ANTI" => {}
                "RIGHT SEMI" | "RIGHT ANTI" => scope = vec![alias],
                _ => scope.push(alias),
            }
        }
        let filters: Vec<_> = (0..self.rng.random_range(0..3))
            .map(|_| self.filter(&scope, depth))
            .collect();
        if !filters.is_empty() {
            from += &format!(" WHERE {}", filters.join(" AND "));
        }
        (from, scope)
    }

    /// A join of two inputs whose order, bounds or partitioning reach the join. In longer queries,
    /// some other operator nearly always destroys those properties.
    fn short_join(&mut self) -> (String, Vec<String>) {
        let [t, u, w] = [(); 3].map(|()| format!("t{}", self.rng.random_range(0..TABLES)));
        let [p, q] = [(); 2].map(|()| *self.pick(&["id", "a", "n"]));
        let (value, kind) = (self.rng.random_range(2..30), *self.pick(&["INNER", "LEFT"]));
        let sorted = |table, by| {
            format!("(SELECT * FROM {table}{{ ORDER BY {by} NULLS FIRST LIMIT 99999~}})")
        };
        let key = *self.pick(&["id", if self.large { "id" } else { "n" }]);
        let from = match self.rng.random_range(0..4) {
            0 => format!(
                "{} r0 JOIN {} r1 ON r0.a = r1.a",
                sorted(&t, p),
                sorted(&u, q)
            ),
            1 => format!("{t} r0 JOIN {u} r1 ON r0.f = r1.f WHERE r0.f * 2 > {value}"),
            _ => format!(
                "(SELECT * FROM {t} WHERE id % 30 < {value} % 4 + 1) r0 {kind} JOIN \
                (SELECT g.key, few.id, few.a, g.n FROM {u} few JOIN \
                (SELECT {key} AS key, count(*) AS n FROM {w} GROUP BY 1) g ON few.id = g.key) r1 \
                ON r0.id = r1.key"
            ),
        };
        self.sorted_by.extend([p, q]);
        (from, vec!["r0".into(), "r1".into()])
    }

    fn sort_column(&mut self, alias: &str) -> String {
        let at: usize = alias[1..].parse().unwrap();
        format!("{alias}.{}", self.sorted_by[at])
    }

    /// A table or a subquery with a table's columns, and its alias.
    fn relation(&mut self, depth: usize) -> (String, String) {
        let [table, other] = [(); 2].map(|()| format!("t{}", self.rng.random_range(0..TABLES)));
        let sorted_by = *self.pick(&["id", "a", "a", "n"]);
        let relation = match self.rng.random_range(0..if depth == 0 { 22 } else { 1 }) {
            1 | 2 => self.subquery(depth),
            3 | 4 => format!(
                "(SELECT min(id) AS id, a, max(b) AS b, s, f, min(d) AS d, count(*) AS n, \
                [1.0, 0.0, 2.0] AS v FROM {table} GROUP BY a, s, f)"
            ),
            5 => format!(
                "(SELECT * FROM {table} {{ORDER BY id LIMIT 20 OFFSET 1~WHERE id BETWEEN 1 AND 20}})"
            ),
            6 => format!("(SELECT * FROM {table} UNION ALL SELECT * FROM {other} WHERE n < 3)"),
            7..11 => {
                format!("(SELECT * FROM {table}{{ ORDER BY {sorted_by} NULLS FIRST LIMIT 99999~}})")
            }
            11 => format!(
                "(SELECT id, a, b, s, f, d, count(*) OVER (PARTITION BY a) AS n, v FROM {table})"
            ),
            12 if !self.ctes.is_empty() => "c0".into(),
            12 | 13 => {
                let (body, how) = (self.subquery(depth), *self.pick(&["", "MATERIALIZED "]));
                self.ctes
                    .push(format!("c{} AS {how}{body}", self.ctes.len()));
                format!("c{}", self.ctes.len() - 1)
            }
            _ => table,
        };
        self.sorted_by.push(sorted_by);
        let alias = format!("r{}", self.sorted_by.len() - 1);
        (format!("{relation} {alias}"), alias)
    }

    fn subquery(&mut self, depth: usize) -> String {
        let count = self.rng.random_range(2..=3);
        let (from, scope) = self.joins(count, depth + 1);
        let columns = COLUMNS.map(|column| {
            let [own, other] = [(); 2].map(|()| self.pick(&scope).clone());
            match (column, self.rng.random_range(0..6)) {
                ("n" | "b", 0) => format!("{own}.n + {other}.id % 3 AS {column}"),
                ("n" | "b", 1) => format!("coalesce({own}.{column}, 1) AS {column}"),
                _ => format!("{own}.{column}"),
            }
        });
        format!("(SELECT {} FROM {from})", columns.join(", "))
    }

    fn key(&mut self, alias: &str) -> String {
        format!("{alias}.{}", self.pick(&["id", "id", "a", "b"]))
    }

    fn condition(&mut self, scope: &[String], new: &str) -> String {
        let [old, other] = [(); 2].map(|()| self.pick(scope).clone());
        let (left, right) = (self.key(&old), self.key(new));
        let equal = match self.rng.random_range(0..22) {
            0 => format!("{old}.s = {new}.s"),
            1 if !self.large => format!("({left} IS NOT DISTINCT FROM {right})"),
            2 => format!("{old}.id + {other}.n = {new}.id"),
            3 => format!("CAST({old}.s AS INT) = {new}.id"),
            4 if !self.large => format!("array_distance({old}.v, {new}.v) <= 1.0"),
            5 if !self.large => format!("{old}.id > {new}.id + 30"),
            6 | 7 => format!("{old}.f = {new}.f"),
            8 => format!(
                "{old}.d {} = {new}.d",
                self.pick(&["", "+ INTERVAL '1 day'"])
            ),
            13 if !self.large => format!("{left} BETWEEN {right} - 1 AND {new}.n"),
            14 if !self.large => format!("{old}.f < {new}.f + 2 AND {other}.d >= {new}.d"),
            12 => format!("coalesce({old}.id, 3) = {new}.id"),
            9..12 => format!("{}.a = {new}.a", scope[0]),
            _ => format!("{left} = {right}"),
        };
        match self.rng.random_range(0..16) {
            0 => format!("{equal} AND {} = {}", self.key(&other), self.key(new)),
            6 | 7 => format!("{equal} AND {} = {right}", self.key(&other)),
            1 => format!("{equal} AND {other}.n <= {new}.n"),
            2 => format!("{equal} AND ({other}.n < 9 OR {new}.s LIKE '1%')"),
            3 => format!("{equal} AND {other}.id / {new}.n < 4 AND {new}.n <> 0"),
            4 => format!("{equal} AND {other}.id / ({new}.id + {old}.id) < 4"),
            5 => format!("{equal} AND cosine_distance({other}.v, {new}.v) < 1.0"),
            8 => format!("{equal} AND {other}.d < {new}.d + INTERVAL '9 days'"),
            9 => format!("{equal} AND ({other}.n IS NULL OR {other}.n < {new}.n)"),
            _ => equal,
        }
    }

    fn filter(&mut self, scope: &[String], depth: usize) -> String {
        let own = self.pick(scope).clone();
        let (key, value) = (self.key(&own), self.rng.random_range(2..20));
        let not = *self.pick(&["", "NOT "]);
        let choice = self.rng.random_range(0..if depth == 0 { 12 } else { 7 });
        let (inner, alias) = self.relation(depth + 1);
        let inner_key = self.key(&alias);
        match choice {
            0 if self.rng.random_bool(0.6) => {
                let failing = [
                    format!("9 / ({own}.id - {})", self.pick(&[45, 14_000])),
                    format!("sqrt(45 - {own}.id)"),
                    format!("{own}.id / NULLIF({own}.n, 0)"),
                    format!("sqrt({own}.n - 1)"),
                    format!("CAST({key} * 4 AS DECIMAL(3, 1))"),
                    format!("length(substr('text', 1, {own}.n - 1))"),
                ];
                format!("{} < {value}", self.pick(&failing))
            }
            0 | 1 => format!("{key} < {value}"),
            2 => format!("{key} {not}IN (0, 1, 2, 3, {value})"),
            3 => format!("({own}.s IS NULL OR {own}.n > {value})"),
            4 => format!("{own}.s {not}LIKE '%1%'"),
            5 => format!("{key} <> {own}.n"),
            6 => format!("array_distance({own}.v, [0.0, 1.0, 0.0]) < 3.0"),
            7 => {
                format!("{key} {not}IN (SELECT {inner_key} FROM {inner} WHERE {alias}.n < {value})")
            }
            8 => format!(
                "{not}EXISTS (SELECT 1 FROM {inner} WHERE {inner_key} = {key} AND {alias}.n <> {own}.n)"
            ),
            9 => {
                format!("({own}.n < 3 OR EXISTS (SELECT 1 FROM {inner} WHERE {inner_key} = {key}))")
            }
            10 => {
                format!("{own}.n <= (SELECT max({alias}.n) FROM {inner} WHERE {inner_key} = {key})")
            }
            _ => {
                let (from, scope) = self.joins(3, depth + 1);
                format!("{own}.id < (SELECT count({}.id) FROM {from})", scope[0])
            }
        }
    }
}
