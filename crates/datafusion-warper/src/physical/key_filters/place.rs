use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{NullEquality, Result};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::{PhysicalExprRef, conjunction, split_conjunction};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use foldhash::HashMap;
use warper_core::Source;
use warper_exec::{Comparison, hashes_as_it_compares};

use super::exchange::{Exchange, Sent};
use super::offer::{Arrival, Offer, awaiting, filtered, is_read_whole, sending, tests};
use super::parquet::ParquetScan;
use super::route::{JoinParts, Origin, origins};
use crate::cost::{Size, Step};
use crate::operator::{Plan, Role, declared_rows, passes_rows};
use crate::physical::positions::rewrite_by_position;
use crate::physical::{KeyTests, Statement};
use crate::plan::{AnnotatedNode, Filtering, Retry, RowEstimate};

/// The most keys that a partition of a build side collects: 32 MiB of them.
const MOST_KEYS: usize = 4 << 20;
/// Under a finite pool, a partition collects at most one key for this many bytes of the pool.
const POOL_BYTES_PER_KEY: usize = 512;

/// Adds key filters to `plan`, or gives `None` if nothing changes. Each join's annotation records
/// the filters that the join sends.
pub(in crate::physical) fn add_key_filters(
    plan: &Plan,
    statement: &Statement,
    annotations: &mut [Option<AnnotatedNode>],
    config: &ConfigOptions,
) -> Result<Option<Plan>> {
    let may_gain = |input: &RowEstimate| {
        let rows = input.estimate.map_or(0.0, |estimate| estimate.rows);
        statement
            .costs
            .may_gain_by_key_filter(rows.max(input.scans.rows))
    };
    let mut inputs = annotations.iter().flatten().flat_map(|node| &node.inputs);
    if statement.choices.key_tests == KeyTests::Never {
        return Ok(None);
    }
    let (mut top_k, mut has_subqueries) = (HashMap::default(), false);
    plan.apply(|node| {
        has_subqueries |= node.is::<ScalarSubqueryExec>();
        if node.is::<SortExec>()
            && let Some(wanted) = node.fetch()
        {
            let filters = node.dynamic_expressions_produced();
            top_k.extend(
                filters
                    .iter()
                    .filter_map(|own| Some((own.expression_id()?, wanted))),
            );
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    if !inputs.any(may_gain) && !has_subqueries && top_k.is_empty() {
        return Ok(None);
    }
    let mut positions = HashMap::default();
    rewrite_by_position(Arc::clone(plan), |node, position| {
        positions.extend(position.map(|at| (Arc::as_ptr(&node).addr(), at)));
        Ok(node)
    })?;
    let mut placer = Placer {
        statement,
        config,
        positions,
        top_k,
        annotations,
    };
    let filtered = placer.node(plan, Vec::new(), None)?;
    Ok((!Arc::ptr_eq(&filtered, plan)).then_some(filtered))
}

struct Placer<'a> {
    statement: &'a Statement,
    config: &'a ConfigOptions,
    /// The position of each join and grouping, by the address of its node.
    positions: HashMap<usize, usize>,
    /// The limit of each top-k, by the id of its dynamic filter.
    top_k: HashMap<u64, usize>,
    annotations: &'a mut [Option<AnnotatedNode>],
}

impl Placer<'_> {
    /// Places the key filters at or below `node`. `arrivals` are the offers from the joins above.
    /// `rows` estimates the node's output, and comes from the annotation of the nearest join or
    /// grouping above.
    #[recursive::recursive]
    fn node(
        &mut self,
        node: &Plan,
        arrivals: Vec<Arrival>,
        rows: Option<&RowEstimate>,
    ) -> Result<Plan> {
        if let Some(scan) = scan_below(node) {
            return self.table(node, scan, arrivals, rows);
        }
        let position = self.positions.get(&Arc::as_ptr(node).addr()).copied();
        let annotation = position.and_then(|at| self.annotations[at].clone());
        let may_pass = annotation.as_ref().is_none_or(|node| !node.kept);
        let can_retry = self.statement.retry == Retry::Always;
        let (mut below, mut here) = (vec![Vec::new(); node.children().len()], Vec::new());
        for arrival in arrivals {
            let origins = origins(node, arrival.column, can_retry);
            if origins.is_empty() || !may_pass {
                here.push(arrival);
                continue;
            }
            for origin in &origins {
                let mut steps = arrival.steps.clone();
                steps.extend(step(node, origin.input));
                below[origin.input].push(Arrival {
                    offer: Rc::clone(&arrival.offer),
                    column: origin.column,
                    formulas: arrival
                        .formulas
                        .iter()
                        .chain(&origin.formula)
                        .cloned()
                        .collect(),
                    steps,
                });
            }
        }

        let mut offers = Vec::new();
        if let Some((join, annotation)) = JoinParts::of(node).zip(annotation.as_ref())
            && self.may_send(&join, annotation)
        {
            let nulls_match = (node.downcast_ref::<HashJoinExec>())
                .is_some_and(|own| own.null_equality == NullEquality::NullEqualsNull);
            if !nulls_match && !annotation.output.blind {
                offers = self.offers(&join, annotation, &below);
            }
            offers.extend(self.bounds(&join, annotation));
            below[1].extend_from_slice(&offers);
        }
        // The probe side goes first, as it tends to hold the scan that makes an offer worth sending.
        let mut inputs: Vec<_> = node.children().into_iter().cloned().collect();
        for (at, arrivals) in below.into_iter().enumerate().rev() {
            let rows = match &annotation {
                Some(annotation) => Some(&annotation.inputs[at]),
                None if inputs.len() == 1 && !node.is::<AggregateExec>() => rows,
                None => None,
            };
            inputs[at] = self.node(&inputs[at], arrivals, rows)?;
        }
        offers.retain(|each| each.offer.taken.get());
        if let Some(annotation) = position.and_then(|at| self.annotations[at].as_mut())
            && !offers.is_empty()
        {
            inputs[0] = sending(&inputs[0], &offers)?;
            (annotation.sent_keys).extend(offers.iter().map(|each| each.offer.exchange.id()));
            let share = 100.0 * offers.iter().map(|a| a.offer.share).product::<f64>();
            let reason = || match offers.iter().all(|each| each.offer.exchange.is_bound()) {
                true => "filter=[its bounds go to the scans, which skip row groups by them]".into(),
                false => {
                    format!("filter=[its keys go to the scans, and about {share:.1}% of rows pass]")
                }
            };
            if self.statement.explain.is_some() {
                annotation.reasons.push(reason());
            }
        }
        let node = replace_children_if_necessary(Arc::clone(node), inputs)?;
        let taken = self.take(here, rows.and_then(size_of), Filtering::default());
        awaiting(filtered(node, &taken)?, &taken)
    }

    fn may_send(&self, join: &JoinParts, annotation: &AnnotatedNode) -> bool {
        let is_known =
            |rows: &RowEstimate| rows.estimate.is_some_and(|e| e.source == Source::Observed);
        join.join_type.on_lr_is_preserved().1
            && !(join.is_null_aware || annotation.kept)
            && !join.build.boundedness().is_unbounded()
            && (self.statement.choices.key_tests == KeyTests::Always
                || is_known(&annotation.output))
    }

    /// An offer of a bound for each inequality of `join`. It is not known how many rows a bound
    /// skips, but it costs next to nothing.
    fn bounds(&self, join: &JoinParts, annotation: &AnnotatedNode) -> Vec<Arrival> {
        use Operator::{Gt, GtEq, Lt, LtEq};
        let is_large = self
            .statement
            .costs
            .may_gain_by_key_filter(annotation.inputs[1].scans.rows);
        if !is_large {
            return Vec::new();
        }
        let Some(filter) = join.filter else {
            return Vec::new();
        };
        let bounds = split_conjunction(filter.expression())
            .into_iter()
            .filter_map(|part| {
                let Comparison {
                    operands: [key, probed],
                    op,
                    data_type,
                } = Comparison::of(part, filter)?;
                let is_ordered =
                    data_type.is_primitive() && !matches!(data_type, DataType::Interval(_));
                let sent = Sent::Bound(
                    op.swap()
                        .filter(|op| is_ordered && matches!(op, Lt | LtEq | Gt | GtEq))?,
                );
                offer(join, [&key, &probed], sent, 0.0, 1.0)
            });
        bounds.collect()
    }

    /// An offer for each key of `join` that can filter its probe side. `below` has, for each side,
    /// the offers from the joins above.
    fn offers(
        &self,
        join: &JoinParts,
        annotation: &AnnotatedNode,
        below: &[Vec<Arrival>],
    ) -> Vec<Arrival> {
        let Some((build, matched)) =
            size_of(&annotation.inputs[0]).zip(annotation.inputs[1].keys.matched)
        else {
            return Vec::new();
        };
        let most_keys = self
            .statement
            .memory
            .limit
            .map_or(MOST_KEYS, |bytes| MOST_KEYS.min(bytes / POOL_BYTES_PER_KEY));
        let shares = |arrivals: &mut dyn Iterator<Item = &Arrival>| {
            arrivals.map(|each| each.offer.share).product::<f64>()
        };
        let build_rows = build.likely().rows * shares(&mut below[0].iter());
        // Leave out the offers that reach both sides, which would otherwise count twice.
        let is_new = |each: &&Arrival| !below[1].iter().any(|a| Rc::ptr_eq(&a.offer, &each.offer));
        let share = matched * shares(&mut below[0].iter().filter(is_new));

        // It is not known which of several keys drops the rows, so give each the same selectivity.
        let share = share.powf((join.on.len() as f64).recip());
        let fits = build_rows <= most_keys as f64;
        if !fits {
            return Vec::new();
        }
        join.on
            .iter()
            .filter_map(|(key, probed)| {
                offer(
                    join,
                    [key, probed],
                    Sent::Keys(most_keys),
                    build_rows,
                    share,
                )
            })
            .collect()
    }

    /// Keeps the `arrivals` that are worth testing on rows of `size`, the most selective first, and
    /// marks them as taken. They run before the table's own filters, whose cost is `filtering`.
    fn take(
        &self,
        mut arrivals: Vec<Arrival>,
        size: Option<Size>,
        mut filtering: Filtering,
    ) -> Vec<Arrival> {
        let Some(mut size) = size else {
            return Vec::new();
        };
        arrivals.retain(|each| !each.offer.exchange.is_bound());
        arrivals.sort_by(|a, b| a.offer.share.total_cmp(&b.offer.share));
        arrivals.retain(|Arrival { offer, steps, .. }| {
            let unsent = if offer.taken.get() {
                0.0
            } else {
                offer.build_rows
            };
            let costs = self.statement.costs;
            let pays = costs.key_filter_gain(unsent, size, offer.share, steps)
                + costs.going_first_gain(filtering, offer.share)
                > 0.0;
            if pays {
                offer.taken.set(true);
                size = size.times(offer.share);
                filtering.rows *= offer.share;
            }
            pays
        });
        arrivals
    }

    /// Places the key filters at a table. `node` is `scan` itself, or a filter above it. Any nodes
    /// between the two pass their rows unchanged.
    fn table(
        &self,
        node: &Plan,
        scan: &Plan,
        mut arrivals: Vec<Arrival>,
        rows: Option<&RowEstimate>,
    ) -> Result<Plan> {
        let (filter, size) = (node.downcast_ref::<FilterExec>(), rows.and_then(size_of));
        let kept = filter.and_then(|filter| filter.projection().as_ref());
        for arrival in &mut arrivals {
            arrival.column = kept.map_or(arrival.column, |kept| kept[arrival.column]);
        }
        let stored = declared_rows(scan.as_ref()).map(|rows| rows as f64);
        let passing =
            (size.zip(stored)).map_or(1.0, |(size, stored)| size.likely().rows / stored.max(1.0));
        let mut bounds = Vec::from_iter(arrivals.extract_if(.., |a| a.offer.exchange.is_bound()));
        let pruned = ParquetScan::of(scan, self.config).and_then(|own| own.pruning_by(&mut bounds));
        if pruned.is_none() {
            bounds.clear();
        }
        bounds.iter().for_each(|each| each.offer.taken.set(true));
        let scan = pruned.as_ref().unwrap_or(scan);
        let parquet = ParquetScan::of(scan, self.config);
        let columns = scan.schema().fields().len();
        for arrival in &mut arrivals {
            if parquet.is_some() {
                arrival.steps.push(Step::Decode(columns));
            }
        }
        let filtering = filter.and(rows).map(|rows| rows.scans.filtering);
        let mut taken = self.take(arrivals, size, filtering.unwrap_or_default());
        let awaited = [&taken[..], &bounds].concat();

        // A filter inside the reader hides the scan's full row count. Where Warper can learn only
        // from counts, the table's own filter moves there only if a key filter hides that count
        // anyway.
        let may_hide_counts = self.statement.choices.key_tests == KeyTests::Always;
        let own = match filter {
            Some(filter) if size.is_some() && (may_hide_counts || !taken.is_empty()) => {
                Some((filter.predicate(), passing))
            }
            _ => None,
        };
        let costs = self.statement.costs;
        let staged = parquet.map(|scan| {
            scan.testing_rows(&mut taken, own, &self.top_k, costs, stored.unwrap_or(0.0))
        });
        let staged = staged.transpose()?.flatten();
        let scan = awaiting(staged.unwrap_or_else(|| Arc::clone(scan)), &awaited)?;
        let node = with_scan(node, scan)?;
        match node.downcast_ref::<FilterExec>() {
            Some(filter) if !taken.is_empty() => {
                let mut tests = tests(filter.input(), &taken)?;
                tests.push(Arc::clone(filter.predicate()));
                let filter = FilterExecBuilder::from(filter).with_predicate(conjunction(tests));
                Ok(Arc::new(filter.build()?))
            }
            _ => filtered(node, &taken),
        }
    }
}

/// Makes an offer of the build side's `key`. `probed` is the expression on the probe side that the
/// join compares with that key.
fn offer(
    join: &JoinParts,
    [key, probed]: [&PhysicalExprRef; 2],
    sent: Sent,
    build_rows: f64,
    share: f64,
) -> Option<Arrival> {
    let key_type = key.data_type(&join.build.schema()).ok()?;
    if !hashes_as_it_compares(&key_type) || is_volatile(key) {
        return None;
    }
    let origin = Origin::of(probed, &join.probe.schema())?;
    let ends_first =
        is_read_whole(join.build) || join.build.output_partitioning().partition_count() == 1;
    let offer = Offer {
        exchange: Exchange::new(Arc::clone(key), key_type, sent, ends_first),
        build_rows,
        share,
        taken: Cell::new(false),
    };
    Some(Arrival {
        offer: Rc::new(offer),
        column: origin.column,
        formulas: Vec::from_iter(origin.formula),
        steps: vec![Step::Probe],
    })
}

fn size_of(rows: &RowEstimate) -> Option<Size> {
    Some(Size::new(rows.estimate?, rows.width))
}

/// The work that `node` does for a row of the given input, if that work is worth saving.
fn step(node: &Plan, input: usize) -> Option<Step> {
    match Role::of(node.as_ref()) {
        Role::HashJoins => Some([Step::Insert, Step::Probe][input]),
        Role::Groups | Role::Sorts => Some(Step::Insert),
        Role::Shuffles => Some(Step::Shuffle),
        _ => None,
    }
}

/// The scan, if `node` is a scan or the filter just above one.
fn scan_below(node: &Plan) -> Option<&Plan> {
    let mut below = node;
    if let Some(filter) = node.downcast_ref::<FilterExec>()
        && node.fetch().is_none()
    {
        below = filter.input();
        while let ([input], true) = (&below.children()[..], passes_rows(below.as_ref())) {
            below = input;
        }
    }
    below.children().is_empty().then_some(below)
}

fn with_scan(node: &Plan, scan: Plan) -> Result<Plan> {
    match node.children()[..] {
        [input] => replace_children_if_necessary(Arc::clone(node), vec![with_scan(input, scan)?]),
        _ => Ok(scan),
    }
}
