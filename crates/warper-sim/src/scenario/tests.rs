use super::*;

fn error(text: &str, overrides: &[&str]) -> String {
    let overrides: Vec<_> = overrides.iter().map(|o| o.to_string()).collect();
    Experiment::parse("s.yaml", text, &overrides)
        .unwrap_err()
        .to_string()
}

#[test]
fn a_mistake_gets_its_file_line_key_and_choices() {
    let cases = [
        (
            "seeds: 2\nsedes: 3",
            "s.yaml:2: sedes: unknown field `sedes`, expected one of `about`",
        ),
        (
            "seeds: 2\ndata:\n  scale: 1\n  kind: tcph",
            "s.yaml:4: data.kind: unknown variant `tcph`, expected one of `tpch`",
        ),
        (
            "arms:\n- warper\n- wraper",
            "s.yaml:3: arms.1: unknown arm `wraper`, expected one of `stock`",
        ),
        (
            "timeline:\n- workload: w2\n- workload: w7",
            "s.yaml:3: timeline.1.workload: unknown workload `w7`, expected `w1` to `w5`",
        ),
        (
            "adapt:\n  warper:\n    picker: best",
            "s.yaml:3: adapt.warper.picker: unknown variant `best`, expected one of `warper`",
        ),
        (
            "about: x\nseeds: 100000",
            "s.yaml:2: seeds: expected a number from 1 to 1000",
        ),
        (
            "data: {scale: .nan}",
            "s.yaml:1: data.scale: expected a number from 0.001 to 100",
        ),
        (
            "sweep:\n- data.scale:\n  - 1\n  - -1",
            "s.yaml:4: data.scale: expected a number",
        ),
        ("seeds: 1\n\tabout: x", "s.yaml:2: "),
        ("about:", "s.yaml:1: about: no value, expected a string"),
        ("", "s.yaml: expected keys"),
    ];
    for (text, expected) in cases {
        let error = error(text, &[]);
        assert!(error.starts_with(expected), "{error}");
    }
    assert!(error("seeds: 1", &["seeds=many"]).starts_with("--set seeds: invalid type"));
    assert!(error("data:\n\tscale: 1", &[]).ends_with("has a tab or a no-break space"));
    assert!(
        error("about:\u{a0}x\nseeds: 1", &[]).ends_with("line 1 has a tab or a no-break space")
    );
    assert!(error("seeds: 1", &["seeds"]).ends_with("expected KEY=VALUE"));
}

#[test]
fn bombs_are_refused() {
    let level = |i: usize| {
        format!(
            "k{}: &a{} [{}]\n",
            i + 1,
            i + 1,
            format!("*a{i},").repeat(9)
        )
    };
    let aliases = "k0: &a0 [x]\n".to_owned() + &(0..30).map(level).collect::<String>();
    let refusal = error(&aliases, &[]);
    assert!(
        refusal.contains("at most") || refusal.contains("limit"),
        "{refusal}"
    );
    assert!(error(&format!("a: {}{}", "[".repeat(500), "]".repeat(500)), &[]).contains("limit"));
    assert!(error(&"# padding\n".repeat(5000), &[]).contains("at most 32768 bytes"));
}

#[test]
fn sweeps_cross_their_entries_unless_an_override_fixes_a_key() {
    let text = "sweep:\n- {workload.train: [w1, w2], workload.drift: [w3, w4]}\n- seeds: [1, 2, 3]";
    let cells = |overrides: &[String]| Experiment::parse("s", text, overrides).unwrap().cells;
    assert_eq!(
        cells(&[])[5].0,
        "workload.drift=w4 workload.train=w2 seeds=3"
    );
    let fixed = cells(&["seeds=7".into()]);
    assert_eq!((fixed.len(), fixed[1].1.seeds), (2, 7));
}

#[test]
fn every_shipped_scenario_is_valid() {
    for (name, text) in SHIPPED {
        let mut overrides = Vec::new();
        if text.contains("kind: file") || text.contains("kind: tables") {
            overrides.push("data.path=.".into());
        }
        if text.contains("kind: tables") {
            overrides.extend(["workload.train=.".into(), "workload.drift=.".into()]);
        }
        assert_eq!(Experiment::load(name, &overrides).unwrap().name(), *name);
    }
}
