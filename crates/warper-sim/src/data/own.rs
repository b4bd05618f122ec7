use std::collections::{BTreeMap, BTreeSet};

use datafusion::common::TableReference;
use datafusion::prelude::SessionContext;
use warper_core::Query;
use warper_scan::ScanAnnotator;

use super::own_sql::SqlReader;
use super::relational::{QuerySource, Relational};
use super::{Calendar, Scope, Table, Tables};
use crate::scenario::{Literals, Scenario};
use crate::workload::{StatementUse, is_plain};
use crate::{Result, SimError, files};

/// A user's folder of tables, with SQL files as its workloads.
pub async fn read(scenario: &Scenario) -> Result<Relational> {
    let folder = super::path(scenario).unwrap_or_default();
    let context = SessionContext::new();
    let mut tables = Tables::default();
    for (name, path) in files::tables_in(&folder).map_err(SimError::other)? {
        let (schema, batches) = files::read(&path.to_string_lossy())
            .await
            .map_err(SimError::other)?;
        let table = Table::new(name.as_str().into(), schema, batches);
        context.register_table(TableReference::bare(name), table.provider(1)?)?;
        tables.insert(table);
    }
    let source = &scenario.source;
    let mut calendar = Calendar::default();
    for (table, column) in &scenario.data.arrive_by {
        let key = format!("data.arrive_by.{table}");
        let table = tables.named(table, source, &key)?;
        calendar.dated.push((
            table.name().clone(),
            table.column_named(column, source, &key)?,
        ));
    }
    let (arms, annotator) = (
        scenario.resolve_arms()?,
        ScanAnnotator::new(tables.sources()),
    );
    let trained = arms.iter().find(|arm| arm.has_model());
    if let (Some(Literals::Repeat), Some(arm)) = (scenario.workload.literals, trained) {
        let name = &arm.name;
        let message = format!("`repeat` leaves the arm `{name}` no statement to train on");
        return Err(source.mistake("workload.literals", message + "; use `keep` or `vary`"));
    }
    let mut reader = SqlReader {
        state: context.state(),
        trained: trained.map(|arm| (arm, &annotator as _)),
        left_out: Vec::new(),
    };
    let mut workloads = BTreeMap::new();
    for (key, name) in scenario.workload_names() {
        if !workloads.contains_key(name) {
            let statements = reader.read(&source.path(&key, name)).await?;
            workloads.insert(name.to_owned(), statements);
        }
    }
    // Training a model needs more queries than a file has, so the statements then serve as
    // templates. An app's arm needs only the statements themselves.
    let statement_use = match (scenario.workload.literals, trained) {
        (Some(Literals::Vary), _) | (None, Some(_)) => StatementUse::Templates,
        (Some(Literals::Keep), Some(_)) => StatementUse::WrittenOrParts,
        (Some(Literals::Repeat), _) => StatementUse::Repeated,
        (_, None) => StatementUse::Written,
    };
    let statements = workloads.values().flatten();
    let scope = scope(statements.flat_map(|own| &own.case.query), &tables);
    let rows: usize = tables.iter().map(|table| table.rows()).sum();
    let provenance = format!(
        "{rows} rows read from {}",
        folder.file_name().unwrap_or_default().display()
    );
    Ok(Relational {
        calendar,
        left_out: reader.left_out,
        ..Relational::new(
            provenance,
            tables,
            vec![scope],
            QuerySource::Statements(workloads, statement_use),
        )
    })
}

/// The columns that `queries` filter and join.
fn scope<'a>(queries: impl Iterator<Item = &'a Query>, tables: &Tables) -> Scope {
    let (mut filtered, mut joins) = (BTreeSet::new(), BTreeSet::new());
    for query in queries {
        for relation in &query.relations {
            let ranges = relation.filters.iter().filter(|filter| is_plain(filter));
            filtered.extend(ranges.map(|filter| (&relation.table, filter.columns()[0])));
        }
        for pair in query.classes.iter().flat_map(|class| class.array_windows()) {
            joins.insert(pair.map(|key| (query.relations[key.relation].table.clone(), key.column)));
        }
    }
    let columns = filtered
        .into_iter()
        .filter_map(|(table, column)| tables[table].feature(column));
    Scope::of_ranges(columns.collect(), joins.into_iter().collect())
}
