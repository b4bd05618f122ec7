//! Runs a generated query in one of the ways that apps do.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::{Result, exec_err};
use datafusion::datasource::MemTable;
use datafusion::physical_plan::{ExecutionPlan, collect, displayable};
use datafusion::prelude::SessionContext;

use crate::rows::{rows_in_order, sorted_rows};

pub type Plan = Arc<dyn ExecutionPlan>;

/// A literal that becomes the parameter if its query is prepared.
pub const PARAMETER: &str = "(17)";
/// This limit only serves to end a hang.
const TIME_OUT: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Query,
    Prepared,
    /// The query is inserted into a table, whose rows are then the result.
    Inserted,
}

#[derive(Clone, Copy)]
pub struct Statement<'a> {
    pub sql: &'a str,
    pub form: Form,
    pub is_ordered: bool,
}

pub struct Outcome {
    /// Sorted, unless the statement has an order of its own.
    pub rows: Vec<String>,
    pub plan: Plan,
}

impl Outcome {
    /// Whether the display of the executed plan contains `text`.
    pub fn says(&self, text: &str) -> bool {
        let shown = displayable(self.plan.as_ref()).indent(false).to_string();
        shown.contains(text)
    }
}

impl Statement<'_> {
    pub async fn run(self, ctx: &SessionContext) -> Result<Outcome> {
        let plan = self.plan(ctx).await?;
        let ran = tokio::time::timeout(TIME_OUT, collect(plan.clone(), ctx.task_ctx()));
        let Ok(batches) = ran.await else {
            return exec_err!("it hangs\n{}", displayable(plan.as_ref()).indent(false));
        };
        let mut batches = batches?;
        if self.form == Form::Inserted {
            batches = ctx.table("sink").await?.collect().await?;
        }
        let batches = Vec::from_iter(batches.iter().map(printable));
        Ok(Outcome {
            rows: match self.is_ordered {
                true => rows_in_order(&batches),
                false => sorted_rows(&batches),
            },
            plan,
        })
    }

    pub async fn plan(self, ctx: &SessionContext) -> Result<Plan> {
        let statement = match self.form {
            Form::Query => warper_sql::sql(ctx, self.sql).await?,
            Form::Prepared => {
                let prepare = format!("PREPARE q(BIGINT) AS {}", self.sql.replace(PARAMETER, "$1"));
                warper_sql::sql(ctx, &prepare).await?;
                let executed = warper_sql::sql(ctx, &format!("EXECUTE q{PARAMETER}")).await;
                warper_sql::sql(ctx, "DEALLOCATE q").await?;
                executed?
            }
            Form::Inserted => {
                let query = warper_sql::sql(ctx, self.sql)
                    .await?
                    .into_optimized_plan()?;
                let fields = query
                    .schema()
                    .fields()
                    .iter()
                    .enumerate()
                    .map(|(at, field)| {
                        (field.as_ref().clone().with_name(format!("c{at}"))).with_nullable(true)
                    });
                let sink =
                    MemTable::try_new(Schema::new(Vec::from_iter(fields)).into(), vec![vec![]])?;
                ctx.deregister_table("sink")?;
                ctx.register_table("sink", Arc::new(sink))?;
                warper_sql::sql(ctx, &format!("INSERT INTO sink {}", self.sql)).await?
            }
        };
        statement.create_physical_plan().await
    }
}

/// Each node's name and columns. Unlike the plan's text, they stay the same as it runs.
pub fn outline(plan: &Plan) -> Vec<String> {
    let own = format!("{} {}", plan.name(), plan.schema());
    let below = plan.children().into_iter().flat_map(outline);
    [own].into_iter().chain(below).collect()
}

/// Casts timestamps to integers, since the extreme ones cannot be printed as dates.
fn printable(batch: &RecordBatch) -> RecordBatch {
    let columns = batch
        .columns()
        .iter()
        .map(|values| match values.data_type() {
            DataType::Timestamp(..) => ("", cast(values, &DataType::Int64).unwrap()),
            _ => ("", Arc::clone(values)),
        });
    RecordBatch::try_from_iter(columns).unwrap()
}
