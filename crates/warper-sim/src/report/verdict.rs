//! The answer that a report opens with: whether adapting paid, where, and how soon.

use itertools::Itertools;

use super::{ArmSummary, SettingSummary};
use crate::scenario::{BASELINE, STALE, WARPER};

/// A headline, and then a line for each setting. Empty if no arm adapts.
pub fn lines(settings: &[SettingSummary]) -> Vec<String> {
    let judged = settings.iter().filter_map(|setting| {
        let adapting = || setting.arms.iter().rfind(|arm| arm.adapts);
        Some((
            setting,
            setting
                .arm(WARPER)
                .filter(|arm| arm.adapts)
                .or_else(adapting)?,
        ))
    });
    let judged: Vec<_> = judged.collect();
    let Some((_, first)) = judged.first() else {
        return Vec::new();
    };
    if judged.iter().all(|(_, arm)| arm.against_static.is_none()) {
        let missing = match first.latency_ms {
            Some(_) => "the arm `static`",
            None => "a timed setting",
        };
        let accuracy = accuracy(first).unwrap_or_default();
        return vec![format!(
            "{accuracy}To tell whether adapting paid in time, add {missing}."
        )];
    }
    let paid = judged
        .iter()
        .filter(|(_, arm)| arm.against_static.as_ref().is_some_and(|s| s.is_gain()));
    let headline = match paid.map(|(setting, _)| setting.name).join(" and ") {
        names if names.is_empty() => "Adapting did not pay in any setting.".into(),
        names => format!("Adapting paid in {names}."),
    };
    let details = judged
        .iter()
        .filter_map(|(setting, arm)| detail(setting, arm));
    [headline].into_iter().chain(details).collect()
}

fn accuracy(arm: &ArmSummary) -> Option<String> {
    let (start, end) = (arm.curve.first()?.gmq?[1], arm.phase_gmq.last()?);
    Some(format!(
        "The GMQ of {} went from {start:.2} to {end:.2}, for {:.1} s of CPU. ",
        arm.name, arm.cpu_s
    ))
}

fn detail(setting: &SettingSummary, arm: &ArmSummary) -> Option<String> {
    let saving = arm.against_static.as_ref()?;
    let (ms, percent) = (saving.ms_per_query.abs(), 100.0 * saving.share.abs());
    let mut line = format!("{}: {} ", setting.name, arm.name);
    line += &if saving.is_gain() {
        format!(
            "saved {ms:.1} ms a query ({percent:.0}%) against {STALE}, which repays its {:.1} s of CPU after {:.0} queries; {} arrived.",
            arm.cpu_s,
            (arm.cpu_s * 1e3 / ms).ceil(),
            arm.curve.last()?.arrivals
        )
    } else if saving.is_loss() {
        format!("lost {ms:.1} ms a query ({percent:.0}%) against {STALE}.")
    } else {
        format!("and {STALE} did not differ materially.")
    };
    if let Some(saving) = arm.against_fine_tune.as_ref().filter(|s| s.material) {
        let verb = if saving.is_gain() { "saved" } else { "lost" };
        line += &format!(
            " Against {BASELINE} it {verb} {:.1} ms.",
            saving.ms_per_query.abs()
        );
    }
    if !setting.controls_near_oracle.is_empty() {
        line += &format!(
            " This setting cannot tell estimators apart: always answering {} is near the oracle.",
            setting.controls_near_oracle.join(" or ")
        );
    }
    Some(line)
}
