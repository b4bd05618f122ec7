use serde_yaml::{Mapping, Value};
use warper_core::AdaptOptions;

use super::Scenario;
use super::source::choices;
use crate::Result;

/// The arm that speed-ups are measured against.
pub const BASELINE: &str = "fine-tune";

/// The arm that `--check` judges.
pub const WARPER: &str = "warper";

/// The entry of `adapt` that applies to every arm.
const ALL: &str = "all";

const BUILT_IN: [&str; 10] = [
    "stock", "static", BASELINE, "mix", "aug", "hem", "paper", WARPER, "hybrid", "oracle",
];

/// Where an arm's estimates come from.
#[derive(Clone, Debug, PartialEq)]
pub enum Method {
    Stock,
    Oracle,
    Static,
    Adaptive(Box<AdaptOptions>),
}

#[derive(Clone, Debug)]
pub struct Arm {
    pub name: String,
    pub model: String,
    pub method: Method,
}

impl Arm {
    pub fn has_model(&self) -> bool {
        !matches!(self.method, Method::Stock | Method::Oracle)
    }
}

fn built_in(name: &str) -> Option<Method> {
    Some(Method::Adaptive(Box::new(match name {
        "stock" => return Some(Method::Stock),
        "oracle" => return Some(Method::Oracle),
        "static" => return Some(Method::Static),
        BASELINE => AdaptOptions::fine_tune(),
        "mix" => AdaptOptions::mix(),
        "aug" => AdaptOptions::augment(),
        "hem" => AdaptOptions::hard_examples(),
        "paper" => AdaptOptions::paper(),
        WARPER => AdaptOptions::default(),
        "hybrid" => AdaptOptions::light(),
        _ => return None,
    })))
}

impl Scenario {
    /// The arms that run, each with its overrides applied.
    pub fn resolve_arms(&self) -> Result<Vec<Arm>> {
        for name in self.adapt.keys().filter(|name| *name != ALL) {
            self.arm(name, &format!("adapt.{name}"))?;
        }
        let arm = |(i, name): (usize, &String)| match self.arms[..i].contains(name) {
            true => Err(self
                .source
                .mistake(&format!("arms.{i}"), format!("`{name}` is listed twice"))),
            false => self.arm(name, &format!("arms.{i}")),
        };
        self.arms.iter().enumerate().map(arm).collect()
    }

    fn arm(&self, name: &str, key: &str) -> Result<Arm> {
        let mut own = self.adapt.get(name).cloned().unwrap_or_default();
        let mut text = |field: &str| match own.remove(field) {
            None => Ok(None),
            Some(Value::String(text)) => Ok(Some(text)),
            Some(_) => Err(self
                .source
                .mistake(&format!("adapt.{name}.{field}"), "expected a name")),
        };
        let (like, model) = (text("like")?, text("model")?);
        let base = like.as_deref().unwrap_or(name);
        let mut method = built_in(base).ok_or_else(|| {
            let message = choices("arm", base, BUILT_IN);
            match like {
                Some(_) => self.source.mistake(&format!("adapt.{name}.like"), message),
                None => (self.source)
                    .mistake(key, message + ", or one that `adapt` defines with `like`"),
            }
        })?;
        if let Method::Adaptive(options) = &mut method {
            let shared = self.adapt.get(ALL).cloned().unwrap_or_default();
            **options = self.overridden(options, shared, ALL)?;
            **options = self.overridden(options, own, name)?;
        } else if !own.is_empty() {
            let message = format!("`{base}` does not adapt, so it takes only `like` and `model`");
            return Err(self.source.mistake(&format!("adapt.{name}"), message));
        }
        let usual = if base == "hybrid" { base } else { &self.model };
        Ok(Arm {
            name: name.into(),
            model: model.unwrap_or_else(|| usual.into()),
            method,
        })
    }

    fn overridden(
        &self,
        options: &AdaptOptions,
        overrides: Mapping,
        arm: &str,
    ) -> Result<AdaptOptions> {
        let mut merged = serde_yaml::to_value(options).map_err(crate::SimError::other)?;
        merge(&mut merged, Value::Mapping(overrides));
        let prefix = format!("adapt.{arm}.");
        let options = self.source.interpret(merged, &prefix)?;
        self.check_options(&options, &prefix)?;
        Ok(options)
    }
}

fn merge(base: &mut Value, overrides: Value) {
    match (base, overrides) {
        (Value::Mapping(base), Value::Mapping(overrides)) => {
            for (key, value) in overrides {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, overrides) => *base = overrides,
    }
}
