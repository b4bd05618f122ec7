use datafusion::common::JoinType;
use datafusion::logical_expr::Expr;
use itertools::Itertools;
use warper_core::RelationSet;

use super::Region;
use super::region::Movability;

/// A semi or anti join, with the side whose rows it keeps on the left. It acts as a filter on any
/// join that has the leaves it `requires`, and a member of the class of each of its keys.
pub(crate) struct SemiJoin {
    pub join_type: JoinType,
    pub on: Vec<SemiKey>,
    pub filter: Option<Expr>,
    pub requires: RelationSet,
    pub pinned: bool,
}

#[derive(Clone)]
pub(crate) struct SemiKey {
    pub left: Expr,
    /// Any member of this class can stand for `left`.
    pub class: Option<usize>,
    pub right: Expr,
}

impl SemiJoin {
    /// If this is a semi join on one key and nothing else, the key's class and its right side.
    pub fn lone_key(&self) -> Option<(usize, &Expr)> {
        match (self.join_type, &self.on[..], &self.filter) {
            (JoinType::LeftSemi, [key], None) => Some((key.class?, &key.right)),
            _ => None,
        }
    }

    /// The expressions that read fixed slots.
    pub fn fixed_exprs(&self) -> impl Iterator<Item = &Expr> {
        let lefts = self
            .on
            .iter()
            .filter(|key| key.class.is_none())
            .map(|key| &key.left);
        lefts
            .chain(self.on.iter().map(|key| &key.right))
            .chain(&self.filter)
    }
}

impl Region<'_> {
    /// Ties the keys of semi and anti joins to the finished classes.
    ///
    /// DataFusion turns an inner join into a semi join wherever repeats cannot matter, and keeps
    /// an equality with each member of the class. One is enough, and lets the join move down.
    pub(super) fn free_semi_joins(&mut self, movability: Movability) {
        for at in 0..self.leaves.len() {
            let Some(mut semi) = self.leaves[at].semi_join.take_if(|semi| !semi.pinned) else {
                continue;
            };
            for key in &mut semi.on {
                key.class = self
                    .member(&key.left, movability)
                    .map(|member| self.class_of(member));
            }
            let identity =
                |key: &SemiKey| (key.class.ok_or_else(|| key.left.clone()), key.right.clone());
            semi.on = semi.on.into_iter().unique_by(identity).collect();
            let read = semi.fixed_exprs().map(|expr| self.leaves_read(expr));
            semi.requires =
                read.fold(RelationSet::EMPTY, |all, some| all | some) - RelationSet::of(at);
            self.leaves[at].semi_join = Some(semi);
        }
    }
}
