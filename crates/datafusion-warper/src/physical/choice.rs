//! How one join is to run, and what the rule `warper_joins` knows while it chooses that.

use datafusion::physical_optimizer::PhysicalOptimizerContext;
use itertools::Itertools;
use warper_exec::{AsOf, Nearest};

use super::Statement;
use crate::cost::Size;
use crate::operator::JoinAlgorithm;
use crate::plan::{AnnotatedNode, RowEstimate};
use crate::simulation::Decision;

/// Revises the choices of DataFusion's `join_selection`, which has seen none of our estimates.
pub(super) struct Chooser<'a> {
    pub statement: &'a Statement,
    pub context: &'a dyn PhysicalOptimizerContext,
    pub chose: bool,
    pub replaced: bool,
    /// Notes for `EXPLAIN` about nodes that have no annotation.
    pub reasons: Vec<String>,
    /// How many of the joins so far give only their first pairs, as `Choice::is_partial` says.
    pub partial_joins: usize,
}

/// How a join is to run.
#[derive(Clone, Copy)]
pub(super) struct Choice {
    pub swap: bool,
    pub algorithm: JoinAlgorithm,
    /// Set for a nearest-neighbour join. It refers to the sides as they are before any swap.
    pub nearest: Option<Nearest>,
    /// Set for an as-of join. It refers to the sides as they are after any swap.
    pub as_of: Option<AsOf>,
}

impl Choice {
    /// Whether the join gives only the first pairs in some order.
    pub fn is_partial(self) -> bool {
        self.nearest.is_some() || self.as_of.is_some()
    }
}

#[derive(Clone, Copy)]
pub(super) struct Sizes {
    pub build: Size,
    pub probe: Size,
    pub output: Size,
}

impl Sizes {
    pub fn new(join: &AnnotatedNode, decision: Decision) -> Option<Self> {
        let size = |rows: &RowEstimate| {
            let mut size = Size::new(rows.estimate_for(decision)?, rows.width);
            size.key_span = rows.keys.span;
            Some(size)
        };
        Some(Self {
            build: size(&join.inputs[0])?,
            probe: size(&join.inputs[1])?,
            output: size(&join.output).unwrap_or_default(),
        })
    }

    pub fn swapped(self, swap: bool) -> Self {
        let (build, probe) = if swap {
            (self.probe, self.build)
        } else {
            (self.build, self.probe)
        };
        Self {
            build,
            probe,
            ..self
        }
    }

    /// The sizes if a limit asks for only the fraction `wanted` of the output. The build side is
    /// still read in full.
    pub fn cut_to(self, wanted: f64) -> Self {
        Self {
            probe: self.probe.times(wanted),
            output: self.output.times(wanted),
            ..self
        }
    }
}

impl<'a> Chooser<'a> {
    pub fn new(statement: &'a Statement, context: &'a dyn PhysicalOptimizerContext) -> Self {
        Self {
            statement,
            context,
            chose: false,
            replaced: false,
            reasons: Vec::new(),
            partial_joins: 0,
        }
    }

    pub(super) fn may_swap(&self) -> bool {
        self.statement.choices.side && self.context.config_options().optimizer.join_reordering
    }

    pub(super) fn explain(&self, annotation: &mut AnnotatedNode, reason: impl FnOnce() -> String) {
        if self.statement.explain.is_some() {
            annotation.reasons.push(reason());
        }
    }

    pub(super) fn explain_costs(
        &self,
        annotation: &mut AnnotatedNode,
        ways: impl IntoIterator<Item = (JoinAlgorithm, f64)>,
    ) {
        let ways = ways
            .into_iter()
            .map(|(way, cost)| format!("{way} {:.2} ms", cost / 1e6));
        self.explain(annotation, || format!("cost=[{}]", ways.format(" < ")));
    }
}
