use std::hash::Hash;

use warper_core::fingerprint;

/// Identifies a column, a join or a weight within one fit. It is never stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct FeatureId(u64);

/// A map by `FeatureId`. Nothing may depend on its order, which differs between runs.
pub(super) type FeatureMap<T> = foldhash::HashMap<FeatureId, T>;

impl FeatureId {
    pub fn of(value: &(impl Hash + ?Sized)) -> Self {
        Self(fingerprint(value))
    }

    /// Combines this id with `other`, in order.
    pub fn with(self, other: Self) -> Self {
        self.numbered(other.0)
    }

    /// Derives the id with this `number` from this one. The multiplier is 2^64 over the golden
    /// ratio.
    pub fn numbered(self, number: u64) -> Self {
        let mix = |x: u64| (x ^ (x >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Self(mix(mix(mix(self.0) ^ number)))
    }

    /// Combines this id with `other`, so that the order does not matter.
    pub fn and(self, other: Self) -> Self {
        Self(self.0.wrapping_add(other.0))
    }
}
