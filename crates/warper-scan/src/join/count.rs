//! Each relation filters its rows, multiplies each row's weight by what its children report for
//! that row's keys, and reports to its parent the summed weight of each key. So the work grows
//! with the tables, not with the join.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::BooleanBuffer;
use foldhash::{HashMap, HashMapExt};
use rayon::prelude::*;
use warper_core::{Filter, Query, TableId, fingerprint};

use super::graph::JoinTree;
use super::{JoinGraph, JoinKey, KeyCodes, KeyDomains, KeyNumbers};
use crate::source::{Projected, Sources};
use crate::{Result, filter};

/// The id of a NULL key. Other ids count from 1.
const NULL_ID: u32 = 0;

/// Rows that are looked up together, so that their cache misses overlap. Arbitrary.
const BLOCK: usize = 1024;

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
    let ids = domains
        .iter()
        .flat_map(|keys| number_keys(keys, &mut codes));
    let tables = Tables {
        ids: ids.collect(),
        masks,
    };
    let plans = plans.par_iter();
    plans.map(|plan| plan.as_ref()?.count(&tables)).collect()
}

struct CountPlan<'a> {
    query: &'a Query,
    graph: JoinGraph<'a>,
    /// One for each group of connected relations, rooted at its first.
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

    fn count(&self, tables: &Tables) -> Option<f64> {
        let counts = self.trees.iter().map(|tree| {
            let root = tree.relations.first()?;
            Some(self.report(tables, tree, root, None)?[0])
        });
        counts.product()
    }

    /// The weight of `relation`'s subtree for each key id of `parent`, or the root's one total.
    fn report(
        &self,
        tables: &Tables,
        tree: &JoinTree,
        relation: usize,
        parent: Option<usize>,
    ) -> Option<Vec<f64>> {
        let ids_towards = |other| tables.ids.get(&self.graph.key(relation, other));
        let mut children = Vec::new();
        for &(child, _) in tree.edges.iter().filter(|edge| edge.1 == relation) {
            let report = self.report(tables, tree, child, Some(relation))?;
            children.push((&ids_towards(child)?.rows, Report::from(report)));
        }

        let own = &self.query.relations[relation];
        let mask = tables.masks.get(&own.table)?;
        let mut passing = mask.get(&fingerprint(&own.filters))?.set_indices();
        let parent = match parent {
            Some(parent) => Some(ids_towards(parent)?),
            None => None,
        };
        let mut sums = vec![0.0; parent.map_or(1, |ids| ids.count)];
        let (mut rows, mut weights) = (Vec::with_capacity(BLOCK), Vec::with_capacity(BLOCK));
        loop {
            rows.clear();
            rows.extend(passing.by_ref().take(BLOCK));
            weights.clear();
            weights.resize(rows.len(), 1.0);
            for (ids, report) in &children {
                report.multiply(&mut weights, rows.iter().map(|&row| ids[row]));
            }
            match parent {
                Some(ids) => (rows.iter().zip(&weights))
                    .for_each(|(&row, weight)| sums[ids.rows[row] as usize] += weight),
                None => sums[0] += weights.iter().sum::<f64>(),
            }
            if rows.len() < BLOCK {
                break;
            }
        }
        if parent.is_some() {
            sums[NULL_ID as usize] = 0.0;
        }
        Some(sums)
    }
}

/// A subtree's weight for each key id. Those of a unique key fit a byte, and so the cache.
enum Report {
    Small(Vec<u8>),
    Large(Vec<f64>),
}

impl From<Vec<f64>> for Report {
    fn from(sums: Vec<f64>) -> Self {
        match sums.iter().all(|&sum| sum <= u8::MAX.into()) {
            true => Self::Small(sums.iter().map(|&sum| sum as u8).collect()),
            false => Self::Large(sums),
        }
    }
}

impl Report {
    fn multiply(&self, weights: &mut [f64], ids: impl Iterator<Item = u32>) {
        let pairs = weights.iter_mut().zip(ids);
        match self {
            Self::Small(sums) => pairs.for_each(|(w, id)| *w *= f64::from(sums[id as usize])),
            Self::Large(sums) => pairs.for_each(|(w, id)| *w *= sums[id as usize]),
        }
    }
}

/// What the counts need of the tables: 4 bytes a row for each key, and a bit for each filter set.
struct Tables<'a> {
    ids: HashMap<JoinKey, KeyIds>,
    masks: HashMap<&'a TableId, HashMap<u64, BooleanBuffer>>,
}

struct KeyIds {
    rows: Vec<u32>,
    /// How many ids the key's domain has.
    count: usize,
}

struct TableScan {
    masks: HashMap<u64, BooleanBuffer>,
    codes: Vec<(JoinKey, Vec<KeyCodes>)>,
}

fn scan_table(
    sources: &Sources,
    table: &TableId,
    filter_sets: &BTreeMap<u64, &[Filter]>,
    domains: &KeyDomains,
) -> Result<TableScan> {
    let keys = domains.keys_of(table);
    let mut codes: Vec<_> = keys.map(|key| (key.clone(), Vec::new())).collect();
    let filtered = filter_sets.values().copied().flatten();
    let keyed = codes.iter().flat_map(|(key, _)| &key.columns);
    let columns = Projected::new(filtered.flat_map(Filter::columns).chain(keyed));

    let masks = filter_sets.iter();
    let mut masks: Vec<_> = masks
        .map(|set| (set, BooleanBufferBuilder::new(0)))
        .collect();
    for batch in sources.get(table)?.scan(columns.as_slice())? {
        let batch = batch?;
        let column = |at| Arc::clone(columns.get(&batch, at));
        // A filter that fails costs only the queries that use it.
        masks.retain_mut(|((_, filters), mask)| {
            let part = filter::mask(filters, &column, batch.num_rows());
            part.map(|part| mask.append_buffer(&part)).is_ok()
        });
        for (key, codes) in &mut codes {
            let key = key.columns.iter().map(|&at| columns.get(&batch, at));
            codes.push(KeyCodes::new(key)?);
        }
    }
    let masks = masks.into_iter();
    Ok(TableScan {
        masks: masks.map(|((&id, _), mut m)| (id, m.finish())).collect(),
        codes,
    })
}

/// Gives the keys of one domain dense ids, so that reports are arrays.
fn number_keys(
    domain: &BTreeSet<JoinKey>,
    codes: &mut HashMap<JoinKey, Vec<KeyCodes>>,
) -> Vec<(JoinKey, KeyIds)> {
    let mut ids = KeyNumbers::default();
    let mut number = |code: Option<u64>| {
        code.map_or(NULL_ID, |code| {
            ids.get(code).unwrap_or_else(|| ids.add(code)) + 1
        })
    };
    let numbered: Vec<(_, Vec<u32>)> = (domain.iter())
        .filter_map(|key| codes.remove_entry(key))
        .map(|(key, batches)| {
            let codes = batches.iter().flat_map(KeyCodes::iter);
            (key, codes.map(&mut number).collect())
        })
        .collect();
    let count = ids.len() + 1;
    let numbered = numbered.into_iter();
    numbered
        .map(|(key, rows)| (key, KeyIds { rows, count }))
        .collect()
}
