//! The summary as tables of text, which the terminal and the page share.

use std::fmt;

use itertools::Itertools;

use super::opening::Headline;
use super::regret::MATERIAL_SHARE;
use super::{ArmSummary, Report, Run, SettingSummary, percent};

type Column = (&'static str, fn(&ArmSummary) -> Option<String>);

fn speedup<const SHARE: usize>(arm: &ArmSummary) -> Option<String> {
    let reached = arm.speedups[SHARE].map(|ratio| format!("{ratio:.1}x"));
    arm.adapts.then(|| reached.unwrap_or("none".into()))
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
    ("regret", |arm| {
        arm.regret
            .as_ref()
            .map(|r| percent(r.share) + if r.material { "*" } else { " " })
    }),
    ("90% interval", |arm| {
        Some(arm.regret.as_ref()?.interval.map(percent).join(" to "))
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
        if self.against_best_found > 0 {
            findings += &format!(
                " For {} of {} queries, regret is against the best plan that any arm found.",
                self.against_best_found, self.timed_queries
            );
        }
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
            let distance = phase.delta_js.map(|distance| format!("δjs {distance:.2}"));
            let gap = if index == 0 { self.delta_m } else { None };
            let figures = distance
                .into_iter()
                .chain(gap.map(|gap| format!("δm {gap:.1}")));
            facts.push(match figures.collect_vec().join(", ") {
                none if none.is_empty() => format!("Phase {index}: {}.", phase.description),
                figures => format!("Phase {index}: {} ({figures}).", phase.description),
            });
        }
        facts.extend(self.left_out.iter().map(|why| format!("Left out {why}.")));
        facts
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for run in &self.runs {
            writeln!(f, "{}", format!("{} {}", self.name, run.cell).trim_end())?;
            (run.verdict.iter().take(1)).try_for_each(|line| writeln!(f, "{line}"))?;
            if let Some(opening) = Headline::of(&run.settings) {
                writeln!(f)?;
                write_table(f, &opening.table(), bars(&opening))?;
                writeln!(f, "\n{}", opening.caption())?;
            }
            writeln!(f)?;
            let details = run.verdict.iter().skip(1).cloned().chain(run.facts());
            details
                .into_iter()
                .try_for_each(|line| writeln!(f, "{line}"))?;
            for setting in &run.settings {
                let heading = format!(
                    "{}. {}",
                    setting.name,
                    setting.findings().unwrap_or_default()
                );
                writeln!(f, "\n{}", heading.trim_end())?;
                write_table(f, &setting.table(), Vec::new())?;
            }
            run.checks
                .iter()
                .try_for_each(|check| write!(f, "\n{check}"))?;
            writeln!(f)?;
        }
        Ok(())
    }
}

/// A chart for the terminal: a bar of text for each arm's regret.
fn bars(opening: &Headline<'_>) -> Vec<String> {
    const LONGEST: f64 = 24.0;
    let shares = opening.regrets().map(|(_, regret)| regret.share);
    let most = shares.clone().fold(MATERIAL_SHARE, f64::max);
    let bar = |share: f64| "█".repeat((LONGEST * share / most).round() as usize);
    shares.map(bar).collect()
}

/// `bars` go beside the rows below the header.
fn write_table(f: &mut fmt::Formatter<'_>, rows: &[Vec<String>], bars: Vec<String>) -> fmt::Result {
    let mut bars = [String::new()].into_iter().chain(bars);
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
        line += &format!("  {}", bars.next().unwrap_or_default());
        writeln!(f, "{}", line.trim_end())?;
    }
    Ok(())
}
