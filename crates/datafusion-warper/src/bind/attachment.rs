use datafusion::common::JoinType;
use datafusion::logical_expr::Expr;
use warper_core::RelationSet;

/// A semi, anti or left join, with the side whose rows it keeps on the left. What it does to a row
/// depends on that row alone. So it can follow any join that has the leaves it `requires`, and a
/// member of the class of each of its keys. Its own equalities join no class.
pub(crate) struct Attachment {
    pub join_type: JoinType,
    pub on: Vec<AttachmentKey>,
    pub filter: Option<Expr>,
    pub requires: RelationSet,
    pub pinned: bool,
}

#[derive(Clone)]
pub(crate) struct AttachmentKey {
    pub left: Expr,
    /// Any member of this class can stand for `left`.
    pub class: Option<usize>,
    pub right: Expr,
}

impl Attachment {
    /// Whether this is a left join, whose leaf's columns are output, as NULL if nothing matches.
    pub fn pads(&self) -> bool {
        self.join_type == JoinType::Left
    }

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
