//! A hash join concatenates its build side, and a concatenated `Utf8View` column lists the data
//! buffers of every batch. Each batch of the join's output carries that whole list. A join that
//! builds on this output lists it again for each batch, so the list grows exponentially along a
//! chain of joins, and so does the time of every operator that measures a batch's memory.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, ByteView, GenericByteViewArray, MAX_INLINE_VIEW_LEN, RecordBatch,
};
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::datatypes::{ByteViewType, DataType};
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use foldhash::HashMap;
use futures::StreamExt;

use crate::operator::{Batches, JoinView, Plan, Wrapper, WrapperExec};

/// A list of buffers up to this long is not worth rewriting the views for. The figure is arbitrary.
const SHORT_LIST: usize = 16;

/// Trims the build side of a join if its views may come from the build side of another.
pub(super) fn guard_buffers(node: Plan) -> Result<Plan> {
    let Some(build) = built_views(&node) else {
        return Ok(node);
    };
    if !build.exists(|below| Ok(built_views(below).is_some()))? {
        return Ok(node);
    }
    let probe = Arc::clone(node.children()[1]);
    let inputs = vec![TrimBuffers.around(Arc::clone(build))?, probe];
    replace_children_if_necessary(node, inputs)
}

/// The build side of `node`, if that is a join and the side has a column of views.
fn built_views(node: &Plan) -> Option<&Plan> {
    JoinView::of(node.as_ref())?;
    let build = node.children()[0];
    let is_view = |kind: &DataType| matches!(kind, DataType::Utf8View | DataType::BinaryView);
    let schema = build.schema();
    (schema.fields().iter())
        .any(|field| is_view(field.data_type()))
        .then_some(build)
}

/// Leaves each column of views with only the buffers that it uses, once each. It copies no string,
/// since a join may have repeated long strings far beyond what fits in memory.
#[derive(Clone, Debug)]
pub(crate) struct TrimBuffers;

impl Wrapper for TrimBuffers {
    const NAME: &'static str = "TrimBuffersExec";

    fn execute(
        node: &WrapperExec<Self>,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<Batches> {
        let batches = node.input.execute(partition, context)?.map(|batch| {
            let batch = batch?;
            let columns = batch.columns().iter().map(trim).collect();
            Ok(RecordBatch::try_new(batch.schema(), columns)?)
        });
        Ok(batches.boxed())
    }
}

fn trim(column: &ArrayRef) -> ArrayRef {
    let trimmed = match column.data_type() {
        DataType::Utf8View => trim_views(column.as_string_view()),
        DataType::BinaryView => trim_views(column.as_binary_view()),
        _ => None,
    };
    trimmed.unwrap_or_else(|| Arc::clone(column))
}

#[allow(unsafe_code)]
fn trim_views<T: ByteViewType>(column: &GenericByteViewArray<T>) -> Option<ArrayRef> {
    let listed = column.data_buffers();
    if listed.len() <= SHORT_LIST {
        return None;
    }
    let (mut used, mut positions) = (Vec::<Buffer>::new(), HashMap::default());
    let views = column.views().iter().map(|&view| {
        let long = ByteView::from(view);
        if long.length <= MAX_INLINE_VIEW_LEN {
            return view;
        }
        let buffer = &listed[long.buffer_index as usize];
        let position = positions.entry((buffer.as_ptr(), buffer.len()));
        let position = position.or_insert_with(|| {
            used.push(buffer.clone());
            used.len() as u32 - 1
        });
        long.with_buffer_index(*position).as_u128()
    });
    let (views, nulls) = (views.collect(), column.nulls().cloned());
    let used = Arc::<[Buffer]>::from(used);
    // SAFETY: each view has the same bytes as in `column`. Checking them again would read every
    // repeat of every string.
    let trimmed = unsafe { GenericByteViewArray::<T>::new_unchecked(views, used, nulls) };
    Some(Arc::new(trimmed))
}
