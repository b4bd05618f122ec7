use std::path::PathBuf;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use warper_core::TableId;
use warper_imdb::{FOREIGN_KEYS, ForeignKey, Imdb, Origin, convert_dump};

use super::relational::{Aggregates, QuerySource, Relational};
use super::{Calendar, Scope, Table, Tables};
use crate::scenario::Scenario;
use crate::workload::Joins;
use crate::{Result, SimError, files};

/// The IMDb tables that have columns to filter, joined along the schema's foreign keys.
pub async fn open(scenario: &Scenario) -> Result<Relational> {
    let takes_part = |table: warper_imdb::Table| !table.filter_columns().is_empty();
    let keys: Vec<_> = FOREIGN_KEYS
        .iter()
        .filter(|k| takes_part(k.table) && takes_part(k.references))
        .collect();
    let folder = super::path(scenario).map(converted).transpose()?;
    let (mut tables, mut columns) = (Tables::default(), Vec::new());
    for kind in warper_imdb::Table::ALL
        .into_iter()
        .filter(|table| takes_part(*table))
    {
        let batches = match &folder {
            Some((folder, _)) => {
                let path = folder.join(format!("{}.parquet", kind.name()));
                files::read(&path.to_string_lossy())
                    .await
                    .map_err(SimError::other)?
                    .1
            }
            None => Imdb::new(scenario.data.scale, 0)
                .and_then(|imdb| imdb.batches(kind))
                .map_err(SimError::other)?,
        };
        let table = narrowed(kind, &keys, &batches)?;
        for name in kind.filter_columns() {
            columns.extend(table.feature(table.schema().index_of(name)?));
        }
        tables.insert(table);
    }
    let column = |table: warper_imdb::Table, name: &str| -> Result<_> {
        let table = TableId::from(table.name());
        Ok((table.clone(), tables[&table].schema().index_of(name)?))
    };
    let edges = keys.iter().map(|key| {
        Ok([
            column(key.table, key.column)?,
            column(key.references, "id")?,
        ])
    });
    let edges = edges.collect::<Result<Vec<_>>>()?;
    let year = column(warper_imdb::Table::Title, "production_year")?;
    let calendar = Calendar {
        following: edges
            .iter()
            .filter(|[_, parent]| parent.0 == year.0)
            .cloned()
            .collect(),
        dated: vec![year],
    };
    let provenance = match folder {
        Some((_, origin)) => format!("IMDb, {origin}"),
        None => format!("IMDb at scale {}, generated", scenario.data.scale),
    };
    let joins = Joins::Tree {
        edges: edges.clone(),
        tables: [2, scenario.workload.max_tables],
        shuffled: false,
    };
    let ids = tables.iter().map(|table| (table.name().clone(), "id"));
    let asked = QuerySource::Ranges(joins, scenario.workload.clauses.unwrap_or([0, 2]));
    Ok(Relational {
        calendar,
        aggregates: Aggregates::OfEachTable(ids.collect()),
        ..Relational::new(
            provenance,
            tables,
            vec![Scope::of_ranges(columns, edges)],
            asked,
        )
    })
}

/// A folder of the tables as Parquet. A dump is converted once, into a folder beside it.
fn converted(path: PathBuf) -> Result<(PathBuf, Origin)> {
    if let Some(origin) = Origin::of(&path) {
        return Ok((path, origin));
    }
    let path = path.canonicalize().map_err(SimError::at(&path))?;
    let folder = path.with_extension("parquet");
    convert_dump(&path, &folder).map_err(SimError::other)?;
    Ok((folder, Origin::Real))
}

/// The table with only its keys and its filtered columns.
fn narrowed(
    kind: warper_imdb::Table,
    keys: &[&ForeignKey],
    batches: &[RecordBatch],
) -> Result<Table> {
    let schema = kind.schema();
    let is_used = |name: &str| {
        let is_key = name == "id"
            || keys
                .iter()
                .any(|key| key.table == kind && key.column == name);
        is_key || kind.filter_columns().contains(&name)
    };
    let used: Vec<_> = (0..schema.fields().len())
        .filter(|i| is_used(schema.field(*i).name()))
        .collect();
    let batches = batches
        .iter()
        .map(|batch| batch.project(&used))
        .collect::<Result<_, _>>()?;
    Ok(Table::new(
        kind.name().into(),
        Arc::new(schema.project(&used)?),
        batches,
    ))
}
