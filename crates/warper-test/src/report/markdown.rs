use std::time::Duration;

use super::{Report, printable};
use crate::work::rounded;

/// GitHub takes 65,536 characters in a comment.
const MAX_BYTES: usize = 60_000;

impl Report {
    /// A summary for a pull request, of under 65,536 bytes. Names, plans and errors are set as
    /// code, so nothing in them is taken for markup.
    pub fn markdown(&self) -> String {
        let outcome = if self.passed() { "passed" } else { "failed" };
        let (baseline, tally) = (code(&self.baseline), self.tally());
        let mut text = format!("## Query baseline: {outcome}\n\n{baseline}: {tally}.\n");
        text.extend(self.notes.iter().map(|note| format!("\n{note}\n")));
        if self.notable().next().is_some() {
            text += "\n| Query | Verdict | Expected ms | ms |\n| --- | --- | ---: | ---: |\n";
        }
        let rows = self.notable().map(|finding| {
            let (name, verdict) = (code(&finding.name).replace('|', "\\|"), finding.verdict);
            let [then, now] = [finding.expected_time, finding.time].map(milliseconds);
            format!("| {name} | {verdict} | {then} | {now} |\n")
        });
        let sections = self.notable().map(|finding| {
            let (name, details) = (code(&finding.name), finding.details());
            let (verdict, fence) = (finding.verdict, fence_for(&details, 3));
            format!("\n### {name}: {verdict}\n\n{fence}text\n{details}\n{fence}\n")
        });
        for part in rows.chain(sections) {
            if text.len() + part.len() > MAX_BYTES {
                return text + "\nThe rest is too long to show here. The check's log has it.\n";
            }
            text += &part;
        }
        text
    }
}

fn milliseconds(time: Option<Duration>) -> String {
    time.map_or(String::new(), |time| {
        rounded(time.as_secs_f64() * 1e3).to_string()
    })
}

fn code(text: &str) -> String {
    let (fence, text) = (fence_for(text, 1), printable(text).replace('\n', " "));
    let gap = if fence.len() > 1 { " " } else { "" };
    format!("{fence}{gap}{text}{gap}{fence}")
}

/// A fence of more backticks than any run of them in `text`, so that `text` cannot close it.
fn fence_for(text: &str, least: usize) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(least.max(longest + 1))
}
