//! `bench` with a baseline. Time is switched off, so nothing here depends on the clock.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::{NO_PAIR, WARPER};

struct Project(TempDir);

impl Project {
    fn with(files: &[(&str, &str)]) -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        fs::create_dir(project.0.path().join("sql")).unwrap();
        files
            .iter()
            .for_each(|(name, sql)| project.write(name, sql));
        project
    }

    fn write(&self, name: &str, sql: &str) {
        fs::write(self.0.path().join("sql").join(name), sql).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    /// The exit status, each row without its times, and the messages.
    fn bench(&self, options: &str) -> (i32, Vec<String>, String) {
        let mut command = Command::new(WARPER);
        command.args(["bench", "-f", "sql", "--runs", "1"]);
        command.args(options.split_whitespace());
        if options.contains("baseline") {
            command.args(["--limits", "time=off"]);
        }
        let output = command.current_dir(&self.0).output().unwrap();
        let [table, messages] =
            [output.stdout, output.stderr].map(|b| String::from_utf8(b).unwrap());
        let rows = table.lines().skip(1).map(|row| {
            let fields = Vec::from_iter(row.splitn(5, ','));
            format!("{},{}", fields[0], fields[4])
        });
        (output.status.code().unwrap(), rows.collect(), messages)
    }
}

#[test]
fn queries_are_named_and_prepared_statements_and_inserts_are_timed() {
    let set_up = "CREATE TABLE t (id BIGINT); INSERT INTO t VALUES (1);
        INSERT INTO t SELECT value FROM range(500)";
    let several = "PREPARE above(BIGINT) AS SELECT id FROM t WHERE id > $1;
        -- name: few, or none
        EXECUTE above(490);
        EXECUTE above(0); -- NAME: most
        SELECT id -- name: a column's, not the query's
        FROM t;
        PREPARE copy AS INSERT INTO t SELECT * FROM t;
        EXECUTE copy;
        SELECT 1 / (1 - abs(signum(count(*) - 1002))::INT) FROM t";
    let project = Project::with(&[("1_load.sql", set_up), ("2_use.sql", several)]);
    let names = [
        (3, "1_load"),
        (5, "\"few, or none\""),
        (6, "most"),
        (7, "2_use.3"),
        (9, "2_use.4"),
        (10, "2_use.5"),
    ];
    // The last query divides by zero unless each insert has been written once.
    for (options, same, verdict) in [
        ("", "true", ""),
        ("--save-baseline b.yaml", "", ",saved"),
        ("--baseline b.yaml", "", ",passed"),
    ] {
        let (status, rows, messages) = project.bench(options);
        let expected = names.map(|(query, name)| format!("{query},{same},{name}{verdict}"));
        assert_eq!((status, rows), (0, expected.into()), "{messages}");
    }
}

#[test]
fn a_regression_exits_with_1_and_its_name_stays_text() {
    let query = |rows| format!("-- name: <b> & `x` | \"y\"\nSELECT sum(value) FROM range({rows})");
    let project = Project::with(&[("a.sql", &query(1000)), ("b.sql", "SELECT 1")]);
    assert_eq!(project.bench("--save-baseline b.yaml --partitions 3").0, 0);
    project.write("a.sql", &query(9000));
    project.write("b.sql", "SELECT \"```\u{1}</error>\"");
    let (status, _, messages) = project.bench("--baseline b.yaml --junit out/j.xml --summary s.md");
    assert_eq!(status, 1, "{messages}");
    assert!(!messages.contains("partitions"), "{messages}");

    let (junit, summary) = (project.read("out/j.xml"), project.read("s.md"));
    for part in [
        r#"tests="2" failures="1" errors="1" skipped="0""#,
        r#"<testcase name="&lt;b&gt; &amp; `x` | &quot;y&quot;""#,
        r#"<failure message="rows scanned: 1000 became 9000"#,
        "```\u{fffd}&lt;/error&gt;",
    ] {
        assert!(junit.contains(part), "{part} in {junit}");
    }
    for part in [
        "## Query baseline: failed",
        r#"| `` <b> & `x` \| "y" `` | regressed |"#,
        "### `b`: failed\n\n````text\n",
    ] {
        assert!(summary.contains(part), "{part} in {summary}");
    }
}

#[test]
fn a_query_that_times_out_fails_and_the_next_one_runs() {
    let project = Project::with(&[("a.sql", "SELECT 1"), ("b.sql", "SELECT 2")]);
    project.bench("--save-baseline b.yaml");
    project.write("a.sql", NO_PAIR);
    let (status, rows, messages) = project.bench("--baseline b.yaml --timeout 2");
    assert_eq!(
        (status, rows.join(" ")),
        (1, "1,,a,failed 2,,b,passed".into())
    );
    assert!(
        messages.contains("timed out") && !messages.contains("has not stopped"),
        "{messages}"
    );
}

#[test]
fn bad_usage_changes_no_file() {
    let project = Project::with(&[("a.sql", "SELECT 1")]);
    project.bench("--save-baseline b.yaml");
    let saved = project.read("b.yaml");
    for (options, status) in [
        ("--junit j.xml", 2),
        ("--baseline b.yaml --save-baseline b.yaml", 2),
        ("--baseline b.yaml --learn", 2),
        ("--baseline b.yaml --summary ./b.yaml", 1),
        ("--save-baseline sql/a.sql", 1),
    ] {
        assert_eq!(project.bench(options).0, status, "{options}");
    }
    assert_eq!(
        [project.read("b.yaml"), project.read("sql/a.sql")],
        [saved, "SELECT 1".into()]
    );
}
