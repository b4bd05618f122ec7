use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, LogicalPlan};
use itertools::Itertools;
use warper_core::RelationSet;

use crate::bind::{
    Conditions, Kind, Member, Node, NumberedFields, OriginalOrder, Region, column_numbers,
    leaves_of, numbered, resolve,
};
use crate::estimate::{Estimates, RegionEstimates};
use crate::rewrite::measure::{Measure, Output, is_exact_type};

/// A grouping whose input is a region of joins. Its expressions name columns by the region's slots.
pub(super) struct Grouping<'e, 'a> {
    pub aggregate: &'e Aggregate,
    pub estimates: &'e RegionEstimates<'a>,
    /// The `GROUP BY` expressions, in the order of the output.
    pub keys: Vec<Expr>,
    pub measures: Vec<Measure>,
    /// How each of the query's aggregates is computed from `measures`.
    pub outputs: Vec<Output>,
    /// The expressions that a join or the last grouping still has to read. Each is needed until all
    /// the leaves in its `until` are joined. That is `None` if the last grouping needs it.
    needs: Vec<Need>,
    /// For each class, the leaves that join on it.
    users: Vec<RelationSet>,
}

struct Need {
    expr: Expr,
    reads: RelationSet,
    until: Option<RelationSet>,
}

/// The values and the classes of join keys that are still needed above the join of some leaves. A
/// grouping of those leaves must group by them.
#[derive(Default)]
pub(super) struct Live {
    pub values: Vec<Expr>,
    pub classes: Vec<usize>,
}

impl<'e, 'a> Grouping<'e, 'a> {
    /// `None` unless `node` groups a region whose joins, keys and aggregates may all move.
    pub fn of(
        node: &Node<'e>,
        estimates: &'e Estimates<'a>,
        conditions: &Conditions,
    ) -> Option<Self> {
        let (LogicalPlan::Aggregate(aggregate), Kind::Operator(inputs)) = (node.plan, &node.kind)
        else {
            return None;
        };
        let (estimates, columns) = region_below(inputs.first()?, estimates)?;
        let (region, order) = (&estimates.bound.region, &estimates.bound.order);
        let fields = NumberedFields(&region.fields);
        let is_plain_class = |class: &Vec<Member>| {
            leaves_of(class).len() == class.len() && has_exact_type(&class[0].expr, region)
        };
        if is_pinned(order)
            || estimates.is_blind(order.leaves())
            || !region.classes.iter().all(is_plain_class)
        {
            return None;
        }
        let inline = |expr: &Expr| {
            let expr = resolve(expr, aggregate.input.schema(), &columns).ok()?;
            conditions.runs_alone(&expr).then_some(expr)
        };
        let keys = match &aggregate.group_expr[..] {
            [Expr::GroupingSet(sets)] => sets.distinct_expr(),
            keys => keys.iter().collect(),
        };
        let keys: Vec<_> = keys.into_iter().map(inline).collect::<Option<_>>()?;
        let mut measures = Vec::new();
        let outputs = aggregate.aggr_expr.iter();
        let outputs = outputs.map(|call| Output::new(call, &inline, &fields, &mut measures));
        let outputs = outputs.collect::<Option<_>>()?;
        let mut grouping = Self {
            aggregate,
            estimates,
            keys,
            measures,
            outputs,
            needs: Vec::new(),
            users: region
                .classes
                .iter()
                .map(|class| leaves_of(class))
                .collect(),
        };
        grouping.find_needs();
        Some(grouping)
    }

    pub fn region(&self) -> &'a Region<'a> {
        &self.estimates.bound.region
    }

    fn find_needs(&mut self) {
        let region = self.region();
        let need = |expr: &Expr, until| Need {
            expr: expr.clone(),
            reads: region.leaves_read(expr),
            until,
        };
        let slots = |expr: &Expr, until| {
            let slots = column_numbers(expr).into_iter();
            slots.map(move |slot| need(&numbered(slot), until))
        };
        let mut needs = Vec::new();
        for key in &self.keys {
            // A key is computed as soon as all its columns are joined, since it may have fewer
            // distinct values than they do.
            let is_early = !column_numbers(key).is_empty() && has_exact_type(key, region);
            if is_early {
                needs.push(need(key, None));
            }
            needs.extend(slots(key, is_early.then(|| region.leaves_read(key))));
        }
        for measure in &self.measures {
            let until = self.merged_from(measure);
            needs.extend(measure.exprs().flat_map(|expr| slots(expr, until)));
        }
        for condition in &region.conditions {
            needs.extend(slots(&condition.expr, Some(condition.requires)));
        }
        for (at, leaf) in region.leaves.iter().enumerate() {
            if let Some(join) = &leaf.attachment {
                let own = RelationSet::of(at);
                let classes = join.on.iter().filter_map(|key| key.class);
                classes.for_each(|class| self.users[class] |= own);
                needs.extend(
                    join.fixed_exprs()
                        .flat_map(|expr| slots(expr, Some(join.requires | own))),
                );
            }
        }
        self.needs = needs;
    }

    /// The leaves that a lower grouping must cover to compute a partial result of `measure`. `None`
    /// if only the last grouping can compute it.
    pub fn merged_from(&self, measure: &Measure) -> Option<RelationSet> {
        let reads = measure.exprs().map(|expr| self.region().leaves_read(expr));
        let reads = reads.reduce(|all, some| all | some)?;
        (measure.is_mergeable() && !reads.is_empty()).then_some(reads)
    }

    /// The positions of the measures for which a grouping of `leaves` computes a partial result.
    pub fn measured_in(&self, leaves: RelationSet) -> impl Iterator<Item = usize> {
        let measures = self.measures.iter();
        measures.positions(move |each| {
            self.merged_from(each)
                .is_some_and(|from| leaves.covers(from))
        })
    }

    /// Whether a grouping of `leaves` must output each group's row count, for a sum or a count that
    /// is computed further up.
    pub fn needs_count(&self, leaves: RelationSet) -> bool {
        let measured = self.measured_in(leaves).collect_vec();
        let mut measures = self.measures.iter().enumerate();
        measures.any(|(at, measure)| measure.counts_repeats() && !measured.contains(&at))
    }

    /// What a grouping of `leaves` has to group by.
    pub fn live(&self, leaves: RelationSet) -> Live {
        let needs = self.needs.iter().filter(|need| {
            leaves.covers(need.reads) && need.until.is_none_or(|until| !leaves.covers(until))
        });
        let classes = self.region().classes.iter().zip(&self.users);
        let is_open = |(class, users): (&Vec<_>, &RelationSet)| {
            leaves_of(class).overlaps(leaves) && !leaves.covers(*users)
        };
        Live {
            values: needs.map(|need| &need.expr).unique().cloned().collect(),
            classes: classes.positions(is_open).collect(),
        }
    }

    /// Whether the join of `kept` and `tested` can be a semi join, because all that matters above
    /// is whether a row of `kept` has a match.
    pub fn only_tests(&self, kept: RelationSet, tested: RelationSet, live: &Live) -> bool {
        let region = self.region();
        let read = (self.measures.iter().flat_map(Measure::exprs)).chain(&live.values);
        !self.measures.iter().any(Measure::counts_repeats)
            && read
                .into_iter()
                .all(|expr| !region.leaves_read(expr).overlaps(tested))
            && (live.classes.iter()).all(|&class| leaves_of(&region.classes[class]).overlaps(kept))
    }
}

/// Whether grouping by `expr` keeps its values as they are. That is false for floats, since a
/// grouping does not tell -0.0 from 0.0.
pub(super) fn has_exact_type(expr: &Expr, region: &Region) -> bool {
    (expr.get_type(&NumberedFields(&region.fields))).is_ok_and(|key| is_exact_type(&key))
}

/// The region that `node` gives the rows of, and each of the node's columns in terms of its slots.
fn region_below<'e, 'a>(
    node: &Node,
    estimates: &'e Estimates<'a>,
) -> Option<(&'e RegionEstimates<'a>, Vec<Expr>)> {
    match (node.plan, &node.kind) {
        (_, Kind::Region(bound)) => {
            let columns = bound.region.outputs.iter().copied().map(numbered);
            Some((estimates.region(node.plan)?, columns.collect()))
        }
        (LogicalPlan::SubqueryAlias(_), Kind::Operator(inputs)) => {
            region_below(&inputs[0], estimates)
        }
        (LogicalPlan::Projection(projection), Kind::Operator(inputs)) => {
            let (region, columns) = region_below(&inputs[0], estimates)?;
            let (exprs, schema) = (projection.expr.iter(), projection.input.schema());
            let columns = exprs.map(|expr| resolve(expr, schema, &columns).ok());
            Some((region, columns.collect::<Option<_>>()?))
        }
        _ => None,
    }
}

fn is_pinned(order: &OriginalOrder) -> bool {
    match order {
        OriginalOrder::Leaf(_) => false,
        OriginalOrder::Join { inputs, pinned, .. } => *pinned || inputs.iter().any(is_pinned),
    }
}
