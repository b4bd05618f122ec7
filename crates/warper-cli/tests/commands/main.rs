//! The commands, run as a user runs them.

mod baseline;
mod sql;
#[cfg(unix)]
mod terminal;

use std::fs;
use std::path::Path;
use std::process::Command;

const WARPER: &str = env!("CARGO_BIN_EXE_warper");
const SIMULATE: &str = env!("CARGO_BIN_EXE_simulate");

/// A nested loop that would take hours, and outputs no row at which it could be stopped.
const NO_PAIR: &str =
    "SELECT count(*) FROM range(9000000) a JOIN range(9000000) b ON a.value + b.value < 0";

/// Returns standard output on success, and standard error on failure. `last` is passed as one
/// argument, even if it has spaces.
fn run(folder: &Path, program: &str, arguments: &str, last: &str) -> Result<String, String> {
    let mut command = Command::new(program);
    command.current_dir(folder).args(arguments.split(' '));
    let output = command.arg(last).output().unwrap();
    if output.status.success() {
        Ok(String::from_utf8(output.stdout).unwrap())
    } else {
        Err(String::from_utf8(output.stderr).unwrap())
    }
}

#[test]
fn bench_runs_set_up_in_its_place_and_times_only_queries() {
    let folder = tempfile::tempdir().unwrap();
    let script = "CREATE TABLE t AS SELECT value AS id FROM range(1000);
        CREATE VIEW v AS SELECT id AS a FROM t;
        SELECT a FROM v JOIN t ON a = id LIMIT 3;
        DROP VIEW v;
        SET datafusion.sql_parser.enable_ident_normalization = false;
        CREATE VIEW v AS SELECT id AS \"B\" FROM t;
        SELECT B FROM v ORDER BY B % 2 LIMIT 3";
    fs::write(folder.path().join("q.sql"), script).unwrap();
    let table = run(folder.path(), WARPER, "bench --runs 1 -f", "q.sql").unwrap();
    let rows = table
        .lines()
        .skip(1)
        .map(|row| (&row[..2], row.contains(",true,")));
    assert_eq!(Vec::from_iter(rows), [("3,", true), ("7,", true)]);
}

#[test]
fn bench_stops_a_join_that_finds_no_pair_at_the_time_out() {
    let folder = tempfile::tempdir().unwrap();
    let one_key = NO_PAIR.replace("ON", "ON a.value / 9000000 = b.value / 9000000 AND");
    fs::write(folder.path().join("q.sql"), [NO_PAIR, &one_key].join(";")).unwrap();
    let mut command = Command::new(WARPER);
    command.args(["bench", "--timeout", "1", "-f", "q.sql"]);
    let output = command.current_dir(folder.path()).output().unwrap();
    let [table, messages] = [output.stdout, output.stderr].map(|b| String::from_utf8(b).unwrap());
    assert!(table.ends_with("\n1,,,,,q.1\n2,,,,,q.2\n"), "{table}");
    assert_eq!(messages.matches("timed out").count(), 4, "{messages}");
    assert!(!messages.contains("has not stopped"), "{messages}");
}

#[test]
fn a_new_process_drops_a_table_from_the_state() {
    for options in ["--table t=t.csv -c", "--stock --table t=t.csv -c", "-c"] {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("t.csv"), "id,name\n1,sampled-name\n").unwrap();
        let is_stored = || {
            let files = folder.path().join("state/snapshots").read_dir().unwrap();
            let mut files = files.map(|file| fs::read(file.unwrap().path()).unwrap());
            files.any(|bytes| String::from_utf8_lossy(&bytes).contains("sampled-name"))
        };
        let sql = |options, sql| {
            let arguments = format!("sql --state state {options}");
            run(folder.path(), WARPER, &arguments, sql)
        };
        sql("--table t=t.csv -c", "SELECT * FROM t WHERE id > 0").unwrap();
        assert!(
            sql("-c", "DROP TABLE u")
                .unwrap_err()
                .contains("doesn't exist")
        );
        assert!(is_stored());
        sql(options, "DROP TABLE t").unwrap();
        assert!(!is_stored(), "{options}");
    }
}

#[test]
fn simulate_does_not_replace_a_users_file() {
    for name in ["steps.csv", "report.json", "report.html"] {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(name), "mine").unwrap();
        let error = run(folder.path(), SIMULATE, "driftA --out", ".").unwrap_err();
        assert!(error.contains(name), "{error}");
        assert_eq!(fs::read(folder.path().join(name)).unwrap(), b"mine");
    }
}
