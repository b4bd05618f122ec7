use std::ops::{BitAnd, BitOr, BitOrAssign, Sub};

/// A set of positions in a query's list of relations. It iterates in ascending order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct RelationSet(u64);

impl RelationSet {
    /// The most relations that one query can have.
    pub const CAPACITY: usize = 64;

    /// The set with no relation.
    pub const EMPTY: Self = Self(0);

    /// The set of one relation.
    pub fn of(relation: usize) -> Self {
        Self(1 << relation)
    }

    /// Whether the set has no relation.
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Whether `relation` is in the set.
    pub fn contains(self, relation: usize) -> bool {
        self.overlaps(Self::of(relation))
    }

    /// Whether all of `other` is in the set.
    pub fn covers(self, other: Self) -> bool {
        (other - self).is_empty()
    }

    /// Whether any of `other` is in the set.
    pub fn overlaps(self, other: Self) -> bool {
        !(self & other).is_empty()
    }

    /// The lowest relation in the set.
    pub fn first(mut self) -> Option<usize> {
        self.next()
    }

    /// How many relations of the set come before `relation`.
    pub fn rank(self, relation: usize) -> usize {
        Self(self.0 & ((1 << relation) - 1)).len()
    }
}

impl Iterator for RelationSet {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        let first = (self.0 != 0).then_some(self.0.trailing_zeros() as usize)?;
        self.0 &= self.0 - 1;
        Some(first)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let len = self.0.count_ones() as usize;
        (len, Some(len))
    }
}

impl ExactSizeIterator for RelationSet {}

impl FromIterator<usize> for RelationSet {
    fn from_iter<I: IntoIterator<Item = usize>>(relations: I) -> Self {
        let sets = relations.into_iter().map(Self::of);
        sets.fold(Self::EMPTY, BitOr::bitor)
    }
}

impl BitOr for RelationSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for RelationSet {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl BitAnd for RelationSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for RelationSet {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}
