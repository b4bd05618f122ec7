//! Counts the rows of a running plan, and shows its estimates.
//!
//! Read the files in this order.
//!
//! | File | Job |
//! | --- | --- |
//! | `estimate_exec` | `EstimateExec`, the node that counts rows and shows how many were expected |
//! | `counters` | puts that node wherever a count is worth having |
//! | `run` | collects one execution's counts into a report |
//! | `gather` | reads the counts of a cluster's workers from their metrics |
//! | `provider` | serves the estimates to DataFusion as statistics |

mod counters;
mod estimate_exec;
mod gather;
mod provider;
mod run;

pub(crate) use counters::Observer;
pub(crate) use estimate_exec::Estimated;
pub(crate) use gather::Gather;
pub(crate) use provider::EstimateProvider;
pub(crate) use run::Run;
