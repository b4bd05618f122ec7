use std::rc::Rc;

use datafusion::logical_expr::{Expr, GroupingSet};
use itertools::Itertools;
use warper_core::RelationSet;

use super::grouping::{Grouping, Live, has_exact_type};
use crate::bind::{BoundRegion, OriginalOrder, leaves_of};
use crate::cost::{CostModel, GroupShape, PlanningBudget, Size};
use crate::rewrite::join_order::{JoinGraph, enumerate};
use crate::rewrite::{RewriteContext, leaf_name, size_of};

/// A region with more leaves than this is not searched.
const MAX_LEAVES: usize = 12;
/// About the nanoseconds that the search takes for each way to split a set of leaves in two.
const NANOS_PER_SPLIT: f64 = 500.0;
/// Estimates of groups are rough, so a grouping is tried only if it keeps at most this fraction of
/// its input rows.
const MOST_KEPT: f64 = 0.7;
/// Bytes in a measure.
const MEASURE_WIDTH: f64 = 8.0;

/// A candidate plan that joins and groups some leaves.
pub(super) struct Way {
    pub leaves: RelationSet,
    pub shape: Shape,
    pub cost: f64,
    size: Size,
    /// This plan's rows, as a fraction of the rows of the ungrouped join of its leaves.
    share: f64,
}

pub(super) enum Shape {
    Leaf,
    /// A join of two inputs. An attached leaf is always the second.
    Join([Rc<Way>; 2]),
    /// The rows of the first input that have a match in the second.
    SemiJoin([Rc<Way>; 2]),
    Group(Rc<Way>),
}

impl Way {
    pub fn name(&self, bound: &BoundRegion) -> String {
        match &self.shape {
            Shape::Leaf => leaf_name(bound, self.leaves),
            Shape::Join([left, right]) => format!("({} {})", left.name(bound), right.name(bound)),
            Shape::SemiJoin([left, right]) => {
                format!("({} in {})", left.name(bound), right.name(bound))
            }
            Shape::Group(input) if input.leaves.len() == 1 => {
                format!("group({})", input.name(bound))
            }
            Shape::Group(input) => format!("group{}", input.name(bound)),
        }
    }
}

/// The facts about a set of leaves that are the same for all its candidate plans.
struct Set {
    rows: Size,
    live: Live,
    /// `None` if the set cannot be grouped.
    groups: Option<Groups>,
}

struct Groups {
    count: f64,
    shape: GroupShape,
    /// For each grouping key: the leaves that join on it, and its number of distinct values.
    keys: Vec<(RelationSet, f64)>,
}

/// The candidates that are kept for a set of leaves. The grouped one is kept beside the cheapest
/// one, because its smaller output may save more in later joins.
struct Best {
    set: Set,
    cheapest: Rc<Way>,
    grouped: Option<Rc<Way>>,
}

impl Best {
    fn ways(&self) -> impl Iterator<Item = &Rc<Way>> + Clone {
        [&self.cheapest].into_iter().chain(&self.grouped)
    }

    /// The most rows of `way` that one row of `other` can match.
    fn most_partners(&self, way: &Way, other: RelationSet) -> f64 {
        match (&way.shape, &self.set.groups) {
            (Shape::Group(_), Some(groups)) => {
                let free = groups
                    .keys
                    .iter()
                    .filter(|(users, _)| !users.overlaps(other));
                free.map(|(_, distinct)| distinct).product()
            }
            _ => f64::INFINITY,
        }
    }
}

pub(super) struct Search<'s, 'a> {
    grouping: &'s Grouping<'s, 'a>,
    graph: JoinGraph,
    costs: CostModel,
    /// The only sets of leaves that may be joined, if the order of joins is to stay.
    written_sets: Option<Vec<RelationSet>>,
}

impl<'s, 'a> Search<'s, 'a> {
    pub fn new(grouping: &'s Grouping<'s, 'a>, context: &RewriteContext) -> Self {
        let (order, options) = (&grouping.estimates.bound.order, context.options);
        let is_padded = |leaf| grouping.region().is_padded(leaf);
        let may_reorder =
            options.join_order && (options.outer_join_order || !order.leaves().any(is_padded));
        Self {
            grouping,
            written_sets: (!may_reorder).then(|| joined_sets(order)),
            graph: JoinGraph::new(grouping.estimates, options),
            costs: context.costs,
        }
    }

    /// The written plan and the cheapest plan, each including the cost of the last grouping. `None`
    /// if the search does not pay, or if the cheapest plan only reorders the joins.
    pub fn improve(&self) -> Option<(Way, Way)> {
        let order = &self.grouping.estimates.bound.order;
        let all = order.leaves();
        let top = self.set(all)?;
        let written = self.finished(self.written(order)?, &top);
        let search = NANOS_PER_SPLIT * 3f64.powi(all.len() as i32);
        if all.len() > MAX_LEAVES || !PlanningBudget::for_saving(written.cost).allows(search) {
            return None;
        }
        let best = self.best(all.len())?;
        let ways = best.ways().map(|way| self.finished(Rc::clone(way), &top));
        let best = ways.min_by(|a, b| a.cost.total_cmp(&b.cost))?;
        matches!(&best.shape, Shape::Group(input) if saves_rows(input)).then_some((written, best))
    }

    fn written(&self, order: &OriginalOrder) -> Option<Rc<Way>> {
        let (leaves, size) = (
            order.leaves(),
            size_of(self.grouping.estimates, order.leaves())?,
        );
        let (shape, cost) = match order {
            OriginalOrder::Leaf(_) => (Shape::Leaf, 0.0),
            OriginalOrder::Join { inputs, .. } => {
                let inputs = [self.written(&inputs[0])?, self.written(&inputs[1])?];
                let cost = self.join_cost([&inputs[0], &inputs[1]], size)?;
                (Shape::Join(inputs), cost)
            }
        };
        Some(Rc::new(Way {
            leaves,
            shape,
            cost,
            size,
            share: 1.0,
        }))
    }

    fn best(&self, leaves: usize) -> Option<Best> {
        let parts = (0..leaves).map(|leaf| {
            let way = Rc::into_inner(self.written(&OriginalOrder::Leaf(leaf))?)?;
            Some((
                way.leaves,
                self.keep_best(self.set(way.leaves)?, vec![way])?,
            ))
        });
        enumerate(
            &self.graph,
            parts.collect::<Option<_>>()?,
            |leaves, splits| {
                if (self.written_sets.as_ref()).is_some_and(|sets| !sets.contains(&leaves)) {
                    return Some(None);
                }
                let (set, mut ways) = (self.set(leaves)?, Vec::new());
                for &(sides, _) in splits {
                    self.add_joins(sides, &set, &mut ways)?;
                }
                Some(self.keep_best(set, ways))
            },
        )
    }

    fn add_joins(&self, [left, right]: [&Best; 2], set: &Set, ways: &mut Vec<Way>) -> Option<()> {
        let [lefts, rights] = [left, right].map(|side| side.cheapest.leaves);
        let is_inner = !self.graph.is_attached(rights);
        let only_tests = [(lefts, rights), (rights, lefts)]
            .map(|(kept, tested)| is_inner && self.grouping.only_tests(kept, tested, &set.live));
        for (a, b) in left.ways().cartesian_product(right.ways()) {
            let mut rows = set.rows.rows * a.share * b.share;
            if is_inner {
                // A few frequent keys give most of a join's rows, and a grouping shrinks those keys
                // the most. So scaling alone would overestimate the join.
                rows = rows.min(left.most_partners(a, rights) * b.size.rows);
                rows = rows.min(right.most_partners(b, lefts) * a.size.rows);
            }
            let mut add = |shape: fn(_) -> _, inputs: [&Rc<Way>; 2], rows: f64| {
                let share = rows.max(1.0) / set.rows.rows;
                let size = set.rows.times(share);
                ways.push(Way {
                    leaves: lefts | rights,
                    cost: self.join_cost(inputs.map(Rc::as_ref), size)?,
                    shape: shape(inputs.map(Rc::clone)),
                    size,
                    share,
                });
                Some(())
            };
            add(Shape::Join, [a, b], rows)?;
            for (_, inputs) in only_tests
                .into_iter()
                .zip([[a, b], [b, a]])
                .filter(|way| way.0)
            {
                add(Shape::SemiJoin, inputs, rows.min(inputs[0].size.rows))?;
            }
        }
        Some(())
    }

    fn join_cost(&self, inputs: [&Way; 2], output: Size) -> Option<f64> {
        let sides = inputs.map(|way| (way.leaves, way.size));
        let link = self.graph.link(sides[0].0, sides[1].0)?;
        Some(inputs[0].cost + inputs[1].cost + self.graph.cost(self.costs, link, sides, output))
    }

    fn keep_best(&self, set: Set, ways: Vec<Way>) -> Option<Best> {
        let ways = ways.into_iter().map(Rc::new).collect_vec();
        let least = |cost: &dyn Fn(&Way) -> f64| {
            let ways = ways.iter();
            ways.min_by(|a, b| cost(a).total_cmp(&cost(b)))
                .map(Rc::clone)
        };
        // Count the cost of one probe for each output row, since the next step costs at least that.
        let probing = |way: &Way| self.costs.hash_join(Size::default(), way.size, way.size);
        let cheapest = least(&|way| way.cost + probing(way))?;
        let groups = if self.graph.is_attached(cheapest.leaves) {
            None
        } else {
            set.groups.as_ref()
        };
        let grouped = groups
            .filter(|groups| !groups.keys.is_empty())
            .and_then(|groups| {
                let input = least(&|way| way.cost + self.grouping_cost(way, groups))?;
                let shrinks = groups.count <= MOST_KEPT * input.size.likely().rows;
                shrinks.then(|| Rc::new(self.grouped(input, groups, 1.0)))
            });
        Some(Best {
            set,
            cheapest,
            grouped,
        })
    }

    fn grouping_cost(&self, input: &Way, groups: &Groups) -> f64 {
        let count = groups.count.min(input.size.rows);
        (self.costs).grouping(input.size.rows, count, groups.shape)
    }

    fn grouped(&self, input: Rc<Way>, groups: &Groups, passes: f64) -> Way {
        let kept = (groups.count / input.size.likely().rows).min(1.0);
        let mut size = input.size.times(kept);
        size.width = groups.shape.key_width + MEASURE_WIDTH * groups.shape.aggregates as f64;
        Way {
            leaves: input.leaves,
            cost: input.cost + passes * self.grouping_cost(&input, groups),
            size,
            share: input.share * kept,
            shape: Shape::Group(input),
        }
    }

    /// `way` under the query's own grouping, which passes over its rows once for each grouping set.
    fn finished(&self, way: Rc<Way>, top: &Set) -> Way {
        let passes = match &self.grouping.aggregate.group_expr[..] {
            [Expr::GroupingSet(GroupingSet::GroupingSets(sets))] => sets.len() as f64,
            [Expr::GroupingSet(GroupingSet::Rollup(keys))] => keys.len() as f64 + 1.0,
            [Expr::GroupingSet(GroupingSet::Cube(keys))] => 2f64.powi(keys.len() as i32),
            _ => 1.0,
        };
        let measures = &self.grouping.measures;
        let unknown = Groups {
            count: top.rows.rows.sqrt(),
            shape: GroupShape {
                key_width: top.rows.width,
                aggregates: measures.len(),
                texts: measures.iter().filter(|each| each.holds_text()).count(),
            },
            keys: Vec::new(),
        };
        self.grouped(way, top.groups.as_ref().unwrap_or(&unknown), passes)
    }

    fn set(&self, leaves: RelationSet) -> Option<Set> {
        let live = self.grouping.live(leaves);
        Some(Set {
            rows: size_of(self.grouping.estimates, leaves)?,
            groups: self.groups(leaves, &live),
            live,
        })
    }

    fn groups(&self, leaves: RelationSet, live: &Live) -> Option<Groups> {
        let (grouping, region) = (self.grouping, self.grouping.region());
        if !live
            .values
            .iter()
            .all(|value| has_exact_type(value, region))
        {
            return None;
        }
        // A value that belongs to a class of equal keys is the same grouping key as that class.
        let class_of = |value: &Expr| {
            region
                .classes
                .iter()
                .position(|class| class.iter().any(|m| m.expr == *value))
        };
        let (classes, values): (Vec<_>, Vec<_>) = live.values.iter().partition_map(|value| {
            class_of(value).map_or(itertools::Either::Right(value), itertools::Either::Left)
        });
        let classes = classes.iter().chain(&live.classes).unique().map(|&class| {
            let members = region.classes[class]
                .iter()
                .filter(|m| leaves.contains(m.leaf));
            (
                leaves_of(&region.classes[class]),
                members.map(|m| &m.expr).collect(),
            )
        });
        let values = values
            .into_iter()
            .map(|value| (RelationSet::EMPTY, vec![value]));
        let (users, keys): (Vec<_>, Vec<Vec<&Expr>>) = classes.chain(values).unzip();
        let groups = grouping.estimates.groups(leaves, &keys)?;
        let measures = || {
            grouping
                .measured_in(leaves)
                .map(|at| &grouping.measures[at])
        };
        Some(Groups {
            count: groups.count,
            shape: GroupShape {
                key_width: groups.key_width,
                aggregates: measures().count() + usize::from(grouping.needs_count(leaves)),
                texts: measures().filter(|each| each.holds_text()).count(),
            },
            keys: users.into_iter().zip(groups.distinct).collect(),
        })
    }
}

fn joined_sets(order: &OriginalOrder) -> Vec<RelationSet> {
    match order {
        OriginalOrder::Leaf(_) => Vec::new(),
        OriginalOrder::Join { inputs, leaves, .. } => inputs
            .iter()
            .flat_map(joined_sets)
            .chain([*leaves])
            .collect(),
    }
}

/// Whether `way` has a grouping or a semi join, and so does more than reorder the joins.
fn saves_rows(way: &Way) -> bool {
    match &way.shape {
        Shape::Leaf => false,
        Shape::Join(inputs) => inputs.iter().any(|input| saves_rows(input)),
        Shape::SemiJoin(_) | Shape::Group(_) => true,
    }
}
