use std::cell::Cell;
use std::fmt;
use std::path::PathBuf;

use itertools::Itertools;
use serde::de::{
    self, DeserializeOwned, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor,
};
use serde_path_to_error::Segment;
use serde_yaml::Value;

use crate::{Result, SimError};

/// The longest shipped scenario has about 2 KB and 200 values.
pub const MAX_BYTES: usize = 32 << 10;
const MAX_VALUES: usize = 20_000;

/// Where a scenario came from, so that a mistake can be pointed at.
#[derive(Clone, Debug, Default)]
pub struct ScenarioFile {
    pub file: String,
    pub text: String,
    /// What the file's paths are relative to.
    pub folder: PathBuf,
    /// The keys that `--set` gave.
    pub overridden: Vec<String>,
    /// The keys that the sweep gave, each with the place of its value in the file.
    pub swept: Vec<(String, String)>,
}

/// A message that `given` is not a known `what`, with the valid choices.
pub fn choices<T: fmt::Display>(
    what: &str,
    given: &str,
    valid: impl IntoIterator<Item = T>,
) -> String {
    let valid = valid
        .into_iter()
        .map(|choice| format!("`{choice}`"))
        .join(", ");
    format!("unknown {what} `{given}`, expected one of {valid}")
}

/// Whether one key is the other, or lies inside it.
fn related(one: &str, other: &str) -> bool {
    one.split('.').zip(other.split('.')).all(|(a, b)| a == b)
}

impl ScenarioFile {
    /// An error about the dotted `key`.
    pub fn mistake(&self, key: &str, message: impl Into<String>) -> SimError {
        let swept = self.swept.iter().find(|(swept, _)| related(swept, key));
        let place = match self.line_of(swept.map_or(key, |(_, place)| place)) {
            _ if self.is_overridden(key) => format!("--set {key}"),
            Some(line) => format!("{}:{line}: {key}", self.file),
            None if key.is_empty() => self.file.clone(),
            None => format!("{}: {key}", self.file),
        };
        let message = message.into();
        SimError::Scenario { place, message }
    }

    /// An error that `given`, at `key`, is not a known `what`.
    pub fn unknown<T: fmt::Display>(
        &self,
        key: &str,
        (what, given): (&str, &str),
        valid: impl IntoIterator<Item = T>,
    ) -> SimError {
        self.mistake(key, choices(what, given, valid))
    }

    /// A path in the file is relative to the file; one on the command line is not.
    pub fn path(&self, key: &str, path: &str) -> PathBuf {
        if self.is_overridden(key) {
            path.into()
        } else {
            self.folder.join(path)
        }
    }

    fn is_overridden(&self, key: &str) -> bool {
        self.overridden
            .iter()
            .any(|overridden| related(overridden, key))
    }

    /// Parses the file or an override, and refuses one whose aliases would blow up.
    pub fn parse(text: &str) -> Result<Value, serde_yaml::Error> {
        if text.len() > MAX_BYTES {
            return Err(de::Error::custom(format!(
                "a scenario may have at most {MAX_BYTES} bytes"
            )));
        }
        ValueCounter(&Cell::new(0)).deserialize(serde_yaml::Deserializer::from_str(text))?;
        let mut value: Value = serde_yaml::from_str(text)?;
        value.apply_merge()?;
        Ok(value)
    }

    /// Reads `value`, which lies at `prefix` in the scenario, as a `T`.
    pub fn interpret<T: DeserializeOwned>(&self, value: Value, prefix: &str) -> Result<T> {
        serde_path_to_error::deserialize(value).map_err(|error| {
            let mut segments = error.path().iter().map(|segment| match segment {
                Segment::Seq { index } => index.to_string(),
                other => other.to_string(),
            });
            self.mistake(
                &format!("{prefix}{}", segments.join(".")),
                (error.inner().to_string()).replace("invalid type: unit value", "no value"),
            )
        })
    }

    /// The line of `key`. The parser reports positions only in errors, so this walks to the key and
    /// raises an error there.
    fn line_of(&self, key: &str) -> Option<usize> {
        let path: Vec<_> = key.split('.').collect();
        let walk = KeyFinder(&path).deserialize(serde_yaml::Deserializer::from_str(&self.text));
        Some(walk.err()?.location()?.line())
    }
}

/// Fails at the first value on a path that is not a collection, or at the path's last key.
struct KeyFinder<'a>(&'a [&'a str]);

impl<'de> DeserializeSeed<'de> for KeyFinder<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for KeyFinder<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a collection")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let path = self.0.join(".");
        while let Some(key) = map.next_key_seed(KeyUnless(&path))? {
            // A key of the sweep has dots of its own.
            match self.0.strip_prefix(&key.split('.').collect::<Vec<_>>()[..]) {
                Some(rest) => map.next_value_seed(KeyFinder(rest))?,
                None => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Err(de::Error::custom("the nearest place"))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        if let Some(index) = self.0.first().and_then(|index| index.parse::<usize>().ok()) {
            for _ in 0..index {
                items.next_element::<IgnoredAny>()?;
            }
            items.next_element_seed(KeyFinder(&self.0[1..]))?;
        }
        Err(de::Error::custom("the nearest place"))
    }
}

/// Reads a key, and fails if it is this one.
struct KeyUnless<'a>(&'a str);

impl<'de> DeserializeSeed<'de> for KeyUnless<'_> {
    type Value = String;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<String, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for KeyUnless<'_> {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E: de::Error>(self, key: &str) -> Result<String, E> {
        if key == self.0 {
            Err(E::custom("here"))
        } else {
            Ok(key.into())
        }
    }
}

/// Counts values with their aliases expanded, and fails past the limit.
#[derive(Clone, Copy)]
struct ValueCounter<'a>(&'a Cell<usize>);

impl<'de> DeserializeSeed<'de> for ValueCounter<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        if self.0.replace(self.0.get() + 1) > MAX_VALUES {
            let message =
                format!("a scenario may have at most {MAX_VALUES} values, aliases included");
            return Err(de::Error::custom(message));
        }
        deserializer.deserialize_any(self)
    }
}

macro_rules! accept {
    ($($method:ident($($scalar:ty)?)),*) => {
        $(fn $method<E>(self $(, _: $scalar)?) -> Result<(), E> { Ok(()) })*
    };
}

impl<'de> Visitor<'de> for ValueCounter<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("YAML with no tags, and no integer beyond 64 bits")
    }

    accept!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64)
    );
    accept!(visit_str(&str), visit_unit(), visit_none());

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while map.next_entry_seed(self, self)?.is_some() {}
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(self)?.is_some() {}
        Ok(())
    }
}
