//! Verdicts, checks and the page, from results that are given and not timed.

use super::*;
use crate::scenario::Expectations;

fn saving(ms_per_query: f64) -> Option<Saving> {
    Some(Saving {
        ms_per_query,
        share: ms_per_query / 20.0,
        material: ms_per_query.abs() > 1.0,
    })
}

fn arm(name: &str, regret_ms: f64) -> ArmSummary {
    ArmSummary {
        name: name.into(),
        adapts: name != "static",
        cpu_s: 2.0,
        phase_coverage: vec![0.8, 0.95],
        regret: Some(Regret {
            ms: regret_ms,
            share: regret_ms / 1000.0,
            ..Regret::default()
        }),
        curve: vec![CurvePoint {
            minute: 30.0,
            arrivals: 360,
            ..CurvePoint::default()
        }],
        ..ArmSummary::default()
    }
}

/// A setting with the regrets of `static`, `fine-tune` and `warper`, over ten steps.
fn setting(name: &'static str, [stale, tuned, own]: [f64; 3]) -> SettingSummary {
    let warper = ArmSummary {
        against_static: saving((stale - own) / 10.0),
        against_fine_tune: saving((tuned - own) / 10.0),
        ..arm("warper", own)
    };
    SettingSummary {
        name,
        counts_regret: true,
        arms: vec![arm("static", stale), arm("fine-tune", tuned), warper],
        ..SettingSummary::default()
    }
}

#[test]
fn the_verdict_says_where_adapting_paid_and_when_it_was_repaid() {
    let mut settings = [
        setting("plan", [60.0, 30.0, 10.0]),
        setting("spill", [0.0, 20.0, 20.0]),
        setting("join-type", [1.0, 1.0, 1.0]),
    ];
    settings[2].controls_near_oracle = vec!["tiny".into()];
    assert_eq!(
        verdict::lines(&settings),
        [
            "Adapting paid in plan.",
            "plan: warper saved 5.0 ms a query (25%) against static, which repays its 2.0 s of CPU after 400 queries; 360 arrived. Against fine-tune it saved 2.0 ms.",
            "spill: warper lost 2.0 ms a query (10%) against static.",
            "join-type: warper and static did not differ materially. This setting cannot tell estimators apart: always answering tiny is near the oracle.",
        ]
    );
    assert_eq!(
        verdict::lines(&settings[1..])[0],
        "Adapting did not pay in any setting."
    );
}

#[test]
fn checks_average_the_regret_of_settings_that_count_and_find_the_worst_phase() {
    let mut settings = [
        setting("plan", [200.0, 40.0, 10.0]),
        setting("spill", [0.0, 60.0, 40.0]),
        setting("join-type", [-500.0, 300.0, -600.0]),
    ];
    settings[2].counts_regret = false;
    // A setting whose queries are slower weighs no more.
    let regrets = settings[1].arms.iter_mut().flat_map(|arm| &mut arm.regret);
    regrets.for_each(|regret| regret.ms *= 30.0);
    let expect: Expectations = serde_yaml::from_str(
        "{max_regret_ratio: 0.4, max_regret_to_static: 0.3, min_static_regret: 0.15,
          max_worse_settings: 0, min_coverage: 0.85, max_coverage: 0.97}",
    )
    .unwrap();
    let checks = check::all(&expect, &settings).into_iter();
    assert_eq!(
        checks.map(|check| check.to_string()).collect_vec(),
        [
            "MISSED: max_regret_ratio 0.4, measured 0.50",
            "met: max_regret_to_static 0.3, measured 0.25",
            "met: min_static_regret 0.15, measured 0.20",
            "MISSED: max_worse_settings 0, measured 1.00",
            "MISSED: min_coverage 0.85, measured 0.80",
            "met: max_coverage 0.97, measured 0.95",
        ]
    );
}

#[test]
fn the_page_shows_a_lost_query_and_both_plans_as_text() {
    let mut lossy = setting("plan", [60.0, 30.0, 10.0]);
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
    let findings = Findings {
        delta_m: None,
        phases: Vec::new(),
        clouds: Vec::new(),
        settings: vec![lossy],
        rows: Vec::new(),
    };
    let report = Report {
        name: "s".into(),
        runs: vec![Run::new("", &Scenario::default(), vec![findings])],
    };
    let page = html::page(&report).unwrap();
    assert!(page.find("Adapting paid").unwrap() < page.find("<table").unwrap());
    for text in [
        "&lt;script&gt;",
        "static, failed or timed out<pre>scan of &lt;i&gt;",
        "oracle, 1.5 ms<pre>scan of &lt;u&gt;",
    ] {
        assert!(page.contains(text), "{text}");
    }
    assert!(!page.contains("<script"));
}
