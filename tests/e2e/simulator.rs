//! Each kind of data, arm and model, from a scenario to the files that a user reads.

use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex};

use warper_sim::{Experiment, Progress, Report, SimError, Simulator};

const SMALL: [&str; 6] = [
    "seeds=1",
    "workload.train_queries=300",
    "workload.test_queries=40",
    "training_steps=200",
    "adapt.all={steps: 60, max_labels: 150, gan: {width: 16, pretraining: 20, iterations: 5}}",
    "timing={queries: 3, repeats: 2}",
];

/// The stages and warnings of a run, in order.
#[derive(Default)]
struct Log(Mutex<Vec<String>>);

impl Progress for Log {
    fn begin(&self, stage: &str, _: usize) {
        self.warn(stage);
    }

    fn warn(&self, message: &str) {
        self.0.lock().unwrap().push(message.into());
    }
}

fn logged(folder: &Path, text: &str) -> Result<(Report, Vec<String>), SimError> {
    let experiment = Experiment::parse(folder.join("s.yaml"), text, &SMALL.map(String::from))?;
    let log = Arc::new(Log::default());
    let report = (Simulator::default().with_progress(log.clone())).run(&experiment)?;
    Ok((report, log.0.lock().unwrap().clone()))
}

fn simulate(folder: &Path, text: &str) -> Result<Report, SimError> {
    Ok(logged(folder, text)?.0)
}

#[test]
fn every_method_runs_within_its_budget_and_warper_improves_every_model() {
    let text = "
        data: {kind: poker, scale: 0.01}
        arms: [static, fine-tune, mix, aug, hem, paper, warper]
        workload: {train: w4, drift: w2}
        timeline: [{minutes: 6}]
        sweep: [{model: [lm-mlp, lm-gbt, lm-ply, lm-rbf, mscn]}]";
    for run in simulate(Path::new(""), text).unwrap().runs {
        let setting = &run.settings[0];
        let gmq = |arm: &str| setting.arm(arm).unwrap().phase_gmq[0];
        assert!(gmq("warper") < gmq("static"), "{}", run.cell);
        for arm in &setting.arms {
            let generates = ["aug", "hem", "paper", "warper"].contains(&arm.name.as_str());
            assert_eq!(arm.labels > 0.0, generates, "{}: {}", run.cell, arm.name);
            assert!(arm.labels <= 4.0 * 150.0 && gmq(&arm.name).is_finite());
        }
    }
}

#[test]
fn imdb_titles_arrive_and_every_arm_runs_its_joins() {
    let text = "
        data: {kind: imdb, scale: 0.001, until: 2000}
        model: mscn
        arms: [stock, warper, sketch, hybrid, feedback, oracle]
        settings: [joins]
        workload: {train: w1, drift: w4}
        timeline: [{minutes: 3, changes: [{kind: arrive, until: 2010, at_minute: 1.5}]}]";
    let report = simulate(Path::new(""), text).unwrap();
    let run = &report.runs[0];
    assert!(run.data.ends_with("generated"));
    assert!(
        run.rows
            .iter()
            .all(|row| row.failed == Some(0) && row.latency_ms > Some(0.0))
    );
    let warper: Vec<_> = run.rows.iter().filter(|row| row.arm == "warper").collect();
    assert!(!warper[1].mode.contains("c1") && warper[2].mode.contains("c1"));
    let arm = |name| run.settings[0].arm(name).unwrap();
    for name in ["sketch", "hybrid"] {
        assert!(
            arm(name).phase_gmq[0] < arm("warper").phase_gmq[0],
            "{report}"
        );
    }
    assert!(arm("hybrid").cpu_s > 0.0 && !arm("sketch").adapts);
    assert_eq!((arm("sketch").labels, arm("feedback").labels), (0.0, 0.0));
}

#[test]
fn the_feedback_model_learns_more_from_subplans_than_from_arrivals_alone() {
    let text = "
        data: {kind: imdb, scale: 0.001}
        arms: [feedback, feedback-fine-tune, feedback-refit]
        settings: []
        workload: {train: w1, train_tables: [title, movie_companies], drift: w4}
        timeline: [{minutes: 6}]";
    let report = simulate(Path::new(""), text).unwrap();
    let [feedback, tuned, refitted] = &report.runs[0].settings[0].arms[..] else {
        panic!("{report}");
    };
    assert_eq!(tuned.curve[0].gmq, refitted.curve[0].gmq);
    assert_eq!(tuned.speedups[2], Some(1.0));
    for arm in [feedback, refitted] {
        assert!(arm.speedups[2] > Some(1.0), "{report}");
    }
}

#[test]
fn the_plan_setting_joins_many_tables_of_its_own_data() {
    let text = "
        data: {scale: 0.002}
        plan: {scale: 0.003, timeout_seconds: 60}
        arms: [static, warper, tiny, huge, oracle]
        settings: [plan, join-type]
        timeline: [{minutes: 1.5}]";
    let report = simulate(Path::new(""), text).unwrap();
    let [pair, plan] = &report.runs[0].settings[..] else {
        panic!("{report}");
    };
    assert_eq!((pair.name, &*pair.model), ("join-type", "lm-mlp"));
    assert_eq!((plan.name, &*plan.model), ("plan", "mscn"));
    assert!(plan.data.contains("0.003"));
    for arm in &plan.arms {
        assert_eq!(arm.failures, Some(0));
        for (joins, _) in &arm.plans {
            assert!((3..=5).contains(&joins.split("; ").count()), "{joins}");
        }
    }
    for control in ["tiny", "huge"] {
        assert!(plan.arm(control).unwrap().oracle_plans < Some(1.0));
    }
    let error = simulate(Path::new(""), "data: {kind: poker}\nsettings: [plan]").unwrap_err();
    assert!(error.to_string().ends_with("`plan` needs `tpch` data"));
}

/// Two CSV tables with awkward names, and eight statements on them.
fn write_shop(folder: &Path) {
    fs::create_dir(folder.join("data")).unwrap();
    let users = (0..200).map(|i| format!("{i},{},2020-{:02}-01\n", i % 70, 1 + i % 12));
    let sales = (0..2000).map(|i| format!("{},{}\n", i * i % 200, i % 500));
    let users = "id,<b>Age</b>,joined\n".to_owned() + &users.collect::<String>();
    fs::write(folder.join("data/the users.csv"), users).unwrap();
    fs::write(
        folder.join("data/sales.csv"),
        "buyer,price\n".to_owned() + &sales.collect::<String>(),
    )
    .unwrap();
    let statement = |i| {
        let filters = format!(r#""<b>Age</b>" > {} AND price < {}"#, 5 * i, 60 * i);
        format!(r#"SELECT max(price) FROM "the users", sales WHERE id = buyer AND {filters};"#)
    };
    fs::write(
        folder.join("q.sql"),
        (1..=8).map(statement).collect::<String>(),
    )
    .unwrap();
}

#[test]
fn a_users_own_tables_and_sql_give_the_three_files() {
    let folder = tempfile::tempdir().unwrap();
    write_shop(folder.path());
    let text = "
        about: <script>alert(1)</script>
        data: {kind: tables, path: data, arrive_by: {The Users: Joined}, until: 2020-06-30}
        arms: ['=own', oracle]
        adapt: {'=own': {like: warper}}
        settings: [joins]
        workload: {train: q.sql, drift: q.sql}
        timeline: [{minutes: 3, changes: [{kind: arrive, until: 2020-12-31}]}]
        sweep: [{workload.literals: [vary, keep]}]";
    let report = simulate(folder.path(), text).unwrap();
    // The second write replaces the files of the first.
    (0..2).for_each(|_| report.write(folder.path()).unwrap());
    let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();

    let steps = read("steps.csv");
    assert!(
        steps.starts_with(
            "seed,setting,arm,step,phase,arrivals,labels,cpu_s,gmq,latency_ms,failed,"
        )
    );
    assert_eq!(
        steps.lines().count(),
        1 + 2 * 2 * 3,
        "two cells, two arms, three steps"
    );
    assert!(steps.contains("0,joins,'=own,2,0,36,"));
    let page = read("report.html");
    assert!(page.contains("<svg") && page.contains("&lt;script&gt;"));
    assert!(!page.contains("<script") && !page.contains("src=") && !page.contains("href="));
    assert!(
        page.contains("add the arm `static`") && page.contains("<dt>=own</dt><dd>like `warper`")
    );
    assert!(read("report.json").contains(r#""cell": "workload.literals=keep""#));
}

/// The shop, with a file in which each of `statements` is once a test and three times an arrival.
fn shop_with(statements: &[&str]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    write_shop(folder.path());
    let copies = statements.iter().flat_map(|sql| {
        (1..=4).map(move |i| {
            sql.replace('?', &format!("{i}0"))
                .replace("users", r#""the users""#)
        })
    });
    let script: String = copies.map(|sql| sql + ";\n").collect();
    fs::write(folder.path().join("q.sql"), script).unwrap();
    folder
}

const LIKE: &str = "SELECT sum(price) FROM users JOIN sales ON id = buyer WHERE price > ? AND CAST(id AS VARCHAR) LIKE '1%'";
const OUTER: &str = "SELECT id, rank() OVER (ORDER BY price) FROM users LEFT JOIN sales ON id = buyer AND price > ?";
const SUBQUERY: &str = "SELECT count(*) FROM sales WHERE price + ? > (SELECT max(id) FROM users)";

fn shop_scenario(more: &str) -> String {
    format!(
        "data: {{kind: tables, path: data, arrive_by: {{the users: joined}}, until: 2020-03-31}}
settings: [joins]
workload: {{train: q.sql, drift: q.sql}}
timeline: [{{minutes: 3, changes: [{{kind: arrive, until: 2020-12-31}}]}}]
{more}"
    )
}

#[test]
fn the_arms_of_an_app_run_any_sql_as_written() {
    let folder = shop_with(&[LIKE, OUTER, SUBQUERY]);
    let text = shop_scenario("arms: [stock, frozen, sketch, hybrid, feedback, oracle]");
    let report = simulate(folder.path(), &text).unwrap();
    let (run, setting) = (&report.runs[0], &report.runs[0].settings[0]);
    assert!(run.left_out.is_empty());
    assert_eq!((setting.timed_queries, setting.against_best_found), (3, 2));
    assert!((run.rows.iter()).all(|row| row.failed == Some(0) && row.regret.is_some()));
    let note = "for the 2 queries whose counts cannot be had, the best plan that any arm found";
    assert!(report.to_string().contains(note), "{report}");

    let arm = |name| setting.arm(name).unwrap();
    let (frozen, hybrid) = (arm("frozen"), arm("hybrid"));
    assert_eq!(frozen.curve[0].gmq, hybrid.curve[0].gmq);
    assert_eq!(frozen.curve[2].gmq, frozen.curve[0].gmq);
    assert!(hybrid.phase_gmq[0] < frozen.phase_gmq[0], "{report}");
    assert_eq!(hybrid.against_static.as_ref().unwrap().against, "frozen");
}

#[test]
fn repeated_statements_all_arrive_and_are_all_timed() {
    let folder = shop_with(&[LIKE, OUTER, SUBQUERY]);
    let text = |arms| {
        shop_scenario(&format!(
            "arms: {arms}\nsweep: [{{workload.literals: [repeat]}}]"
        ))
    };
    let overrides = ["seeds=1".to_owned()];
    let run = |arms| {
        let experiment = Experiment::parse(folder.path().join("s.yaml"), &text(arms), &overrides)?;
        Simulator::default().run(&experiment)
    };
    let report = run("[frozen, hybrid]").unwrap();
    let setting = &report.runs[0].settings[0];
    assert_eq!(setting.timed_queries, 12);
    // An app sketches its tables only when a query arrives.
    assert!(
        setting.arm("hybrid").unwrap().phase_gmq[0] < 2.0,
        "{report}"
    );
    let error = run("[static]").unwrap_err().to_string();
    assert!(
        error.contains("leaves the arm `static` no statement"),
        "{error}"
    );
}

#[test]
fn a_query_that_no_arm_finishes_is_named_with_the_cause() {
    let folder = shop_with(&[LIKE, "SELECT ? / (price - price) FROM sales"]);
    let (_, log) = logged(folder.path(), &shop_scenario("arms: [stock, sketch]")).unwrap();
    let named = |line: &&String| line.starts_with("no arm finished a query");
    let [warning] = log.iter().filter(named).collect::<Vec<_>>()[..] else {
        panic!("{log:?}");
    };
    assert!(warning.contains("Divide by zero"), "{warning}");
    assert!(warning.ends_with("SELECT 10 / (price - price) FROM sales"));
}

#[test]
fn statements_that_an_arm_cannot_use_are_named_before_training_and_left_out_for_all() {
    let folder = shop_with(&[LIKE, OUTER, "SELECT ? FROM nowhere"]);
    for literals in ["vary", "keep"] {
        let more =
            format!("arms: [stock, static, hybrid]\nsweep: [{{workload.literals: [{literals}]}}]");
        let (report, log) = logged(folder.path(), &shop_scenario(&more)).unwrap();
        let before_training = log.iter().take_while(|line| !line.starts_with("training"));
        let named: Vec<_> = before_training
            .filter_map(|line| line.strip_prefix("left out "))
            .collect();
        assert_eq!(named, report.runs[0].left_out);
        assert_eq!(named.len(), 8);
        assert!(named[0].starts_with("q.sql, statement 9: DataFusion cannot plan it"));
        assert!(named[4].starts_with("q.sql, statement 5: the arm `static` learns only"));
        assert_eq!(report.runs[0].settings[0].timed_queries, 1);
    }
    let unusable = shop_with(&[OUTER]);
    let error = simulate(unusable.path(), &shop_scenario("arms: [warper]")).unwrap_err();
    let cause = "has no statement that every arm can use\nq.sql, statement 1: the arm `warper`";
    assert!(error.to_string().contains(cause), "{error}");
}

#[test]
fn names_that_only_the_data_can_check_get_their_line_too() {
    let error = |text| simulate(Path::new(""), text).unwrap_err().to_string();
    assert!(
        error("about: x\nmodel: lstm")
            .starts_with("s.yaml:2: model: unknown model `lstm`, expected one of `hybrid`")
    );
    let column =
        error("data: {scale: 0.001}\ntimeline:\n- changes:\n  - kind: update\n    column: l_day");
    assert!(
        column.starts_with("s.yaml:5: timeline.0.changes.0.column: unknown column `l_day`"),
        "{column}"
    );
}
