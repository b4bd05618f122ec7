//! What a drift does to plans, judged by counts that do not depend on the clock.

use std::sync::LazyLock;

use warper_sim::{Experiment, Report, Row, Simulator};

/// Most of `lineitem` moves to where queries now look, so a stale model takes the larger input for
/// the smaller. Several columns move, so that a few arrivals are not enough to relearn them.
const DRIFT: &str = "
data: {kind: tpch, scale: 0.02}
arms: [static, fine-tune, warper, oracle]
settings: [spill, build-side]
seeds: 1
workload: {train: w1, drift: w4, train_queries: 1000, test_queries: 200}
training_steps: 2000
timeline:
  - minutes: 9
    changes:
      - {kind: update, column: l_shipdate, fraction: 0.97, top: 0.05}
      - {kind: update, column: l_extendedprice, fraction: 0.97, top: 0.05}
      - {kind: update, column: l_quantity, fraction: 0.97, top: 0.05}
adapt: {all: {steps: 300}}
timing: {queries: 16, memory_mib: 3}
expect: {min_speedup: 2, max_failures: 0}
";

fn simulate(overrides: &[&str]) -> Report {
    let overrides: Vec<_> = overrides.iter().map(|o| o.to_string()).collect();
    let experiment = Experiment::parse("drift.yaml", DRIFT, &overrides).unwrap();
    Simulator::default().run(&experiment).unwrap()
}

static REPORT: LazyLock<Report> = LazyLock::new(|| simulate(&[]));

fn steps<'a>(report: &'a Report, setting: &str, arm: &str) -> Vec<&'a Row> {
    let rows = report.runs[0].rows.iter();
    rows.filter(|row| row.setting == setting && row.arm == arm)
        .collect()
}

fn curve(setting: &str, arm: &str, of: fn(&Row) -> Option<usize>) -> Vec<usize> {
    steps(&REPORT, setting, arm)
        .into_iter()
        .map(|row| of(row).unwrap())
        .collect()
}

#[test]
fn a_stale_model_builds_on_the_wrong_side_and_warper_recovers_first() {
    let built = |arm| curve("build-side", arm, |row| row.rows_built);
    let (stale, best) = (built("static")[0], built("oracle")[0]);
    assert!(stale > 2 * best, "{stale} rows built, against {best}");
    let last_bad_step = |arm| built(arm).iter().rposition(|rows| *rows > best + best / 20);
    assert!(
        last_bad_step("warper") < last_bad_step("fine-tune"),
        "{}",
        *REPORT
    );
}

#[test]
fn adapting_spills_less_and_no_estimate_fails_a_query() {
    let spilled = |arm| {
        curve("spill", arm, |row| row.bytes_spilled)
            .iter()
            .sum::<usize>()
    };
    let spilled = ["warper", "fine-tune", "static"].map(spilled);
    assert!(
        spilled[0] < spilled[1] && spilled[1] < spilled[2],
        "{spilled:?}"
    );
    for arm in ["static", "fine-tune", "warper", "oracle"] {
        assert_eq!(
            curve("spill", arm, |row| row.failed).iter().sum::<usize>(),
            0
        );
    }
}

#[test]
fn running_the_test_queries_teaches_no_arm_anything() {
    let untimed = simulate(&["settings=[]"]);
    for arm in ["static", "fine-tune", "warper"] {
        let gmq = |report, setting| {
            steps(report, setting, arm)
                .iter()
                .map(|row| row.gmq)
                .collect::<Vec<_>>()
        };
        assert_eq!(gmq(&REPORT, "build-side"), gmq(&untimed, "accuracy"));
    }
    let stale = steps(&REPORT, "build-side", "static");
    assert!(stale.iter().all(|row| row.gmq == stale[0].gmq));
}

#[test]
fn the_gate_passes_and_fails_without_adaptation() {
    assert!(REPORT.passed(), "{}", *REPORT);
    let switched_off = simulate(&[
        "settings=[]",
        "expect.max_failures=null",
        "adapt.warper.steps=0",
    ]);
    assert!(!switched_off.passed(), "{switched_off}");
}
