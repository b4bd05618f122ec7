//! Sets the stages up for one session.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::datasource::source_as_provider;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::logical_expr::{LogicalPlan, TableScan};

use super::Warper;
use crate::bind::{Catalog, Conditions};
use crate::cluster::cluster_of;
use crate::cost::{CostModel, MIN_PRUNED_PAIRS};
use crate::physical::Memory;
use crate::rewrite::ranked_columns;
use crate::simulation::OwnModels;
use crate::snapshot::Snapshot;
use crate::stages::{Analysis, Stages, Task};

impl Warper {
    pub(crate) fn analyse(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
        snapshot: &Snapshot,
        task: Task,
    ) -> Result<Analysis> {
        // Once a plan of this statement has been replaced, the app's model has proved wrong, and is
        // not asked again.
        let models = match task.counts {
            Some(_) => Arc::default(),
            None => self.models(session),
        };
        let stages = Stages {
            catalog: Catalog {
                tables: self.tables(),
                snapshot,
                conditions: &self.conditions(session),
            },
            estimator: models.estimator.as_deref(),
            overrides: &models.overrides,
            costs: costs_of(session),
            task,
        };
        let mut analysis = stages.run(plan)?;
        let mut estimates = analysis.nodes.iter().filter_map(|node| node.estimate);
        if estimates.any(|estimate| estimate.rows >= MIN_PRUNED_PAIRS) {
            (analysis.needs.vectors).extend(ranked_columns(plan, self.tables())?);
        }
        Ok(analysis)
    }

    pub(crate) fn models(&self, session: &dyn Session) -> Arc<OwnModels> {
        let own = session.config().get_extension();
        own.unwrap_or_else(|| Arc::clone(&self.config().models))
    }

    pub(crate) fn conditions<'a>(&'a self, session: &'a dyn Session) -> Conditions<'a> {
        let time_zone = &session.config_options().execution.time_zone;
        Conditions {
            allowed_functions: &self.config().allowed_functions,
            props: session.execution_props(),
            session,
            time_zone: time_zone.as_ref().map(|zone| zone.as_str()),
        }
    }

    /// Whether a second scan might not give the same rows.
    pub(crate) fn is_one_shot(&self, scan: &TableScan, session: &dyn Session) -> bool {
        let Ok(provider) = source_as_provider(&scan.source) else {
            return true;
        };
        // By describing a table, the app says that providers of one identity and version have the
        // same rows.
        let is_described = || {
            let table = (self.tables()).track(&provider, &scan.table_name, session);
            table.is_some_and(|table| table.is_described())
        };
        !(self.0.shared.rereads.allows(&provider)).unwrap_or_else(is_described)
    }
}

pub(crate) fn memory_of(session: &dyn Session) -> Memory {
    let runtime = session.runtime_env();
    let of_workers = cluster_of(session).and_then(|cluster| cluster.size(session).worker_memory);
    let limit = of_workers.map_or_else(|| runtime.memory_pool.memory_limit(), MemoryLimit::Finite);
    Memory {
        is_limited: !matches!(limit, MemoryLimit::Infinite),
        limit: match limit {
            MemoryLimit::Finite(bytes) => Some(bytes),
            MemoryLimit::Infinite | MemoryLimit::Unknown => None,
        },
        spills: runtime.disk_manager.tmp_files_enabled(),
    }
}

pub(crate) fn costs_of(session: &dyn Session) -> CostModel {
    let costs = CostModel::new(session.config(), memory_of(session).limit);
    cluster_of(session).map_or(costs, |cluster| costs.on_cluster(cluster.size(session)))
}
