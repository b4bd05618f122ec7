use std::collections::HashSet;
use std::sync::Arc;

use rand::SeedableRng;
use rand::seq::{IndexedRandom, IteratorRandom};

use super::networks::Networks;
use super::pool::{Label, Origin, Pool, Record, Serial};
use super::{AdaptOptions, Generator, GeneratorKind, Picker, focus, generate, picker};
use crate::features::differs;
use crate::learner::log_error;
use crate::{
    Estimator, Featurizer, LearnError, Query, Random, RangeFeaturizer, fingerprint, log_rows,
};

/// Candidates for each pick, when the discriminator chooses among them. Arbitrary.
const CANDIDATES_PER_PICK: usize = 3;

/// The most records that are sampled from a workload, to train a network or measure a distance.
/// Arbitrary.
const SAMPLE: usize = 2000;

/// The most counted records that the picker searches for neighbours. Arbitrary.
const NEIGHBOURHOOD: usize = 400;

/// Divides a log count so that it is about as large as a feature: e^20 is half a billion rows.
const LOG_SCALE: f32 = 20.0;

/// The generate and pick stages of Algorithm 1, with the features and networks that they share.
pub struct QuerySynthesis {
    pub declared: Option<Arc<dyn Featurizer>>,
    pub custom: Vec<Arc<dyn Generator>>,
    pub random: Random,
    featurizer: Arc<dyn Featurizer>,
    gan: Option<Box<dyn Networks>>,
}

/// What both stages look at.
#[derive(Clone, Copy)]
pub struct SynthesisInput<'a> {
    pub pool: &'a Pool,
    pub model: &'a dyn Estimator,
    pub options: &'a AdaptOptions,
}

impl<'a> SynthesisInput<'a> {
    /// The arrivals that generators may imitate.
    fn arrivals(self) -> Vec<&'a Record> {
        let present = self.pool.present().map(|(_, record)| record);
        present
            .filter(|r| r.origin == Origin::Arrival && !r.held_out && r.label != Label::Uncountable)
            .collect()
    }

    fn earlier(self, random: &mut Random) -> Vec<&'a Record> {
        let past = self.pool.past().map(|(_, record)| record);
        past.filter(|record| record.is_real())
            .sample(random, SAMPLE)
    }

    /// Whether to favour the counts that decide plans. Only joins have plans to choose from.
    pub fn is_for_plans(self) -> bool {
        let mut present = self.pool.present();
        self.options.for_plans && present.any(|(_, record)| record.query.relations.len() > 1)
    }

    fn learned_picker(self) -> bool {
        self.options.picker.is_learned()
    }
}

impl QuerySynthesis {
    pub fn new(seed: u64) -> Self {
        Self {
            declared: None,
            custom: Vec::new(),
            random: Random::seed_from_u64(seed),
            featurizer: Arc::new(RangeFeaturizer::new(Vec::new())),
            gan: None,
        }
    }

    /// Infers features from the pool if none were declared. While networks exist, the features that
    /// they were trained on stay fixed, until a `new_workload` discards the networks.
    pub fn refresh(&mut self, pool: &Pool, new_workload: bool) {
        if let Some(declared) = &self.declared {
            self.featurizer = Arc::clone(declared);
        } else if new_workload || self.gan.is_none() {
            let real = pool.records().rev().filter(|record| record.is_real());
            self.featurizer = Arc::new(RangeFeaturizer::infer(real.take(SAMPLE).map(|r| &r.query)));
            self.gan = None;
        }
    }

    /// Whether the arrivals' features differ from the earlier queries', regardless of the model's
    /// error.
    pub fn workload_moved(&mut self, input: SynthesisInput<'_>) -> bool {
        let features = |records: Vec<&Record>| -> Vec<_> {
            records
                .iter()
                .map(|r| self.featurizer.features(&r.query))
                .collect()
        };
        let (recent, past) = (
            features(input.arrivals()),
            features(input.earlier(&mut self.random)),
        );
        !recent.is_empty()
            && (past.len() < recent.len() || differs(&recent, &past, &mut self.random))
    }

    /// Whether the arrivals since `first` are unlike the rest of the present workload. The error
    /// does not show this when the new queries are easier, though the model may not suit them.
    pub fn arrivals_moved(&mut self, pool: &Pool, first: Serial) -> bool {
        let (mut recent, mut before) = (Vec::new(), Vec::new());
        for (serial, record) in pool.present().filter(|(_, r)| r.origin == Origin::Arrival) {
            let side = if serial < first {
                &mut before
            } else {
                &mut recent
            };
            side.push(self.featurizer.features(&record.query));
        }
        differs(&recent, &before, &mut self.random)
    }

    /// Trains the networks, if anything uses them: adversarially, or as an auto-encoder.
    pub fn update_networks(
        &mut self,
        input: SynthesisInput<'_>,
        adversarial: bool,
    ) -> Result<(), LearnError> {
        if !input.options.needs_networks() {
            return Ok(());
        }
        let earlier = input.earlier(&mut self.random);
        let (new, train) = (
            self.rows(input, &input.arrivals()),
            self.rows(input, &earlier),
        );
        let all = [&new[..], &train[..]].concat();
        if all.is_empty() {
            return Ok(());
        }
        let random = &mut self.random;
        let gan = match &mut self.gan {
            Some(gan) => gan,
            none => {
                let factory = input.options.networks.ok_or(LearnError::NeedsNetworks)?;
                none.insert(factory.0(&all, input.options.gan, random)?)
            }
        };
        if adversarial && !new.is_empty() {
            gan.update_multi_task(&new, &train, random)
        } else {
            gan.update_auto_encoder(&all, random)
        }
    }

    /// Candidates that are not in the pool, enough to pick `wanted` from.
    pub fn generate(&mut self, input: SynthesisInput<'_>, wanted: usize) -> Vec<Query> {
        let records = input.arrivals();
        let sources = input.options.generators.len() + self.custom.len();
        if records.is_empty() || sources == 0 {
            return Vec::new();
        }
        let arrivals: Vec<_> = records.iter().map(|record| &record.query).collect();
        // Even without a learned picker, some candidates are lost as duplicates.
        let surplus = if input.learned_picker() {
            CANDIDATES_PER_PICK
        } else {
            2
        };
        let each = (wanted * surplus).div_ceil(sources);
        let mut made = Vec::new();
        for kind in &input.options.generators {
            made.extend(match kind {
                GeneratorKind::Recombine => generate::recombine(&arrivals, each, &mut self.random),
                GeneratorKind::Gan => self.sample_gan(input, &records, each),
                GeneratorKind::Noise => self.perturb(&records, each, |_| 1.0),
                GeneratorKind::HardExamples => self.perturb(&records, each, |record| {
                    let error = record.example().and_then(|e| log_error(input.model, &e));
                    error.unwrap_or(0.0) + f64::EPSILON
                }),
            });
        }
        for generator in &self.custom {
            made.extend(generator.generate(&arrivals, each, &mut self.random));
        }
        if input.is_for_plans() {
            focus::mix_in_subplans(&mut made, &mut self.random);
        }
        let mut seen = HashSet::new();
        made.retain(|query| !input.pool.contains(query) && seen.insert(fingerprint(query)));
        made
    }

    fn sample_gan(
        &mut self,
        input: SynthesisInput<'_>,
        seeds: &[&Record],
        count: usize,
    ) -> Vec<Query> {
        let rows = self.rows(input, seeds);
        let made = self
            .gan
            .iter()
            .flat_map(|gan| gan.generate(&rows, count, &mut self.random));
        made.filter_map(|(seed, features)| self.featurizer.decode(&features, &seeds[seed].query))
            .collect()
    }

    fn perturb(
        &mut self,
        seeds: &[&Record],
        count: usize,
        weight: impl Fn(&Record) -> f64,
    ) -> Vec<Query> {
        let weighted: Vec<_> = seeds.iter().map(|r| (&r.query, weight(r))).collect();
        let one = |_| {
            let (seed, _) = weighted
                .choose_weighted(&mut self.random, |seed| seed.1)
                .ok()?;
            generate::perturb(seed, &*self.featurizer, &mut self.random)
        };
        (0..count).filter_map(one).collect()
    }

    /// The `count` generated candidates that are most worth a label.
    pub fn pick_generated(
        &mut self,
        input: SynthesisInput<'_>,
        candidates: &[Query],
        count: usize,
    ) -> Vec<Query> {
        let weights = self.weights(input, candidates.iter());
        let picks = picker::weighted(&weights, count, &mut self.random);
        picks
            .into_iter()
            .map(|pick| candidates[pick].clone())
            .collect()
    }

    /// The `count` real queries among `candidates` that are most worth a label.
    pub fn pick_real(
        &mut self,
        input: SynthesisInput<'_>,
        mut candidates: Vec<Serial>,
        count: usize,
    ) -> Vec<Serial> {
        if candidates.len() <= count || count == 0 {
            candidates.truncate(count);
            return candidates;
        }
        let candidates = candidates
            .into_iter()
            .sample(&mut self.random, SAMPLE.max(count));
        let queries = candidates
            .iter()
            .map(|serial| &input.pool.get(*serial).query);
        let picks = if matches!(input.options.picker, Picker::Warper | Picker::Stratified) {
            let present = input.pool.present().rev().filter(|(_, r)| r.is_real());
            let counted: Vec<_> = present
                .filter_map(|(_, r)| r.example())
                .take(NEIGHBOURHOOD)
                .collect();
            let errors = counted
                .iter()
                .map(|e| log_error(input.model, e).unwrap_or(0.0));
            let places = self.embed(input, counted.iter().map(|example| &example.query));
            let counted: Vec<_> = places.into_iter().zip(errors).collect();
            picker::stratified(
                &self.embed(input, queries),
                &counted,
                count,
                &mut self.random,
            )
        } else {
            picker::weighted(&self.weights(input, queries), count, &mut self.random)
        };
        picks.into_iter().map(|pick| candidates[pick]).collect()
    }

    fn weights<'q>(
        &self,
        input: SynthesisInput<'_>,
        queries: impl Iterator<Item = &'q Query>,
    ) -> Vec<f32> {
        let gan = match &self.gan {
            Some(gan) if input.learned_picker() => gan,
            _ => return queries.map(|_| 1.0).collect(),
        };
        let rows: Vec<_> = queries.map(|query| self.row(input, query, None)).collect();
        let weight = |verdict: Vec<f32>| match input.options.picker {
            Picker::Entropy => verdict.iter().map(|p| -p * p.max(f32::EPSILON).ln()).sum(),
            _ => verdict[0],
        };
        gan.discriminate(&rows).into_iter().map(weight).collect()
    }

    /// Embeds queries without their labels, so that counted and uncounted ones are comparable.
    fn embed<'q>(
        &self,
        input: SynthesisInput<'_>,
        queries: impl Iterator<Item = &'q Query>,
    ) -> Vec<Vec<f32>> {
        let rows: Vec<_> = queries.map(|query| self.row(input, query, None)).collect();
        match &self.gan {
            Some(gan) if input.learned_picker() => gan.embed(&rows),
            _ => rows,
        }
    }

    fn rows(&self, input: SynthesisInput<'_>, records: &[&Record]) -> Vec<Vec<f32>> {
        let row = |record: &&Record| match record.label {
            Label::Fresh(rows) => self.row(input, &record.query, Some(rows)),
            _ => self.row(input, &record.query, None),
        };
        records.iter().map(row).collect()
    }

    /// A query's features and its count. A missing count is estimated, because the paper's -1 would
    /// let the discriminator recognise generated queries.
    fn row(&self, input: SynthesisInput<'_>, query: &Query, rows: Option<f64>) -> Vec<f32> {
        let estimate = || Some(input.model.estimate(query)?.checked()?.rows);
        let mut row = self.featurizer.features(query);
        row.push(log_rows(rows.or_else(estimate).unwrap_or(0.0)) / LOG_SCALE);
        row
    }
}
