//! Everything off the query path. Queries only push to the inbox, and read the snapshot.
//!
//! | File | Job |
//! | --- | --- |
//! | `shared` | what queries and the background thread both reach |
//! | `inbox` | the bounded queue to the background thread |
//! | `worker` | turns events and a time into the next snapshot |
//! | `watch` | notices new, changed and dropped tables, and sketches them |
//! | `copies` | recognises a copy of a stored table by its bytes |
//! | `forget` | removes what is known of a table |
//! | `rough` | what a first query plans on while large tables are sketched |
//! | `adapt` | feeds counts to the model, and adapts it |
//! | `feedback` | learns from counts alone, for tables that may not be read |
//! | `surprise` | notices changes to those tables from their counts |
//! | `vectors` | keeps a model for each column that a distance is measured on |
//! | `annotator` | counts rows for labels |
//! | `persist` | loads and saves state |
//! | `merge` | takes a stored snapshot into memory |

mod adapt;
mod annotator;
mod copies;
mod feedback;
mod forget;
mod inbox;
mod merge;
mod persist;
mod rough;
mod shared;
mod surprise;
mod vectors;
mod watch;
mod worker;

pub(crate) use inbox::{Inbox, Job};
pub(crate) use shared::Shared;
pub(crate) use worker::Worker;
