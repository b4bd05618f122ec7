use std::fs::File;
use std::sync::Arc;

use cpu_time::ThreadTime;
use datafusion::common::TableReference;
use datafusion::execution::memory_pool::GreedyMemoryPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion::sql::unparser::plan_to_sql;
use datafusion_warper::{
    Decision, JoinChoice, OwnModels, Warper, WarperOptions, WarperSessionExt, plan_choices,
};
use rayon::prelude::*;
use tempfile::TempDir;
use tokio::runtime::Handle;
use warper_core::Estimator;

use super::oracle::WithTableSizes;
use crate::data::{DataSet, Table, Tables};
use crate::files::{self, Storage};
use crate::logical;
use crate::scenario::{Setting, Timing};
use crate::workload::Case;
use crate::{Result, SimError};

/// DataFusion with one version of the tables, stored as a setting wants them.
pub struct Engine {
    pub runtime: Handle,
    context: SessionContext,
    /// Its sketches give every arm the columns' ranges and distinct counts, as an app has them.
    warper: Warper,
    join_order: bool,
    replan: bool,
    /// The Parquet files, which are removed with the engine.
    folder: Option<TempDir>,
}

/// Plans of one query with equal keys do the same work.
pub type PlanKey = (Vec<JoinChoice>, bool);

/// A query with its optimised logical plan, which all arms share.
pub struct Statement {
    pub sql: String,
    /// Whether the statement is a user's own SQL, and so may be more than aggregates over joins.
    pub is_written: bool,
    pub logical: LogicalPlan,
    pub planning_ms: f64,
}

/// A session that plans from one source of estimates.
pub struct Planner {
    pub state: SessionState,
    pub is_stock: bool,
}

impl Engine {
    pub fn new(
        tables: &Tables,
        setting: Setting,
        timing: &Timing,
        runtime: &Handle,
    ) -> Result<Self> {
        let config = SessionConfig::new().with_target_partitions(timing.partitions);
        let mut environment = RuntimeEnvBuilder::new();
        let mut folder = None;
        if setting == Setting::Spill {
            let limit = (timing.memory_mib * f64::from(1 << 20)) as usize;
            environment = environment.with_memory_pool(Arc::new(GreedyMemoryPool::new(limit)));
            folder = Some(TempDir::new().map_err(SimError::at(std::env::temp_dir()))?);
        }
        let context = SessionContext::new_with_config_rt(config, environment.build_arc()?);
        let tables: Vec<_> = tables.iter().collect();
        let written = tables
            .par_iter()
            .map(|t| folder.as_ref().map(|f| write_parquet(t, f)).transpose());
        for (table, path) in tables.iter().zip(written.collect::<Result<Vec<_>>>()?) {
            let name = table.name().as_str();
            if let Some(path) = path {
                let registered =
                    runtime.block_on(files::register(&context, name, &path, Storage::Disk));
                registered.map_err(SimError::other)?;
            } else {
                context.register_table(
                    TableReference::bare(name),
                    table.provider(timing.partitions)?,
                )?;
            }
        }
        Ok(Self {
            runtime: runtime.clone(),
            context,
            warper: Warper::builder().learning(false).manual_clock().build(),
            join_order: timing.join_order,
            replan: timing.replan,
            folder,
        })
    }

    /// A session in which `estimator` drives the setting's decisions, and `oracle` the others.
    /// With no estimator it is stock DataFusion.
    pub fn planner(
        &self,
        setting: Setting,
        estimator: Option<Arc<dyn Estimator>>,
        oracle: &Arc<dyn Estimator>,
    ) -> Planner {
        let mut planner = Planner {
            state: self.context.state(),
            is_stock: estimator.is_none(),
        };
        let Some(model) = estimator else {
            return planner;
        };
        let estimator: Arc<dyn Estimator> = Arc::new(WithTableSizes {
            model,
            oracle: Arc::clone(oracle),
        });
        let decisions: Option<&[_]> = match setting {
            Setting::Spill => Some(&[Decision::BuildSide, Decision::Spill]),
            Setting::JoinType => Some(&[Decision::JoinType]),
            Setting::BuildSide => Some(&[Decision::BuildSide]),
            Setting::Joins | Setting::Plan => None,
        };
        let models = match decisions {
            Some(decisions) => OwnModels {
                estimator: Some(Arc::clone(oracle)),
                overrides: decisions
                    .iter()
                    .map(|&each| (each, Arc::clone(&estimator)))
                    .collect(),
            },
            None => OwnModels {
                estimator: Some(estimator),
                overrides: Vec::new(),
            },
        };
        planner.state = SessionStateBuilder::new_from_existing(planner.state)
            .with_warper(self.warper.clone())
            .build();
        planner.state.config_mut().set_extension(Arc::new(models));
        let options = planner
            .state
            .config_mut()
            .options_mut()
            .extensions
            .get_mut::<WarperOptions>();
        if let Some(options) = options {
            (options.join_order, options.replan) = (self.join_order, self.replan);
        }
        planner
    }

    pub fn statement(&self, case: &Case, data: &dyn DataSet) -> Result<Statement> {
        let (state, started) = (self.context.state(), ThreadTime::now());
        let written = (self.runtime).block_on(logical::plan(&self.context, case, data))?;
        let logical = state.optimize(&written)?;
        let planning_ms = started.elapsed().as_secs_f64() * 1e3;
        let sql = match (&case.sql, plan_to_sql(&written)) {
            (Some(sql), _) => sql.to_string(),
            (None, Ok(sql)) => sql.to_string(),
            (None, Err(_)) => written.display_indent().to_string(),
        };
        Ok(Statement {
            sql,
            is_written: case.sql.is_some(),
            logical,
            planning_ms,
        })
    }

    /// Makes the sketches that `statements` need.
    pub fn prepare(&self, statements: &[Statement]) -> Result<()> {
        let plans: Vec<_> = statements.iter().map(|each| each.logical.clone()).collect();
        let prepared = self
            .runtime
            .block_on(self.warper.prepare(&self.context.state(), &plans));
        prepared.map_err(SimError::other)
    }

    pub fn physical(
        &self,
        planner: &Planner,
        logical: &LogicalPlan,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let state = &planner.state;
        Ok(self
            .runtime
            .block_on(state.query_planner().create_physical_plan(logical, state))?)
    }

    /// What `planner` decides, and the milliseconds of CPU that deciding took.
    pub fn choose(&self, planner: &Planner, statement: &Statement) -> Result<(PlanKey, f64)> {
        let started = ThreadTime::now();
        let plan = self.physical(planner, &statement.logical)?;
        let elapsed = started.elapsed().as_secs_f64() * 1e3;
        // Stock DataFusion's plan is timed separately in two cases. Under a memory limit, its joins
        // fail where Warper's would not, even with the same choices. And in a user's statement
        // Warper changes more than the joins.
        let is_timed_apart = planner.is_stock && (self.folder.is_some() || statement.is_written);
        Ok(((plan_choices(&plan), is_timed_apart), elapsed))
    }
}

fn write_parquet(table: &Table, folder: &TempDir) -> Result<String> {
    let path = folder.path().join(format!("{}.parquet", table.name()));
    let file = File::create(&path).map_err(SimError::at(&path))?;
    let write = || {
        let mut writer = ArrowWriter::try_new(file, Arc::clone(table.schema()), None)?;
        table
            .batches()
            .iter()
            .try_for_each(|batch| writer.write(batch))?;
        writer.close()
    };
    write().map_err(SimError::other)?;
    Ok(path.to_string_lossy().into())
}
