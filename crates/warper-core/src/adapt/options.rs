use serde::{Deserialize, Serialize};

use super::networks::{GanOptions, NetworkFactory};
use crate::LearnError;

/// A way to make queries that resemble those that arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum GeneratorKind {
    /// The paper's generative adversarial network.
    Gan,
    /// New conjunctions of the clauses that arrived.
    Recombine,
    /// Arrivals with Gaussian noise on their bounds, as in the paper's AUG.
    Noise,
    /// The same noise on arrivals drawn by their error, as in the paper's HEM.
    HardExamples,
}

/// A way to choose which queries are worth counting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Picker {
    /// The paper's: generated queries by the discriminator's confidence, and real ones across
    /// strata of error, found by nearest neighbours among the encoder's embeddings.
    Warper,
    /// With no networks: real queries across strata of error, and generated ones as they come.
    Stratified,
    /// By the entropy of the discriminator's verdict.
    Entropy,
    /// Uniformly.
    Random,
}

impl Picker {
    pub(super) fn is_learned(self) -> bool {
        matches!(self, Self::Warper | Self::Entropy)
    }
}

/// How an [`Adapter`](super::Adapter) adapts, and what it may spend.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AdaptOptions {
    /// The generators, which share the candidates equally.
    pub generators: Vec<GeneratorKind>,
    /// The picker.
    pub picker: Picker,
    /// Generated queries to count for each arrival; the paper's n_g over n_t.
    pub generated_per_arrival: f64,
    /// The budget of counts, real or generated, that each arrival earns. Unspent budget is saved,
    /// up to `max_labels`.
    pub labels_per_arrival: f64,
    /// The most counts in one step; the paper's n_p.
    pub max_labels: usize,
    /// The fall in the logarithm of the held-out GMQ that makes generating worth its cost. After
    /// steps that gain less, more and more steps are skipped. If this is 0, or `periodic` is set,
    /// no step is skipped.
    pub min_gain: f64,
    /// Whether real queries that the budget leaves uncounted are trained on with estimated counts,
    /// while those are better than the model's own. It applies to ranges and equi-joins.
    pub impute: bool,
    /// Whether to learn a workload of joins as a planner needs it. Sub-plans are then generated
    /// too, many more queries get imputed counts, and large counts weigh more than small ones.
    pub for_plans: bool,
    /// The most gradient steps in one update of the model.
    pub steps: usize,
    /// The model's learning rate.
    pub learning_rate: f32,
    /// How many examples of earlier workloads to train on, per example of the present workload.
    pub replay: f64,
    /// Models of earlier workloads to keep. One that clearly suits new arrivals takes over.
    pub recall: usize,
    /// Seconds after which a step stops training its networks and counting queries. With a limit, a
    /// seed does not fix the outcome.
    pub max_seconds: Option<f64>,
    /// Whether to update at every step, drift or not.
    pub periodic: bool,
    /// The paper's pi: the rise in the logarithm of the GMQ that counts as a drift.
    pub threshold: f64,
    /// The initial value of the paper's gamma: how many real queries are enough to adapt without
    /// generated ones.
    pub gamma: usize,
    /// How many of the latest arrivals make up the present workload, at most.
    pub window: usize,
    /// The share of a table's rows that may change before its labels are stale.
    pub changed_rows: f64,
    /// Queries that are counted again at each step, to notice unreported changes to the data.
    pub canaries: usize,
    /// The most queries that the pool keeps. It keeps fewer if they average over 8 KiB.
    pub pool_size: usize,
    /// The networks, which are built only if a generator or the picker needs them.
    pub gan: GanOptions,
    /// What builds those networks. `warper_paper::with_gan` sets it.
    #[serde(skip)]
    pub networks: Option<NetworkFactory>,
    /// Seeds every random choice.
    pub seed: u64,
}

impl Default for AdaptOptions {
    /// Budgets and rates were tuned in the simulator; `docs/adaptation.md` gives the reasons.
    fn default() -> Self {
        Self {
            generators: vec![GeneratorKind::Recombine],
            picker: Picker::Stratified,
            generated_per_arrival: 50.0,
            labels_per_arrival: 50.0,
            max_labels: 1000,
            min_gain: 0.06,
            impute: true,
            for_plans: true,
            steps: 1000,
            learning_rate: 2e-3,
            replay: 0.0,
            recall: 4,
            max_seconds: None,
            periodic: false,
            threshold: 0.1,
            gamma: 1000,
            window: 512,
            changed_rows: 0.05,
            canaries: 4,
            pool_size: 30_000,
            gan: GanOptions::default(),
            networks: None,
            seed: 0,
        }
    }
}

impl AdaptOptions {
    /// Fails if these options need the GAN, and `networks` is not set. Every step then fails too.
    pub fn check(&self) -> Result<(), LearnError> {
        if self.needs_networks() && self.networks.is_none() {
            return Err(LearnError::NeedsNetworks);
        }
        Ok(())
    }

    pub(super) fn needs_networks(&self) -> bool {
        self.picker.is_learned() || self.generators.contains(&GeneratorKind::Gan)
    }

    /// For a background thread: small budgets, no networks and no canaries. Examples of earlier
    /// workloads are replayed, so that the model does not forget them.
    pub fn light() -> Self {
        Self {
            generators: vec![GeneratorKind::Recombine],
            picker: Picker::Stratified,
            generated_per_arrival: 10.0,
            labels_per_arrival: 10.0,
            max_labels: 200,
            min_gain: 0.0,
            impute: false,
            for_plans: false,
            steps: 300,
            replay: 0.5,
            recall: 0,
            canaries: 0,
            pool_size: 4000,
            ..Self::default()
        }
    }

    /// Warper as published: the GAN alone, making one query for every ten arrivals.
    ///
    /// It needs the `paper` feature of `datafusion-warper`, or `warper_paper::with_gan`.
    pub fn paper() -> Self {
        Self {
            generators: vec![GeneratorKind::Gan],
            picker: Picker::Warper,
            generated_per_arrival: 0.1,
            min_gain: 0.0,
            impute: false,
            for_plans: false,
            recall: 0,
            ..Self::default()
        }
    }

    /// The baseline FT, or RT for a model that retrains: learn from the arrivals at every step.
    pub fn fine_tune() -> Self {
        Self {
            generators: Vec::new(),
            picker: Picker::Random,
            generated_per_arrival: 0.0,
            labels_per_arrival: 1.0,
            impute: false,
            for_plans: false,
            recall: 0,
            periodic: true,
            canaries: 0,
            ..Self::default()
        }
    }

    /// The baseline MIX: fine-tuning on the arrivals and as many earlier examples.
    pub fn mix() -> Self {
        Self {
            replay: 1.0,
            ..Self::fine_tune()
        }
    }

    /// The baseline AUG, with Warper's budget of labels.
    pub fn augment() -> Self {
        Self {
            generators: vec![GeneratorKind::Noise],
            picker: Picker::Random,
            impute: false,
            for_plans: false,
            recall: 0,
            periodic: true,
            ..Self::default()
        }
    }

    /// The baseline HEM, with Warper's budget of labels.
    pub fn hard_examples() -> Self {
        Self {
            generators: vec![GeneratorKind::HardExamples],
            ..Self::augment()
        }
    }
}
