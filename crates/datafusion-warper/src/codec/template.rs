use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, not_impl_err};
use datafusion::execution::TaskContext;
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::replace_children_if_necessary;
use datafusion_proto::physical_plan::{
    AsExecutionPlan, PhysicalExtensionCodec, PhysicalPlanDecodeContext,
    PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf::PhysicalPlanNode;

use crate::operator::Plan;

/// Encodes one of DataFusion's nodes without its inputs. It uses the converter of the whole plan,
/// which reconnects a dynamic filter with the nodes that read it.
#[derive(Clone, Copy)]
pub(super) struct Templates<'a>(
    pub &'a dyn PhysicalExtensionCodec,
    pub &'a dyn PhysicalProtoConverterExtension,
);

impl Templates<'_> {
    pub fn encode(self, node: Plan) -> Result<Vec<u8>> {
        node.apply_expressions(&mut |expr| match expr
            .exists(|part| Ok(part.is::<ScalarSubqueryExpr>()))?
        {
            // A codec is not told which subqueries surround its node.
            true => not_impl_err!(
                "Warper cannot encode the scalar subquery in {expr}; set \
                 datafusion.optimizer.enable_physical_uncorrelated_scalar_subquery to false"
            ),
            false => Ok(TreeNodeRecursion::Continue),
        })?;
        let empty = |input: &Plan| Arc::new(EmptyExec::new(input.schema())) as Plan;
        let inputs = node.children().into_iter().map(empty).collect();
        let template = replace_children_if_necessary(node, inputs)?;
        let mut bytes = Vec::new();
        (self.1.execution_plan_to_proto(&template, self.0)?).try_encode(&mut bytes)?;
        Ok(bytes)
    }

    /// Decodes the node. Its inputs are `EmptyExec` placeholders.
    pub fn decode(self, bytes: &[u8], context: &TaskContext) -> Result<Plan> {
        let context = PhysicalPlanDecodeContext::new(context, self.0);
        (self.1).proto_to_execution_plan(&PhysicalPlanNode::try_decode(bytes)?, &context)
    }
}
