use datafusion::logical_expr::{Expr, Operator};
use warper_core::{Metric, RelationSet};

use crate::bind::{
    BoundRegion, OriginalOrder, distance_in, equalities_under_or, leaves_of, number,
};
use crate::cost::{CostModel, Distance, Lookup, Size, nanos_per_row};
use crate::estimate::RegionEstimates;
use crate::options::WarperOptions;

/// A nested loop on an underestimate might never end. So it may replace joins on keys only if its
/// tables have at most this many pairs of rows before their filters.
const SAFE_PAIRS: f64 = 1e6;

/// Of the pairs whose keys match, one in this many is assumed to pass a join's other conditions.
const PAIRS_PER_OUTPUT: f64 = 5.0;

/// How two sets of leaves join.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::rewrite) enum Link {
    /// The join has equality keys.
    Keyed,
    /// The join has no keys, and may have to try all pairs of rows.
    Unkeyed,
}

/// The leaves that must be joined before an attached leaf can be joined to them.
#[derive(Clone)]
struct Needs {
    all_of: RelationSet,
    one_of_each: Vec<RelationSet>,
    link: Link,
}

impl Needs {
    fn met_by(&self, leaves: RelationSet) -> Option<Link> {
        let has_keys = self.one_of_each.iter().all(|class| class.overlaps(leaves));
        (has_keys && leaves.covers(self.all_of)).then_some(self.link)
    }
}

/// A join condition that is not an equality of keys, and its cost for a pair of rows.
#[derive(Clone, Copy)]
struct Test {
    requires: RelationSet,
    nanos: f64,
    /// Set if the condition is a bound on a distance.
    metric: Option<Metric>,
    /// Whether the condition is an inequality that a range join could use. A range needs two.
    is_bound: bool,
    /// The number of alternatives, if the condition is an `OR` that a range join could look up.
    branches: Option<usize>,
}

/// The join graph of a region, which says which sets of leaves its conditions allow to be joined.
pub(in crate::rewrite) struct JoinGraph {
    /// For each leaf, the leaves that share a join key with it.
    keyed: Vec<RelationSet>,
    /// For each leaf, the leaves that share another condition or a written cross join with it.
    unkeyed: Vec<RelationSet>,
    /// For each attached leaf, the leaves that must be joined before it.
    attachments: Vec<Option<Needs>>,
    tests: Vec<Test>,
    /// For each class of equal keys, its leaves and its number of distinct values.
    domains: Vec<(RelationSet, Option<f64>)>,
    /// The attached leaves that stay where they are written.
    fixed: RelationSet,
}

impl JoinGraph {
    pub fn new(estimates: &RegionEstimates, options: &WarperOptions) -> Self {
        let BoundRegion { region, order, .. } = estimates.bound;
        let none = vec![RelationSet::EMPTY; region.leaves.len()];
        let mut graph = Self {
            keyed: none.clone(),
            unkeyed: none,
            attachments: vec![None; region.leaves.len()],
            tests: Vec::new(),
            domains: estimates.key_domains().collect(),
            fixed: (order
                .leaves()
                .filter(|&leaf| !options.outer_join_order && region.is_padded(leaf)))
            .collect(),
        };
        for class in &region.classes {
            let leaves = leaves_of(class);
            leaves.for_each(|leaf| graph.keyed[leaf] |= leaves);
        }
        let (keys, tests): (Vec<_>, Vec<_>) = region.conditions.iter().partition(|c| c.is_key);
        for key in keys {
            let read = region.leaves_read(&key.expr);
            read.for_each(|leaf| graph.keyed[leaf] |= read);
        }
        for test in tests {
            let read = region.leaves_read(&test.expr);
            let metric = distance_in(&test.expr, &region.fields).map(|bound| bound.metric);
            let rows = read.map(|leaf| estimates.unfiltered_rows(leaf).unwrap_or(f64::INFINITY));
            if metric.is_some()
                || rows.product::<f64>() <= SAFE_PAIRS
                || !graph.has_keys_among(read)
            {
                read.for_each(|leaf| graph.unkeyed[leaf] |= read);
            }
            let width = |column: &_| number(column).map_or(0.0, |slot| estimates.width(&[slot]));
            graph.tests.push(Test {
                requires: test.requires,
                nanos: nanos_per_row(&test.expr, &width),
                metric,
                is_bound: options.range_join && is_inequality(&test.expr),
                branches: if options.range_join {
                    equalities_under_or(&test.expr).map(|all| all.len())
                } else {
                    None
                },
            });
        }
        for (at, leaf) in region.leaves.iter().enumerate() {
            if let Some(join) = &leaf.attachment {
                let link = if join.on.is_empty() {
                    Link::Unkeyed
                } else {
                    Link::Keyed
                };
                let classes = join.on.iter().filter_map(|key| key.class);
                graph.attachments[at] = Some(Needs {
                    all_of: join.requires,
                    one_of_each: classes
                        .map(|class| leaves_of(&region.classes[class]))
                        .collect(),
                    link,
                });
            }
        }
        graph.allow_cross_joins(order);
        graph
    }

    /// Whether keys connect all of `leaves`, through any other leaves.
    fn has_keys_among(&self, leaves: RelationSet) -> bool {
        let mut reached = RelationSet::from_iter(leaves.take(1));
        loop {
            let more = reached.fold(reached, |all, leaf| all | self.keyed[leaf]);
            if std::mem::replace(&mut reached, more) == more {
                return reached.covers(leaves);
            }
        }
    }

    fn allow_cross_joins(&mut self, written: &OriginalOrder) {
        let OriginalOrder::Join { inputs, .. } = written else {
            return;
        };
        inputs.iter().for_each(|side| self.allow_cross_joins(side));
        let [left, right] = [inputs[0].leaves(), inputs[1].leaves()];
        if self.link(left, right).is_none() {
            left.for_each(|leaf| self.unkeyed[leaf] |= right);
            right.for_each(|leaf| self.unkeyed[leaf] |= left);
        }
    }

    fn attachment(&self, leaves: RelationSet) -> Option<&Needs> {
        (leaves.len() == 1).then(|| self.attachments[leaves.first()?].as_ref())?
    }

    /// Whether `leaves` is a single attached leaf.
    pub fn is_attached(&self, leaves: RelationSet) -> bool {
        self.attachment(leaves).is_some()
    }

    /// Whether `leaves` is a single attached leaf whose join may not move.
    pub(super) fn is_fixed(&self, leaves: RelationSet) -> bool {
        self.is_attached(leaves) && self.fixed.covers(leaves)
    }

    pub fn link(&self, left: RelationSet, right: RelationSet) -> Option<Link> {
        let touch =
            |links: &[RelationSet]| left.into_iter().any(|leaf| links[leaf].overlaps(right));
        match (self.attachment(left), self.attachment(right)) {
            (Some(_), Some(_)) => None,
            (Some(needs), None) => needs.met_by(right),
            (None, Some(needs)) => needs.met_by(left),
            (None, None) if touch(&self.keyed) => Some(Link::Keyed),
            (None, None) => touch(&self.unkeyed).then_some(Link::Unkeyed),
        }
    }

    /// The cost of joining two sets of leaves, without the cost of computing the two inputs.
    pub fn cost(
        &self,
        costs: CostModel,
        link: Link,
        sides: [(RelationSet, Size); 2],
        output: Size,
    ) -> f64 {
        let tests = self.tests(sides[0].0, sides[1].0);
        let (nanos, metric) = tests.fold((0.0, None), |(nanos, metric), test| {
            (nanos + test.nanos, metric.or(test.metric))
        });
        let distance = metric.map(|metric| Distance {
            metric,
            unpruned_share: None,
        });
        let sizes @ [left, right] = sides.map(|(_, size)| size);
        match (link, distance) {
            (Link::Keyed, None) => {
                let testing = costs.filter(PAIRS_PER_OUTPUT * output.rows, nanos);
                costs.best_hash_join(left, right, output) + testing
            }
            (Link::Keyed, Some(distance)) => {
                let pairs = self.pairs_with_equal_keys(sides);
                let cost = |sides| costs.keyed_distance_joins(distance, sides, pairs, output)[0].1;
                cost([left, right]).min(cost([right, left]))
            }
            (Link::Unkeyed, None) => {
                let nested_loop = costs.nested_loop(left, right, output, nanos);
                let tests = || self.tests(sides[0].0, sides[1].0);
                let branches = tests().find_map(|test| test.branches);
                if branches.is_none() && tests().filter(|test| test.is_bound).count() < 2 {
                    return nested_loop;
                }
                let ranges = [(left, right), (right, left)].map(|(build, probe)| {
                    costs.range_join(Lookup {
                        build,
                        probe,
                        found: output,
                        keys: branches.map_or(1.0, |_| build.rows),
                        branches: branches.unwrap_or(1),
                    })
                });
                ranges.into_iter().fold(nested_loop, f64::min)
            }
            (Link::Unkeyed, Some(distance)) => costs.distance_joins(distance, sizes, output)[0].1,
        }
    }

    /// A rough upper bound on the pairs of rows whose keys are equal, from the key with the most
    /// distinct values. `None` if no key has a known distinct count.
    fn pairs_with_equal_keys(&self, [left, right]: [(RelationSet, Size); 2]) -> Option<f64> {
        let joining = (self.domains.iter())
            .filter(|(leaves, _)| leaves.overlaps(left.0) && leaves.overlaps(right.0));
        let values = joining.filter_map(|(_, values)| *values).reduce(f64::max)?;
        Some(left.1.rows * right.1.rows / values.max(1.0))
    }

    /// The conditions that the join of `left` and `right` evaluates, because neither input alone
    /// has all the leaves that they require.
    fn tests(&self, left: RelationSet, right: RelationSet) -> impl Iterator<Item = &Test> {
        self.tests.iter().filter(move |test| {
            let covers = |leaves: RelationSet| leaves.covers(test.requires);
            covers(left | right) && !covers(left) && !covers(right)
        })
    }
}

fn is_inequality(test: &Expr) -> bool {
    use Operator::{Gt, GtEq, Lt, LtEq};
    matches!(test, Expr::BinaryExpr(binary) if matches!(binary.op, Lt | LtEq | Gt | GtEq))
}
