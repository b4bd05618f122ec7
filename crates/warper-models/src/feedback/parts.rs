//! What a formula is made of. Every weight has a standard normal prior, so the factor on it says
//! how far it may move.

use warper_core::RelationSet;

use super::axis::{Axis, Selection};
use super::feature_id::FeatureId;
use super::priors;

/// Keeps [`overlap`] smooth where both clauses drop little. Accuracy barely depends on it.
const OVERLAP_SOFTNESS: f32 = 0.3;

/// A weight, and the factor on it.
#[derive(Clone, Copy)]
pub(super) struct Term {
    pub name: FeatureId,
    pub factor: f32,
}

/// The sub-plans that a part applies to: those with every relation of `all` and at least one of
/// `any`.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Scope {
    pub all: RelationSet,
    pub any: RelationSet,
}

/// Weights that shift the log shares of an axis: one for each cell, and one for each shape.
#[derive(Clone, Copy)]
pub(super) struct Layer {
    pub name: FeatureId,
    pub rough: f32,
    pub smooth: f32,
    /// The factor on the weight of the rows that no test passes.
    pub rest: f32,
}

impl Layer {
    /// A layer for a join or a change, which mostly moves rows towards one end of a column.
    pub fn tilt(name: FeatureId, size: f32) -> Self {
        Self {
            name,
            rough: size,
            smooth: size * priors::TILT_SHAPE,
            rest: size * priors::TILT_REST,
        }
    }
}

/// A range or a set. Its selectivity is that of its cells, under the layers that are in scope.
pub(super) struct Clause<'a> {
    pub relation: usize,
    pub identity: FeatureId,
    pub axis: &'a Axis,
    pub selection: Selection,
    pub layers: Vec<(Scope, Layer)>,
}

/// Two clauses that may drop the same rows. The term weighs [`overlap`].
pub(super) struct Pair {
    pub clauses: [usize; 2],
    pub term: Term,
}

impl Term {
    pub fn new(name: FeatureId, factor: f32) -> Self {
        Self { name, factor }
    }
}

impl Scope {
    pub fn of(all: RelationSet) -> Self {
        Self { all, any: all }
    }

    pub fn relations(self) -> RelationSet {
        self.all | self.any
    }

    pub fn includes(self, relations: RelationSet) -> bool {
        relations.covers(self.all) && relations.overlaps(self.any)
    }
}

/// A smooth minimum of two clauses' negated log selectivities, and its two derivatives. With a
/// weight of 1, the weaker clause drops almost nothing that the stronger did not.
pub(super) fn overlap(a: f32, b: f32) -> (f32, [f32; 2]) {
    let inverse = (a + b + OVERLAP_SOFTNESS).recip();
    let value = a * b * inverse;
    (value, [(b - value) * inverse, (a - value) * inverse])
}
