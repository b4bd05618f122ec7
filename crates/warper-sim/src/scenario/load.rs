use std::fs::File;
use std::io::Read;
use std::path::Path;

use itertools::Itertools;
use serde_yaml::{Mapping, Value};

use super::Scenario;
use super::source::{MAX_BYTES, ScenarioFile, choices};
use crate::{Result, SimError};

/// Well above the ten cells of the paper's largest table.
const MAX_CELLS: usize = 1000;

macro_rules! shipped {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../../scenarios/", $name, ".yaml")))),*]
    };
}

/// The scenarios that are built in: each one's name and YAML.
pub const SHIPPED: &[(&str, &str)] = shipped![
    "driftA",
    "driftB",
    "driftC",
    "continuous",
    "imdb",
    "similarity",
    "own-tables",
    "table",
    "paper-costs",
    "paper-data-drift",
    "paper-few-labels",
    "paper-joins",
    "paper-models",
    "paper-networks",
    "paper-parts",
    "paper-workloads",
];

/// A checked scenario file: one run, or one for each cell of its sweep.
#[derive(Clone, Debug)]
pub struct Experiment {
    pub(crate) name: String,
    /// Each cell's label, which is empty without a sweep, and its scenario.
    pub(crate) cells: Vec<(String, Scenario)>,
}

impl Experiment {
    /// Reads a YAML file, or a shipped scenario by its name. Each override is `KEY=VALUE`.
    pub fn load(scenario: &str, overrides: &[String]) -> Result<Self> {
        let path = Path::new(scenario);
        let shipped = SHIPPED
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(scenario));
        if let (Some((name, text)), false) = (shipped, path.is_file()) {
            return Self::parse(format!("{name}.yaml"), text, overrides);
        }
        let unreadable = |message| SimError::Scenario {
            place: scenario.into(),
            message,
        };
        let file = File::open(path).map_err(|cause| {
            let names = SHIPPED.iter().map(|(name, _)| name);
            unreadable(format!(
                "{cause}, and an {}",
                choices("scenario", scenario, names)
            ))
        })?;
        let mut text = String::new();
        let read = file.take(MAX_BYTES as u64 + 4).read_to_string(&mut text);
        read.map_err(|cause| unreadable(cause.to_string()))?;
        Self::parse(path, &text, overrides)
    }

    /// Reads the YAML `text`, as if it were in the file at `path`.
    pub fn parse(path: impl AsRef<Path>, text: &str, overrides: &[String]) -> Result<Self> {
        let path = path.as_ref();
        let mut source = ScenarioFile {
            file: path.display().to_string(),
            text: text.trim_start_matches('\u{feff}').into(),
            folder: path.parent().unwrap_or(path).into(),
            ..ScenarioFile::default()
        };
        let malformed = |place: String, message: String| SimError::Scenario { place, message };
        let mut tree = ScenarioFile::parse(&source.text).map_err(|error| {
            let Some(line) = error.location().map(|at| at.line()) else {
                return malformed(source.file.clone(), error.to_string());
            };
            // The parser may notice a tab or a no-break space only some lines later.
            let before = source.text.lines().take(line).enumerate();
            let odd = before.filter(|(_, text)| text.contains(['\t', '\u{a0}']));
            let hint = odd.last().map_or(String::new(), |(at, _)| {
                let line = at + 1;
                format!("; YAML needs plain spaces, and line {line} has a tab or a no-break space")
            });
            malformed(format!("{}:{line}", source.file), format!("{error}{hint}"))
        })?;
        if !tree.is_mapping() {
            return Err(malformed(
                source.file,
                "expected keys such as `data` and `timeline`".into(),
            ));
        }
        for setting in overrides {
            let wrong = |message: String| malformed(format!("--set {setting}"), message);
            let (key, value) = setting
                .split_once('=')
                .ok_or_else(|| wrong("expected KEY=VALUE".into()))?;
            let value = ScenarioFile::parse(value).map_err(|error| wrong(error.to_string()))?;
            set(&mut tree, key.trim(), value).map_err(wrong)?;
            source.overridden.push(key.trim().into());
        }
        Ok(Self {
            name: path
                .file_stem()
                .unwrap_or_default()
                .to_string_lossy()
                .into(),
            cells: cells(&tree, &source)?,
        })
    }

    /// The file's name, without its extension.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether there is an `expect:` block for `--check` to enforce.
    pub fn has_expectations(&self) -> bool {
        self.cells
            .iter()
            .any(|(_, scenario)| scenario.expect != super::Expectations::default())
    }
}

/// Expands the sweep. The keys within one entry vary together, and the entries are crossed.
fn cells(tree: &Value, source: &ScenarioFile) -> Result<Vec<(String, Scenario)>> {
    let mut sweep = source.interpret::<Scenario>(tree.clone(), "")?.sweep;
    let mut axes = Vec::new();
    let mut count = 1usize;
    for (entry, axis) in sweep.iter_mut().enumerate() {
        let lengths = axis.values().map(Vec::len).all_equal_value().ok();
        let length = lengths.filter(|length| *length > 0).ok_or_else(|| {
            let message = "expected keys that each have the same number of values, at least one";
            source.mistake(&format!("sweep.{entry}"), message)
        })?;
        axis.retain(|key, _| !source.overridden.contains(key));
        let length = if axis.is_empty() { 1 } else { length };
        count = count.saturating_mul(length);
        axes.push(0..length);
    }
    if count > MAX_CELLS {
        return Err(source.mistake(
            "sweep",
            format!("a sweep may have at most {MAX_CELLS} cells"),
        ));
    }
    let cell = |positions: Vec<usize>| {
        let (mut tree, mut source, mut label) = (tree.clone(), source.clone(), Vec::new());
        for (entry, (axis, position)) in sweep.iter().zip(positions).enumerate() {
            for (key, values) in axis {
                let place = format!("sweep.{entry}.{key}.{position}");
                set(&mut tree, key, values[position].clone())
                    .map_err(|m| source.mistake(&place, m))?;
                label.push(format!("{key}={}", text_of(&values[position])));
                source.swept.push((key.clone(), place));
            }
        }
        let mut scenario: Scenario = source.interpret(tree, "")?;
        scenario.source = source;
        scenario.check()?;
        Ok((label.join(" "), scenario))
    };
    axes.into_iter()
        .multi_cartesian_product()
        .map(cell)
        .collect()
}

/// A value on one line, with no quotes around a string.
pub fn text_of(value: &Value) -> String {
    let other = || serde_json::to_string(value).unwrap_or_default();
    value.as_str().map_or_else(other, String::from)
}

fn set(tree: &mut Value, key: &str, value: Value) -> Result<(), String> {
    /// The deepest real key has five parts.
    const MAX_DEPTH: usize = 16;
    if key.split('.').count() > MAX_DEPTH {
        return Err(format!("a key may have at most {MAX_DEPTH} parts"));
    }
    let mut place = tree;
    for part in key.split('.') {
        if place.is_null() {
            let is_index = part.parse::<usize>().is_ok();
            let empty = Value::Mapping(Mapping::new());
            *place = if is_index {
                Value::Sequence(vec![empty])
            } else {
                empty
            };
        }
        place = match place {
            Value::Mapping(keys) => keys.entry(part.into()).or_insert(Value::Null),
            Value::Sequence(items) => {
                let message = format!(
                    "expected a position below {} in place of `{part}`",
                    items.len()
                );
                part.parse()
                    .ok()
                    .and_then(|i: usize| items.get_mut(i))
                    .ok_or(message)?
            }
            _ => return Err(format!("`{part}` is inside a value that has no keys")),
        };
    }
    *place = value;
    Ok(())
}
