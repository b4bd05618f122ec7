//! The data and joins of the `plan` setting.

use std::collections::{BTreeMap, HashMap};

use warper_tpch::Table::{Customer, LineItem, Nation, Orders, Part, PartSupp, Supplier};
use warper_tpch::Tpch;

use super::relational::{Aggregates, QuerySource, Relational};
use super::tpch::generated;
use super::{Scope, Tables};
use crate::scenario::Scenario;
use crate::workload::Joins;
use crate::{Result, SimError};

/// Each table's join keys, and the columns that are filtered. The first filtered column is also
/// aggregated.
const TABLES: [(warper_tpch::Table, &[&str], &[&str]); 7] = [
    (
        LineItem,
        &["l_orderkey", "l_partkey", "l_suppkey"],
        &[
            "l_extendedprice",
            "l_quantity",
            "l_shipdate",
            "l_commitdate",
            "l_receiptdate",
        ],
    ),
    (
        Orders,
        &["o_orderkey", "o_custkey"],
        &["o_totalprice", "o_orderdate"],
    ),
    (Customer, &["c_custkey", "c_nationkey"], &["c_acctbal"]),
    (Supplier, &["s_suppkey", "s_nationkey"], &["s_acctbal"]),
    (Part, &["p_partkey"], &["p_retailprice", "p_size"]),
    (
        PartSupp,
        &["ps_partkey", "ps_suppkey"],
        &["ps_supplycost", "ps_availqty"],
    ),
    (Nation, &["n_nationkey"], &["n_regionkey"]),
];

/// The foreign keys, and then the many-to-many joins. With foreign keys alone, even bad estimates
/// would give good plans.
const EDGES: [[&str; 2]; 11] = [
    ["l_orderkey", "o_orderkey"],
    ["l_partkey", "p_partkey"],
    ["l_suppkey", "s_suppkey"],
    ["o_custkey", "c_custkey"],
    ["ps_partkey", "p_partkey"],
    ["ps_suppkey", "s_suppkey"],
    ["c_nationkey", "n_nationkey"],
    ["s_nationkey", "n_nationkey"],
    ["l_suppkey", "ps_suppkey"],
    ["l_partkey", "ps_partkey"],
    ["c_nationkey", "s_nationkey"],
];

/// Random trees of those joins, with one model for whole queries.
pub fn generate(scenario: &Scenario) -> Result<Relational> {
    let tpch = Tpch::new(scenario.data.scale).map_err(SimError::other)?;
    let (mut tables, mut columns) = (Tables::default(), Vec::new());
    let (mut key_columns, mut aggregated) = (HashMap::new(), BTreeMap::new());
    for (kind, keys, filtered) in TABLES {
        let table = generated(&tpch, kind, &[keys, filtered].concat())?;
        let positions = keys.iter().enumerate();
        key_columns.extend(positions.map(|(at, key)| (*key, (table.name().clone(), at))));
        columns.extend((keys.len()..keys.len() + filtered.len()).filter_map(|c| table.feature(c)));
        aggregated.insert(table.name().clone(), filtered[0]);
        tables.insert(table);
    }
    let edges = EDGES.map(|edge| edge.map(|key| key_columns[key].clone()));
    let joins = Joins::Tree {
        edges: edges.to_vec(),
        tables: [scenario.timing.min_tables, scenario.workload.max_tables],
        shuffled: true,
    };
    let provenance = format!("joins of TPC-H at scale {}, generated", scenario.data.scale);
    let scopes = vec![Scope::of_ranges(columns, edges.to_vec())];
    let asked = QuerySource::Ranges(joins, scenario.plan.clauses);
    Ok(Relational {
        aggregates: Aggregates::OfEachTable(aggregated),
        ..Relational::new(provenance, tables, scopes, asked)
    })
}
