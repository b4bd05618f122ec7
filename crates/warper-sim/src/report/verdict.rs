//! The answer that a report opens with: whether adapting paid, where, and how soon.

use super::opening::Headline;
use super::{ArmSummary, SettingSummary};

/// The answer, and then a line for each setting. Empty if nothing adapts and nothing is timed.
pub fn lines(settings: &[SettingSummary]) -> Vec<String> {
    let judged = settings.first().and_then(SettingSummary::judged);
    let mut answer = match Headline::of(settings) {
        Some(opening) => Some(opening.verdict()),
        None => judged.and_then(accuracy),
    };
    if let Some(arm) = judged.filter(|arm| arm.against_static.is_none()) {
        let missing = match arm.latency_ms {
            Some(_) => "the arm `static` or `frozen`",
            None => "a timed setting",
        };
        let hint = format!("To tell whether adapting paid in time, add {missing}.");
        answer = Some(
            answer
                .into_iter()
                .chain([hint])
                .collect::<Vec<_>>()
                .join(" "),
        );
    }
    let details = (settings.iter()).filter_map(|setting| detail(setting, setting.judged()?));
    answer.into_iter().chain(details).collect()
}

fn accuracy(arm: &ArmSummary) -> Option<String> {
    let (start, end) = (arm.curve.first()?.gmq?[1], arm.phase_gmq.last()?);
    Some(format!(
        "The GMQ of {} went from {start:.2} to {end:.2}, for {:.1} s of CPU.",
        arm.name, arm.cpu_s
    ))
}

fn detail(setting: &SettingSummary, arm: &ArmSummary) -> Option<String> {
    let saving = arm.against_static.as_ref()?;
    let stale = &saving.against;
    let (ms, percent) = (saving.ms_per_query.abs(), 100.0 * saving.share.abs());
    let mut line = format!("{}: {} ", setting.name, arm.name);
    line += &if saving.is_gain() {
        format!(
            "saved {ms:.1} ms a query ({percent:.0}%) against {stale}, which repays its {:.1} s of CPU after {:.0} queries; {} arrived.",
            arm.cpu_s,
            (arm.cpu_s * 1e3 / ms).ceil(),
            arm.curve.last()?.arrivals
        )
    } else if saving.is_loss() {
        format!("lost {ms:.1} ms a query ({percent:.0}%) against {stale}.")
    } else {
        format!("and {stale} did not differ materially.")
    };
    if let Some(saving) = arm.against_fine_tune.as_ref().filter(|s| s.material) {
        let verb = if saving.is_gain() { "saved" } else { "lost" };
        line += &format!(
            " Against {} it {verb} {:.1} ms.",
            saving.against,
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
