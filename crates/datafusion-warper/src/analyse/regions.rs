use std::rc::Rc;

use datafusion::common::Result;
use datafusion::logical_expr::{Join, LogicalPlan};
use foldhash::{HashMap, HashMapExt};
use warper_core::RelationSet;

use super::inputs::Inputs;
use super::profile::{ColumnProfile, width};
use super::subsets::Subsets;
use super::{Analyser, Note, Profile, named_plainly};
use crate::cost::{MIN_GAIN, Size};
use crate::describe::{BaseRelation, Region, Written};
use crate::order::{JoinGraph, Rebuilder, Search, Tree};
use crate::physical::Landmark;

/// A change of join order.
#[derive(Clone, Debug)]
pub(crate) struct Reordering {
    pub written: String,
    pub chosen: String,
    /// The written order's estimated cost, over the chosen one's.
    pub gain: f64,
}

impl Analyser<'_> {
    pub(super) fn region(&mut self, plan: &LogicalPlan) -> Result<Profile> {
        let (region, written) = Region::flatten(plan)?;
        let relations = region.leaves.iter().map(|leaf| {
            let relation = self.base_relation(leaf.plan)?;
            let is_inner =
                leaf.attachment.is_none() || self.acts_as_inner(&region, leaf, &relation);
            is_inner.then_some(relation)
        });
        let relations = relations.collect();
        self.estimate_region(plan, &region, &written, relations)
    }

    pub(super) fn lone_relation(
        &mut self,
        plan: &LogicalPlan,
        relation: BaseRelation,
    ) -> Result<Profile> {
        let (region, written) = Region::flatten(plan)?;
        self.estimate_region(plan, &region, &written, vec![Some(relation)])
    }

    fn estimate_region(
        &mut self,
        plan: &LogicalPlan,
        region: &Region,
        written: &Written,
        relations: Vec<Option<BaseRelation>>,
    ) -> Result<Profile> {
        let inputs = self.inputs(region, relations)?;
        let plain_query = (self.scope.estimator).map(|_| named_plainly((*inputs.query).clone()));
        let graph = JoinGraph::new(region, written);
        let mut planner = RegionPlanner {
            analyser: self,
            subsets: Subsets::new(self, region, &inputs, plain_query.as_ref()),
            region,
            inputs: &inputs,
            graph: &graph,
            labelled: true,
        };
        let (profile, reordering) = planner.plan(plan, written)?;
        drop(planner);
        self.found.reorderings.extend(reordering);
        Ok(profile)
    }
}

struct RegionPlanner<'a> {
    analyser: &'a Analyser<'a>,
    subsets: Subsets<'a>,
    region: &'a Region<'a>,
    inputs: &'a Inputs,
    graph: &'a JoinGraph,
    /// Whether each join gives the rows that its set of leaves stands for.
    labelled: bool,
}

impl RegionPlanner<'_> {
    fn plan(
        &mut self,
        plan: &LogicalPlan,
        written: &Written,
    ) -> Result<(Profile, Option<Reordering>)> {
        let mut profile = Profile {
            note: self.note(written.leaves()),
            columns: self.columns(written.leaves()),
            ..Profile::default()
        };
        profile.note.width = width(&profile.columns);

        let profiles = &self.inputs.profiles;
        let is_closed = self.region.is_closed(written);
        let (tree, reordering) = self.choose_order(written, !is_closed).unzip();
        let mut joins = Vec::new();
        if let Some(tree) = tree {
            let leaves = self.region.leaves.iter().zip(profiles);
            let leaves = leaves.map(|(leaf, own)| own.rewritten.as_ref().unwrap_or(leaf.plan));
            let mut rebuilder = Rebuilder::new(self.region, self.graph, leaves.cloned().collect())?;
            profile.rewritten = Some(rebuilder.build(&tree, plan.schema())?);
            joins = rebuilder.joins;
        } else {
            self.labelled = is_closed;
            written_joins(written, &mut joins);
            if profiles.iter().any(|leaf| leaf.rewritten.is_some()) {
                let rewritten: Vec<_> = profiles.iter().map(|p| p.rewritten.as_ref()).collect();
                profile.rewritten = Some(self.region.replace_leaves(plan, &rewritten)?);
            }
        }
        let joins = joins
            .iter()
            .map(|(join, [left, right])| (*left | *right, (join, [*left, *right])));
        self.add_landmarks(written.leaves(), &joins.collect(), &mut profile.landmarks);
        Ok((profile, reordering.flatten()))
    }

    /// The order to rebuild the region in, if any. Rebuilding the written order adds the
    /// equalities that it lacks.
    fn choose_order(
        &mut self,
        written: &Written,
        lacks_equalities: bool,
    ) -> Option<(Rc<Tree>, Option<Reordering>)> {
        let scope = self.analyser.scope;
        if !scope.reorder || self.region.leaves.len() < 3 {
            return None;
        }
        let mut sizes = HashMap::new();
        let graph = self.graph;
        let mut size = |leaves| {
            *sizes.entry(leaves).or_insert_with(|| {
                let rows = self.subsets.rows(leaves)?.rows.max(1.0);
                Some(Size {
                    rows,
                    width: self.width(leaves),
                })
            })
        };
        let mut search = Search {
            graph,
            costs: scope.costs,
            size: &mut size,
        };
        let (written, best) = (search.written(written)?, search.best(written)?);
        let gain = written.cost / best.cost;
        if gain < MIN_GAIN {
            return lacks_equalities.then_some((written, None));
        }
        let reordering = Reordering {
            written: self.name(&written),
            chosen: self.name(&best),
            gain,
        };
        Some((best, Some(reordering)))
    }

    fn name(&self, tree: &Tree) -> String {
        if let Some([left, right]) = &tree.inputs {
            return format!("({} {})", self.name(left), self.name(right));
        }
        let relation = tree
            .leaves
            .first()
            .and_then(|leaf| self.inputs.relation(leaf));
        relation.map_or("subquery", |r| r.table.name()).to_owned()
    }

    fn width(&self, leaves: RelationSet) -> f64 {
        let slots = self.graph.live_slots(self.region, leaves).into_iter();
        slots
            .map(|slot| self.inputs.slot(self.region, slot).width)
            .sum()
    }

    fn note(&mut self, leaves: RelationSet) -> Note {
        let labelled =
            self.labelled || leaves.len() == 1 || leaves.len() == self.region.leaves.len();
        let derived = (leaves.len() == 1 && !leaves.overlaps(self.inputs.base))
            .then(|| self.inputs.profiles[leaves.first()?].note.subject.clone());
        Note {
            estimate: self.subsets.rows(leaves),
            overrides: Vec::new(),
            width: self.width(leaves),
            key: self.subsets.key(leaves).filter(|_| labelled),
            subject: derived
                .unwrap_or_else(|| self.subsets.subject(leaves))
                .filter(|_| labelled),
        }
    }

    fn columns(&mut self, all: RelationSet) -> Vec<ColumnProfile> {
        let outputs = self.region.outputs.iter().map(|&slot| {
            let (leaf, column) = (
                self.region.leaf_of(slot),
                self.inputs.slot(self.region, slot),
            );
            let rows = [RelationSet::of(leaf), all].map(|leaves| self.subsets.rows(leaves));
            match (self.subsets.unfiltered_rows(leaf), rows) {
                (Some(before), [Some(own), Some(all)]) => {
                    column.thinned(before, own.rows.min(all.rows))
                }
                _ => column.clone(),
            }
        });
        outputs.collect()
    }

    /// Adds the landmarks at and below the join of `leaves`, each after its inputs.
    fn add_landmarks(
        &mut self,
        leaves: RelationSet,
        joins: &HashMap<RelationSet, (&Join, [RelationSet; 2])>,
        landmarks: &mut Vec<Landmark>,
    ) {
        let Some(&(join, sides)) = joins.get(&leaves) else {
            let own = leaves.flat_map(|leaf| &self.inputs.profiles[leaf].landmarks);
            return landmarks.extend(own.cloned());
        };
        sides
            .into_iter()
            .for_each(|side| self.add_landmarks(side, joins, landmarks));
        let inputs = sides.map(|side| self.note(side));
        landmarks.push(Landmark::of_join(join, self.note(leaves), inputs.into()));
    }
}

fn written_joins(written: &Written, joins: &mut Vec<(Join, [RelationSet; 2])>) {
    if let Written::Join { join, inputs, .. } = written {
        inputs.iter().for_each(|side| written_joins(side, joins));
        joins.push(((*join).clone(), [inputs[0].leaves(), inputs[1].leaves()]));
    }
}
