//! `warper sql` with its input and output in pipes.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::{WARPER, run};

/// Standard output and standard error, of a run that must succeed.
fn piped(folder: &Path, options: &[&str], input: &str) -> (String, String) {
    let mut command = Command::new(WARPER);
    command.current_dir(folder).arg("sql").args(options);
    let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
    (child.stdin.take().unwrap().write_all(input.as_bytes())).unwrap();
    let output = child.wait_with_output().unwrap();
    let [out, messages] = [output.stdout, output.stderr].map(|b| String::from_utf8(b).unwrap());
    assert!(output.status.success(), "{messages}");
    (out, messages)
}

fn csv(input: &str) -> String {
    piped(".".as_ref(), &["--format", "csv"], input).0
}

#[test]
fn timings_go_to_standard_error_unless_quiet() {
    let sql = "SELECT * FROM range(2)";
    let (out, messages) = piped(".".as_ref(), &["--format", "csv"], sql);
    assert_eq!(out, "value\n0\n1\n");
    assert!(messages.starts_with("2 rows in "), "{messages}");
    assert_eq!(piped(".".as_ref(), &["-q"], sql).1, "");
}

#[test]
fn a_pipe_gets_every_row_unless_a_cap_is_asked_for() {
    let sql = "SELECT 'row' FROM range(100)";
    for (options, rows) in [(&[][..], 100), (&["--maxrows", "3"], 3)] {
        let (out, messages) = piped(".".as_ref(), options, sql);
        assert_eq!(out.matches("| row ").count(), rows);
        assert_eq!(messages.contains("Only the first"), rows < 100);
    }
}

#[test]
fn commands_are_taken_between_statements_and_nowhere_else() {
    for leave in [r"\q", "exit", "QUIT;"] {
        assert_eq!(
            csv(&format!("SELECT 1 a;\n-- done\n{leave}\nSELECT 2 b;")),
            "a\n1\n"
        );
    }
    assert_eq!(csv("SELECT 1\nexit\n; -- an alias"), "exit\n1\n");
    assert_eq!(csv("SELECT length('a;\n\\q\n') n"), "n\n6\n");
    assert_eq!(csv("\\pset format ndjson\nSELECT 1 a"), "{\"a\":1}\n");
    assert!(csv("\\h ABS").contains("absolute value"));
    assert_eq!(
        csv("CREATE TABLE t (id INT);\n\\d\n\\d t"),
        "table_schema,table_name,table_type\npublic,t,BASE TABLE\n\
         column_name,data_type,is_nullable\nid,Int32,YES\n"
    );
}

#[test]
fn statements_are_parsed_in_the_sessions_dialect() {
    let (folder, mysql) = (tempfile::tempdir().unwrap(), r"SELECT 'it\'s' `a`; # one");
    let set = "SET datafusion.sql_parser.dialect = 'MySQL';";
    let reset = "RESET datafusion.sql_parser.dialect;";
    let sql = |options: &str, sql: &str| {
        run(
            folder.path(),
            WARPER,
            &format!("sql --format csv {options}"),
            sql,
        )
    };
    let flag = "--set datafusion.sql_parser.dialect=mysql -c";
    assert_eq!(sql(flag, mysql).unwrap(), "a\nit's\n");
    assert_eq!(sql("-c", &format!("{set} {mysql}")).unwrap(), "a\nit's\n");
    assert_eq!(csv(&format!("{set}\n{mysql}\n")), "a\nit's\n");
    let error = sql("-c", &format!("{set}\n\n{reset} SELECT 1 1")).unwrap_err();
    assert!(error.contains("Line: 3, Column: 47"), "{error}");
    assert!(sql(flag, &format!("{reset} {mysql}")).is_err());
}

#[test]
fn a_late_code_in_a_large_file_stays_text() {
    let (folder, padding) = (tempfile::tempdir().unwrap(), "x".repeat(1000));
    let rows = |count| format!("90210,0,{padding}\n").repeat(count);
    let text = format!("zip,id,padding\n{}02134,1,\n{}", rows(34_000), rows(100));
    fs::write(folder.path().join("t.csv"), text).unwrap();
    let warper = |options: &str, last| run(folder.path(), WARPER, options, last);
    let (sql, late) = (
        "sql --data . --format csv",
        "SELECT zip FROM t WHERE id = 1",
    );
    assert_eq!(warper(&format!("{sql} -c"), late).unwrap(), "zip\n02134\n");

    fs::write(
        folder.path().join("q.sql"),
        "SELECT * FROM t WHERE zip = '02134'",
    )
    .unwrap();
    assert_eq!(
        warper("count --data . -f", "q.sql").unwrap(),
        "query,rows\n1,1\n"
    );

    // None of these statements could start again after meeting the late postcode.
    for statements in [
        "SELECT zip FROM t",
        "COPY t TO 'out/t.parquet'; CREATE EXTERNAL TABLE c STORED AS PARQUET LOCATION 'out/t.parquet'; SELECT min(zip) FROM c",
        "CREATE VIEW v AS SELECT zip FROM t; SELECT min(zip) FROM v",
        "PREPARE p AS SELECT min(zip) FROM t; EXECUTE p",
    ] {
        let options = "sql --table t=t.csv --format csv --partitions 1 -c";
        let rows = warper(options, statements).unwrap();
        assert_eq!(rows.matches("\n02134\n").count(), 1, "{statements}");
        assert!(rows.matches("90210").count() <= 34_100, "{statements}");
    }
}

#[test]
fn a_setting_of_warpers_can_be_shown_and_reset() {
    let warper = |sql| run(".".as_ref(), WARPER, "sql --format csv -c", sql);
    let shown = warper(
        "SET warper.enabled = false; SHOW warper.enabled; RESET warper.enabled; SHOW warper.enabled",
    );
    assert_eq!(
        shown.unwrap(),
        "name,value\nwarper.enabled,false\nname,value\nwarper.enabled,true\n"
    );
    assert!(
        warper("RESET warper.enabld")
            .unwrap_err()
            .contains("\"enabld\" not found")
    );
}

#[test]
fn state_in_memory_is_refused() {
    let refused = run(
        ".".as_ref(),
        WARPER,
        "sql --state memory:///x -c",
        "SELECT 1",
    );
    assert!(refused.unwrap_err().contains("would keep nothing"));
}

#[test]
fn a_first_statement_on_copied_files_adds_to_their_state() {
    let folder = tempfile::tempdir().unwrap();
    let queries = [
        "SELECT * FROM t WHERE id < 3",
        "SELECT * FROM t WHERE id > 3",
    ];
    fs::write(folder.path().join("q.sql"), queries.join(";")).unwrap();
    let on_copy = |name: &str, command: &str, last: &str| {
        fs::write(folder.path().join(name), "id\n1\n2\n3\n4\n").unwrap();
        let options = command.replacen(' ', &format!(" --state state --table t={name} "), 1);
        run(folder.path(), WARPER, &options, last).unwrap()
    };
    on_copy("a.csv", "sql -c", queries[0]);
    on_copy("b.csv", "sql -c", queries[1]);
    let estimates = on_copy("c.csv", "estimate -f", "q.sql");
    assert!(
        estimates.ends_with("1,2,2,2,observed\n2,1,1,1,observed\n"),
        "{estimates}"
    );
}
