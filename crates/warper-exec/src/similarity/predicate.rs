use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::{Column, JoinSide, ScalarValue};
use datafusion::functions::math::round;
use datafusion::logical_expr::{Expr, Operator, ScalarUDF};
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_expr::{
    PhysicalExprRef, PhysicalSortExpr, ScalarFunctionExpr, expressions as physical,
};
use datafusion::physical_plan::joins::utils::ColumnIndex;
use warper_core::Metric;
use warper_vector::{Nulls, supports};

use super::functions::metric_of;
use crate::join::position;

/// `metric(a, b) <= threshold`, however the query spelled it.
#[derive(Clone, Debug, PartialEq)]
pub struct DistancePredicate {
    /// The distance.
    pub metric: Metric,
    /// The two arguments of the distance, without any casts that preserve their values.
    pub operands: [Operand; 2],
    /// The largest distance that passes, but for rounding.
    pub threshold: f64,
    /// Distances that differ by up to this may count as equal, because the query rounds them. Some
    /// of those within the threshold then do not pass.
    pub blur: f64,
}

/// One argument of a distance function.
#[derive(Clone, Debug, PartialEq)]
pub enum Operand {
    /// The column at a position, and its type.
    Column(usize, DataType),
    /// A constant.
    Literal(ScalarValue),
    /// The result of a scalar subquery in a physical plan, and its type.
    Subquery(PhysicalExprRef, DataType),
}

impl Operand {
    /// Its type.
    pub fn data_type(&self) -> DataType {
        match self {
            Self::Column(_, data_type) | Self::Subquery(_, data_type) => data_type.clone(),
            Self::Literal(value) => value.data_type(),
        }
    }
}

/// A node of a logical or physical expression.
enum Node<'a, E> {
    Binary(&'a E, Operator, &'a E),
    Call(&'a ScalarUDF, &'a E, &'a E),
    Cast(&'a E, &'a DataType),
    Negative(&'a E),
    Leaf(Operand),
}

impl DistancePredicate {
    /// Recognises a logical expression. `column` gives each column's position and type.
    pub fn of_logical(
        expr: &Expr,
        column: &dyn Fn(&Column) -> Option<(usize, DataType)>,
    ) -> Option<Self> {
        Reader(&|expr: &Expr| {
            Some(match expr {
                Expr::BinaryExpr(binary) => Node::Binary(&*binary.left, binary.op, &*binary.right),
                Expr::ScalarFunction(call) if call.args.len() == 2 => {
                    Node::Call(&call.func, &call.args[0], &call.args[1])
                }
                Expr::Cast(cast) => Node::Cast(&*cast.expr, cast.field.data_type()),
                Expr::Negative(inner) => Node::Negative(&**inner),
                Expr::Literal(value, _) => Node::Leaf(Operand::Literal(value.clone())),
                Expr::Column(name) => {
                    column(name).map(|(at, t)| Node::Leaf(Operand::Column(at, t)))?
                }
                _ => return None,
            })
        })
        .predicate(expr)
    }

    /// Recognises a physical expression on `schema`.
    pub fn of_physical(expr: &PhysicalExprRef, schema: &Schema) -> Option<Self> {
        Reader(&|expr| physical_node(expr, schema)).predicate(expr)
    }

    /// Recognises a sort key that puts the nearest rows first. The result's threshold is unused.
    pub(super) fn of_order(order: &PhysicalSortExpr, schema: &Schema) -> Option<(Self, Nulls)> {
        let reader = Reader(&|expr| physical_node(expr, schema));
        let distance = reader.bounded(&order.expr, !order.options.descending, 0.0, 0.0)?;
        let nulls = match order.options.nulls_first {
            true => Nulls::First,
            false => Nulls::Last,
        };
        Some((distance, nulls))
    }

    /// Whether the types alone rule out an error for unequal lengths.
    pub fn cannot_fail(&self) -> bool {
        let length = |operand: &Operand| match (operand, operand.data_type()) {
            (_, DataType::FixedSizeList(_, length) | DataType::FixedSizeBinary(length)) => {
                Some(length)
            }
            (_, DataType::Int64 | DataType::UInt64) => Some(8),
            (Operand::Literal(ScalarValue::List(list)), _) => Some(list.value_length(0)),
            _ => None,
        };
        let [a, b] = self.operands.each_ref().map(length);
        self.blur == 0.0
            && (matches!(self.metric, Metric::Edit | Metric::Jaccard) || (a.is_some() && a == b))
    }
}

fn physical_node<'a>(
    expr: &'a PhysicalExprRef,
    schema: &Schema,
) -> Option<Node<'a, PhysicalExprRef>> {
    Some(
        if let Some(binary) = expr.downcast_ref::<physical::BinaryExpr>() {
            Node::Binary(binary.left(), *binary.op(), binary.right())
        } else if let Some(call) = expr.downcast_ref::<ScalarFunctionExpr>() {
            let [a, b] = call.args().as_array()?;
            Node::Call(call.fun(), a, b)
        } else if let Some(cast) = expr.downcast_ref::<physical::CastExpr>() {
            Node::Cast(cast.expr(), cast.cast_type())
        } else if let Some(negative) = expr.downcast_ref::<physical::NegativeExpr>() {
            Node::Negative(negative.arg())
        } else if let Some(literal) = expr.downcast_ref::<physical::Literal>() {
            Node::Leaf(Operand::Literal(literal.value().clone()))
        } else if expr.is::<ScalarSubqueryExpr>() {
            Node::Leaf(Operand::Subquery(
                expr.clone(),
                expr.data_type(schema).ok()?,
            ))
        } else {
            let at = expr.downcast_ref::<physical::Column>()?.index();
            Node::Leaf(Operand::Column(
                at,
                schema.fields().get(at)?.data_type().clone(),
            ))
        },
    )
}

struct Reader<'r, E>(&'r dyn for<'a> Fn(&'a E) -> Option<Node<'a, E>>);

impl<E> Reader<'_, E> {
    fn predicate(&self, expr: &E) -> Option<DistancePredicate> {
        let Node::Binary(left, op, right) = self.0(expr)? else {
            return None;
        };
        let (measure, op, bound) = match self.number(right) {
            Some(bound) => (left, op, bound),
            None => (right, op.swap()?, self.number(left)?),
        };
        let (upper, strict) = match op {
            Operator::Lt | Operator::LtEq => (true, op == Operator::Lt),
            Operator::Gt | Operator::GtEq => (false, op == Operator::Gt),
            _ => return None,
        };
        let mut predicate = self.bounded(measure, upper, bound, 0.0)?;
        predicate.threshold = match (predicate.metric, strict) {
            (_, false) => predicate.threshold,
            (Metric::Edit | Metric::Hamming, true) => predicate.threshold.ceil() - 1.0,
            (_, true) => predicate.threshold.next_down(),
        };
        Some(predicate)
    }

    /// Recognises `expr <= bound` if `upper` is true, and otherwise `expr >= bound`. Values of
    /// `expr` that differ by up to `blur` may count as equal.
    fn bounded(&self, expr: &E, upper: bool, bound: f64, blur: f64) -> Option<DistancePredicate> {
        let is_float =
            |own: &DistancePredicate| !matches!(own.metric, Metric::Edit | Metric::Hamming);
        match self.0(expr)? {
            Node::Call(function, inner, places) if *function == *round() => {
                let places = self
                    .number(places)
                    .filter(|own| (0.0..=12.0).contains(own))?;
                let step = 10_f64.powf(-places);
                let bound = if upper { bound + step } else { bound - step };
                self.bounded(inner, upper, bound, blur + 2.0 * step)
                    .filter(is_float)
            }
            Node::Binary(left, op @ (Operator::Multiply | Operator::Divide), right) => {
                let (inner, factor) = match (op, self.number(right)) {
                    (Operator::Multiply, Some(factor)) => (left, factor),
                    (Operator::Multiply, None) => (right, self.number(left)?),
                    (_, divisor) => (left, divisor?.recip()),
                };
                // A factor in this range cannot make distinct distances overflow or underflow.
                if !(1e-9..=1e9).contains(&factor.abs()) {
                    return None;
                }
                let inner = self.bounded(
                    inner,
                    upper == (factor > 0.0),
                    bound / factor,
                    blur / factor.abs(),
                );
                inner.filter(is_float)
            }
            Node::Call(function, a, b) => {
                let metric = metric_of(function)?;
                let threshold = match (metric == Metric::InnerProduct, upper) {
                    (false, true) => bound,
                    (true, false) => -bound,
                    _ => return None,
                };
                let operands = [self.operand(a, metric)?, self.operand(b, metric)?];
                Some(DistancePredicate {
                    metric,
                    operands,
                    threshold,
                    blur,
                })
            }
            Node::Cast(inner, DataType::Float64) => self.bounded(inner, upper, bound, blur),
            Node::Cast(inner, DataType::Int64) => {
                let inner = self.bounded(inner, upper, bound, blur);
                inner.filter(|inner| matches!(inner.metric, Metric::Edit | Metric::Hamming))
            }
            Node::Negative(inner) => self.bounded(inner, !upper, -bound, blur),
            // `1 - distance` is a similarity. These distances are small, so the subtraction loses
            // almost no precision.
            Node::Binary(one, Operator::Minus, inner) if self.number(one) == Some(1.0) => {
                let inner = self.bounded(inner, !upper, 1.0 - bound, blur);
                inner.filter(|inner| matches!(inner.metric, Metric::Cosine | Metric::Jaccard))
            }
            _ => None,
        }
    }

    fn number(&self, expr: &E) -> Option<f64> {
        match self.0(expr)? {
            Node::Leaf(Operand::Literal(ScalarValue::Float64(number))) => {
                number.filter(|n| n.is_finite())
            }
            Node::Leaf(Operand::Literal(ScalarValue::Int32(number))) => number.map(f64::from),
            Node::Leaf(Operand::Literal(ScalarValue::Int64(number))) => number.map(|n| n as f64),
            _ => None,
        }
    }

    fn operand(&self, expr: &E, metric: Metric) -> Option<Operand> {
        match self.0(expr)? {
            Node::Leaf(operand) => supports(metric, &operand.data_type()).then_some(operand),
            Node::Cast(inner, to) => {
                let keeps_values = match to {
                    DataType::List(item) | DataType::LargeList(item) => {
                        *item.data_type() == DataType::Float64
                    }
                    _ => metric == Metric::Edit && to.is_string(),
                };
                if keeps_values {
                    self.operand(inner, metric)
                } else {
                    None
                }
            }
            _ => None,
        }
    }
}

/// If `distance` is between a left column and a right column, returns their indexes in the two
/// inputs. `columns` says which input each column comes from.
pub(super) fn measured_columns(
    distance: &DistancePredicate,
    columns: &[ColumnIndex],
) -> Option<[usize; 2]> {
    let [Operand::Column(a, _), Operand::Column(b, _)] = distance.operands else {
        return None;
    };
    one_of_each_side([a, b], columns)
}

fn one_of_each_side(ends: [usize; 2], columns: &[ColumnIndex]) -> Option<[usize; 2]> {
    let mut ends = ends.map(|at| &columns[at]);
    ends.sort_by_key(|end| position(end.side));
    (ends.map(|end| end.side) == [JoinSide::Left, JoinSide::Right])
        .then(|| ends.map(|end| end.index))
}
