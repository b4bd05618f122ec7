//! What the operators that stand in for one of DataFusion's joins have in common.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::{DisplayFormatType, ExecutionPlan, replace_children_if_necessary};

type Plan = Arc<dyn ExecutionPlan>;

/// Applies `wrap` to the operator of type `J` in `plan`. `plan` is the result of rewriting a
/// wrapped operator, so that operator may be under a projection.
pub fn rewrap<J: ExecutionPlan>(plan: Plan, wrap: &dyn Fn(Arc<J>) -> Result<Plan>) -> Result<Plan> {
    if let Ok(join) = (Arc::clone(&plan) as Arc<dyn Any + Send + Sync>).downcast() {
        return wrap(join);
    }
    let children = plan.children().into_iter();
    let children = children.map(|child| rewrap(Arc::clone(child), wrap));
    let children = children.collect::<Result<_>>()?;
    replace_children_if_necessary(plan, children)
}

/// Shows `join` under another `name`, followed by `settings`.
pub fn display(
    join: &dyn ExecutionPlan,
    name: &str,
    settings: impl IntoIterator<Item = String>,
    format: DisplayFormatType,
    f: &mut fmt::Formatter<'_>,
) -> fmt::Result {
    let text = fmt::from_fn(|f| join.fmt_as(format, f)).to_string();
    let text = text.trim_end().replacen(join.name(), name, 1);
    let parts = [text]
        .into_iter()
        .chain(settings)
        .filter(|part| !part.is_empty());
    f.write_str(&Vec::from_iter(parts).join(match format {
        DisplayFormatType::TreeRender => "\n",
        DisplayFormatType::Default | DisplayFormatType::Verbose => ", ",
    }))
}

/// Combines the metrics of the wrapped join, for the partitions that it ran, with the wrapper's own
/// metrics for the other partitions.
pub fn metrics(join: &dyn ExecutionPlan, own: &ExecutionPlanMetricsSet) -> Option<MetricsSet> {
    let mut all = own.clone_inner();
    join.metrics()?
        .iter()
        .for_each(|metric| all.push(Arc::clone(metric)));
    Some(all)
}

pub fn debug(
    join: &dyn fmt::Debug,
    name: &str,
    options: &dyn fmt::Debug,
    f: &mut fmt::Formatter<'_>,
) -> fmt::Result {
    let mut node = f.debug_struct(name);
    node.field("join", join)
        .field("options", options)
        .finish_non_exhaustive()
}

/// Implements the methods of `ExecutionPlan` that a wrapper delegates to its field `join`. The
/// wrapper must also have a field `metrics` and a method `rewrap`.
macro_rules! delegate_to_join {
    () => {
        fn input_distribution_requirements(&self) -> InputDistributionRequirements {
            self.join.input_distribution_requirements()
        }

        fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
            self.join.children()
        }

        fn apply_expressions(
            &self,
            f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
        ) -> Result<TreeNodeRecursion> {
            self.join.apply_expressions(f)
        }

        fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
            self.rewrap(Arc::clone(&self.join).reset_state()?)
        }

        fn metrics(&self) -> Option<MetricsSet> {
            wrapper::metrics(self.join(), &self.metrics)
        }

        fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
            self.join.child_stats_requests(partition)
        }

        fn statistics_from_inputs(
            &self,
            inputs: &[Arc<Statistics>],
            args: &StatisticsArgs,
        ) -> Result<Arc<Statistics>> {
            let statistics = self.join.statistics_from_inputs(inputs, args)?;
            // The wrapper may output a row in a different partition than the wrapped join would.
            Ok(match args.partition() {
                Some(_) => Arc::new(Arc::unwrap_or_clone(statistics).to_inexact()),
                None => statistics,
            })
        }
    };
}
pub(crate) use delegate_to_join;
