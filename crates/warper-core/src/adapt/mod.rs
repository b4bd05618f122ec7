//! The Warper paper's section 3: noticing drift, and repairing a model with few real queries.
//!
//! | File | Job |
//! | --- | --- |
//! | `adapter` | What goes into the loop, and the published model that comes out |
//! | `algorithm` | Algorithm 1 |
//! | `budget` | The annotator under a budget |
//! | `options` | Budgets, ablation switches and the baselines |
//! | `pool` | The queries seen and generated, with their labels |
//! | `detector` | The error gap, drift modes, early stop and gamma |
//! | `backoff` | Skipping steps that gain little |
//! | `data_drift` | Changed rows and canary predicates |
//! | `synthesis` | The generate and pick stages, which share features and networks |
//! | `networks` | The interface to the paper's GAN, which the crate `warper-paper` implements |
//! | `generate` | Recombination and noise |
//! | `reshape` | Recombination of joins |
//! | `focus` | Favouring the counts that decide plans |
//! | `picker` | Weighted and error-stratified sampling |
//! | `impute` | Stand-in counts for queries beyond the budget |
//! | `mixture` | The model of the data that gives them |
//! | `past_models` | The models of earlier workloads |
//! | `calibrated` | Ranges from held-out errors |
//! | `coverage` | Scaling them to hold their share of arrivals |

mod adapter;
mod algorithm;
mod backoff;
mod budget;
mod calibrated;
mod coverage;
mod data_drift;
mod detector;
mod focus;
mod generate;
mod impute;
mod mixture;
mod networks;
mod options;
mod past_models;
mod picker;
mod pool;
mod reshape;
mod synthesis;
#[cfg(test)]
mod tests;

pub use adapter::Adapter;
pub use algorithm::StepReport;
pub use calibrated::Calibrated;
pub use detector::DriftMode;
pub use generate::Generator;
pub use networks::{GanOptions, NetworkFactory, Networks};
pub use options::{AdaptOptions, GeneratorKind, Picker};
pub use pool::{Label, Origin, Pool, Record};
