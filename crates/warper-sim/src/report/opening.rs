//! What a report opens with, for a reader who knows none of its terms.

use itertools::Itertools;

use super::{ArmSummary, Regret, SettingSummary, percent};
use crate::scenario::{BASELINE, FROZEN, STALE, WARPER};

/// The arms of the short table, in plain words.
const LABELS: [(&str, &str); 7] = [
    ("stock", "DataFusion alone"),
    (STALE, "a stale model"),
    (BASELINE, "a fine-tuned model"),
    (WARPER, "a model that Warper adapts"),
    (FROZEN, "an app's Warper, left stale"),
    ("hybrid", "an app's Warper"),
    ("feedback", "an app's Warper that may read no table"),
];

/// The few arms that the opening table shows, in the most informative setting.
pub struct Headline<'a> {
    pub setting: &'a SettingSummary,
    /// The arms with their labels. All of them have a regret.
    pub arms: Vec<(String, &'a ArmSummary)>,
}

impl<'a> Headline<'a> {
    /// `None` if nothing was timed.
    pub fn of(settings: &'a [SettingSummary]) -> Option<Self> {
        let setting = (settings.iter()).min_by_key(|s| (!s.drives_all(), !s.counts_regret))?;
        // Leave out DataFusion alone if there is a stale model, since it would dwarf the
        // differences that matter.
        let labels = LABELS
            .iter()
            .skip(usize::from(setting.arm(STALE).is_some()));
        let known =
            labels.filter_map(|(name, label)| Some((label.to_string(), setting.arm(name)?)));
        let own = setting.judged().map(|arm| (format!("`{}`", arm.name), arm));
        let arms = known.chain(own).unique_by(|(_, arm)| &arm.name);
        let arms = arms.filter(|(_, arm)| arm.regret.is_some()).collect_vec();
        (!arms.is_empty()).then_some(Self { setting, arms })
    }

    /// Each arm's label and regret.
    pub fn regrets(&self) -> impl Iterator<Item = (&str, &Regret)> + Clone {
        (self.arms.iter()).filter_map(|(label, arm)| Some((label.as_str(), arm.regret.as_ref()?)))
    }

    /// The answer, in two sentences.
    pub fn verdict(&self) -> String {
        let judged = self.setting.judged();
        let answer = match judged.and_then(|arm| arm.against_static.as_ref()) {
            Some(saving) if saving.is_gain() => format!(
                "Adapting paid: after the drift, queries took {} less time than without it. ",
                percent(saving.share)
            ),
            Some(saving) if saving.is_loss() => format!(
                "Adapting did harm: after the drift, queries took {} longer than without it. ",
                percent(-saving.share)
            ),
            Some(_) => "Adapting made no clear difference to how long queries took. ".into(),
            None => String::new(),
        };
        let mut shares = (self.regrets())
            .map(|(label, regret)| format!("{} with {label}", percent(regret.share)));
        format!(
            "{answer}The time lost to wrong estimates was {}.",
            shares.join(", ")
        )
    }

    /// A header, and a row for each arm.
    pub fn table(&self) -> Vec<Vec<String>> {
        let header = ["plans from", "arm", "time lost", "90% interval"].map(String::from);
        let arms = self.arms.iter().zip(self.regrets());
        let rows = arms.map(|((_, arm), (label, regret))| {
            let interval = regret.interval.map(percent).join(" to ");
            vec![
                label.into(),
                arm.name.clone(),
                percent(regret.share),
                interval,
            ]
        });
        [header.to_vec()].into_iter().chain(rows).collect()
    }

    /// What the table's figures are.
    pub fn caption(&self) -> String {
        let SettingSummary {
            name,
            timed_queries: all,
            against_best_found,
            ..
        } = self.setting;
        let reference = match against_best_found {
            0 => "a plan made from the true row counts".into(),
            some if some == all => "the best plan that any arm found".into(),
            some => format!(
                "a plan made from the true row counts, or for the {some} queries whose counts cannot be had, the best plan that any arm found"
            ),
        };
        format!(
            "A drift is a change in the data or the queries. Time lost, or regret, is how much longer a query then took than with {reference}. It is from {all} queries in the setting `{name}`, planning included."
        )
    }
}
