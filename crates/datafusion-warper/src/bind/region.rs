use std::ops::Range;

use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::{JoinType, NullEquality, Result};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, ExprSchemable, Join, LogicalPlan};
use itertools::Itertools;
use warper_core::RelationSet;

use super::KeptJoins;
use super::attachment::{Attachment, AttachmentKey};
use super::numbered::{NumberedFields, column_numbers, numbered, replace_columns, resolve};

/// Says which joins and expressions may move to another place in the plan.
#[derive(Clone, Copy)]
pub(super) struct Movability<'m> {
    pub kept: &'m KeptJoins,
    /// Whether a numbered expression may meet rows that the written plan would have removed.
    pub may_move: &'m dyn Fn(&Expr, &[FieldRef]) -> bool,
}

/// A tree of inner, semi, anti, left and right joins, as its inputs and the conditions among them.
///
/// Every column of every leaf has a slot, and all expressions here are numbered by slot.
#[derive(Default)]
pub(crate) struct Region<'a> {
    pub leaves: Vec<Leaf<'a>>,
    /// The field of each slot.
    pub fields: Vec<FieldRef>,
    /// Groups of equal keys, closed transitively.
    pub classes: Vec<Vec<Member>>,
    /// The other conditions of inner joins, those of lower joins first.
    pub conditions: Vec<Condition>,
    /// The slot of each column that the region outputs.
    pub outputs: Vec<usize>,
    /// How many equalities have merged two classes so far.
    merges: usize,
}

/// An input of a region.
pub(crate) struct Leaf<'a> {
    pub plan: &'a LogicalPlan,
    pub slots: Range<usize>,
    /// Set if the leaf is the side that a semi or anti join tests, or that an outer join pads.
    pub attachment: Option<Attachment>,
}

/// A join key that reads one leaf.
#[derive(Clone)]
pub(crate) struct Member {
    pub expr: Expr,
    pub leaf: usize,
}

/// A join condition. It is applied by the first join that has all the leaves in `requires`.
pub(crate) struct Condition {
    pub expr: Expr,
    pub requires: RelationSet,
    /// Whether `expr` is an equality between the left and right side of a pinned join.
    pub is_key: bool,
}

/// The joins as the query wrote them.
pub(crate) enum OriginalOrder<'a> {
    Leaf(usize),
    Join {
        plan: &'a LogicalPlan,
        inputs: Box<[OriginalOrder<'a>; 2]>,
        leaves: RelationSet,
        /// Whether the join has a condition that may not move, and so must see only the rows that
        /// it sees as written. Joins can move within each of its sides, but not across it.
        pinned: bool,
        /// How many equalities of keys this join and the joins below it enforce.
        equalities: usize,
    },
}

impl OriginalOrder<'_> {
    pub fn leaves(&self) -> RelationSet {
        match self {
            Self::Leaf(leaf) => RelationSet::of(*leaf),
            Self::Join { leaves, .. } => *leaves,
        }
    }
}

impl<'a> Region<'a> {
    /// Whether `plan` is the top of a region with several leaves, and not too many.
    pub(super) fn starts_at(plan: &LogicalPlan, movability: Movability) -> bool {
        (2..=RelationSet::CAPACITY).contains(&count_leaves(plan, movability.kept, 0))
    }

    pub(super) fn flatten(
        plan: &'a LogicalPlan,
        movability: Movability,
    ) -> Result<(Self, OriginalOrder<'a>)> {
        let mut region = Self::default();
        let (written, outputs) = region.add(plan, movability)?;
        region.outputs = outputs.iter().flat_map(column_numbers).collect();
        region.free_attachments(movability);
        Ok((region, written))
    }

    pub fn leaf_of(&self, slot: usize) -> usize {
        self.leaves.partition_point(|leaf| leaf.slots.end <= slot)
    }

    pub fn is_padded(&self, leaf: usize) -> bool {
        (self.leaves[leaf].attachment.as_ref()).is_some_and(Attachment::pads)
    }

    pub fn leaves_read(&self, expr: &Expr) -> RelationSet {
        let slots = column_numbers(expr).into_iter();
        slots.map(|slot| self.leaf_of(slot)).collect()
    }

    /// Whether each written join already enforces all the equalities that the classes imply for its
    /// leaves.
    pub fn is_closed(&self, written: &OriginalOrder) -> bool {
        let OriginalOrder::Join {
            inputs,
            leaves,
            equalities,
            ..
        } = written
        else {
            return true;
        };
        let implied = self.classes.iter().map(|class| {
            let members = class.iter().map(|m| m.leaf).filter(|&l| leaves.contains(l));
            let joined = members.clone().collect::<RelationSet>().len() > 1;
            if joined { members.count() - 1 } else { 0 }
        });
        implied.sum::<usize>() == *equalities && inputs.iter().all(|side| self.is_closed(side))
    }

    /// Adds the joins and leaves of `plan` to the region. Gives their written order, and the slots
    /// of the plan's columns.
    fn add(
        &mut self,
        plan: &'a LogicalPlan,
        movability: Movability,
    ) -> Result<(OriginalOrder<'a>, Vec<Expr>)> {
        match plan {
            _ if top_join(plan, movability.kept).is_none() => Ok(self.add_leaf(plan)),
            LogicalPlan::Join(join) => self.add_join(plan, join, movability),
            LogicalPlan::Projection(projection) => {
                let (written, columns) = self.add(&projection.input, movability)?;
                let (exprs, schema) = (projection.expr.iter(), projection.input.schema());
                let outputs = exprs.map(|expr| resolve(expr, schema, &columns));
                Ok((written, outputs.collect::<Result<_>>()?))
            }
            alias => self.add(alias.inputs()[0], movability),
        }
    }

    fn add_leaf(&mut self, plan: &'a LogicalPlan) -> (OriginalOrder<'a>, Vec<Expr>) {
        let start = self.fields.len();
        self.fields.extend_from_slice(plan.schema().fields());
        let slots = start..self.fields.len();
        self.leaves.push(Leaf {
            plan,
            slots: slots.clone(),
            attachment: None,
        });
        (
            OriginalOrder::Leaf(self.leaves.len() - 1),
            slots.map(numbered).collect(),
        )
    }

    fn add_join(
        &mut self,
        plan: &'a LogicalPlan,
        join: &'a Join,
        movability: Movability,
    ) -> Result<(OriginalOrder<'a>, Vec<Expr>)> {
        let merges_before = self.merges;
        let is_inner = join.join_type == JoinType::Inner;
        let (mirrored, [left_plan, right_plan]) = kept_side_first(join);
        let (left, mut columns) = self.add(left_plan, movability)?;
        let (right, right_columns) = match is_inner {
            true => self.add(right_plan, movability)?,
            false => self.add_leaf(right_plan),
        };
        let leaves = left.leaves() | right.leaves();

        let (left_schema, right_schema) = (left_plan.schema(), right_plan.schema());
        let on = join.on.iter().map(|(left, right)| {
            let (left, right) = if mirrored {
                (right, left)
            } else {
                (left, right)
            };
            let left = resolve(left, left_schema, &columns)?;
            Ok((left, resolve(right, right_schema, &right_columns)?))
        });
        let on: Vec<(Expr, Expr)> = on.collect::<Result<_>>()?;
        let filter = join.filter.as_ref().map(|filter| {
            replace_columns(filter, |column| {
                match left_schema.maybe_index_of_column(column) {
                    Some(at) => Ok(columns[at].clone()),
                    None => Ok(right_columns[right_schema.index_of_column(column)?].clone()),
                }
            })
        });
        let filter = filter.transpose()?;

        let pinned = if is_inner {
            self.add_conditions(on, filter, leaves, movability)
        } else {
            let keys = on.iter().flat_map(|(left, right)| [left, right]);
            let exprs: Vec<_> = keys.chain(&filter).collect();
            let read = exprs.iter().map(|expr| self.leaves_read(expr));
            let requires = read.fold(RelationSet::EMPTY, |all, some| all | some) & left.leaves();
            let pinned = requires.is_empty()
                || !exprs
                    .iter()
                    .all(|expr| (movability.may_move)(expr, &self.fields));
            self.leaves.last_mut().expect("just added").attachment = Some(Attachment {
                join_type: if mirrored {
                    join.join_type.swap()
                } else {
                    join.join_type
                },
                on: on
                    .into_iter()
                    .map(|(left, right)| AttachmentKey {
                        left,
                        class: None,
                        right,
                    })
                    .collect(),
                filter,
                requires: left.leaves(),
                pinned,
            });
            pinned
        };
        match join.join_type {
            JoinType::Inner | JoinType::Left => columns.extend(right_columns),
            JoinType::Right => columns = [right_columns, columns].concat(),
            _ => {}
        }
        let written = OriginalOrder::Join {
            plan,
            inputs: Box::new(if mirrored {
                [right, left]
            } else {
                [left, right]
            }),
            leaves,
            pinned,
            equalities: self.merges - merges_before,
        };
        Ok((written, columns))
    }

    /// Adds the conditions of an inner join of `leaves`, and tells whether they pin it.
    fn add_conditions(
        &mut self,
        on: Vec<(Expr, Expr)>,
        filter: Option<Expr>,
        leaves: RelationSet,
        movability: Movability,
    ) -> bool {
        let mut pinned = false;
        for (left, right) in on {
            let fields = NumberedFields(&self.fields);
            let same_type = left.get_type(&fields).ok() == right.get_type(&fields).ok();
            // An equality on a padded column must be tested after the outer join, so it cannot be
            // in a class.
            let member = |key| {
                self.member(key, movability)
                    .filter(|m| !self.is_padded(m.leaf))
            };
            match (member(&left), member(&right)) {
                (Some(left), Some(right)) if same_type => self.equate(left, right),
                _ => {
                    pinned = true;
                    self.conditions.push(Condition {
                        expr: left.eq(right),
                        requires: leaves,
                        is_key: true,
                    });
                }
            }
        }
        for expr in filter.iter().flat_map(split_conjunction) {
            let read = self.leaves_read(expr);
            let movable = read.len() > 1 && (movability.may_move)(expr, &self.fields);
            pinned |= !movable;
            self.conditions.push(Condition {
                expr: expr.clone(),
                requires: if movable { read } else { leaves },
                is_key: false,
            });
        }
        pinned
    }

    fn member(&self, expr: &Expr, movability: Movability) -> Option<Member> {
        let read = self.leaves_read(expr);
        (read.len() == 1 && (movability.may_move)(expr, &self.fields)).then_some(Member {
            expr: expr.clone(),
            leaf: read.first()?,
        })
    }

    /// The position of the class that has `key`, which may be a new one.
    fn class_of(&mut self, key: Member) -> usize {
        let has_key = |class: &Vec<Member>| class.iter().any(|m| m.expr == key.expr);
        self.classes.iter().position(has_key).unwrap_or_else(|| {
            self.classes.push(vec![key]);
            self.classes.len() - 1
        })
    }

    fn equate(&mut self, left: Member, right: Member) {
        let classes = [self.class_of(left), self.class_of(right)];
        let (first, second) = (classes[0].min(classes[1]), classes[0].max(classes[1]));
        if first != second {
            let members = self.classes.remove(second);
            self.classes[first].extend(members);
            self.merges += 1;
        }
    }
}

/// The join at the top of `plan`, if it can be moved. Nodes above it that only pick or rename
/// columns are skipped.
fn top_join<'a>(mut plan: &'a LogicalPlan, kept: &KeptJoins) -> Option<&'a Join> {
    let is_column = |expr: &Expr| match expr {
        Expr::Alias(alias) => alias.metadata.is_none() && matches!(*alias.expr, Expr::Column(_)),
        other => matches!(other, Expr::Column(_)),
    };
    loop {
        plan = match plan {
            LogicalPlan::SubqueryAlias(alias) => &alias.input,
            LogicalPlan::Projection(picks) if picks.expr.iter().all(is_column) => &picks.input,
            LogicalPlan::Join(join) => {
                use JoinType::{Full, LeftMark, RightMark};
                let plain = join.null_equality == NullEquality::NullEqualsNothing;
                let known = !matches!(join.join_type, Full | LeftMark | RightMark);
                let free = !join.null_aware && kept.culprit(plan).is_none();
                return (known && plain && free).then_some(join);
            }
            _ => return None,
        };
    }
}

/// Whether the join's inputs had to be swapped to put the preserved side first, and the inputs in
/// that order.
fn kept_side_first(join: &Join) -> (bool, [&LogicalPlan; 2]) {
    match join.join_type {
        JoinType::Right | JoinType::RightSemi | JoinType::RightAnti => {
            (true, [&join.right, &join.left])
        }
        _ => (false, [&join.left, &join.right]),
    }
}

fn count_leaves(plan: &LogicalPlan, kept: &KeptJoins, depth: usize) -> usize {
    match top_join(plan, kept) {
        Some(_) if depth > RelationSet::CAPACITY => depth,
        Some(join) if join.join_type == JoinType::Inner => {
            count_leaves(&join.left, kept, depth + 1) + count_leaves(&join.right, kept, depth + 1)
        }
        Some(join) => count_leaves(kept_side_first(join).1[0], kept, depth + 1) + 1,
        None => 1,
    }
}

impl Region<'_> {
    /// Links the left key of each attachment to its class, once all classes are known, and drops
    /// the keys that then repeat.
    ///
    /// DataFusion turns an inner join into a semi join wherever duplicates cannot matter, and keeps
    /// an equality with each member of the class. One equality is enough, and lets the join move
    /// further down.
    fn free_attachments(&mut self, movability: Movability) {
        for at in 0..self.leaves.len() {
            let Some(mut join) = self.leaves[at].attachment.take_if(|join| !join.pinned) else {
                continue;
            };
            for key in &mut join.on {
                key.class = self
                    .member(&key.left, movability)
                    .map(|member| self.class_of(member));
            }
            let identity = |key: &AttachmentKey| {
                (key.class.ok_or_else(|| key.left.clone()), key.right.clone())
            };
            join.on = join.on.into_iter().unique_by(identity).collect();
            let read = join.fixed_exprs().map(|expr| self.leaves_read(expr));
            join.requires =
                read.fold(RelationSet::EMPTY, |all, some| all | some) - RelationSet::of(at);
            self.leaves[at].attachment = Some(join);
        }
    }
}
