//! The file that is committed with the code.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Write};
use std::num::NonZeroU16;
use std::path::Path;
use std::{fs, process};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::error::{Result, TestError};
use crate::machine::Machine;
use crate::outline::Outline;
use crate::work::{Counter, Spread, Work};

const FORMAT: u32 = 1;
const FORMAT_KEY: &str = "warper_baseline:";

/// More than one, so that plans are parallel, but few enough for a small CI machine.
const DEFAULT_PARTITIONS: usize = 4;

#[derive(Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Baseline {
    warper_baseline: u32,
    partitions: NonZeroU16,
    pub queries: Vec<Entry>,
    // These fields come last, so that a truncated file lacks them and fails to parse.
    calibration_ms: f64,
    machine: String,
}

/// What one query did.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Entry {
    pub name: String,
    /// From the fastest run to the median, on a machine with the baseline's calibration.
    pub time_ms: Spread,
    /// A counter that stayed at zero is left out.
    pub work: BTreeMap<Counter, Spread>,
    pub plan: Outline,
}

impl Entry {
    pub fn spread(&self, counter: Counter) -> Spread {
        self.work.get(&counter).copied().unwrap_or_default()
    }

    pub fn most_work(&self) -> Work {
        Work::from_fn(|counter| self.spread(counter).high)
    }
}

/// The number of partitions that the baseline at `path` pins, or that a new baseline would. Tables
/// that are loaded into memory for a suite should have as many.
pub fn pinned_partitions(path: &Path) -> usize {
    Baseline::read(path).map_or(DEFAULT_PARTITIONS, |baseline| baseline.partitions())
}

impl Baseline {
    pub fn new(partitions: NonZeroU16, machine: Machine, queries: Vec<Entry>) -> Self {
        Self {
            warper_baseline: FORMAT,
            partitions,
            queries,
            calibration_ms: machine.calibration_ms,
            machine: machine.description,
        }
    }

    pub fn partitions(&self) -> usize {
        self.partitions.get().into()
    }

    pub fn machine(&self) -> Machine {
        Machine {
            description: self.machine.clone(),
            calibration_ms: self.calibration_ms,
        }
    }

    pub fn entry(&self, name: &str) -> Option<&Entry> {
        self.queries.iter().find(|entry| entry.name == name)
    }

    pub fn read(path: &Path) -> Result<Self> {
        let text = warper_sql::script::read(path).map_err(|cause| match cause.kind() {
            ErrorKind::NotFound => TestError::NoBaseline(path.into()),
            _ => TestError::Read(path.into(), cause),
        })?;
        Self::parse(text.trim_start_matches('\u{feff}'), path)
    }

    /// The existing baseline that a save would replace, or `None` if it is missing, damaged or in
    /// another format. Fails if the file is not a baseline at all.
    pub fn to_replace(path: &Path) -> Result<Option<Self>> {
        use TestError::{Damaged, Format, NoBaseline};
        match Self::read(path) {
            Err(NoBaseline(_) | Damaged(..) | Format(..)) => Ok(None),
            other => other.map(Some),
        }
    }

    fn parse(text: &str, path: &Path) -> Result<Self> {
        let damaged = |why| TestError::Damaged(path.into(), why);
        // Another format may have other fields, so the number is read before them.
        let format = text.lines().find_map(|line| line.strip_prefix(FORMAT_KEY));
        match format.map(|number| number.trim().parse()) {
            None if text.trim().is_empty() => return Err(damaged("it is empty".into())),
            None => return Err(TestError::NotBaseline(path.into())),
            Some(Ok(other)) if other != FORMAT => {
                return Err(TestError::Format(path.into(), other));
            }
            Some(_) => {}
        }
        if let Some(at) = text.lines().position(|line| line.starts_with("<<<<<<<")) {
            return Err(damaged(format!(
                "it has a merge conflict at line {}",
                at + 1
            )));
        }
        let baseline: Self = serde_yaml::from_str(text).map_err(|why| damaged(why.to_string()))?;
        let names = baseline.queries.iter().map(|entry| &entry.name);
        if let Some(name) = names.duplicates().next() {
            return Err(damaged(format!("it has the query `{name}` twice")));
        }
        if baseline.calibration_ms.is_finite() && baseline.calibration_ms > 0.0 {
            Ok(baseline)
        } else {
            Err(damaged("calibration_ms is not a number above 0".into()))
        }
    }

    /// Writes the baseline. The file is replaced atomically.
    pub fn write(&self, path: &Path) -> Result<()> {
        let target = path.canonicalize().unwrap_or_else(|_| path.into());
        let unfinished = target.with_added_extension(format!("{}.unfinished", process::id()));
        let write = || {
            let text = serde_yaml::to_string(self).map_err(io::Error::other)?;
            target.parent().map(fs::create_dir_all).transpose()?;
            let mut file = fs::File::create(&unfinished)?;
            file.write_all(text.as_bytes())?;
            file.sync_all()?;
            fs::rename(&unfinished, &target)
        };
        write().map_err(|cause| {
            fs::remove_file(&unfinished).ok();
            TestError::Write(path.into(), cause)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAVED: &str = "\
warper_baseline: 1
partitions: 4
queries:
- name: sales
  time_ms: 1.5..1.75
  work:
    scanned: 1200
    memory: 5000..7000
  plan: |
    filter on a | b | rows=7
      scan sales | rows=1200 scanned=1200
calibration_ms: 20.5
machine: linux x86_64, 2 cores
";

    fn saved_again(text: &str) -> Result<String> {
        let baseline = Baseline::parse(text, "b.yaml".as_ref())?;
        Ok(serde_yaml::to_string(&baseline).unwrap())
    }

    #[test]
    fn the_first_format_reads_however_its_lines_end() {
        for end in ["\n", "\r\n", "  \n", " \t\r\n", "\n\n"] {
            assert_eq!(saved_again(&SAVED.replace('\n', end)).unwrap(), SAVED);
        }
    }

    #[test]
    fn a_file_that_was_cut_short_is_refused() {
        for end in 0..SAVED.find("machine:").unwrap() {
            assert!(saved_again(&SAVED[..end]).is_err(), "{}", &SAVED[..end]);
        }
    }

    #[test]
    fn damage_is_named() {
        let entry = &SAVED[SAVED.find("- name").unwrap()..SAVED.find("calibration").unwrap()];
        for (whole, damaged, why) in [
            ("baseline: 1", "baseline: 2", "in format 2"),
            ("warper_baseline", "version", "not a baseline"),
            ("partitions: 4", "partitions: 0", "partitions"),
            ("5000..7000", "7000..5000", "`7000..5000` is not a number"),
            ("memory:", "memroy:", "memroy"),
            ("rows=7", "rows=seven", "is not a node"),
            ("20.5", "0", "calibration_ms"),
            (
                "  work:",
                "<<<<<<< HEAD\n  work:",
                "merge conflict at line 6",
            ),
            (entry, &entry.repeat(2), "`sales` twice"),
        ] {
            let error = saved_again(&SAVED.replace(whole, damaged)).unwrap_err();
            assert!(error.to_string().contains(why), "{error}");
        }
    }
}
