use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use warper_core::{Annotator, FeatureColumn, Query, RangeFeaturizer, TableId};
use warper_scan::{PreparedTable, ScanAnnotator};

use super::{Calendar, DataSet, Scope, Tables};
use crate::workload::{
    Joins, OwnStatement, Ranges, StatementUse, Statements, Workload, WorkloadSpec,
};
use crate::{Result, SimError};

/// Where a data set's queries come from.
pub enum QuerySource {
    /// The workloads w1 to w5, with this many clauses on each table.
    Ranges(Joins, [usize; 2]),
    /// A user's statements, by the name of their file.
    Statements(BTreeMap<String, Vec<OwnStatement>>, StatementUse),
}

/// What a timed query computes.
pub enum Aggregates {
    /// The same for every query.
    Fixed(&'static [&'static str]),
    /// An expression over this column of each of its tables, so that the join's rows are needed.
    OfEachTable(BTreeMap<TableId, &'static str>),
}

/// Tables that are filtered by ranges and joined by equalities.
pub struct Relational {
    pub provenance: String,
    pub tables: Tables,
    pub scopes: Vec<Scope>,
    pub asked: QuerySource,
    pub calendar: Calendar,
    pub aggregates: Aggregates,
    pub left_out: Vec<String>,
}

impl Relational {
    pub fn new(provenance: String, tables: Tables, scopes: Vec<Scope>, asked: QuerySource) -> Self {
        Self {
            provenance,
            tables,
            scopes,
            asked,
            calendar: Calendar::default(),
            aggregates: Aggregates::Fixed(&["count(*)"]),
            left_out: Vec::new(),
        }
    }

    fn columns(&self) -> impl Iterator<Item = &FeatureColumn> {
        self.scopes.iter().flat_map(|scope| scope.ranges.columns())
    }
}

impl Scope {
    /// The scope of whole queries that filter `columns` and follow `joins`.
    pub(crate) fn of_ranges(
        columns: Vec<FeatureColumn>,
        joins: Vec<[(TableId, usize); 2]>,
    ) -> Self {
        let ranges = RangeFeaturizer::new(columns);
        Self {
            table: None,
            featurizer: Arc::new(ranges.clone()),
            ranges,
            joins,
        }
    }
}

impl DataSet for Relational {
    fn provenance(&self) -> String {
        self.provenance.clone()
    }

    fn tables(&self) -> &Tables {
        &self.tables
    }

    fn scopes(&self) -> &[Scope] {
        &self.scopes
    }

    fn workload(&self, spec: &WorkloadSpec, tables: &Tables) -> Result<Box<dyn Workload>> {
        Ok(match &self.asked {
            QuerySource::Ranges(joins, clauses) => {
                let mixture = spec.name.parse().map_err(SimError::Data)?;
                let joins = joins.among(&spec.tables);
                Box::new(Ranges::new(
                    mixture,
                    joins,
                    *clauses,
                    self.columns(),
                    tables,
                ))
            }
            QuerySource::Statements(files, statement_use) => Box::new(Statements::new(
                &files[&spec.name],
                spec,
                *statement_use,
                tables,
            )?),
        })
    }

    fn annotator(&self, tables: &Tables) -> Result<Arc<dyn Annotator>> {
        let columns = self
            .columns()
            .map(|c| (c.table.clone(), c.column))
            .into_group_map();
        let prepare = |(table, columns): (TableId, Vec<usize>)| {
            let prepared = PreparedTable::new(tables[&table].source(), &columns)?;
            Ok((table, prepared))
        };
        Ok(Arc::new(PreparedAnnotator {
            prepared: columns.into_iter().map(prepare).collect::<Result<_>>()?,
            joins: ScanAnnotator::new(tables.sources()),
        }))
    }

    fn calendar(&self) -> Calendar {
        self.calendar.clone()
    }

    fn left_out(&self) -> &[String] {
        &self.left_out
    }

    fn select_list(&self, query: &Query) -> Vec<String> {
        match &self.aggregates {
            Aggregates::Fixed(list) => list.iter().map(ToString::to_string).collect(),
            Aggregates::OfEachTable(columns) => {
                let tables = query.relations.iter().map(|relation| &relation.table);
                let mut terms = tables.map(|table| format!("{table}.{}", columns[table]));
                vec![format!("max({})", terms.join(" + "))]
            }
        }
    }
}

/// Counts queries on single tables with a `PreparedTable`, since a replay asks for very many.
struct PreparedAnnotator {
    prepared: BTreeMap<TableId, PreparedTable>,
    joins: ScanAnnotator,
}

impl Annotator for PreparedAnnotator {
    fn count(&self, queries: &[Query]) -> Vec<Option<f64>> {
        let mut counts = vec![None; queries.len()];
        for (table, prepared) in &self.prepared {
            let is_alone =
                |query: &Query| matches!(&query.relations[..], [only] if only.table == *table);
            let own: Vec<_> = queries.iter().positions(is_alone).collect();
            let predicates: Vec<_> = own
                .iter()
                .map(|i| &queries[*i].relations[0].filters[..])
                .collect();
            if !own.is_empty() {
                let found = prepared.count(&predicates).unwrap_or_default();
                own.into_iter()
                    .zip(found)
                    .for_each(|(i, rows)| counts[i] = Some(rows as f64));
            }
        }
        let rest: Vec<_> = counts.iter().positions(Option::is_none).collect();
        let found = self
            .joins
            .count(&rest.iter().map(|i| queries[*i].clone()).collect_vec());
        rest.into_iter()
            .zip(found)
            .for_each(|(i, rows)| counts[i] = rows);
        counts
    }
}
