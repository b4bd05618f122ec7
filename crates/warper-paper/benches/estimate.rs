//! One estimate, and a hundred gradient steps, on a table of 18 columns.

use std::sync::Arc;

use divan::{Bencher, black_box};
use warper_core::{
    Domain, Estimator, Example, FeatureColumn, Learner, Lesson, Query, RangeFeaturizer,
};
use warper_paper::{LmMlp, Mscn};

const DOMAIN: Domain = Domain::Floats(0.0, 100.0);

fn main() {
    divan::main();
}

fn featurizer() -> RangeFeaturizer {
    let column = |column| FeatureColumn {
        table: "t".into(),
        column,
        domain: DOMAIN,
    };
    RangeFeaturizer::new((0..18).map(column).collect())
}

fn query() -> Query {
    let filters = [2, 7, 11, 16].map(|column| DOMAIN.filter(column, 0.2, 0.7));
    Query::single("t".into(), filters.into())
}

fn estimate(bencher: Bencher, model: impl Estimator) {
    let query = query();
    bencher.bench(|| model.estimate(black_box(&query)));
}

fn train(bencher: Bencher, mut model: impl Learner) {
    let lesson = Lesson {
        examples: &[Example {
            query: query(),
            rows: 1000.0,
        }],
        history: &[],
        validation: &[],
        steps: 100,
        learning_rate: 1e-3,
        seed: 0,
    };
    bencher.bench_local(|| model.update(&lesson));
}

#[divan::bench]
fn mlp_estimate(bencher: Bencher) {
    estimate(bencher, LmMlp::new(Arc::new(featurizer()), 0));
}

#[divan::bench(sample_count = 20)]
fn mlp_hundred_steps(bencher: Bencher) {
    train(bencher, LmMlp::new(Arc::new(featurizer()), 0));
}

#[divan::bench]
fn mscn_estimate(bencher: Bencher) {
    estimate(bencher, Mscn::single_table(featurizer(), 0));
}

#[divan::bench(sample_count = 20)]
fn mscn_hundred_steps(bencher: Bencher) {
    train(bencher, Mscn::single_table(featurizer(), 0));
}
