//! Tests of the feedback model, on the small generated shop in `shop`.

mod shop;

use std::sync::Arc;

use warper_core::{
    ColumnRef, Estimator, Evaluator, Filter, Opaque, Query, RelationSet, Residual, Value, q_error,
};

use self::shop::{CUSTOMERS, ORDERS, Shop, VISITS};
use super::history::{MAX_BYTES, MAX_OBSERVATIONS};
use super::{Count, FeedbackLearner};

const ALL: [&str; 3] = [CUSTOMERS, ORDERS, VISITS];

fn taught(seed: u64, queries: usize) -> (Shop, FeedbackLearner) {
    let (mut shop, mut learner) = (Shop::new(seed), FeedbackLearner::default());
    shop.declare(&mut learner);
    shop.serve(&mut learner, &ALL, queries);
    assert!(learner.step());
    (shop, learner)
}

fn stored(learner: &FeedbackLearner) -> Vec<u8> {
    postcard::to_stdvec(learner).unwrap()
}

fn below(table: &str, column: usize, high: i128) -> Query {
    let filter = Filter::between(column, Value::Int(0), Value::Int(high));
    Query::single(table.into(), vec![filter])
}

fn opaque<C>(key: u64, columns: Vec<C>, evaluator: Evaluator) -> Opaque<C> {
    Opaque {
        key,
        columns,
        evaluator,
    }
}

fn column(relation: usize, column: usize) -> ColumnRef {
    ColumnRef { relation, column }
}

fn error(learner: &FeedbackLearner, query: &Query, rows: f64) -> f64 {
    q_error(learner.model().estimate(query).unwrap().rows, rows, 1.0)
}

#[test]
fn estimates_new_literals() {
    let (mut shop, learner) = taught(0, 200);
    assert!(shop.accuracy(&learner, &[ORDERS]).median < 1.05);
    assert!(shop.accuracy(&learner, &[CUSTOMERS, ORDERS]).median < 1.15);
    assert!(shop.accuracy(&learner, &ALL).median < 1.4);
}

#[test]
fn estimates_joins_that_never_ran() {
    let (mut shop, learner) = taught(0, 200);
    assert!(shop.accuracy(&learner, &[ORDERS, VISITS]).median < 1.5);
    assert!(shop.accuracy(&learner, &[ORDERS, ORDERS]).median < 2.0);
}

#[test]
fn needs_no_declared_sizes() {
    let (mut shop, mut learner) = (Shop::new(0), FeedbackLearner::default());
    shop.serve(&mut learner, &ALL, 200);
    learner.step();
    assert!(shop.accuracy(&learner, &ALL).median < 1.5);
}

#[test]
fn ranges_hold_most_new_counts() {
    for seed in 0..3 {
        let (mut shop, learner) = taught(seed, 300);
        let coverage = |size| shop.accuracy(&learner, &ALL[..size]).coverage;
        let coverage = (1..=3).map(coverage).sum::<f64>() / 3.0;
        assert!((0.85..=0.97).contains(&coverage), "{coverage}");
    }
}

#[test]
fn other_plans_for_the_same_queries_teach_much_the_same() {
    const TESTS: usize = 400;
    let estimates = |seed, joined_first| {
        let (mut shop, mut learner) = (Shop::new(seed), FeedbackLearner::default());
        shop.declare(&mut learner);
        let pair = RelationSet::of(0) | RelationSet::of(joined_first);
        for _ in 0..100 {
            let query = shop.query(&ALL);
            for relations in query.all().map(RelationSet::of).chain([pair, query.all()]) {
                let subplan = query.restrict(relations);
                let count = Count::Exact(shop.count(&subplan));
                learner.observe(subplan, count);
            }
        }
        assert!(learner.step());
        let rows = |_| learner.model().estimate(&shop.query(&ALL)).unwrap().rows;
        Vec::from_iter((0..TESTS).map(rows))
    };
    let pairs = (0..6).flat_map(|seed| estimates(seed, 1).into_iter().zip(estimates(seed, 2)));
    let gaps = Vec::from_iter(pairs.map(|(one, other)| q_error(one, other, 1.0).ln()));
    let gap = (gaps.iter().sum::<f64>() / gaps.len() as f64).exp();
    assert!(gap < 1.1, "{gap}");
}

#[test]
fn subplans_agree_with_whole_queries() {
    let (mut shop, learner) = taught(0, 50);
    let (model, query) = (learner.model(), shop.query(&ALL));
    let mut subplans = model.subplans(&query);
    for bits in 1..8 {
        let relations: RelationSet = (0..3).filter(|r| bits >> r & 1 == 1).collect();
        let (part, whole) = (
            subplans(relations),
            model.estimate(&query.restrict(relations)),
        );
        assert!(q_error(part.unwrap().high, whole.unwrap().high, 1.0) < 1.001);
    }
}

#[test]
fn answers_nothing_that_it_does_not_know() {
    let (mut shop, learner) = taught(0, 50);
    let model = learner.model();
    assert_eq!(model.estimate(&shop.query(&[ORDERS, "returns"])), None);
    assert_eq!(model.estimate(&below(ORDERS, 7, 10)), None);
    let mut query = shop.query(&[ORDERS, VISITS]);
    query.equate(column(0, 1), column(1, 1));
    assert_eq!(model.estimate(&query), None);
    assert!(model.subplans(&query)(RelationSet::of(0)).is_some());

    let mut learner = FeedbackLearner::default();
    shop.serve(&mut learner, &ALL, 2);
    assert!(!learner.step());
    assert_eq!(learner.model().estimate(&shop.query(&ALL)), None);
}

#[test]
fn recovers_from_a_change_in_under_half_the_queries_of_plain_refitting() {
    let error_after = |queries, is_told| {
        let (mut shop, mut learner) = taught(0, 200);
        shop.fill(ORDERS, 6000, 0.5);
        if is_told {
            learner.data_changed(&ORDERS.into(), 1.0);
        }
        shop.serve(&mut learner, &ALL, queries);
        learner.step();
        shop.accuracy(&learner, &ALL).median
    };
    let told = error_after(20, true);
    assert!(told < 1.5 && told < error_after(80, false), "{told}");
}

#[test]
fn recovers_from_a_new_workload() {
    let (mut shop, mut learner) = (Shop::new(0), FeedbackLearner::default());
    shop.declare(&mut learner);
    shop.literals = 500..1000;
    shop.serve(&mut learner, &ALL, 200);
    learner.step();
    shop.literals = 0..400;
    assert!(shop.accuracy(&learner, &ALL).median > 5.0);
    shop.serve(&mut learner, &ALL, 40);
    assert!(learner.step());
    assert!(shop.accuracy(&learner, &ALL).median < 1.7);
}

#[test]
fn follows_a_declared_size_without_new_counts() {
    let (mut shop, mut learner) = taught(0, 100);
    shop.fill(ORDERS, 24_000, 2.0);
    shop.declare(&mut learner);
    assert_eq!(learner.pending(), 1);
    assert!(learner.step());
    assert!(shop.accuracy(&learner, &[CUSTOMERS, ORDERS]).median < 1.3);
}

#[test]
fn keeps_its_model_when_the_refit_is_worse() {
    let (mut shop, mut learner) = taught(0, 100);
    let published = learner.model();
    for _ in 0..2000 {
        let query = shop.query(&[ORDERS]);
        // A repeat is never held out, so only these wrong counts are trained on.
        (0..2).for_each(|_| learner.observe(query.clone(), Count::Exact(5.0)));
    }
    shop.serve(&mut learner, &[ORDERS], 100);
    assert!(!learner.step());
    assert!(Arc::ptr_eq(&published, &learner.model()));
}

#[test]
fn a_lower_bound_only_raises_estimates() {
    let (mut shop, mut learner) = (Shop::new(0), FeedbackLearner::default());
    shop.declare(&mut learner);
    shop.serve(&mut learner, &[ORDERS], 100);
    for high in 0..300 {
        learner.observe(below(ORDERS, 1, high), Count::AtLeast(1.0));
    }
    for high in 0..3 {
        learner.observe(below(ORDERS, 0, high), Count::Exact(10.0));
    }
    for high in 4..40 {
        learner.observe(below(ORDERS, 0, high), Count::AtLeast(5000.0));
    }
    learner.step();
    assert!(shop.accuracy(&learner, &[ORDERS]).median < 1.1);
    assert!(
        learner
            .model()
            .estimate(&below(ORDERS, 0, 10))
            .unwrap()
            .rows
            > 4500.0
    );
}

#[test]
fn learns_opaque_conditions_by_their_keys_and_drops_their_evaluators() {
    let (mut shop, mut learner) = (Shop::new(0), FeedbackLearner::default());
    shop.declare(&mut learner);
    let pinned = Arc::new(());
    let evaluator = || Evaluator::new(Arc::clone(&pinned));
    let mut case = |filter: usize, residual: usize| {
        let mut query = shop.query(&[CUSTOMERS, ORDERS]);
        let rows = shop.count(&query) * [0.9, 0.1][filter] * [1.0, 0.3][residual];
        let condition = opaque(filter as u64, vec![2], evaluator());
        query.relations[1].filters.push(Filter::Opaque(condition));
        let condition = opaque(
            residual as u64,
            vec![column(0, 1), column(1, 1)],
            evaluator(),
        );
        query.residuals.push(Residual::Opaque(condition));
        (query, rows)
    };
    for (query, rows) in (0..400).map(|i| case(i % 2, i / 2 % 2)) {
        learner.observe(query, Count::Exact(rows));
    }
    assert_eq!(Arc::strong_count(&pinned), 1);
    learner.step();
    let cases = (0..100).map(|i| case(i % 2, i / 2 % 2));
    let close = cases.filter(|(query, rows)| error(&learner, query, *rows) < 1.5);
    assert!(close.count() > 70);
}

#[test]
fn learns_composite_keys() {
    let mut learner = FeedbackLearner::default();
    learner.declare_rows(&"lines".into(), 60_000.0);
    learner.declare_rows(&"offers".into(), 8000.0);
    let join = |high| {
        let mut query = below("lines", 2, high);
        query
            .relations
            .extend(Query::single("offers".into(), Vec::new()).relations);
        (0..2).for_each(|key| query.equate(column(0, key), column(1, key)));
        query
    };
    for high in (10..1000).step_by(10) {
        learner.observe(join(high), Count::Exact(high as f64 * 60.0));
    }
    learner.step();
    assert!(error(&learner, &join(555), 33_300.0) < 1.1);
}

#[test]
fn forgets_a_table_and_keeps_the_others() {
    let (mut shop, mut learner) = taught(0, 100);
    learner.retain(|table| table.as_str() != VISITS);
    assert_eq!(learner.model().estimate(&shop.query(&[VISITS])), None);
    assert!(
        !stored(&learner)
            .windows(VISITS.len())
            .any(|bytes| bytes == VISITS.as_bytes())
    );
    assert!(shop.accuracy(&learner, &[CUSTOMERS, ORDERS]).median < 1.2);
}

#[test]
fn a_stored_learner_fits_the_same_model() {
    let (mut shop, learner) = taught(0, 100);
    let mut loaded = FeedbackLearner::default();
    loaded.merge(postcard::from_bytes(&stored(&learner)).unwrap());
    assert!(loaded.pending() > 400 && loaded.step() && loaded.pending() == 0);
    assert_eq!(stored(&loaded), stored(&learner));
    let query = shop.query(&ALL);
    assert_eq!(
        loaded.model().estimate(&query).unwrap(),
        learner.model().estimate(&query).unwrap()
    );
}

#[test]
fn keeps_a_bounded_number_of_counts_and_bytes() {
    let kept = |learner: &FeedbackLearner| {
        postcard::from_bytes::<FeedbackLearner>(&stored(learner))
            .unwrap()
            .pending()
    };
    let mut learner = FeedbackLearner::default();
    for high in 0..2 * MAX_OBSERVATIONS as i128 {
        learner.observe(below(ORDERS, 1, high), Count::Exact(1.0));
    }
    assert_eq!(kept(&learner), MAX_OBSERVATIONS);
    for text in 0..1000 {
        let values = vec![Value::Text(format!("{text:020000}").into())];
        let query = Query::single(ORDERS.into(), vec![Filter::In { column: 2, values }]);
        learner.observe(query, Count::Exact(1.0));
    }
    assert!((MAX_BYTES / 2..MAX_BYTES).contains(&stored(&learner).len()));
}

#[test]
fn ignores_counts_that_make_no_sense_and_survives_extreme_literals() {
    let (_, mut learner) = taught(0, 50);
    learner.observe(below(ORDERS, 1, 5), Count::Exact(f64::NAN));
    learner.observe(below(ORDERS, 1, 5), Count::Exact(-1.0));
    learner.observe(Query::default(), Count::Exact(1.0));
    learner.declare_rows(&ORDERS.into(), f64::INFINITY);
    assert_eq!(learner.pending(), 0);

    let floats = [
        f64::NEG_INFINITY,
        f64::MIN,
        -0.0,
        0.0,
        1e-300,
        f64::INFINITY,
        f64::NAN,
    ];
    let between = |low, high| Filter::between(5, Value::Float(low), Value::Float(high));
    let filters = floats
        .iter()
        .flat_map(|&low| floats.map(|high| between(low, high)));
    let queries: Vec<_> = filters
        .map(|f| Query::single(ORDERS.into(), vec![f]))
        .collect();
    (queries.iter()).for_each(|query| learner.observe(query.clone(), Count::Exact(0.0)));
    assert!(learner.step());
    for query in &queries {
        assert!(learner.model().estimate(query).unwrap().rows <= 6001.0);
    }
}
