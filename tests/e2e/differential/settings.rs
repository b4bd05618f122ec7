use std::sync::Arc;

use datafusion::prelude::SessionConfig;
use datafusion_warper::{Query, Warper};
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use warper_core::{Annotator, fingerprint};
use warper_scan::ScanAnnotator;

use crate::beliefs::{Says, believing};

pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

pub fn warper(seed: u64, annotator: ScanAnnotator) -> Warper {
    let exact = move |query: &Query| annotator.count(std::slice::from_ref(query))[0];
    match seed % 4 {
        0 => Warper::builder().sample_rows(16).cpu_share(1.0).build(),
        1 => believing(exact),
        2 => believing(move |query| Some(10f64.powi((fingerprint(&(seed, query)) % 9) as i32))),
        _ => believing(move |query| match fingerprint(&(seed, query)) % 8 {
            0 => Some(0.0),
            1 => Some(1e18),
            2 => Some(f64::NAN),
            _ => Some(1e7 / (1.0 + exact(query).unwrap_or(0.0))),
        }),
    }
}

/// A Warper that has true distinct counts but greatly overestimates rows, so that rewrites seem to
/// pay.
pub fn exaggerating(seed: u64, annotator: ScanAnnotator) -> Warper {
    let model = move |query: &Query| {
        let factor = 10f64.powi(3 + (fingerprint(&(seed, query)) % 4) as i32);
        Some(factor * annotator.count(std::slice::from_ref(query))[0]?)
    };
    match seed % 4 {
        0 => Warper::builder().cpu_share(1.0).build(),
        _ => Warper::builder()
            .cpu_share(1.0)
            .learning(false)
            .estimator(Arc::new(Says(model)))
            .build(),
    }
}

/// A Warper that estimates every join at 100,000 times its size, so that any rewrite that makes a
/// join smaller seems to pay.
#[allow(dead_code, reason = "the cluster's tests share this file")]
pub fn magnifying(annotator: ScanAnnotator) -> Warper {
    let model = move |query: &Query| {
        let factor = if query.relations.len() > 1 { 1e5 } else { 1.0 };
        Some(factor * annotator.count(std::slice::from_ref(query))[0]?)
    };
    let builder = Warper::builder().cpu_share(1.0).learning(false);
    builder.estimator(Arc::new(Says(model))).build()
}

/// Only this dialect has `AS MATERIALIZED`.
pub fn materializing() -> SessionConfig {
    SessionConfig::new().set_str("datafusion.sql_parser.dialect", "PostgreSQL")
}

pub fn config(large: bool, rng: &mut StdRng) -> SessionConfig {
    let partitions = [1, 2, 2, 3, 4, 4, 8, 8, 16, 96];
    let mut config = materializing()
        .with_target_partitions(*partitions.choose(rng).unwrap())
        .with_batch_size(*[if large { 1024 } else { 16 }, 8192].choose(rng).unwrap());
    let options = config.options_mut();
    options.optimizer.prefer_hash_join = rng.random_bool(0.9);
    options.execution.parquet.pushdown_filters = rng.random_bool(0.2);
    if rng.random_bool(0.3) {
        options.optimizer.hash_join_single_partition_threshold = 200;
        options.optimizer.hash_join_single_partition_threshold_rows = 10;
    }
    config
}
