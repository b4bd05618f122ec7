//! Estimates how many rows each node of a bound plan gives.
//!
//! `bind` defines the terms *region*, *leaf*, *slot* and *class*. Read `profile` and `knowledge`
//! first, then `region` and `subsets` for joins, and `nodes` for all other nodes.
//!
//! | File | Job |
//! | --- | --- |
//! | `profile` | what is known of a node's rows and columns |
//! | `knowledge` | the sketches, models and counts that estimates are made from |
//! | `region` | the profiles of a region's leaves, keys and conditions |
//! | `subsets` | the rows of the join of any set of a region's leaves |
//! | `sources` | asks the app's model, the sketches and the feedback model |
//! | `nodes` | aggregates, limits, unions and other nodes |
//! | `columns` | computed columns, and the columns of a union |
//! | `values` | the value frequencies of keys without bins, and the selectivity of their joins |
//! | `outer` | outer, semi and anti joins |
//! | `attachment` | the factor by which a region's semi, anti and left joins change the row count |
//! | `counted` | corrects estimates by the counts from a plan that was replaced |
//! | `keys` | the row key of any set of leaves |
//! | `groups` | the number of groups in any set of leaves, by any keys |
//! | `key_match` | the fraction of a join input's rows that have a match |
//! | `filtering` | the cost of a table's own filters |
//! | `pruning` | the rows of a scan that a dynamic filter may skip |

mod attachment;
mod columns;
mod counted;
mod filtering;
mod groups;
mod key_match;
mod keys;
mod knowledge;
mod nodes;
mod outer;
mod profile;
mod pruning;
mod region;
mod sources;
mod subsets;
mod values;

use std::rc::Rc;

use datafusion::logical_expr::{Expr, LogicalPlan};
use foldhash::HashMap;
pub(crate) use knowledge::{Knowledge, Scratch};
use profile::Profile;
pub(crate) use region::RegionEstimates;

use crate::bind::{BaseRelation, BoundPlan, Kind, Node};
use crate::compat::{CteId, declared_cte, scanned_cte};
use crate::plan::{NodeId, RowEstimate};

/// The estimates of one bound plan.
pub(crate) struct Estimates<'a> {
    pub bound: &'a BoundPlan<'a>,
    knowledge: Knowledge<'a>,
    profiles: HashMap<NodeId, Rc<Profile>>,
    regions: HashMap<NodeId, RegionEstimates<'a>>,
    cte_bodies: HashMap<CteId, Rc<Profile>>,
}

impl<'a> Estimates<'a> {
    pub fn new(bound: &'a BoundPlan<'a>, knowledge: Knowledge<'a>) -> Self {
        let mut estimates = Self {
            bound,
            knowledge,
            profiles: HashMap::default(),
            regions: HashMap::default(),
            cte_bodies: HashMap::default(),
        };
        estimates.add(&bound.root);
        estimates
    }

    /// The rows of a node of the bound plan.
    pub fn rows(&self, node: &Node) -> RowEstimate {
        self.profiles[&NodeId::of(node.plan)].rows.clone()
    }

    /// The rows of an operator's inputs, as that operator sees them.
    pub fn input_rows(&self, node: &Node, inputs: &[Node]) -> Vec<RowEstimate> {
        let mut rows: Vec<_> = inputs.iter().map(|input| self.rows(input)).collect();
        let join = &self.profiles[&NodeId::of(node.plan)];
        for (at, rows) in rows.iter_mut().enumerate().take(2) {
            (rows.scans.skippable, rows.keys) = (join.skippable[at], join.key_matches[at]);
        }
        rows
    }

    /// The number of groups if `input` is grouped by `keys`, and the bytes of a group's keys. If
    /// the number is unknown, each row is assumed to be a group.
    pub fn groups(&self, input: &Node, keys: &[&Expr]) -> Option<(f64, f64)> {
        let profile = &self.profiles[&NodeId::of(input.plan)];
        let (groups, width) = self.knowledge.groups(keys, input.plan.schema(), profile);
        Some((groups.unwrap_or(profile.rows.estimate?.rows), width))
    }

    /// For a table in files, its rows and the fraction of them that a scan must read after pruning
    /// by its filters.
    pub fn read_from_files(&self, relation: &BaseRelation) -> Option<(f64, f64)> {
        self.knowledge.read_from_files(relation)
    }

    /// The region that starts at `plan`, if one does.
    pub fn region(&self, plan: &LogicalPlan) -> Option<&RegionEstimates<'a>> {
        self.regions.get(&NodeId::of(plan))
    }

    fn add(&mut self, node: &'a Node<'a>) -> Rc<Profile> {
        let (plan, id) = (node.plan, NodeId::of(node.plan));
        let profile = match &node.kind {
            Kind::Region(bound) => {
                let derived = bound
                    .derived
                    .iter()
                    .map(|leaf| Some(self.add(leaf.as_ref()?)));
                let derived = derived.collect();
                let region = RegionEstimates::new(bound, derived, self.knowledge);
                let profile = region.output();
                self.regions.insert(id, region);
                Rc::new(profile)
            }
            Kind::Operator(inputs) if let Some(cte) = declared_cte(plan) => {
                let body = self.add(&inputs[0]);
                self.cte_bodies.insert(cte, body);
                self.add(&inputs[1])
            }
            _ if let Some(body) = scanned_cte(plan).and_then(|cte| self.cte_bodies.get(&cte)) => {
                Rc::new(body.materialized())
            }
            Kind::Operator(inputs) => {
                let inputs: Vec<_> = inputs.iter().map(|input| self.add(input)).collect();
                let inputs: Vec<_> = inputs.iter().map(Rc::as_ref).collect();
                Rc::new(self.knowledge.operator(plan, &inputs))
            }
            Kind::Closed => Rc::new(self.knowledge.closed(plan)),
        };
        self.profiles.insert(id, Rc::clone(&profile));
        profile
    }
}
