//! Encodes Warper's nodes and expressions for `datafusion-proto`.
//!
//! Start with `WarperCodec` in this file, which also encodes the expressions.
//!
//! | File | Job |
//! | --- | --- |
//! | `node` | the encoded form of each node, and what it becomes in another process |
//! | `template` | encodes a node's expressions by putting them in one of DataFusion's nodes |

mod node;
mod template;

use std::fmt::Debug;
use std::sync::{Arc, LazyLock};

use datafusion::common::{Result, not_impl_err, plan_datafusion_err, plan_err};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::ScalarUDF;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_expr_common::physical_expr::proto_decode::PhysicalExprDecodeCtx;
use datafusion::physical_expr_common::physical_expr::proto_encode::PhysicalExprEncodeCtx;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use itertools::iproduct;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use warper_core::fingerprint;
use warper_exec::WithinExpr;

use self::node::Node;
use self::template::Templates;
use crate::operator::Plan;
use crate::physical::key_filters::expr::ScanTest;
use crate::plan::Product;

/// Encodes every node and expression that Warper puts into a plan.
///
/// A partition of a decoded plan can run alone, in any process, if it could with DataFusion's own
/// joins. What needs the planning process is left behind: the fallback, key filters and the report
/// of row counts. Both processes must have the same version of Warper, and the decoding one must
/// have the query's functions, such as [`distance_functions`](crate::distance_functions).
#[derive(Clone, Copy, Debug, Default)]
pub struct WarperCodec {
    partitions_together: bool,
}

impl WarperCodec {
    /// For plans whose partitions may each run in another process.
    pub fn new() -> Self {
        Self::default()
    }

    /// The functions that Warper's rewrites call. A `ComposedPhysicalExtensionCodec` does not ask
    /// this codec for them, so register them in the session that decodes with one.
    pub fn functions() -> Vec<Arc<ScalarUDF>> {
        Product::ALL.map(Product::function).into()
    }

    /// For a process that runs all partitions of what it decodes, so that they may share work.
    pub fn with_partitions_together() -> Self {
        Self {
            partitions_together: true,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
enum Expression {
    ByKernel,
    /// The expression decodes to its one input.
    Input,
    /// A key filter. Its keys stay in the planning process, so it decodes to `true`.
    PassesAll,
}

impl PhysicalExtensionCodec for WarperCodec {
    fn try_encode(
        &self,
        node: Plan,
        buf: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        write(&Node::of(&node, Templates(self, converter))?, buf)
    }

    fn try_decode(
        &self,
        buf: &[u8],
        inputs: &[Plan],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        let apart = !self.partitions_together;
        read::<Node>(buf)?.above(inputs, apart, Templates(self, converter), context)
    }

    fn try_decode_udf(&self, name: &str, _: &[u8]) -> Result<Arc<ScalarUDF>> {
        let mut functions = Self::functions().into_iter();
        let function = functions.find(|function| function.name() == name);
        function.ok_or_else(|| plan_datafusion_err!("the session has no function {name}"))
    }

    fn try_encode_expr(
        &self,
        expr: &PhysicalExprRef,
        buf: &mut Vec<u8>,
        _: &PhysicalExprEncodeCtx<'_>,
    ) -> Result<()> {
        let expression = match expr.downcast_ref::<ScanTest>() {
            Some(test) if test.is_exact() => Expression::Input,
            Some(_) => Expression::PassesAll,
            None if expr.is::<WithinExpr>() => Expression::ByKernel,
            None => return not_impl_err!("{expr} is not an expression of Warper's"),
        };
        write(&expression, buf)
    }

    fn try_decode_expr(
        &self,
        buf: &[u8],
        inputs: &[PhysicalExprRef],
        _: &PhysicalExprDecodeCtx<'_>,
    ) -> Result<PhysicalExprRef> {
        let input = Arc::clone(only(inputs)?);
        Ok(match read(buf)? {
            Expression::ByKernel => Arc::new(WithinExpr(input)),
            Expression::Input => input,
            Expression::PassesAll => lit(true),
        })
    }
}

/// Names the encoding, which can change while the crate's version stays.
static WRITER: LazyLock<String> = LazyLock::new(|| {
    let sources = [include_str!("node.rs"), include_str!("template.rs")];
    let sources = sources.map(|source| Vec::from_iter(source.lines()));
    let encoding = fingerprint(&(shape::<Node>(), shape::<Expression>(), sources));
    let version = env!("CARGO_PKG_VERSION");
    format!("Warper {version} (encoding {encoding:016x})")
});

/// A hash of how some fixed bytes decode as a `T`. It changes with the variants and fields of `T`,
/// and with those of the types within `T`, even if they are in another crate.
fn shape<T: DeserializeOwned + Debug>() -> u64 {
    let meanings = iproduct!(0..32, 0..8, 0..8).map(|(variant, inner_variant, rest)| {
        let mut bytes = [rest; 256];
        (bytes[0], bytes[1]) = (variant, inner_variant);
        Some(format!("{:?}", postcard::from_bytes::<T>(&bytes).ok()?))
    });
    fingerprint(&Vec::from_iter(meanings))
}

fn write(value: &impl Serialize, buf: &mut Vec<u8>) -> Result<()> {
    let bytes = postcard::to_stdvec(&(WRITER.as_str(), value));
    buf.extend(bytes.map_err(|error| plan_datafusion_err!("cannot encode a node: {error}"))?);
    Ok(())
}

fn read<T: DeserializeOwned>(buf: &[u8]) -> Result<T> {
    match postcard::take_from_bytes::<&str>(buf) {
        Ok((writer, rest)) if writer == *WRITER => postcard::from_bytes(rest)
            .map_err(|error| plan_datafusion_err!("a node of Warper's is damaged: {error}")),
        Ok((other, _)) if other.starts_with("Warper ") => {
            plan_err!("the plan was encoded by {other}, and this is {}", *WRITER)
        }
        _ => plan_err!("the node was not encoded by Warper"),
    }
}

fn only<T>(inputs: &[T]) -> Result<&T> {
    match inputs {
        [input] => Ok(input),
        _ => plan_err!(
            "a node of Warper's has {} inputs, and needs one",
            inputs.len()
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The shape of a node that holds options with these fields.
    macro_rules! shape_with {
        ($($fields:tt)*) => {{
            #[derive(Debug, Serialize, Deserialize)]
            struct Options { $($fields)* }
            #[derive(Debug, Serialize, Deserialize)]
            enum Node {
                Plain,
                With(Options),
            }
            shape::<Node>()
        }};
    }

    #[test]
    fn any_change_to_a_type_within_a_node_changes_the_writer() {
        let shapes = [
            shape_with!(budget: usize, on_disk: bool),
            shape_with!(on_disk: bool, budget: usize),
            shape_with!(budget: f64, on_disk: bool),
            shape_with!(budget: Option<usize>, on_disk: bool),
            shape_with!(budget: usize, on_disk: bool, in_order: bool),
        ];
        assert!(itertools::Itertools::all_unique(&mut shapes.iter()));
        assert_eq!(shapes[0], shape_with!(budget: usize, on_disk: bool));
    }
}
