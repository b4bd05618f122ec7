use std::collections::BTreeMap;
use std::sync::Arc;

use warper_core::{Annotator, Filter, Query, TableId};

use crate::join::count_joins;
use crate::{BatchSource, Sources, count_filters};

/// The most joins that are counted in one scan. Each may hold a bit for every row of its tables.
const JOINS_PER_SCAN: usize = 1024;

/// Counts filters and acyclic equi-joins exactly. It has no count for other queries.
#[derive(Clone, Default)]
pub struct ScanAnnotator {
    sources: Sources,
}

impl ScanAnnotator {
    /// An annotator of the given tables.
    pub fn new(sources: Sources) -> Self {
        Self { sources }
    }

    /// Adds or replaces a table.
    pub fn insert(&mut self, table: TableId, source: Arc<dyn BatchSource>) {
        self.sources.insert(table, source);
    }

    fn count_table(&self, table: &TableId, predicates: &[&[Filter]]) -> Vec<Option<f64>> {
        let source = self.sources.get(table);
        match source.and_then(|source| count_filters(source, predicates)) {
            Ok(counts) => counts.into_iter().map(|n| Some(n as f64)).collect(),
            Err(_) => {
                tracing::debug!(%table, "cannot count filters");
                vec![None; predicates.len()]
            }
        }
    }
}

impl Annotator for ScanAnnotator {
    fn count(&self, queries: &[Query]) -> Vec<Option<f64>> {
        let mut joins = Vec::new();
        let mut by_table = BTreeMap::<_, (Vec<usize>, Vec<&[Filter]>)>::new();
        for (at, query) in queries.iter().enumerate() {
            if let [relation] = query.relations.as_slice() {
                // Opaque filters are counted separately, so that an error in one does not lose the
                // counts of plain filters.
                let opaque = |f: &Filter| !matches!(f, Filter::Range { .. } | Filter::In { .. });
                let group = (&relation.table, relation.filters.iter().any(opaque));
                let (positions, predicates) = by_table.entry(group).or_default();
                positions.push(at);
                predicates.push(&relation.filters);
            } else {
                joins.push(at);
            }
        }

        let mut counts = vec![None; queries.len()];
        let mut record = |positions: &[usize], found: Vec<Option<f64>>| {
            for (&at, count) in positions.iter().zip(found) {
                counts[at] = count;
            }
        };
        for ((table, _), (positions, predicates)) in by_table {
            record(&positions, self.count_table(table, &predicates));
        }
        for positions in joins.chunks(JOINS_PER_SCAN) {
            let joins: Vec<_> = positions.iter().map(|&at| &queries[at]).collect();
            record(positions, count_joins(&self.sources, &joins));
        }
        counts
    }
}
