//! Verdicts, checks and the page, from results that are given and not timed.

use super::regret::Totals;
use super::*;
use crate::scenario::Expectations;

const STEPS: usize = 10;

/// A setting with the regrets of `static`, `fine-tune` and `warper`, where the oracle takes 1,000 ms
/// in all. The regret of `warper` varies by `spread` from one resample to another.
fn unsteady(name: &'static str, regrets: [f64; 3], spread: f64) -> SettingSummary {
    let arms = ["static", "fine-tune", "warper"].into_iter().zip(regrets);
    let resampled = |(arm, ms): (&str, f64)| {
        let spread = if arm == "warper" { spread } else { 0.0 };
        let all = [0.0, -1.0, 1.0, -1.0, 1.0].map(|sign| 1000.0 + ms + sign * spread);
        (arm.to_owned(), all.to_vec())
    };
    let totals = Totals {
        by_arm: arms.clone().map(resampled).collect(),
        reference: vec![1000.0; 5],
    };
    let summary = |(arm, ms): (&str, f64)| ArmSummary {
        name: arm.into(),
        adapts: arm != "static",
        cpu_s: 2.0,
        phase_coverage: vec![0.86, 0.95],
        regret: Some(Regret {
            share: ms / 1000.0,
            interval: [ms / 2000.0, ms / 500.0],
            ..Regret::default()
        }),
        against_static: Saving::new(&totals, arm, "static", STEPS),
        against_fine_tune: Saving::new(&totals, arm, "fine-tune", STEPS),
        curve: vec![CurvePoint {
            minute: 30.0,
            arrivals: 360,
            ..CurvePoint::default()
        }],
        ..ArmSummary::default()
    };
    SettingSummary {
        name,
        counts_regret: true,
        timed_queries: 200,
        arms: arms.map(summary).collect(),
        totals,
        ..SettingSummary::default()
    }
}

fn setting(name: &'static str, regrets: [f64; 3]) -> SettingSummary {
    unsteady(name, regrets, 0.0)
}

fn report(settings: Vec<SettingSummary>) -> Report {
    let findings = Findings {
        settings,
        ..Findings::default()
    };
    Report {
        name: "s".into(),
        runs: vec![Run::new("", &Scenario::default(), vec![findings])],
    }
}

fn checks(expect: &str, settings: &[SettingSummary]) -> (Vec<String>, Vec<&'static str>) {
    let expect: Expectations = serde_yaml::from_str(expect).unwrap();
    let lines = check::all(&expect, settings).into_iter();
    let lines = lines.map(|check| check.to_string()).collect();
    (lines, check::unsure_settings(&expect, settings))
}

#[test]
fn the_verdict_says_where_adapting_paid_and_when_it_was_repaid() {
    let mut settings = [
        setting("spill", [0.0, 200.0, 200.0]),
        unsteady("join-type", [100.0, 10.0, 10.0], 100.0),
        setting("plan", [600.0, 300.0, 100.0]),
    ];
    settings[1].controls_near_oracle = vec!["tiny".into()];
    assert_eq!(
        verdict::lines(&settings),
        [
            "Adapting paid: after the drift, queries took 31% less time than without it. The time lost to wrong estimates was 60% with a stale model, 30% with a fine-tuned model, 10% with a model that Warper adapts.",
            "spill: warper lost 20.0 ms a query (20%) against static.",
            "join-type: warper and static did not differ materially. This setting cannot tell estimators apart: always answering tiny is near the oracle.",
            "plan: warper saved 50.0 ms a query (31%) against static, which repays its 2.0 s of CPU after 40 queries; 360 arrived. Against fine-tune it saved 20.0 ms.",
        ]
    );
    assert!(verdict::lines(&settings[..1])[0].starts_with("Adapting did harm"));
    assert!(verdict::lines(&settings[1..2])[0].starts_with("Adapting made no clear difference"));
}

#[test]
fn the_terminal_opens_with_a_short_table_and_its_bars() {
    let text = report(vec![setting("plan", [600.0, 300.0, 100.0])]).to_string();
    assert_eq!(
        text.lines().skip(3).take(4).collect_vec(),
        [
            "plans from                        arm  time lost  90% interval",
            "a stale model                  static        60%   30% to 120%  ████████████████████████",
            "a fine-tuned model          fine-tune        30%    15% to 60%  ████████████",
            "a model that Warper adapts     warper        10%     5% to 20%  ████",
        ]
    );
}

#[test]
fn checks_average_the_regret_of_settings_that_count_and_find_the_worst_phase() {
    let mut settings = [
        setting("plan", [400.0, 80.0, 20.0]),
        setting("spill", [0.0, 120.0, 80.0]),
        setting("join-type", [-500.0, 300.0, -600.0]),
    ];
    settings[2].counts_regret = false;
    settings[2].arms[2].phase_coverage[0] = 0.8;
    // A setting whose queries are slower weighs no more.
    let Totals { by_arm, reference } = &mut settings[1].totals;
    (by_arm.values_mut().flatten().chain(reference)).for_each(|ms| *ms *= 30.0);
    let expect = "{max_regret_ratio: 0.4, max_regret_to_static: 0.3, min_static_regret: 0.15,
          max_worse_settings: 0, min_coverage: 0.85, max_coverage: 0.97}";
    assert_eq!(
        checks(expect, &settings).0,
        [
            "MISSED: max_regret_ratio 0.4, measured 0.50",
            "met: max_regret_to_static 0.3, measured 0.25",
            "met: min_static_regret 0.15, measured 0.40",
            "MISSED: max_worse_settings 0, measured 1.00",
            "MISSED: min_coverage 0.85, measured 0.80",
            "met: max_coverage 0.97, measured 0.95",
        ]
    );
}

#[test]
fn a_bound_within_the_interval_is_unsure_and_asks_for_more_queries_there() {
    let settings = [
        unsteady("plan", [400.0, 100.0, 70.0], 60.0),
        setting("build-side", [400.0, 100.0, 10.0]),
    ];
    let judged = |bound: f64| checks(&format!("max_regret_ratio: {bound}"), &settings);
    let line = |verdict| format!("{verdict}, measured 0.40 (0.10 to 0.70)");
    for (bound, verdict, more) in [
        (0.75, "met: max_regret_ratio 0.75", vec![]),
        (0.5, "unsure: max_regret_ratio 0.5", vec!["plan"]),
        (0.05, "MISSED: max_regret_ratio 0.05", vec![]),
    ] {
        assert_eq!(judged(bound), (vec![line(verdict)], more));
    }
    // More queries could not undo a miss.
    let missed = checks("{max_regret_ratio: 0.5, min_coverage: 0.9}", &settings);
    assert!(missed.1.is_empty());
}

#[test]
fn the_page_shows_a_lost_query_and_both_plans_as_text() {
    let mut lossy = setting("plan", [600.0, 300.0, 100.0]);
    let plan = |outline: &str, ms| TimedPlan {
        outline: outline.into(),
        ms,
    };
    lossy.arms[0].losses.push(Loss {
        sql: "SELECT '<script>'".into(),
        regret_ms: 9.0,
        own: plan("scan of <i>", None),
        oracle: plan("scan of <u>", Some(1.5)),
    });
    let page = html::page(&report(vec![lossy])).unwrap();
    assert!(page.find("Adapting paid").unwrap() < page.find("<table").unwrap());
    for text in [
        "&lt;script&gt;",
        "static, failed or timed out<pre>scan of &lt;i&gt;",
        "the reference, 1.5 ms<pre>scan of &lt;u&gt;",
    ] {
        assert!(page.contains(text), "{text}");
    }
    assert!(!page.contains("<script"));
}
