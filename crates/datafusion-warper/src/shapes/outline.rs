//! Hashes and prints a plan without its literals.
//!
//! DataFusion names a computed column after its expression, including any literals. So a column is
//! hashed by its position, and its name is printed only if a table has a column of that name.

use std::hash::{BuildHasher, Hash, Hasher};
use std::mem::discriminant;

use datafusion::common::cse::HashNode;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan, placeholder};
use foldhash::HashSet;
use foldhash::quality::FixedState;
use itertools::Itertools;

use crate::compat::skipped_rows;

pub(super) const MAX_TEXT_BYTES: usize = 2000;

/// What identifies a statement.
pub(crate) struct Outline {
    /// Equal for statements that differ only in their literals.
    pub shape: u64,
    /// A hash of those literals.
    pub literals: u64,
}

impl Outline {
    /// `table` identifies the table of each scan.
    pub fn of(statement: &LogicalPlan, mut table: impl FnMut(&TableScan) -> u64) -> Result<Self> {
        let hashing = FixedState::default();
        let (mut shape, mut literals) = (hashing.build_hasher(), hashing.build_hasher());
        statement.apply_with_subqueries(|node| {
            discriminant(node).hash(&mut shape);
            match node {
                LogicalPlan::TableScan(scan) => {
                    (table(scan), &scan.projection).hash(&mut shape);
                    (scan.fetch, skipped_rows(scan)).hash(&mut literals);
                }
                LogicalPlan::Join(join) => (join.join_type, join.null_equality).hash(&mut shape),
                LogicalPlan::Sort(sort) => {
                    (sort.expr.iter()).for_each(|key| (key.asc, key.nulls_first).hash(&mut shape));
                    sort.fetch.hash(&mut literals);
                }
                _ => {}
            }
            let inputs = node.inputs();
            node.apply_expressions(|expr| {
                expr.apply(|part| {
                    hash_part(part, &inputs, &mut shape, &mut literals);
                    Ok(TreeNodeRecursion::Continue)
                })
            })
        })?;
        Ok(Self {
            shape: shape.finish(),
            literals: literals.finish(),
        })
    }

    /// The statement as a pipeline of steps, with `?` for each literal.
    pub fn text(statement: &LogicalPlan) -> String {
        let mut stored = HashSet::default();
        let visited = statement.apply_with_subqueries(|node| {
            if let LogicalPlan::TableScan(scan) = node {
                let schema = scan.source.schema();
                stored.extend(schema.fields().iter().map(|field| field.name().clone()));
            }
            Ok(TreeNodeRecursion::Continue)
        });
        debug_assert!(visited.is_ok());
        let mut text = Writer {
            stored,
            text: String::new(),
        };
        text.write(statement);
        let mut text = text.text;
        text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
        text.shrink_to_fit();
        text
    }
}

fn hash_part(
    part: &Expr,
    inputs: &[&LogicalPlan],
    shape: &mut impl Hasher,
    literals: &mut impl Hasher,
) {
    match part {
        // A literal adds nothing to the shape, so `IN` lists of any length have the same shape.
        Expr::Literal(value, _) => return value.hash(literals),
        Expr::Column(column) => {
            let position = |(side, input): (usize, &&LogicalPlan)| {
                Some((side, input.schema().maybe_index_of_column(column)?))
            };
            match inputs.iter().enumerate().find_map(position) {
                Some(position) => position.hash(shape),
                None => column.name.hash(shape),
            }
        }
        Expr::ScalarFunction(call) => call.name().hash(shape),
        Expr::AggregateFunction(call) => (call.func.name(), call.params.distinct).hash(shape),
        Expr::WindowFunction(call) => call.fun.name().hash(shape),
        Expr::Exists(test) => test.negated.hash(shape),
        Expr::InSubquery(test) => test.negated.hash(shape),
        Expr::SetComparison(test) => (test.op, test.quantifier).hash(shape),
        // DataFusion's own hash of these expressions would include literals.
        Expr::Alias(_) | Expr::ScalarSubquery(_) => {}
        other => other.hash_node(shape),
    }
    discriminant(part).hash(shape);
}

struct Writer {
    /// The names of the tables' columns.
    stored: HashSet<String>,
    text: String,
}

impl Writer {
    #[recursive::recursive]
    fn write(&mut self, node: &LogicalPlan) {
        if self.text.len() > MAX_TEXT_BYTES {
            return;
        }
        let inputs = node.inputs();
        if let Some(first) = inputs.first() {
            self.write(first);
        }
        let step = match node {
            LogicalPlan::TableScan(scan) => {
                self.text += &format!("FROM {}", scan.table_name);
                return;
            }
            LogicalPlan::SubqueryAlias(alias) => format!("AS {}", alias.alias),
            LogicalPlan::Projection(_) => "SELECT".into(),
            LogicalPlan::Filter(_) => "WHERE".into(),
            LogicalPlan::Sort(_) => "ORDER BY".into(),
            LogicalPlan::Join(join) => format!("{} JOIN", join.join_type).to_uppercase(),
            // A node's own display starts with its kind. The rest may hold literals, and is cut
            // off.
            other => {
                let line = other.display().to_string();
                let kind = line.split(|c: char| !c.is_ascii_alphabetic()).next();
                kind.unwrap_or_default().to_uppercase()
            }
        };
        if !inputs.is_empty() {
            self.text += " |> ";
        }
        self.text += &step;
        for other in inputs.iter().skip(1) {
            self.text += " (";
            self.write(other);
            self.text += ")";
        }
        let shown = match node {
            LogicalPlan::Values(_) => String::new(),
            LogicalPlan::Join(join) => {
                let keys = join
                    .on
                    .iter()
                    .map(|(left, right)| left.clone().eq(right.clone()));
                let conditions = keys.chain(join.filter.clone()).map(|own| self.shown(own));
                format!("ON {}", conditions.format(" AND "))
            }
            _ => (node.expressions().into_iter().map(|own| self.shown(own))).join(", "),
        };
        if !shown.is_empty() {
            self.text += &format!(" {shown}");
        }
    }

    fn shown(&self, expr: Expr) -> String {
        let hidden = expr.transform_up(|part| {
            Ok(Transformed::yes(match part {
                Expr::Literal(..) => placeholder("?"),
                Expr::Alias(alias) => *alias.expr,
                Expr::Column(column) if !self.stored.contains(&column.name) => {
                    Expr::Column(Column::new(column.relation, "computed"))
                }
                Expr::InList(mut list) => {
                    list.list.dedup();
                    Expr::InList(list)
                }
                // The window frame holds literals too, so it is left out.
                Expr::WindowFunction(call) => {
                    let arguments = call.params.args.iter().format(", ");
                    placeholder(format!("{}({arguments}) OVER (...)", call.fun.name()))
                }
                Expr::ScalarSubquery(_)
                | Expr::Exists(_)
                | Expr::InSubquery(_)
                | Expr::SetComparison(_) => placeholder("(subquery)"),
                other => other,
            }))
        });
        hidden.map_or_else(|_| "?".into(), |hidden| hidden.data.to_string())
    }
}
