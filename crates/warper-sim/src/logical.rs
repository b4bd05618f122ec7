//! Builds a query's plan from expressions, so that no name or literal passes through SQL text.

use std::ops::Bound;

use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};
use datafusion::common::{Column, ScalarValue, TableReference, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::logical_expr::utils::conjunction;
use datafusion::prelude::{Expr, SessionContext, lit};
use warper_core::{Filter, Query, Value};

use crate::data::DataSet;
use crate::workload::Case;

/// The plan of `case`. It comes from the case's own SQL if there is some, and otherwise computes
/// `data`'s aggregates over the case's query.
pub async fn plan(
    context: &SessionContext,
    case: &Case,
    data: &dyn DataSet,
) -> Result<LogicalPlan> {
    match (&case.sql, &case.query) {
        (Some(sql), _) => warper_sql::plan(&context.state(), sql).await,
        (None, Some(query)) => aggregated(context, query, &data.select_list(query)).await,
        (None, None) => plan_err!("a case needs SQL or a query"),
    }
}

/// `SELECT select_list FROM tables WHERE conditions`, with the tables in the query's order.
async fn aggregated(
    context: &SessionContext,
    query: &Query,
    select_list: &[String],
) -> Result<LogicalPlan> {
    let mut from: Option<LogicalPlanBuilder> = None;
    let (mut conditions, mut columns) = (Vec::new(), Vec::new());
    for (i, relation) in query.relations.iter().enumerate() {
        let table = context
            .table(TableReference::bare(relation.table.as_str()))
            .await?;
        let mut scan = LogicalPlanBuilder::from(table.into_unoptimized_plan());
        if query.relations[..i]
            .iter()
            .any(|other| other.table == relation.table)
        {
            scan = scan.alias(TableReference::bare(format!("{} {i}", relation.table)))?;
        }
        let own: Vec<Column> = scan.schema().columns();
        for filter in &relation.filters {
            let position = filter.columns()[0];
            let data_type = scan.schema().field(position).data_type();
            conditions.extend(condition(filter, own[position].clone().into(), data_type)?);
        }
        columns.push(own);
        from = Some(match from {
            Some(from) => from.cross_join(scan.build()?)?,
            None => scan,
        });
    }
    for class in &query.classes {
        let keys: Vec<_> = class
            .iter()
            .map(|c| Expr::from(columns[c.relation][c.column].clone()))
            .collect();
        conditions.extend(keys[1..].iter().map(|key| keys[0].clone().eq(key.clone())));
    }
    let (Some(from), []) = (from, &query.residuals[..]) else {
        return plan_err!("only equi-joins of tables can be timed without their SQL");
    };
    let rows = from.filter(conjunction(conditions).unwrap_or(lit(true)))?;
    let state = context.state();
    let aggregates = select_list
        .iter()
        .map(|sql| state.create_logical_expr(sql, rows.schema()));
    let aggregates = aggregates.collect::<Result<Vec<_>>>()?;
    rows.aggregate(Vec::<Expr>::new(), aggregates)?.build()
}

fn condition(filter: &Filter, column: Expr, data_type: &DataType) -> Result<Vec<Expr>> {
    type Compare = fn(Expr, Expr) -> Expr;
    let bound = |bound: &Bound<Value>, closed: Compare, open: Compare| match bound {
        Bound::Included(value) => Ok(closed(column.clone(), literal(value, data_type)?)),
        Bound::Excluded(value) => Ok(open(column.clone(), literal(value, data_type)?)),
        Bound::Unbounded => Ok(column.clone().is_not_null()),
    };
    match filter {
        Filter::Range {
            low: Bound::Unbounded,
            high,
            ..
        } => Ok(vec![bound(high, Expr::lt_eq, Expr::lt)?]),
        Filter::Range {
            low,
            high: Bound::Unbounded,
            ..
        } => Ok(vec![bound(low, Expr::gt_eq, Expr::gt)?]),
        Filter::Range { low, high, .. } => [
            bound(low, Expr::gt_eq, Expr::gt),
            bound(high, Expr::lt_eq, Expr::lt),
        ]
        .into_iter()
        .collect(),
        Filter::In { values, .. } => {
            let list = values.iter().map(|value| literal(value, data_type));
            Ok(vec![column.in_list(list.collect::<Result<_>>()?, false)])
        }
        Filter::Distance(_) | Filter::Opaque(_) => {
            plan_err!("only ranges and sets can be timed without their SQL")
        }
    }
}

fn literal(value: &Value, data_type: &DataType) -> Result<Expr> {
    use DataType::{Date32, Decimal32, Decimal64, Decimal128, Dictionary, Time32, UInt64};

    let stored = match (value, data_type) {
        (_, Dictionary(_, values)) => return literal(value, values),
        (Value::Text(text), _) => ScalarValue::from(&**text),
        (Value::Float(number), _) => ScalarValue::from(*number),
        (
            Value::Int(unscaled),
            Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale),
        ) => ScalarValue::Decimal128(Some(*unscaled), DECIMAL128_MAX_PRECISION, *scale),
        (Value::Int(ticks), Date32 | Time32(_)) => ScalarValue::from(*ticks as i32),
        (Value::Int(number), UInt64) => ScalarValue::from(*number as u64),
        (Value::Int(number), _) => ScalarValue::from(*number as i64),
    };
    Ok(lit(stored.cast_to(data_type)?))
}
