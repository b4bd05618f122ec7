//! The summary as tables of text, which the terminal and the page share.

use std::fmt;

use itertools::Itertools;

use super::{ArmSummary, Report, Run, SettingSummary};

type Column = (&'static str, fn(&ArmSummary) -> Option<String>);

fn speedup<const SHARE: usize>(arm: &ArmSummary) -> Option<String> {
    let reached = arm.speedups[SHARE].map(|ratio| format!("{ratio:.1}x"));
    arm.adapts.then(|| reached.unwrap_or("none".into()))
}

fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

const COLUMNS: [Column; 15] = [
    ("arm", |arm| Some(arm.name.clone())),
    ("GMQ at drift", |arm| {
        Some(format!("{:.2}", arm.curve[0].gmq?[1]))
    }),
    ("phase ends", |arm| {
        arm.phase_gmq
            .first()
            .map(|_| format!("{:.2}", arm.phase_gmq.iter().format(" ")))
    }),
    ("Δ.5", speedup::<0>),
    ("Δ.8", speedup::<1>),
    ("Δ1", speedup::<2>),
    ("in range", |arm| {
        let mut shares = arm.phase_coverage.iter().copied().map(percent);
        arm.coverage.map(|_| shares.join(" "))
    }),
    ("ms", |arm| Some(format!("{:.1}", arm.latency_ms?))),
    ("regret ms", |arm| {
        arm.regret
            .as_ref()
            .map(|r| format!("{:.0}±{:.0}", r.ms, r.noise_ms))
    }),
    ("of oracle", |arm| {
        arm.regret
            .as_ref()
            .map(|r| percent(r.share) + if r.material { "*" } else { " " })
    }),
    ("slow min", |arm| {
        Some(format!("{:.1}", arm.regret.as_ref()?.regressed_minutes))
    }),
    ("best plan", |arm| arm.oracle_plans.map(percent)),
    ("failed", |arm| Some(arm.failures?.to_string())),
    ("labels", |arm| {
        arm.adapts.then(|| format!("{:.0}", arm.labels))
    }),
    ("CPU s", |arm| {
        arm.adapts.then(|| format!("{:.1}", arm.cpu_s))
    }),
];

impl SettingSummary {
    /// A header and a row for each arm, without the columns that no arm has.
    pub(super) fn table(&self) -> Vec<Vec<String>> {
        let columns = COLUMNS
            .iter()
            .filter(|(_, cell)| self.arms.iter().any(|arm| cell(arm).is_some()));
        let header = columns
            .clone()
            .map(|(title, _)| title.to_string())
            .collect();
        let row = |arm| {
            columns
                .clone()
                .map(|(_, cell)| cell(arm).unwrap_or_default())
                .collect()
        };
        [header]
            .into_iter()
            .chain(self.arms.iter().map(row))
            .collect()
    }

    /// The largest gap, and whose regret is material.
    pub(super) fn findings(&self) -> Option<String> {
        let gap = self.latency_gap?;
        let is_material =
            |arm: &&ArmSummary| arm.regret.as_ref().is_some_and(|regret| regret.material);
        let (material, not): (Vec<_>, _) = self
            .arms
            .iter()
            .filter(|arm| arm.adapts)
            .partition(is_material);
        let mut findings = format!("Largest latency gap {gap:.1}x.");
        for (arms, finding) in [(material, "material (*)"), (not, "not material")] {
            if !arms.is_empty() {
                findings += &format!(
                    " Regret is {finding} for {}.",
                    arms.iter().map(|arm| &arm.name).join(", ")
                );
            }
        }
        Some(findings)
    }
}

impl Run {
    /// What was run, a line for each fact.
    pub(super) fn facts(&self) -> Vec<String> {
        let scenario = &self.scenario;
        let mut facts = vec![format!(
            "Data: {}. Model: {}. Seeds: {}.",
            self.data, self.settings[0].model, scenario.seeds
        )];
        let others = self.settings.iter().filter(|s| s.data != self.data);
        facts.extend(others.map(|s| format!("In {}: {}. Model: {}.", s.name, s.data, s.model)));
        for (index, phase) in self.phases.iter().enumerate() {
            let gap = self
                .delta_m
                .filter(|_| index == 0)
                .map(|gap| format!(", δm {gap:.1}"));
            let (description, distance) = (&phase.description, phase.delta_js);
            facts.push(format!(
                "Phase {index}: {description} (δjs {distance:.2}{}).",
                gap.unwrap_or_default()
            ));
        }
        facts
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for run in &self.runs {
            writeln!(f, "{}", format!("{} {}", self.name, run.cell).trim_end())?;
            (run.verdict.iter()).try_for_each(|line| writeln!(f, "{line}"))?;
            writeln!(f, "\n{}", run.facts().join("\n"))?;
            for setting in &run.settings {
                let heading = format!(
                    "{}. {}",
                    setting.name,
                    setting.findings().unwrap_or_default()
                );
                writeln!(f, "\n{}", heading.trim_end())?;
                write_table(f, &setting.table())?;
            }
            run.checks
                .iter()
                .try_for_each(|check| write!(f, "\n{check}"))?;
            writeln!(f)?;
        }
        Ok(())
    }
}

fn write_table(f: &mut fmt::Formatter<'_>, rows: &[Vec<String>]) -> fmt::Result {
    let width = |column: usize| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    };
    for row in rows {
        let mut line = format!("{:1$}", row[0], width(0));
        for (column, cell) in row.iter().enumerate().skip(1) {
            line += &format!("  {cell:>0$}", width(column));
        }
        writeln!(f, "{}", line.trim_end())?;
    }
    Ok(())
}
