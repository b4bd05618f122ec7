use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;
use std::path::Path;

use datafusion::common::TableReference;
use datafusion::prelude::{SQLOptions, SessionContext};
use datafusion_warper::Warper;
use itertools::Itertools;
use warper_core::{Filter, Query};
use warper_sql::script;

use super::relational::{Asked, Relational};
use super::{Calendar, Scope, Table, Tables};
use crate::scenario::{Literals, Scenario};
use crate::workload::Case;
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
    let vary = scenario.workload.literals == Literals::Vary;
    let mut workloads = BTreeMap::new();
    for (key, name) in scenario.workload_names() {
        if !workloads.contains_key(name) {
            workloads.insert(
                name.to_owned(),
                statements(&context, &source.path(&key, name), vary).await?,
            );
        }
    }
    let scope = scope(
        workloads.values().flatten().map(|case| &case.query),
        &tables,
    );
    let rows: usize = tables.iter().map(|table| table.rows()).sum();
    let provenance = format!(
        "{rows} rows read from {}",
        folder.file_name().unwrap_or_default().display()
    );
    Ok(Relational {
        calendar,
        ..Relational::new(
            provenance,
            tables,
            vec![scope],
            Asked::Statements(workloads, vary),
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

fn is_plain(filter: &Filter) -> bool {
    matches!(filter, Filter::Range { .. } | Filter::In { .. })
}

async fn statements(context: &SessionContext, path: &Path, vary: bool) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for file in script::files(path).map_err(SimError::at(path))? {
        let parsed = script::parse(&script::read(&file).map_err(SimError::at(&file))?);
        let parsed =
            parsed.map_err(|cause| SimError::Data(format!("{}: {cause}", file.display())))?;
        for (number, statement) in (1..).zip(parsed) {
            let wrong =
                |cause| SimError::Data(format!("{}: statement {number}: {cause}", file.display()));
            cases.push(
                describe(context, &statement.to_string(), vary)
                    .await
                    .map_err(wrong)?,
            );
        }
    }
    Ok(cases)
}

async fn describe(context: &SessionContext, sql: &str, vary: bool) -> Result<Case, String> {
    let state = context.state();
    let plan = warper_sql::plan(&state, sql).await.and_then(|plan| {
        let only_queries = SQLOptions::new()
            .with_allow_ddl(false)
            .with_allow_dml(false);
        only_queries
            .with_allow_statements(false)
            .verify_plan(&plan)?;
        Ok(plan)
    });
    let warper = Warper::builder().learning(false).sketches(false).build();
    let plan = plan.map_err(|cause| cause.strip_backtrace())?;
    let mut downwards = successors(Some(&plan), |node| {
        node.inputs().into_iter().exactly_one().ok()
    });
    // Each is optimised alone: under MIN or MAX, DataFusion would turn its joins into semi-joins.
    let query = downwards.find_map(|node| warper.describe(&state, &state.optimize(node).ok()?));
    let query = query.ok_or("expected filters and inner joins of tables, under any aggregates")?;
    let mut filters = query
        .relations
        .iter()
        .flat_map(|relation| &relation.filters);
    if vary && !(query.residuals.is_empty() && filters.all(is_plain)) {
        return Err(
            "only comparisons and IN lists can be varied; set `workload.literals` to `keep`".into(),
        );
    }
    Ok(Case {
        query,
        sql: Some(sql.into()),
    })
}
