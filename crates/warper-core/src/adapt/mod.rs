//! The Warper paper's section 3: noticing drift, and repairing a model with few real queries.
//!
//! Start with `adapter` and `algorithm`. An *arrival* is a real query that the app has run. The
//! *published* model serves estimates, while the *candidate* is trained. A *held-out* query is
//! never trained on, and is used to compare the two.
//!
//! | File | Job |
//! | --- | --- |
//! | `adapter` | What goes into the loop, and the published model that comes out |
//! | `algorithm` | The paper's Algorithm 1 |
//! | `budget` | The annotator under a budget |
//! | `options` | Budgets, ablation switches and the baselines |
//! | `pool` | The queries seen and generated, with their labels |
//! | `detector` | Decides when adaptation starts and stops, and names the kinds of drift |
//! | `backoff` | Skips steps that gain little |
//! | `data_drift` | Notices changed data, from reports and by counting some queries again |
//! | `synthesis` | The generate and pick stages, which share features and networks |
//! | `networks` | The interface to the paper's GAN, which the crate `warper-paper` implements |
//! | `generate` | Makes queries by recombining filters, or by adding noise |
//! | `reshape` | Makes joins by adding and dropping tables |
//! | `focus` | Favours the counts that decide plans |
//! | `picker` | Weighted and error-stratified sampling |
//! | `impute` | Estimated counts for the queries that the budget leaves uncounted |
//! | `mixture` | The model of the data that gives those counts |
//! | `past_models` | The models of earlier workloads |
//! | `calibrated` | Gives estimates ranges, from the errors on held-out queries |
//! | `coverage` | Scales those ranges so that they contain 90% of the arrivals' counts |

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
