use std::sync::Arc;

use rayon::prelude::*;
use warper_core::{ColumnRef, Query};
use warper_tpch::Tpch;

use super::relational::{Aggregates, QuerySource, Relational};
use super::{Scope, Table};
use crate::scenario::Scenario;
use crate::workload::Joins;
use crate::{Result, SimError};

/// Each table's join key, its comment, and then the columns that are filtered.
const TABLES: [(warper_tpch::Table, &[&str]); 2] = [
    (
        warper_tpch::Table::LineItem,
        &[
            "l_orderkey",
            "l_comment",
            "l_shipdate",
            "l_commitdate",
            "l_receiptdate",
            "l_quantity",
            "l_extendedprice",
        ],
    ),
    (
        warper_tpch::Table::Orders,
        &[
            "o_orderkey",
            "o_comment",
            "o_orderdate",
            "o_totalprice",
            "o_custkey",
        ],
    ),
];
const FIRST_FILTERED: usize = 2;

/// The comment columns make the join's inputs wide enough to matter in memory.
const SELECT_LIST: &[&str] = &[
    "count(*)",
    "sum(l_extendedprice)",
    "max(o_totalprice)",
    "max(length(l_comment) + length(o_comment))",
];

/// A table with only the columns that are named.
pub fn generated(tpch: &Tpch, kind: warper_tpch::Table, names: &[&str]) -> Result<Table> {
    let schema = kind.schema();
    let columns = names.iter().map(|name| schema.index_of(name));
    let columns = columns.collect::<Result<Vec<_>, _>>()?;
    let batches = tpch.columns(kind, &columns).map_err(SimError::other)?;
    let schema = Arc::new(schema.project(&columns)?);
    Ok(Table::new(kind.name().into(), schema, batches))
}

/// `lineitem JOIN orders`, with a model for each table's filters, as in the paper's section 4.2.
pub fn generate(scenario: &Scenario) -> Result<Relational> {
    let tpch = Tpch::new(scenario.data.scale).map_err(SimError::other)?;
    let (mut tables, mut scopes, mut join) = (Vec::new(), Vec::new(), Query::default());
    for (kind, names) in TABLES {
        let table = generated(&tpch, kind, names)?;
        let filtered = (FIRST_FILTERED..names.len())
            .into_par_iter()
            .filter_map(|c| table.feature(c));
        scopes.push(Scope {
            table: Some(table.name().clone()),
            ..Scope::of_ranges(filtered.collect(), Vec::new())
        });
        join.relations
            .extend(Query::single(table.name().clone(), Vec::new()).relations);
        tables.push(table);
    }
    let [left, right] = [0, 1].map(|relation| ColumnRef {
        relation,
        column: 0,
    });
    join.equate(left, right);
    let provenance = format!("TPC-H at scale {}, generated", scenario.data.scale);
    let asked = QuerySource::Ranges(
        Joins::Always(join),
        scenario.workload.clauses.unwrap_or([1, 3]),
    );
    Ok(Relational {
        aggregates: Aggregates::Fixed(SELECT_LIST),
        ..Relational::new(provenance, tables.into_iter().collect(), scopes, asked)
    })
}
