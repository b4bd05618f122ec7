//! The whole loop, on a table whose counts are a formula and a model that learns one factor.

use std::ops::Bound;

use super::*;
use crate::*;

fn query(i: i128) -> Query {
    let low = |column: u8| i128::from(fingerprint(&(i, column)) % 1000);
    let range = |column, low| Filter::between(column, Value::Int(low), Value::Int(low + 2000));
    Query::single("t".into(), vec![range(0, low(0)), range(1, low(1))])
}

fn size(query: &Query) -> f64 {
    let low = |filter: &Filter| match filter {
        Filter::Range {
            low: Bound::Included(low),
            ..
        } => low.as_f64().unwrap(),
        _ => 0.0,
    };
    1000.0 + query.relations[0].filters.iter().map(low).sum::<f64>()
}

/// Estimates a query's size times `factor`. As an annotator it gives the true counts. As a model it
/// learns the examples' factor, multiplied by `flaw`.
#[derive(Clone)]
struct Scaled {
    factor: f64,
    flaw: f64,
}

fn scaled(factor: f64) -> Scaled {
    Scaled { factor, flaw: 1.0 }
}

impl Annotator for Scaled {
    fn count(&self, queries: &[Query]) -> Vec<Option<f64>> {
        queries
            .iter()
            .map(|q| Some(self.factor * size(q)))
            .collect()
    }
}

impl Estimator for Scaled {
    fn estimate(&self, query: &Query) -> Option<Estimate> {
        let rows = self.factor * size(query);
        (!query.lacks_evaluator()).then(|| Estimate::point(rows, Source::Model))
    }
}

impl Learner for Scaled {
    fn update(&mut self, lesson: &Lesson<'_>) -> Result<(), LearnError> {
        for held_out in lesson.validation {
            assert!(!lesson.examples.contains(held_out) && !lesson.history.contains(held_out));
        }
        if lesson.steps == 0 {
            return Ok(());
        }
        let factors = lesson.examples.iter().map(|e| e.rows / size(&e.query));
        self.factor = self.flaw * factors.sum::<f64>() / lesson.examples.len() as f64;
        Ok(())
    }
}

fn trained(model: Scaled, options: AdaptOptions) -> Adapter<Scaled> {
    let example = |i| Example {
        rows: size(&query(i)),
        query: query(i),
    };
    let examples: Vec<_> = (5000..5300).map(example).collect();
    Adapter::new(model, options).with_training(examples[50..].to_vec(), &examples[..50])
}

/// Sends batch number `step` of 20 queries, with their counts if `counted`, and adapts.
fn run(adapter: &mut Adapter<Scaled>, step: i128, truth: f64, counted: bool) -> StepReport {
    for query in (20 * step..20 * step + 20).map(query) {
        let rows = counted.then(|| truth * size(&query));
        adapter.observe(query, rows);
    }
    adapter.step(&scaled(truth)).unwrap()
}

fn no_canaries() -> AdaptOptions {
    AdaptOptions {
        canaries: 0,
        labels_per_arrival: 5.0,
        impute: false,
        ..AdaptOptions::default()
    }
}

#[test]
fn adapts_only_while_there_is_something_to_gain() {
    let mut adapter = trained(scaled(1.0), no_canaries());
    let quiet = run(&mut adapter, 0, 1.0, true);
    assert_eq!((quiet.mode.any(), quiet.labels), (false, 0));
    let drift = run(&mut adapter, 1, 8.0, true);
    assert_eq!(
        (drift.mode.to_string(), drift.published),
        ("c2".into(), true)
    );
    assert_eq!(drift.labels, 200, "what 40 arrivals paid for");
    assert_eq!(adapter.model().inner().factor, 8.0);
    let modes: Vec<_> = (2..10)
        .map(|step| run(&mut adapter, step, 8.0, true).mode.any())
        .collect();
    assert!(modes[0] && !modes[7]);
}

#[test]
fn no_labels_are_spent_on_an_error_that_does_not_fall() {
    let labels = |min_gain| {
        let stuck = Scaled {
            factor: 1.0,
            flaw: 0.125,
        };
        let mut adapter = trained(
            stuck,
            AdaptOptions {
                min_gain,
                ..no_canaries()
            },
        );
        let steps = (0..4).map(|step| run(&mut adapter, step, 8.0, true));
        steps.map(|report| report.labels > 0).collect::<Vec<_>>()
    };
    assert_eq!(labels(0.0), [true; 4]);
    assert_eq!(labels(0.06), [true, false, false, true]);
}

#[test]
fn a_change_that_leaves_the_model_accurate_is_not_worth_labels() {
    let labels = |truth| {
        let mut adapter = trained(scaled(1.0), no_canaries());
        (0..4).for_each(|step| drop(run(&mut adapter, step, 1.0, true)));
        adapter.data_changed(&"t".into(), 1.0);
        run(&mut adapter, 4, truth, true).labels
    };
    // With an accurate model, only the held-out queries are counted. They show that nothing is to
    // be gained.
    assert!(labels(1.02) * 3 < labels(2.0));
}

#[test]
fn enough_queries_need_no_generator() {
    let mut adapter = trained(
        scaled(1.0),
        AdaptOptions {
            gamma: 10,
            ..no_canaries()
        },
    );
    let report = run(&mut adapter, 0, 8.0, true);
    assert_eq!((report.mode.to_string(), report.labels), ("c4".into(), 0));
}

#[test]
fn uncounted_arrivals_are_counted() {
    let mut adapter = trained(scaled(1.0), no_canaries());
    run(&mut adapter, 0, 8.0, false);
    assert_eq!(run(&mut adapter, 1, 8.0, false).mode.to_string(), "c2+c3");
    assert_eq!(adapter.model().inner().factor, 8.0);
}

#[test]
fn reported_changes_add_up_and_stale_labels_are_never_learned() {
    let mut adapter = trained(scaled(1.0), no_canaries());
    adapter.data_changed(&"t".into(), 0.03);
    assert!(!run(&mut adapter, 0, 1.0, true).mode.data);
    adapter.data_changed(&"t".into(), 0.03);
    assert!(run(&mut adapter, 1, 2.0, true).mode.data);
    assert_eq!(adapter.model().inner().factor, 2.0);
}

#[test]
fn canaries_notice_an_unreported_change() {
    let mut adapter = trained(scaled(1.0), AdaptOptions::default());
    assert!(!run(&mut adapter, 0, 1.0, true).mode.data);
    assert!(run(&mut adapter, 1, 2.0, false).mode.data);
}

#[test]
fn a_worse_model_is_not_published_but_the_range_widens() {
    for flaw in [100.0, f64::NAN] {
        let mut adapter = trained(Scaled { factor: 1.0, flaw }, no_canaries());
        assert!(!run(&mut adapter, 0, 8.0, true).published);
        let estimate = adapter.model().estimate(&query(0)).unwrap();
        assert_eq!(estimate.rows, size(&query(0)));
        assert!((estimate.high / estimate.rows - 8.0).abs() < 1e-9);
    }
}

#[test]
fn a_repeat_in_every_step_does_not_keep_new_arrivals_from_checking_the_ranges() {
    let model = scaled(1.0);
    let missed_by_a_twentieth = |i| Example {
        rows: 1.05 * size(&query(i)),
        query: query(i),
    };
    let held_out: Vec<_> = (5000..5050).map(missed_by_a_twentieth).collect();
    let mut adapter = Adapter::new(model, no_canaries()).with_training(Vec::new(), &held_out);
    // The arrivals are missed by more than the held-out queries, but by too little to be a drift.
    let (truth, repeat) = (1.1, query(-1));
    for step in 0..4 {
        adapter.observe(repeat.clone(), Some(truth * size(&repeat)));
        assert!(!run(&mut adapter, step, truth, true).mode.any());
    }
    let estimate = adapter.model().estimate(&query(-2)).unwrap();
    assert!((estimate.high / estimate.rows - truth).abs() < 1e-9);
}

#[test]
fn new_bands_of_errors_are_scaled_anew_to_hold_the_same_arrivals() {
    let missed_by_a_fifth = |i| Example {
        rows: 1.2 * size(&query(i)),
        query: query(i),
    };
    let held_out: Vec<_> = (5000..5050).map(missed_by_a_fifth).collect();
    let mut adapter = Adapter::new(scaled(1.0), no_canaries()).with_training(Vec::new(), &held_out);
    let truth = 1.1;
    (0..4).for_each(|step| assert!(!run(&mut adapter, step, truth, true).mode.any()));
    // This takes the bands from the held-out arrivals, and so halves them.
    adapter.rebase(scaled(1.0), scaled(1.0));
    let estimate = adapter.model().estimate(&query(-2)).unwrap();
    assert!((estimate.high / estimate.rows - truth).abs() < 1e-9);
}

#[test]
fn what_was_learned_survives_a_new_base_only_if_it_still_helps() {
    let mut adapter = Adapter::new(scaled(1.0), AdaptOptions::light());
    assert!(run(&mut adapter, 0, 8.0, true).published);
    assert!(adapter.rebase(scaled(1.0), scaled(8.0)));
    assert!(!adapter.rebase(scaled(7.0), scaled(56.0)));
    assert_eq!(adapter.model().inner().factor, 7.0);
}

#[test]
fn a_workload_that_returns_finds_its_old_model() {
    let mut adapter = trained(scaled(1.0), no_canaries());
    run(&mut adapter, 0, 8.0, true);
    run(&mut adapter, 1, 8.0, true);
    // From here on training changes nothing, so only a past model can bring the factor back.
    adapter.options.steps = 0;
    run(&mut adapter, 2, 1.0, true);
    assert_eq!(adapter.model().inner().factor, 1.0);
}

#[test]
fn no_time_means_no_labels() {
    let options = AdaptOptions {
        max_seconds: Some(0.0),
        ..AdaptOptions::default()
    };
    assert_eq!(
        run(&mut trained(scaled(1.0), options), 0, 8.0, true).labels,
        0
    );
}

#[test]
fn the_pool_is_bounded_repeatable_and_storable_under_every_method() {
    for options in [
        no_canaries(),
        AdaptOptions::augment(),
        AdaptOptions::hard_examples(),
    ] {
        let pool = || {
            let options = AdaptOptions {
                pool_size: 200,
                ..options.clone()
            };
            let mut adapter = Adapter::new(scaled(1.0), options);
            (0..5).for_each(|step| drop(run(&mut adapter, step, 8.0, true)));
            adapter.pool().clone()
        };
        let first = pool();
        assert!(first.records().len() <= 200);
        assert!(first.records().any(|r| r.origin == Origin::Generated));
        assert_eq!(first, pool());
        let bytes = postcard::to_stdvec(&first).unwrap();
        assert_eq!(first, postcard::from_bytes(&bytes).unwrap());
    }
}

fn opaque<C>(key: i128, columns: Vec<C>, bytes: usize) -> Opaque<C> {
    let (key, evaluator) = (key as u64, Evaluator::new(()).holding(bytes));
    Opaque {
        key,
        columns,
        evaluator,
    }
}

#[test]
fn stored_queries_that_lost_their_evaluators_do_not_hide_a_drift() {
    let mut before = Adapter::new(scaled(1.0), no_canaries());
    for i in 1000..1100 {
        let mut query = query(i);
        if i % 3 == 0 {
            query.relations[0]
                .filters
                .push(Filter::Opaque(opaque(i, vec![2], 0)));
        }
        before.observe(query.clone(), Some(size(&query)));
    }
    let stored = postcard::to_stdvec(before.pool()).unwrap();
    let pool = postcard::from_bytes(&stored).unwrap();
    let mut after = Adapter::new(scaled(1.0), no_canaries()).with_pool(pool);
    assert!(run(&mut after, 0, 8.0, true).mode.any());
    assert!(after.pool().records().all(|r| !r.query.lacks_evaluator()));
}

#[test]
fn the_pool_is_bounded_in_bytes_wherever_a_query_holds_them() {
    const BYTES: usize = 50_000;
    let with_filter = |i, filter| {
        Query::single(
            "t".into(),
            vec![query(i).relations[0].filters[0].clone(), filter],
        )
    };
    let search = |point| {
        Filter::Distance(DistanceFilter {
            column: 0,
            metric: Metric::Euclidean,
            point,
            threshold: 1.0,
            exact: None,
        })
    };
    let column = ColumnRef {
        relation: 0,
        column: 0,
    };
    let kinds: [&dyn Fn(i128) -> Query; 4] = [
        &|i| with_filter(i, Filter::Opaque(opaque(i, vec![0], BYTES))),
        &|i| with_filter(i, search(Point::Dense(vec![0.0; BYTES / 4].into()))),
        &|i| {
            with_filter(
                i,
                Filter::In {
                    column: 0,
                    values: vec![Value::Text("x".repeat(BYTES).into())],
                },
            )
        },
        &|i| Query {
            residuals: vec![Residual::Opaque(opaque(i, vec![column], BYTES))],
            ..query(i)
        },
    ];
    for kind in kinds {
        assert!((BYTES..BYTES + 1000).contains(&kind(0).bytes()));
        let options = AdaptOptions {
            pool_size: 200,
            ..no_canaries()
        };
        let mut adapter = Adapter::new(scaled(1.0), options);
        for i in 0..300 {
            adapter.observe(kind(i), Some(1.0));
            assert!(adapter.pool().records().len() * BYTES <= 2 * 200 * 8192);
        }
        let pool = adapter.pool();
        assert_eq!(pool.records().last().unwrap().query, kind(299));
        assert_eq!(
            pool.bytes(),
            pool.records().map(|r| r.query.bytes()).sum::<usize>()
        );
    }

    let mut adapter = Adapter::new(scaled(1.0), no_canaries());
    adapter.observe(
        with_filter(0, Filter::Opaque(opaque(0, vec![0], 1 << 20))),
        None,
    );
    assert_eq!(adapter.pool().records().len(), 0);
}

#[test]
fn options_that_need_the_gan_fail_without_it() {
    let step = Adapter::new(scaled(1.0), AdaptOptions::paper()).step(&scaled(1.0));
    assert!(matches!(step, Err(LearnError::NeedsNetworks)));
}
