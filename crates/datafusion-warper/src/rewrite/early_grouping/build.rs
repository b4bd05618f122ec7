use std::cell::Cell;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{
    Column, JoinConstraint, JoinType, NullEquality, Result, internal_datafusion_err, internal_err,
};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, Filter, GroupingSet, Join, LogicalPlan, Projection,
};
use foldhash::HashMap;
use itertools::Itertools;
use warper_core::RelationSet;

use super::grouping::Grouping;
use super::search::{Shape, Way};
use crate::bind::numbered;
use crate::plan::{Product, SUMMED_COUNT};
use crate::rewrite::measure::Measure;

/// Builds the plan of `way`, with the schema of the grouping that it replaces. `leaves` has the new
/// plan of each leaf that was rewritten.
pub(super) fn build(
    grouping: &Grouping,
    leaves: Vec<Option<LogicalPlan>>,
    way: &Way,
) -> Result<LogicalPlan> {
    let Shape::Group(input) = &way.shape else {
        return internal_err!("a grouping's plan ends in no grouping");
    };
    let builder = Builder {
        grouping,
        leaves,
        names: Cell::new(0),
    };
    builder.finish(builder.part(input)?)
}

struct Builder<'b, 'a> {
    grouping: &'b Grouping<'b, 'a>,
    leaves: Vec<Option<LogicalPlan>>,
    /// How many columns have been named. Each name ends in another number, so that none clash.
    names: Cell<usize>,
}

/// The plan for some of the region's leaves. The keys of `values` name columns by slot. All other
/// expressions here read the columns of `plan`.
struct Part {
    plan: Arc<LogicalPlan>,
    /// Maps an expression over slots to the column that holds its value.
    values: HashMap<Expr, Expr>,
    /// For each class of equal join keys, an expression that gives its value.
    classes: HashMap<usize, Expr>,
    /// Counts whose product is the number of rows that each row stands for.
    weight: Vec<Expr>,
    /// For each measure that a lower grouping has computed: the column of its partial result, and
    /// the row counts that later joins have multiplied it by.
    measured: HashMap<usize, (Expr, Vec<Expr>)>,
    /// Whether a measure may have been multiplied by a capped count. `weight` is then capped too.
    may_be_capped: bool,
}

fn named(expr: &Expr, values: &HashMap<Expr, Expr>) -> Result<Expr> {
    let named = expr
        .clone()
        .transform_down(|part| match (values.get(&part), &part) {
            (Some(value), _) => Ok(Transformed::new(
                value.clone(),
                true,
                TreeNodeRecursion::Jump,
            )),
            (None, Expr::Column(slot)) => internal_err!("slot {slot} was grouped away"),
            (None, _) => Ok(Transformed::no(part)),
        });
    Ok(named?.data)
}

impl Part {
    fn class(&self, class: usize) -> Result<Expr> {
        let member = self.classes.get(&class).cloned();
        member.ok_or_else(|| internal_datafusion_err!("class {class} was grouped away"))
    }

    /// Whether the weight is a product or a sum of counts, and so can overflow. A single plain row
    /// count cannot.
    fn has_multiplied(&self) -> bool {
        let is_summed =
            |count: &Expr| count.get_type(self.plan.schema()).ok() == Some(SUMMED_COUNT);
        self.weight.len() > 1 || self.weight.iter().any(is_summed)
    }

    fn measure(&self, at: Option<usize>, measure: &Measure, product: Product) -> Result<Expr> {
        match at.and_then(|at| self.measured.get(&at)).cloned() {
            Some((part, weight)) => measure.of_parts(part, &weight, product),
            None => measure.of_rows(
                &self.weight,
                product,
                &|expr| named(expr, &self.values),
                self.plan.schema(),
            ),
        }
    }
}

impl Builder<'_, '_> {
    fn part(&self, way: &Way) -> Result<Part> {
        match &way.shape {
            Shape::Leaf => self.leaf(way.leaves),
            Shape::Join(inputs) => self.join(inputs.each_ref().map(AsRef::as_ref), JoinType::Inner),
            Shape::SemiJoin(inputs) => {
                self.join(inputs.each_ref().map(AsRef::as_ref), JoinType::LeftSemi)
            }
            Shape::Group(input) => self.group(self.part(input)?, way.leaves),
        }
    }

    /// Adds `expr` to `list` under a new name, and gives its column.
    fn add(&self, list: &mut Vec<Expr>, expr: Expr, hint: &str) -> Expr {
        let name = format!("{hint}#{}", self.names.replace(self.names.get() + 1));
        list.push(expr.alias(&name));
        Column::new_unqualified(name).into()
    }

    /// Like `add`, for a grouping key. A plain column keeps its name, and is added only once.
    fn add_key(&self, keys: &mut Vec<Expr>, key: Expr) -> Expr {
        if !matches!(key, Expr::Column(_)) {
            return self.add(keys, key, "key");
        }
        if !keys.contains(&key) {
            keys.push(key.clone());
        }
        key
    }

    fn leaf(&self, leaves: RelationSet) -> Result<Part> {
        let (region, at) = (self.grouping.region(), leaves.first().unwrap_or_default());
        let leaf = &region.leaves[at];
        let plan = self.leaves[at].as_ref().unwrap_or(leaf.plan).clone();
        let mut exprs = Vec::new();
        let columns = leaf.slots.clone().zip(plan.schema().columns());
        let values = columns.map(|(slot, column)| {
            (
                numbered(slot),
                self.add(&mut exprs, column.clone().into(), &column.name),
            )
        });
        let values = values.collect();
        let classes = region
            .classes
            .iter()
            .enumerate()
            .filter_map(|(class, members)| {
                let member = members.iter().find(|member| member.leaf == at)?;
                Some(named(&member.expr, &values).map(|member| (class, member)))
            });
        Ok(Part {
            classes: classes.collect::<Result<_>>()?,
            plan: Arc::new(LogicalPlan::Projection(Projection::try_new(
                exprs,
                Arc::new(plan),
            )?)),
            values,
            weight: Vec::new(),
            measured: HashMap::default(),
            may_be_capped: false,
        })
    }

    fn join(&self, inputs: [&Way; 2], mut join_type: JoinType) -> Result<Part> {
        let region = self.grouping.region();
        let ([lefts, rights], left, right) = (
            inputs.map(|way| way.leaves),
            self.part(inputs[0])?,
            self.part(inputs[1])?,
        );
        let mut values = left.values.clone();
        values.extend(right.values.clone());
        let tests = region.conditions.iter().filter(|condition| {
            let covers = |leaves: RelationSet| leaves.covers(condition.requires);
            covers(lefts | rights) && !covers(lefts) && !covers(rights)
        });
        let tests: Vec<_> = tests.map(|test| named(&test.expr, &values)).try_collect()?;
        let (mut filter, mut after, mut on) = (conjunction(tests), None, Vec::new());
        let lone = rights.exactly_one().ok();
        if let Some(attachment) = lone.and_then(|leaf| region.leaves[leaf].attachment.as_ref()) {
            for key in &attachment.on {
                let own = key
                    .class
                    .map_or_else(|| named(&key.left, &values), |class| left.class(class))?;
                on.push((own, named(&key.right, &values)?));
            }
            // A condition on padded columns must see their NULLs, so it becomes a filter after the
            // join.
            let own = attachment
                .filter
                .as_ref()
                .map(|own| named(own, &values))
                .transpose()?;
            (join_type, after) = (attachment.join_type, std::mem::replace(&mut filter, own));
        } else {
            for &class in right
                .classes
                .keys()
                .sorted()
                .filter(|class| left.classes.contains_key(class))
            {
                on.push((left.class(class)?, right.class(class)?));
            }
        }
        let (plans, equality) = (
            [&left, &right].map(|part| Arc::clone(&part.plan)),
            NullEquality::NullEqualsNothing,
        );
        let [left_plan, right_plan] = plans;
        let join = Join::try_new(
            left_plan,
            right_plan,
            on,
            filter,
            join_type,
            JoinConstraint::On,
            equality,
            false,
        )?;
        let mut plan = Arc::new(LogicalPlan::Join(join));
        if let Some(after) = after {
            plan = Arc::new(LogicalPlan::Filter(Filter::try_new(after, plan)?));
        }
        if matches!(join_type, JoinType::LeftSemi | JoinType::LeftAnti) {
            return self.narrowed(Part { plan, ..left }, lefts | rights);
        }
        let weights = [right.weight, left.weight];
        let measured = [left.measured, right.measured].into_iter().zip(&weights);
        let measured = measured.flat_map(|(measured, other)| {
            let measured = measured.into_iter();
            measured.map(|(at, (part, weight))| (at, (part, [weight, other.clone()].concat())))
        });
        let part = Part {
            plan,
            values,
            classes: right.classes.into_iter().chain(left.classes).collect(),
            measured: measured.collect(),
            weight: weights.concat(),
            may_be_capped: left.may_be_capped || right.may_be_capped,
        };
        self.narrowed(part, lefts | rights)
    }

    /// `part` without the columns that nothing above reads.
    fn narrowed(&self, mut part: Part, leaves: RelationSet) -> Result<Part> {
        let (grouping, live) = (self.grouping, self.grouping.live(leaves));
        part.classes.retain(|class, _| live.classes.contains(class));
        let unmeasured = grouping
            .measured_in(leaves)
            .filter(|at| !part.measured.contains_key(at));
        let values = unmeasured
            .flat_map(|at| grouping.measures[at].exprs())
            .chain(&live.values);
        let values: Vec<_> = values
            .map(|value| named(value, &part.values))
            .try_collect()?;
        let measured = part
            .measured
            .values()
            .flat_map(|(part, weight)| [part].into_iter().chain(weight));
        let read = values
            .iter()
            .chain(part.classes.values())
            .chain(measured)
            .chain(&part.weight);
        let read: Vec<_> = read.flat_map(Expr::column_refs).collect();
        let columns = part
            .plan
            .schema()
            .columns()
            .into_iter()
            .filter(|column| read.contains(&column));
        let projection =
            Projection::try_new(columns.map(Expr::from).collect(), Arc::clone(&part.plan))?;
        part.plan = Arc::new(LogicalPlan::Projection(projection));
        Ok(part)
    }

    fn group(&self, input: Part, leaves: RelationSet) -> Result<Part> {
        let (grouping, live) = (self.grouping, self.grouping.live(leaves));
        let (mut keys, mut measures) = (Vec::new(), Vec::new());
        let (mut values, mut classes, mut measured) =
            <(HashMap<_, _>, HashMap<_, _>, HashMap<_, _>)>::default();
        for value in live.values {
            let column = self.add_key(&mut keys, named(&value, &input.values)?);
            values.insert(value, column);
        }
        for class in live.classes {
            let mut members = grouping.region().classes[class].iter();
            let column = match members.find_map(|member| values.get(&member.expr)) {
                Some(column) => column.clone(),
                None => self.add_key(&mut keys, input.class(class)?),
            };
            classes.insert(class, column);
        }
        let mut may_be_capped = input.may_be_capped;
        for at in grouping.measured_in(leaves) {
            let measure = input.measure(Some(at), &grouping.measures[at], Product::Capped)?;
            measured.insert(at, (self.add(&mut measures, measure, "part"), Vec::new()));
            may_be_capped |= input.has_multiplied() && grouping.measures[at].counts_repeats();
        }
        let mut weight = Vec::new();
        if may_be_capped || grouping.needs_count(leaves) {
            let rows = input.measure(None, &Measure::rows(), Product::Capped)?;
            weight.push(self.add(&mut measures, rows, "rows"));
        }
        let plan = Arc::new(LogicalPlan::Aggregate(Aggregate::try_new(
            input.plan, keys, measures,
        )?));
        Ok(Part {
            plan,
            values,
            classes,
            weight,
            measured,
            may_be_capped,
        })
    }

    /// Builds the query's own grouping on top of `input`.
    fn finish(&self, mut input: Part) -> Result<LogicalPlan> {
        let (grouping, written) = (self.grouping, self.grouping.aggregate);
        // Grouping sets are told apart by their columns, so each key gets its own.
        let mut columns: Vec<_> = input
            .plan
            .schema()
            .columns()
            .into_iter()
            .map(Expr::from)
            .collect();
        let keys = grouping
            .keys
            .iter()
            .map(|key| Ok(self.add(&mut columns, named(key, &input.values)?, "key")));
        let mut keys: Vec<_> = keys.collect::<Result<_>>()?;
        input.plan = Arc::new(LogicalPlan::Projection(Projection::try_new(
            columns, input.plan,
        )?));
        if let [Expr::GroupingSet(sets)] = &written.group_expr[..] {
            let columns: HashMap<_, _> = sets.distinct_expr().into_iter().zip(keys).collect();
            let renamed = |set: &Vec<Expr>| set.iter().map(|key| columns[key].clone()).collect();
            keys = vec![Expr::GroupingSet(match sets {
                GroupingSet::Rollup(set) => GroupingSet::Rollup(renamed(set)),
                GroupingSet::Cube(set) => GroupingSet::Cube(renamed(set)),
                GroupingSet::GroupingSets(sets) => {
                    GroupingSet::GroupingSets(sets.iter().map(renamed).collect())
                }
            })];
        }
        let mut calls = Vec::new();
        let measures = grouping.measures.iter().enumerate();
        let measures = measures.map(|(at, measure)| {
            let total = input.measure(Some(at), measure, Product::Checked)?;
            Ok(self.add(&mut calls, total, "total"))
        });
        let measures: Vec<_> = measures.collect::<Result<_>>()?;
        if input.may_be_capped {
            // Nothing reads this count. Its purpose is to fail the query if a group with a capped
            // count reaches the last grouping.
            let rows = input.measure(None, &Measure::rows(), Product::Checked)?;
            self.add(&mut calls, rows, "rows");
        }
        let plan = LogicalPlan::Aggregate(Aggregate::try_new(input.plan, keys, calls)?);

        let (schema, key_count) = (plan.schema(), written.group_expr_len()?);
        let outputs = written
            .schema
            .iter()
            .enumerate()
            .map(|(at, (table, field))| {
                let value = match at.checked_sub(key_count) {
                    None => Expr::from(schema.qualified_field(at)),
                    Some(at) => {
                        grouping.outputs[at].finish(&measures, field.data_type(), schema)?
                    }
                };
                Ok(value.alias_qualified(table.cloned(), field.name()))
            });
        let outputs = outputs.collect::<Result<_>>()?;
        Projection::try_new_with_schema(outputs, Arc::new(plan), Arc::clone(&written.schema))
            .map(LogicalPlan::Projection)
    }
}
