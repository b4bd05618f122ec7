use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeIterator, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, LexOrdering, PhysicalExpr};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use parking_lot::Mutex;

use crate::batches::{Batches, replay};

/// A leaf node through which streams are fed to one of DataFusion's operators. Each partition
/// yields the stream that was put in its slot, or nothing if the slot is empty.
pub struct Feed {
    properties: Arc<PlanProperties>,
    slots: Vec<Mutex<Option<Batches>>>,
    /// The dynamic filters that are read by the plan that this feed replaces.
    filters: Vec<Arc<dyn PhysicalExpr>>,
}

impl Feed {
    /// A stand-in for `plan`, with the same partitioning.
    pub fn like(plan: &dyn ExecutionPlan) -> Arc<Self> {
        Self::reading(plan, Vec::new())
    }

    /// A stand-in for the probe side of `join`. DataFusion 55 fills a join's dynamic filter only if
    /// some node of the probe side reads it.
    pub fn probe_of(join: &HashJoinExec) -> Result<Arc<Self>> {
        let (produced, mut filters) = (join.dynamic_expressions_produced(), Vec::new());
        let mut find = |part: &Arc<dyn PhysicalExpr>| {
            let is_same =
                |own: &&Arc<dyn PhysicalExpr>| own.expression_id() == part.expression_id();
            filters.extend(produced.iter().find(is_same).cloned());
            Ok(TreeNodeRecursion::Continue)
        };
        (join.right).apply(|node| node.apply_expressions(&mut |expr| expr.apply(&mut find)))?;
        Ok(Self::reading(join.right.as_ref(), filters))
    }

    fn reading(plan: &dyn ExecutionPlan, filters: Vec<Arc<dyn PhysicalExpr>>) -> Arc<Self> {
        let properties = Arc::clone(plan.properties());
        let partitions = properties.output_partitioning().partition_count();
        let slots = (0..partitions).map(|_| Mutex::default()).collect();
        Arc::new(Self {
            properties,
            slots,
            filters,
        })
    }

    /// A feed of one partition, which claims to be in `order`.
    pub fn empty(schema: SchemaRef, order: Option<LexOrdering>) -> Arc<Self> {
        let equivalences = EquivalenceProperties::new_with_orderings(Arc::clone(&schema), order);
        let properties = PlanProperties::clone(EmptyExec::new(schema).properties());
        Arc::new(Self {
            properties: Arc::new(properties.with_eq_properties(equivalences)),
            slots: vec![Mutex::default()],
            filters: Vec::new(),
        })
    }

    /// A stand-in for `plan`, which has one partition, that yields `batches`.
    pub fn of(plan: &dyn ExecutionPlan, batches: Batches) -> Arc<Self> {
        let feed = Self::like(plan);
        feed.put(0, batches);
        feed
    }

    pub fn put(&self, partition: usize, batches: Batches) {
        *self.slots[partition].lock() = Some(batches);
    }
}

impl fmt::Debug for Feed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for Feed {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for Feed {
    fn name(&self) -> &str {
        "Feed"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.filters.iter().apply_until_stop(f)
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let batches = self.slots[partition].lock().take();
        let batches = batches.unwrap_or_else(|| replay(Vec::new()));
        let stream = RecordBatchStreamAdapter::new(self.schema(), batches);
        Ok(Box::pin(stream))
    }
}
