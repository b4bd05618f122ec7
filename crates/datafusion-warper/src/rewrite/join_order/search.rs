use std::rc::Rc;

use itertools::Itertools;
use warper_core::RelationSet;

use super::enumerate::enumerate;
use super::graph::{JoinGraph, Link};
use crate::bind::OriginalOrder;
use crate::cost::{CostModel, PlanningBudget, Size};
use crate::plan::Scans;

/// Dynamic programming visits `3^n` pairs of sets and estimates up to `2^n` of them. Larger
/// regions are first shrunk to this many parts by joining greedily.
const MAX_EXHAUSTIVE_PARTS: usize = 11;

/// With up to this many parts, an exhaustive search takes under a millisecond.
const ALWAYS_EXHAUSTIVE_PARTS: usize = 6;

/// The nanoseconds to estimate a join, for each leaf of its region.
const ESTIMATE_PER_LEAF: f64 = 700.0;

/// An order of joins, and its cost.
pub(super) struct Tree {
    pub leaves: RelationSet,
    /// `None` for a leaf. An attached leaf comes second.
    pub inputs: Option<[Rc<Tree>; 2]>,
    pub cost: f64,
    pub size: Size,
}

/// Finds cheap orders. Its methods give `None` if a size cannot be estimated.
pub(super) struct Search<'a> {
    pub graph: &'a JoinGraph,
    pub costs: CostModel,
    /// The cost of the region's scans. It counts towards the planning budget, because the order
    /// decides which key filters reach the scans.
    pub scanning: f64,
    pub size: &'a mut dyn FnMut(RelationSet) -> Option<Size>,
}

impl Search<'_> {
    /// The order as written.
    pub fn written(&mut self, written: &OriginalOrder) -> Option<Rc<Tree>> {
        match written {
            OriginalOrder::Leaf(leaf) => self.leaf(*leaf),
            OriginalOrder::Join { inputs, .. } => {
                let (left, right) = (self.written(&inputs[0])?, self.written(&inputs[1])?);
                self.join(left, right)
            }
        }
    }

    /// The cheapest order that the planning budget allows to find. Every pinned join stays in
    /// place.
    pub fn best(&mut self, written: &OriginalOrder) -> Option<Rc<Tree>> {
        let mut parts = Vec::new();
        self.collect_parts(written, &mut parts)?;
        if parts.len() <= ALWAYS_EXHAUSTIVE_PARTS {
            return self.exhaustive(&parts);
        }
        let (written, scanning) = (self.written(written)?, self.scanning);
        let is_repaid = |joins: usize, cost: f64| {
            let search = (joins * written.leaves.len()) as f64 * ESTIMATE_PER_LEAF;
            PlanningBudget::at_stake(cost + scanning).allows(search)
        };
        if !is_repaid(self.greedy_joins(&parts), written.cost) {
            return Some(written);
        }
        while parts.len() > MAX_EXHAUSTIVE_PARTS {
            self.join_smallest_pair(&mut parts)?;
        }
        let mut greedy = parts.clone();
        while greedy.len() > 1 && self.join_smallest_pair(&mut greedy).is_some() {}
        let found = match &greedy[..] {
            [whole] if whole.cost < written.cost => whole,
            _ => &written,
        };
        match is_repaid(self.connected_sets(&parts), found.cost) {
            true => self.exhaustive(&parts),
            false => Some(Rc::clone(found)),
        }
    }

    /// About how many joins a greedy search estimates. Each step tries a new part's neighbours.
    fn greedy_joins(&self, parts: &[Rc<Tree>]) -> usize {
        let is_linked = |a: &Tree, b: &Tree| self.graph.link(a.leaves, b.leaves).is_some();
        let degrees = parts
            .iter()
            .map(|a| parts.iter().filter(|b| is_linked(a, b)).count());
        parts.len() * (1 + degrees.max().unwrap_or(0) / 2)
    }

    /// About how many joins an exhaustive search estimates.
    fn connected_sets(&self, parts: &[Rc<Tree>]) -> usize {
        let mut joined = vec![None; 1 << parts.len()];
        for set in 1..joined.len() {
            let mut members = (0..parts.len()).filter(|at| set >> at & 1 == 1);
            joined[set] = members.find_map(|last| match (set ^ 1 << last, parts[last].leaves) {
                (0, own) => Some(own),
                (rest, own) => self
                    .graph
                    .link(joined[rest]?, own)
                    .and(Some(joined[rest]? | own)),
            });
        }
        joined.iter().flatten().count()
    }

    fn collect_parts(&mut self, written: &OriginalOrder, parts: &mut Vec<Rc<Tree>>) -> Option<()> {
        match written {
            OriginalOrder::Leaf(leaf) => parts.push(self.leaf(*leaf)?),
            OriginalOrder::Join { inputs, pinned, .. }
                if *pinned || inputs.iter().any(|side| self.graph.is_fixed(side.leaves())) =>
            {
                let (left, right) = (self.best(&inputs[0])?, self.best(&inputs[1])?);
                parts.push(self.join(left, right)?);
            }
            OriginalOrder::Join { inputs, .. } => {
                self.collect_parts(&inputs[0], parts)?;
                self.collect_parts(&inputs[1], parts)?;
            }
        }
        Some(())
    }

    /// One step of greedy operator ordering (Fegaras, 1998).
    fn join_smallest_pair(&mut self, parts: &mut Vec<Rc<Tree>>) -> Option<()> {
        let mut best: Option<(f64, usize, usize)> = None;
        for [a, b] in (0..parts.len()).array_combinations() {
            let (left, right) = (&parts[a], &parts[b]);
            let rows = match self.graph.link(left.leaves, right.leaves) {
                Some(Link::Keyed) => (self.size)(left.leaves | right.leaves)?.rows,
                Some(Link::Unkeyed) => left.size.rows * right.size.rows,
                None => continue,
            };
            if best.is_none_or(|(fewest, ..)| rows < fewest) {
                best = Some((rows, a, b));
            }
        }
        let (_, a, b) = best?;
        let right = parts.remove(b);
        parts[a] = self.join(Rc::clone(&parts[a]), right)?;
        Some(())
    }

    fn exhaustive(&mut self, parts: &[Rc<Tree>]) -> Option<Rc<Tree>> {
        let parts = parts.iter().map(|part| (part.leaves, Rc::clone(part)));
        enumerate(self.graph, parts.collect(), |leaves, splits| {
            let size = (self.size)(leaves)?;
            let costs = splits.iter();
            let costs =
                costs.map(|&(sides, link)| (self.cost(sides[0], sides[1], link, size), sides));
            let (cost, sides) = costs.min_by(|a, b| a.0.total_cmp(&b.0))?;
            let inputs = Some(sides.map(Rc::clone));
            Some(Some(Rc::new(Tree {
                leaves,
                inputs,
                cost,
                size,
            })))
        })
    }

    fn leaf(&mut self, leaf: usize) -> Option<Rc<Tree>> {
        let leaves = RelationSet::of(leaf);
        Some(Rc::new(Tree {
            leaves,
            inputs: None,
            cost: 0.0,
            size: (self.size)(leaves)?,
        }))
    }

    fn join(&mut self, left: Rc<Tree>, right: Rc<Tree>) -> Option<Rc<Tree>> {
        let leaves = left.leaves | right.leaves;
        let link = self.graph.link(left.leaves, right.leaves)?;
        let size = (self.size)(leaves)?;
        Some(Rc::new(Tree {
            leaves,
            cost: self.cost(&left, &right, link, size),
            size,
            inputs: Some(match self.graph.is_attached(left.leaves) {
                true => [right, left],
                false => [left, right],
            }),
        }))
    }

    fn cost(&self, left: &Tree, right: &Tree, link: Link, output: Size) -> f64 {
        let sides = [left, right].map(|side| (side.leaves, side.size));
        left.cost + right.cost + self.graph.cost(self.costs, link, sides, output)
    }

    /// The cost of `tree` and its scans, if a limit asks for only the fraction `wanted` of its
    /// rows. Each join must still read its whole build side.
    pub fn cost_of_part(
        &self,
        tree: &Tree,
        wanted: f64,
        scans: &dyn Fn(RelationSet) -> Scans,
    ) -> f64 {
        let Some([left, right]) = &tree.inputs else {
            return self
                .costs
                .scans(Scans::default(), scans(tree.leaves), wanted);
        };
        let own = tree.cost - left.cost - right.cost;
        let each_way = [(left, right), (right, left)].map(|(build, probe)| {
            let whole = build.cost + self.costs.scan(scans(build.leaves).rows);
            let building = self
                .costs
                .hash_join(build.size, Size::default(), Size::default());
            let share = self
                .costs
                .share_computed(wanted * probe.size.rows, probe.size.rows);
            whole + building + wanted * own + self.cost_of_part(probe, share, scans)
        });
        each_way[0].min(each_way[1])
    }
}
