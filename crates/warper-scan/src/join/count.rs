//! Counts acyclic equi-joins without running them.
//!
//! The relations form a tree. Each relation filters its rows, multiplies each row's weight by what
//! its children report for that row's keys, and reports to its parent the summed weight of each
//! key. So the work grows with the tables, not with the join.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashMapExt};
use itertools::Itertools;
use rayon::prelude::*;
use warper_core::{Filter, Query, TableId, fingerprint};

use super::graph::JoinTree;
use super::rows::{KeyIds, number_keys};
use super::subtree::Subtree;
use super::{JoinGraph, JoinKey, KeyCodes, KeyDomains};
use crate::Result;
use crate::filter::{Mask, Masks, blocks};
use crate::source::{Projected, Sources};

/// The ids of this many runs of rows stay in the L3 cache while several joins use them.
const RUNS_PER_STRETCH: usize = 32;
/// How many joins pass over their largest tables together, so that memory is read once for all.
const JOINS_IN_STEP: usize = 8;

/// Counts each acyclic equi-join in `queries`, reading each table once.
pub(crate) fn count_joins(sources: &Sources, queries: &[&Query]) -> Vec<Option<f64>> {
    let plans: Vec<_> = queries.iter().map(|query| CountPlan::new(query)).collect();
    let mut domains = KeyDomains::default();
    let mut filter_sets = BTreeMap::<&TableId, BTreeMap<u64, &[Filter]>>::new();
    for plan in plans.iter().flatten() {
        for &(a, b) in plan.trees.iter().flat_map(|tree| &tree.edges) {
            domains.link(plan.graph.key(a, b), plan.graph.key(b, a));
        }
        for relation in &plan.query.relations {
            let sets = filter_sets.entry(&relation.table).or_default();
            sets.insert(fingerprint(&relation.filters), &relation.filters);
        }
    }

    let (mut masks, mut codes) = (HashMap::new(), HashMap::new());
    let scans: Vec<_> = (filter_sets.par_iter())
        .map(|(&table, sets)| (table, scan_table(sources, table, sets, &domains)))
        .collect();
    for (table, scan) in scans {
        match scan {
            Ok(scan) => {
                masks.insert(table, scan.masks);
                codes.extend(scan.codes);
            }
            Err(_) => tracing::debug!(%table, "cannot count joins"),
        }
    }
    let domains = domains
        .iter()
        .map(|keys| Vec::from_iter(keys.iter().filter_map(|key| codes.remove_entry(key))));
    let ids = Vec::from_iter(domains)
        .into_par_iter()
        .flat_map_iter(number_keys);
    let tables = Tables {
        ids: ids.collect(),
        masks,
    };
    let size = (plans.len() / (2 * rayon::current_num_threads())).clamp(1, JOINS_IN_STEP);
    let groups = plans.par_chunks(size);
    (groups.flat_map_iter(|plans| count_in_step(plans, &tables))).collect()
}

fn count_in_step(plans: &[Option<CountPlan>], tables: &Tables) -> Vec<Option<f64>> {
    let roots = plans.iter().map(|plan| plan.as_ref()?.roots(tables));
    let roots = roots.collect_vec();
    let mut totals = Subtree::totals(&roots.iter().flatten().flatten().collect_vec()).into_iter();
    let count = |own: &Option<Vec<_>>| Some(totals.by_ref().take(own.as_ref()?.len()).product());
    roots.iter().map(count).collect()
}

struct CountPlan<'a> {
    query: &'a Query,
    graph: JoinGraph<'a>,
    /// One for each group of connected relations.
    trees: Vec<JoinTree>,
}

impl<'a> CountPlan<'a> {
    fn new(query: &'a Query) -> Option<Self> {
        let graph = JoinGraph::new(query);
        let mut trees = Vec::new();
        let mut left = query.all();
        while let Some(root) = left.first() {
            let tree = graph.tree(root, left);
            left = left - tree.relations;
            trees.push(tree);
        }
        let acyclic = trees.iter().all(|t| graph.unenforced(t).next().is_none());
        (acyclic && query.residuals.is_empty()).then_some(Self {
            query,
            graph,
            trees,
        })
    }

    fn roots<'t>(&self, tables: &'t Tables) -> Option<Vec<Subtree<'t>>> {
        let roots = self.trees.iter().map(|tree| {
            // The largest table is the root, because the root only looks keys up, which costs less
            // than summing by key.
            let rows = |&relation: &usize| Some(self.passing(tables, relation)?.table_rows());
            let root = tree.relations.max_by_key(rows)?;
            self.subtree(tables, tree, root, None)
        });
        roots.collect()
    }

    fn passing<'t>(&self, tables: &'t Tables, relation: usize) -> Option<Mask<'t>> {
        let own = &self.query.relations[relation];
        let TableMasks { ids, masks } = tables.masks.get(&own.table)?;
        masks.get(ids.binary_search(&fingerprint(&own.filters)).ok()?)
    }

    fn subtree<'t>(
        &self,
        tables: &'t Tables,
        tree: &JoinTree,
        relation: usize,
        parent: Option<usize>,
    ) -> Option<Subtree<'t>> {
        let ids = |from, to| tables.ids.get(&self.graph.key(from, to));
        let mut own = Subtree::new(self.passing(tables, relation)?);
        for (from, child) in tree.edges.iter().flat_map(|&(a, b)| [(a, b), (b, a)]) {
            if from == relation && Some(child) != parent {
                let below = self.subtree(tables, tree, child, Some(relation))?;
                own.join(ids(relation, child)?, below, ids(child, relation)?);
            }
        }
        Some(own)
    }
}

/// What counting needs from the tables. Per row, that is 4 bytes for each key and at most a bit for
/// each set of filters.
struct Tables<'a> {
    ids: HashMap<JoinKey, KeyIds>,
    masks: HashMap<&'a TableId, TableMasks<'a>>,
}

struct TableMasks<'a> {
    /// The fingerprint of each mask's filters, in ascending order.
    ids: Vec<u64>,
    masks: Masks<'a>,
}

struct TableScan<'a> {
    masks: TableMasks<'a>,
    codes: Vec<(JoinKey, Vec<KeyCodes>)>,
}

fn scan_table<'a>(
    sources: &Sources,
    table: &TableId,
    filter_sets: &BTreeMap<u64, &'a [Filter]>,
    domains: &KeyDomains,
) -> Result<TableScan<'a>> {
    let keys = domains.keys_of(table);
    let mut codes: Vec<_> = keys.map(|key| (key.clone(), Vec::new())).collect();
    let filtered = filter_sets.values().copied().flatten();
    let keyed = codes.iter().flat_map(|(key, _)| &key.columns);
    let columns = Projected::new(filtered.flat_map(Filter::columns).chain(keyed));

    let source = sources.get(table)?;
    let mut masks = Masks::new(
        &source.schema(),
        &filter_sets.values().copied().collect_vec(),
    );
    let runs = source.scan(columns.as_slice())?.flat_map(blocks);
    for batches in &runs.chunks(RUNS_PER_STRETCH) {
        let batches = batches.collect::<Result<Vec<_>>>()?;
        masks.extend(&batches, &columns)?;
        for (key, codes) in &mut codes {
            for batch in &batches {
                let key = key.columns.iter().map(|&at| columns.get(batch, at));
                codes.push(KeyCodes::new(key)?);
            }
        }
    }
    let ids = filter_sets.keys().copied().collect();
    Ok(TableScan {
        masks: TableMasks { ids, masks },
        codes,
    })
}
