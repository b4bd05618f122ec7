//! All the work that is kept off the query path: sketching tables, adapting models and saving
//! state.
//!
//! Queries only push to the [`Inbox`], and read the published [`Snapshot`]. The [`Worker`] takes
//! what is in the inbox, changes a draft of the next snapshot, and publishes it. Read `inbox` and
//! `worker` first, and then `watch` and `adapt`.
//!
//! These parts each own their state:
//!
//! | File | Job |
//! | --- | --- |
//! | `shared` | the state that queries and the background thread share |
//! | `inbox` | the bounded queue to the background thread |
//! | `table_state` | each table's version, and how stale its sketch is |
//! | `hybrid` | the model that corrects the sketches |
//! | `feedback` | the model for tables that may not be read, which learns from counts alone |
//! | `surprise` | notices changes to those tables from their counts |
//! | `vectors` | a model for each column that a distance is measured on |
//! | `due` | says when those models and sketches are due for more work |
//! | `annotator` | counts the rows of sub-plans, as labels for the models |
//! | `persistence` | tracks what the state store holds |
//!
//! The worker's methods coordinate them:
//!
//! | File | Job |
//! | --- | --- |
//! | `worker` | one round of work, and its budgets |
//! | `watch` | notices new, changed and dropped tables, and sketches them |
//! | `rough` | makes quick sketches for a first query, while large tables are sketched |
//! | `copies` | recognises a copy of a stored table by its bytes |
//! | `adapt` | gives reported counts to the models, and adapts the models |
//! | `forget` | removes what is known of a table |
//! | `persist` | loads and saves state |
//! | `merge` | takes a stored snapshot into memory |

mod adapt;
mod annotator;
mod copies;
mod due;
mod feedback;
mod forget;
mod hybrid;
mod inbox;
mod merge;
mod persist;
mod persistence;
mod rough;
mod shared;
mod surprise;
mod table_state;
mod vectors;
mod watch;
mod worker;

use std::sync::Arc;
use std::time::Instant;

use self::feedback::Feedback;
use self::hybrid::HybridLearning;
pub(crate) use self::inbox::{Inbox, Job};
use self::persistence::Persistence;
pub(crate) use self::shared::Shared;
use self::table_state::Watches;
use self::vectors::VectorLearning;
use crate::simulation::Spent;
use crate::snapshot::Snapshot;
use crate::tables::{Budget, Reader};

/// The state machine that does all background work. Nothing else changes what Warper knows. It has
/// no thread of its own: its caller tells it what has happened, and the current time.
pub(crate) struct Worker {
    shared: Arc<Shared>,
    /// The next snapshot.
    draft: Snapshot,
    watches: Watches,
    hybrid: HybridLearning,
    feedback: Feedback,
    vectors: VectorLearning,
    persistence: Persistence,
    reader: Reader,
    cpu: Budget,
    now: Instant,
    spent: Spent,
}
