//! A ridge regression on the logarithms of counts.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use warper_core::{Estimate, Estimator, Query, Source, TableId, fingerprint};

use super::history::Observation;

/// Passes of coordinate descent; the fit changes little after this many.
const PASSES: usize = 30;
/// A weight is trusted once this many counts have had it. Arbitrary.
const MIN_COUNTS: usize = 3;

/// Estimates from the counts of earlier queries alone.
#[derive(Debug, Default)]
pub struct FeedbackModel {
    tables: BTreeSet<TableId>,
    declared: BTreeMap<TableId, f64>,
    weights: HashMap<u64, f64>,
    sigma: f64,
}

impl FeedbackModel {
    pub(super) fn fit(observations: &[&Observation], declared: &BTreeMap<TableId, f64>) -> Self {
        let mut model = Self {
            declared: declared.clone(),
            ..Self::default()
        };
        let mut errors = Vec::new();
        let mut uses = BTreeMap::<u64, Vec<usize>>::new();
        for observation in observations.iter().filter(|o| o.count.is_exact()) {
            let query = &observation.query;
            (model.tables).extend(query.relations.iter().map(|r| r.table.clone()));
            for name in features(query) {
                uses.entry(name).or_default().push(errors.len());
            }
            let sizes = observation.tables.iter().filter_map(|table| table.rows);
            let product: f64 = sizes.map(f64::ln_1p).sum();
            errors.push(observation.count.rows().ln_1p() - product);
        }
        uses.retain(|_, cases| cases.len() >= MIN_COUNTS);
        for _ in 0..PASSES {
            for (name, cases) in &uses {
                let step = cases.iter().map(|&c| errors[c]).sum::<f64>() / (cases.len() + 1) as f64;
                *model.weights.entry(*name).or_default() += step;
                cases.iter().for_each(|&c| errors[c] -= step);
            }
        }
        model.sigma = (errors.iter().map(|e| e * e).sum::<f64>() / errors.len() as f64).sqrt();
        model
    }

    pub(super) fn tables(&self) -> impl Iterator<Item = &TableId> {
        self.tables.iter()
    }
}

impl Estimator for FeedbackModel {
    fn estimate(&self, query: &Query) -> Option<Estimate> {
        let sizes = (query.relations.iter()).filter_map(|r| self.declared.get(&r.table));
        let mut log_rows: f64 = sizes.map(|rows| rows.ln_1p()).sum();
        for name in features(query) {
            log_rows += self.weights.get(&name)?;
        }
        Estimate::log_normal(log_rows.exp(), self.sigma, Source::Model).checked()
    }
}

fn features(query: &Query) -> Vec<u64> {
    let mut names = Vec::new();
    for relation in &query.relations {
        names.push(fingerprint(&relation.table));
        let filters = relation.filters.iter();
        names.extend(filters.map(|filter| fingerprint(&(&relation.table, filter.columns()))));
    }
    for class in &query.classes {
        let keys = class.iter();
        let mut keys: Vec<_> =
            (keys.map(|c| (&query.relations[c.relation].table, c.column))).collect();
        keys.sort_unstable();
        names.extend(keys.windows(2).map(fingerprint));
    }
    names
}
