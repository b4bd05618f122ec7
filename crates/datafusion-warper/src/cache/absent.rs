//! There is no cache on DataFusion 55.

use std::sync::Arc;

use datafusion::datasource::TableProvider;
use datafusion::execution::SessionStateBuilder;

use crate::tables::{Table, Tables};

pub(crate) enum Cache {}

impl Cache {
    pub fn new(bytes: usize) -> Option<Self> {
        if bytes > 0 {
            tracing::warn!("Warper has no cache of columns on DataFusion 55");
        }
        None
    }

    pub fn bytes_of(&self, _: &Table) -> usize {
        match *self {}
    }

    pub fn forget_named(&self, _: &str, _: &Tables) {
        match *self {}
    }

    pub fn forget_dropped(&self, _: &dyn TableProvider, _: &Tables) {
        match *self {}
    }
}

pub(crate) fn install(
    _: &mut SessionStateBuilder,
    _: Option<&Cache>,
    _: impl Fn() -> Vec<Arc<Table>>,
) {
}
