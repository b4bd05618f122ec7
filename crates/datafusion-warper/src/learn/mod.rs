//! Everything off the query path. Queries only push to the inbox, and read the snapshot.
//!
//! | File | Job |
//! | --- | --- |
//! | `run` | collects one query's row counts as it executes |
//! | `inbox` | the bounded queue to the background thread |
//! | `worker` | that thread's loop |
//! | `threads` | where it runs: at low priority, unless somebody waits |
//! | `watch` | notices new, changed and dropped tables, and sketches them |
//! | `forget` | removes what is known of a table |
//! | `adapt` | feeds counts to the model, and adapts it |
//! | `annotator` | counts rows for labels |
//! | `history` | goes back to DataFusion's plan where ours proved slower |
//! | `journal` | what the SQL functions show |
//! | `persist` | loads, merges and saves state |

mod adapt;
mod annotator;
mod forget;
mod history;
mod inbox;
mod journal;
mod persist;
mod run;
mod threads;
mod watch;
mod worker;

pub(crate) use adapt::ARRIVALS_PER_STEP;
pub(crate) use inbox::Inbox;
pub(crate) use journal::{Event, Journal};
pub(crate) use run::{PlanUse, RowCounter, Run, RunHeader};
pub(crate) use watch::{RETRY, is_stale};
pub(crate) use worker::Worker;
