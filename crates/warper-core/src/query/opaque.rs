use std::any::Any;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A condition that only the query engine can evaluate.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Opaque<C> {
    /// A hash of the condition's types, literals, functions and time zone, but not of its columns.
    pub key: u64,
    /// The columns, in the order in which the evaluator takes them.
    pub columns: Vec<C>,
    /// Empty if the condition may not run outside its query, or was loaded from storage.
    #[serde(skip)]
    pub evaluator: Evaluator,
}

impl<C: Copy> Opaque<C> {
    pub(super) fn heap_bytes(&self) -> usize {
        size_of_val(&*self.columns) + self.evaluator.bytes
    }

    /// The same condition on other columns.
    pub fn map_columns<D>(&self, map: impl Fn(C) -> D) -> Opaque<D> {
        Opaque {
            key: self.key,
            columns: self.columns.iter().copied().map(map).collect(),
            evaluator: self.evaluator.clone(),
        }
    }
}

/// The engine's own form of an opaque condition. It takes no part in equality or hashing.
#[derive(Clone, Default)]
pub struct Evaluator {
    inner: Option<Arc<dyn Any + Send + Sync>>,
    bytes: usize,
}

impl Evaluator {
    /// Wraps the engine's form.
    pub fn new(inner: impl Any + Send + Sync) -> Self {
        Self {
            bytes: size_of_val(&inner),
            inner: Some(Arc::new(inner)),
        }
    }

    /// Sets how many bytes the engine's form holds, which count towards the limits on stored
    /// queries.
    pub fn holding(self, bytes: usize) -> Self {
        Self { bytes, ..self }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.inner.is_none()
    }

    /// The engine's form, if there is one and it is a `T`.
    pub fn get<T: Any>(&self) -> Option<&T> {
        self.inner.as_ref()?.downcast_ref()
    }
}

impl fmt::Debug for Evaluator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Evaluator")
    }
}

impl PartialEq for Evaluator {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Hash for Evaluator {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}
