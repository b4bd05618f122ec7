//! What a suite found. This file formats it as text, and `junit` and `markdown` for CI.

mod junit;
mod markdown;

use std::fmt;
use std::path::Path;
use std::time::Duration;

use itertools::Itertools;

use crate::query::Query;

/// What became of one query, from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Verdict {
    /// It was written to the baseline.
    Saved,
    /// It is within its limits, with the same plan.
    Passed,
    /// It has another plan, which is no worse.
    Changed,
    /// The baseline lacks it.
    New,
    /// Only the baseline has it.
    Missing,
    /// It took too long, which noise or another kind of machine may explain.
    Unsure,
    /// It does more work than its limits allow, or is surely slower.
    Regressed,
    /// It gave an error, or timed out.
    Failed,
}

impl Verdict {
    /// Whether it fails the suite.
    pub fn fails(self) -> bool {
        self >= Self::Regressed
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// One query's verdict, and the reasons for it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finding {
    /// The query's name.
    pub name: String,
    /// Its place among the suite's statements, from 1, unless it is missing.
    pub number: Option<usize>,
    /// What became of it.
    pub verdict: Verdict,
    /// Its fastest run, planning included.
    pub time: Option<Duration>,
    /// What the baseline expects on this machine.
    pub expected_time: Option<Duration>,
    /// The reasons for the verdict.
    pub notes: Vec<String>,
    /// The baseline's plan and the current one, if they differ or the query has regressed.
    pub plans: Option<[String; 2]>,
}

impl Finding {
    pub(crate) fn of(query: &Query, verdict: Verdict) -> Self {
        Self {
            number: Some(query.number),
            verdict,
            ..Self::missing(&query.name)
        }
    }

    pub(crate) fn missing(name: &str) -> Self {
        Self {
            name: name.into(),
            number: None,
            verdict: Verdict::Missing,
            time: None,
            expected_time: None,
            notes: Vec::new(),
            plans: None,
        }
    }

    pub(crate) fn timed(mut self, ms: f64) -> Self {
        self.time = Duration::try_from_secs_f64(ms / 1e3).ok();
        self
    }

    pub(crate) fn against(mut self, expected_ms: f64) -> Self {
        self.expected_time = Duration::try_from_secs_f64(expected_ms / 1e3).ok();
        self
    }

    /// The notes, and then the plans.
    fn details(&self) -> String {
        let implied = match self.verdict {
            Verdict::New => Some("it is not in the baseline, so nothing guards it".into()),
            Verdict::Missing => Some("it is in the baseline, but not among the queries".into()),
            _ => None,
        };
        let plans = self.plans.iter().flat_map(|[then, now]| {
            [("the baseline's plan:", then), ("the plan now:", now)]
                .map(|(title, plan)| format!("{title}\n{}", indented(plan)))
        });
        let notes = self.notes.iter().cloned().chain(implied);
        printable(&notes.chain(plans).join("\n"))
    }
}

/// The findings of a suite. As text, it shows those that need a look.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// One for each query, in their order, and then those that are missing.
    pub findings: Vec<Finding>,
    /// Remarks that apply to all queries.
    pub notes: Vec<String>,
    /// The time that Warper's sketches took.
    pub sketching: Duration,
    baseline: String,
}

impl Report {
    pub(crate) fn new(baseline: &Path) -> Self {
        Self {
            findings: Vec::new(),
            notes: Vec::new(),
            sketching: Duration::ZERO,
            baseline: printable(&baseline.display().to_string()).replace('\n', " "),
        }
    }

    /// Whether no query has regressed or failed.
    pub fn passed(&self) -> bool {
        !self.findings.iter().any(|finding| finding.verdict.fails())
    }

    /// Such as "2 regressed, 1 changed, 19 passed".
    fn tally(&self) -> String {
        let counts = self.findings.iter().counts_by(|finding| finding.verdict);
        let counts = counts.into_iter().sorted().rev();
        (counts.map(|(verdict, count)| format!("{count} {verdict}"))).join(", ")
    }

    /// The findings that need a look, the worst first.
    fn notable(&self) -> impl DoubleEndedIterator<Item = &Finding> {
        let notable = self
            .findings
            .iter()
            .filter(|own| own.verdict > Verdict::Passed);
        notable.sorted_by_key(|finding| std::cmp::Reverse(finding.verdict))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for finding in self.notable() {
            let (name, details) = (printable(&finding.name), indented(&finding.details()));
            writeln!(f, "{}: {name}\n{details}\n", finding.verdict)?;
        }
        self.notes
            .iter()
            .try_for_each(|note| writeln!(f, "{note}"))?;
        write!(f, "{}: {}", self.baseline, self.tally())
    }
}

fn indented(text: &str) -> String {
    text.lines().map(|line| format!("  {line}")).join("\n")
}

/// Replaces control characters. An error can quote any character, and neither XML nor a terminal
/// accepts them all.
fn printable(text: &str) -> String {
    let is_unfit = |c: char| c.is_control() && c != '\n' || matches!(c, '\u{fffe}' | '\u{ffff}');
    text.replace(is_unfit, "\u{fffd}")
}
