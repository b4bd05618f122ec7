use datafusion::common::JoinType;
use datafusion::logical_expr::Expr;
use warper_core::RelationSet;

/// A semi, anti or left join of one leaf, stated with the preserved side on the left.
///
/// Its effect on a left row depends on that row alone. So it can run after any join that has the
/// leaves it `requires`, and a member of the class of each of its keys. Its own equalities are not
/// added to any class.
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

    /// If this is a semi join on one key with no filter, gives the key's class and its right-hand
    /// expression.
    pub fn lone_key(&self) -> Option<(usize, &Expr)> {
        match (self.join_type, &self.on[..], &self.filter) {
            (JoinType::LeftSemi, [key], None) => Some((key.class?, &key.right)),
            _ => None,
        }
    }

    /// The expressions that need particular slots. A left key with a class is left out, since any
    /// member of the class can replace it.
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
