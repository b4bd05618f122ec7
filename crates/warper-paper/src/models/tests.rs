//! Every model, on uniform independent columns whose counts are a formula.

use std::sync::Arc;

use rand::{RngExt, SeedableRng};
use warper_core::*;

use crate::*;

const DOMAIN: Domain = Domain::Integers(0, 1000);

fn featurizer() -> RangeFeaturizer {
    let column = |column| FeatureColumn {
        table: "t".into(),
        column,
        domain: DOMAIN,
    };
    RangeFeaturizer::new((0..2).map(column).collect())
}

/// With `joins`, every second query joins a table that multiplies its rows by 20.
fn examples(seed: u64, count: usize, joins: bool) -> Vec<Example> {
    let mut random = Random::seed_from_u64(seed);
    let example = |i: usize| {
        let bounds = [(); 2].map(|_| {
            (
                random.random_range(0.0..0.45),
                random.random_range(0.5..1.0),
            )
        });
        let filters = (0..2).map(|c| DOMAIN.filter(c, bounds[c].0, bounds[c].1));
        let mut query = Query::single("t".into(), filters.collect());
        let mut rows = 1e5 * bounds.iter().map(|(low, high)| high - low).product::<f64>();
        if joins && i.is_multiple_of(2) {
            query
                .relations
                .extend(Query::single("u".into(), Vec::new()).relations);
            let [left, right] = [0, 1].map(|relation| ColumnRef {
                relation,
                column: 2,
            });
            query.equate(left, right);
            rows *= 20.0;
        }
        Example { query, rows }
    };
    (0..count).map(example).collect()
}

fn trained<M: Learner>(mut model: M, joins: bool) -> M {
    let lesson = Lesson {
        examples: &examples(1, 500, joins),
        history: &[],
        validation: &examples(2, 50, joins),
        steps: 600,
        learning_rate: 3e-3,
        seed: 0,
    };
    model.update(&lesson).unwrap();
    let error = gmq(&model, &examples(3, 200, joins)).unwrap();
    assert!(
        error < 1.15,
        "GMQ {error}, where the best constant has about 1.6"
    );
    model
}

#[test]
fn the_mlp_learns_repeatably_and_survives_saving() {
    let new = |seed| LmMlp::new(Arc::new(featurizer()), seed);
    let bytes = trained(new(0), false).to_safetensors().unwrap();
    let loaded = new(9).with_safetensors(&bytes).unwrap();
    let test = examples(4, 20, false);
    assert_eq!(gmq(&loaded, &test), gmq(&trained(new(0), false), &test));
    assert!(
        Mscn::single_table(featurizer(), 0)
            .with_safetensors(&bytes)
            .is_err()
    );
    assert!(new(0).with_safetensors(&bytes[..100]).is_err());
}

#[test]
fn the_retraining_models_learn() {
    trained(LmGbt::new(Arc::new(featurizer())), false);
    trained(
        LmKernel::new(Arc::new(featurizer()), Kernel::Polynomial),
        false,
    );
    trained(
        LmKernel::new(Arc::new(featurizer()), Kernel::RadialBasis),
        false,
    );
}

#[test]
fn mscn_learns_joins_and_declines_what_it_cannot_see() {
    let join = &examples(0, 1, true)[0].query;
    assert_eq!(
        trained(Mscn::single_table(featurizer(), 0), false).estimate(join),
        None
    );
    let values: Vec<_> = (0..32).map(|i| Some(Value::Int(i * 31))).collect();
    let sample = |table: &str| TableSample {
        table: table.into(),
        columns: vec![(0, values.clone())],
    };
    let schema = JoinSchema {
        tables: vec![sample("t"), sample("u")],
        keys: vec![("t".into(), 2), ("u".into(), 2)],
    };
    let model = trained(Mscn::with_joins(featurizer(), schema, 0), true);
    assert_eq!(
        model.estimate(&Query::single("other".into(), Vec::new())),
        None
    );
}

#[test]
fn adapting_with_the_gan_generates_queries_within_bounds_and_repeatably() {
    struct Constant;
    impl Annotator for Constant {
        fn count(&self, queries: &[Query]) -> Vec<Option<f64>> {
            vec![Some(3e4); queries.len()]
        }
    }
    let pool = || {
        let options = with_gan(AdaptOptions {
            gan: GanOptions {
                width: 16,
                pretraining: 20,
                iterations: 5,
                ..GanOptions::default()
            },
            pool_size: 200,
            steps: 20,
            ..AdaptOptions::paper()
        });
        let mut adapter = Adapter::new(LmMlp::new(Arc::new(featurizer()), 0), options);
        for step in 0..5 {
            for Example { query, rows } in examples(step, 20, false) {
                adapter.observe(query, Some(rows));
            }
            adapter.step(&Constant).unwrap();
        }
        adapter.pool().clone()
    };
    let first = pool();
    assert!(first.records().len() <= 200);
    assert!(first.records().any(|r| r.origin == Origin::Generated));
    assert_eq!(first, pool());
}
