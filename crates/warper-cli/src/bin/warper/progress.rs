//! A progress line on standard error. It is drawn only on a terminal, and is erased when dropped.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressState, ProgressStyle};

pub const SKETCHING: &str = "sketching the tables";

const TICK: Duration = Duration::from_millis(250);

/// For work in `steps` that can be counted.
pub fn bar(steps: usize) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{elapsed_precise} {bar:30} {pos}/{len} {wide_msg}")?;
    Ok(start(ProgressBar::new(steps as u64), style, ""))
}

pub fn spinner(message: &str) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{elapsed_precise} {spinner} {wide_msg}")?;
    Ok(start(ProgressBar::no_length(), style, message))
}

/// Shows how much has been written to the files in `folder`.
pub fn writing(folder: PathBuf) -> Result<ProgressBar> {
    let (message, started) = (
        format!("written to {}", folder.display()),
        SystemTime::now(),
    );
    let written = move |_: &ProgressState, line: &mut dyn std::fmt::Write| {
        write!(line, "{}", HumanBytes(bytes_since(started, &folder))).ok();
    };
    let style = ProgressStyle::with_template("{elapsed_precise} {spinner} {written} {wide_msg}")?;
    let style = style.with_key("written", written);
    Ok(start(ProgressBar::no_length(), style, &message))
}

fn start(bar: ProgressBar, style: ProgressStyle, message: &str) -> ProgressBar {
    let bar = bar.with_style(style).with_message(message.to_owned());
    if !bar.is_hidden() {
        bar.tick();
        bar.enable_steady_tick(TICK);
    }
    bar.with_finish(ProgressFinish::AndClear)
}

fn bytes_since(time: SystemTime, folder: &Path) -> u64 {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let files = entries.flat_map(|entry| entry.metadata());
    let new = files.filter(|file| file.modified().is_ok_and(|modified| modified >= time));
    new.map(|file| file.len()).sum()
}
