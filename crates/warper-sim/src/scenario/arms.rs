use serde_yaml::{Mapping, Value};
use warper_core::AdaptOptions;

use super::Scenario;
use super::source::choices;
use crate::Result;

/// The arm that speed-ups are measured against.
pub const BASELINE: &str = "fine-tune";

/// The baseline for the arms of the feedback model.
const FEEDBACK_BASELINE: &str = "feedback-fine-tune";

/// The arm that never adapts.
pub const STALE: &str = "static";

/// The arm that never adapts, among those that are a whole Warper.
pub const FROZEN: &str = "frozen";

/// The arm that `--check` judges.
pub const WARPER: &str = "warper";

/// The entry of `adapt` that applies to every arm.
const ALL: &str = "all";

/// What the control arms answer: one row, and more than any join that can be run.
const TINY: f64 = 1.0;
const HUGE: f64 = 1e12;

/// The built-in arms, as a report explains them.
const BUILT_IN: [(&str, &str); 17] = [
    ("stock", "DataFusion without Warper"),
    (STALE, "the starting model, never updated"),
    (BASELINE, "the model, updated on the arrivals at every step"),
    (
        "mix",
        "fine-tuning on the arrivals and as many earlier queries",
    ),
    (
        "aug",
        "fine-tuning on the arrivals and on noisy copies of them",
    ),
    (
        "hem",
        "fine-tuning on the arrivals and on noisy copies of the hardest",
    ),
    (
        "paper",
        "Warper as published, which generates queries with a GAN",
    ),
    (
        WARPER,
        "the model, updated on the arrivals and on queries that Warper generates and counts",
    ),
    (
        "hybrid",
        "what an app gets: sketches of the tables, and a learned correction to them",
    ),
    ("sketch", "the same sketches, with no learning"),
    (
        FROZEN,
        "an app's Warper that stops sketching and learning when the drift begins",
    ),
    (
        "feedback",
        "what an app gets where Warper may not read the tables: a model of the counts that queries show",
    ),
    (
        FEEDBACK_BASELINE,
        "that model, refitted at every step with the one count of each arrival",
    ),
    (
        "feedback-refit",
        "that model, refitted at every step with all the counts that queries show, but blind to drifts",
    ),
    (
        "tiny",
        "a control that takes every filter and join to give one row",
    ),
    (
        "huge",
        "a control that takes every filter and join to give a trillion rows",
    ),
    ("oracle", "true counts, which cost it nothing"),
];

/// Where an arm's estimates come from.
#[derive(Clone, Debug, PartialEq)]
pub enum Method {
    Stock,
    Oracle,
    /// A control, which always gives this many rows.
    Constant(f64),
    Static,
    Adaptive(Box<AdaptOptions>),
    /// A whole Warper, as an app has it. The fields say whether it may read tables and learn.
    App {
        scans: bool,
        learning: Option<Box<AdaptOptions>>,
    },
    /// A whole Warper that stays as it was before the drift.
    Frozen,
    /// The feedback model alone, refitted at every step.
    Refit(Labels),
}

impl Method {
    /// Whether a whole Warper serves the arrivals.
    pub fn is_app(&self) -> bool {
        matches!(self, Self::App { .. } | Self::Frozen | Self::Refit(_))
    }
}

/// The counts that a baseline learns from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Labels {
    /// Those that `fine-tune` gets.
    Arrivals,
    /// Those that `feedback` gets.
    Subplans,
}

#[derive(Clone, Debug)]
pub struct Arm {
    pub name: String,
    pub about: String,
    pub model: String,
    pub method: Method,
}

impl Arm {
    /// Whether it goes through the timeline, and so has accuracy of its own.
    pub fn is_replayed(&self) -> bool {
        self.has_model() || self.method.is_app()
    }

    /// The arm that its speed-ups are measured against.
    pub fn baseline(&self) -> &'static str {
        match self.method {
            Method::App { scans: false, .. } | Method::Refit(_) => FEEDBACK_BASELINE,
            _ => BASELINE,
        }
    }

    pub fn adapts(&self) -> bool {
        matches!(
            self.method,
            Method::Adaptive(_)
                | Method::Refit(_)
                | Method::App {
                    learning: Some(_),
                    ..
                }
        )
    }

    /// Whether it starts from a model that is trained for it.
    pub fn has_model(&self) -> bool {
        matches!(self.method, Method::Static | Method::Adaptive(_))
    }
}

fn built_in(name: &str) -> Option<Method> {
    let app = |scans, learns: bool| {
        let learning = learns.then(|| Box::new(AdaptOptions::light()));
        Some(Method::App { scans, learning })
    };
    Some(Method::Adaptive(Box::new(match name {
        "stock" => return Some(Method::Stock),
        "oracle" => return Some(Method::Oracle),
        "tiny" => return Some(Method::Constant(TINY)),
        "huge" => return Some(Method::Constant(HUGE)),
        STALE => return Some(Method::Static),
        BASELINE => AdaptOptions::fine_tune(),
        "mix" => AdaptOptions::mix(),
        "aug" => AdaptOptions::augment(),
        "hem" => AdaptOptions::hard_examples(),
        "paper" => AdaptOptions::paper(),
        WARPER => AdaptOptions::default(),
        "hybrid" => return app(true, true),
        "sketch" => return app(true, false),
        FROZEN => return Some(Method::Frozen),
        "feedback" => return app(false, true),
        FEEDBACK_BASELINE => return Some(Method::Refit(Labels::Arrivals)),
        "feedback-refit" => return Some(Method::Refit(Labels::Subplans)),
        _ => return None,
    })))
}

impl Scenario {
    /// The arms that run, each with its overrides applied.
    pub fn resolve_arms(&self) -> Result<Vec<Arm>> {
        for name in self.adapt.keys().filter(|name| *name != ALL) {
            self.arm(name, &format!("adapt.{name}"))?;
        }
        let arm = |(i, name): (usize, &String)| {
            if self.arms[..i].contains(name) {
                Err(self
                    .source
                    .mistake(&format!("arms.{i}"), format!("`{name}` is listed twice")))
            } else {
                self.arm(name, &format!("arms.{i}"))
            }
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
            let message = choices("arm", base, BUILT_IN.map(|(name, _)| name));
            match like {
                Some(_) => self.source.mistake(&format!("adapt.{name}.like"), message),
                None => (self.source)
                    .mistake(key, message + ", or one that `adapt` defines with `like`"),
            }
        })?;
        if let Method::Adaptive(options)
        | Method::App {
            learning: Some(options),
            ..
        } = &mut method
        {
            let shared = self.adapt.get(ALL).cloned().unwrap_or_default();
            **options = self.overridden(options, shared, ALL)?;
            **options = self.overridden(options, own, name)?;
        } else if !own.is_empty() {
            let message =
                format!("`{base}` has no adaptation options, so it takes only `like` and `model`");
            return Err(self.source.mistake(&format!("adapt.{name}"), message));
        }
        if model.is_some() && method.is_app() {
            let message =
                format!("`{base}` has the models that an app has; use `like: warper` for another");
            return Err(self.source.mistake(&format!("adapt.{name}.model"), message));
        }
        Ok(Arm {
            name: name.into(),
            about: match BUILT_IN.iter().find(|(known, _)| *known == base) {
                Some((_, about)) if like.is_none() => about.to_string(),
                _ => format!("like `{base}`, with the scenario's own options"),
            },
            model: model.unwrap_or_else(|| self.model.clone()),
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
