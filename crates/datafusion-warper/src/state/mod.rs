//! Saves what Warper has learned, as numbered snapshots in an object store. `docs/state.md` gives
//! the format.
//!
//! | File, in reading order | Job |
//! | --- | --- |
//! | `store` | lists, reads, writes and prunes snapshots |
//! | `format` | the contents of a snapshot, and their encoding |
//! | `local` | writes a snapshot into a local folder atomically |
//! | `options` | checks a store's options, and sets its timeouts |

mod format;
mod local;
mod options;
mod store;

pub(crate) use format::{Erasure, Stored, StoredColumn, StoredTable};
pub use store::StateStore;

/// Why state could not be loaded or saved. No message holds a credential.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StateError {
    /// The location is not one that can be used.
    #[error("cannot use the state location: {0}")]
    Location(String),
    /// The store failed.
    #[error("cannot {action} the state at {location}: {cause}")]
    Store {
        /// What was being done.
        action: &'static str,
        /// The store.
        location: String,
        /// What went wrong.
        cause: String,
    },
    /// A newer release wrote the state. It is neither read nor replaced.
    #[error(
        "the state at {location} has format version {version}, and this release reads up to {}",
        format::VERSION
    )]
    NewerFormat {
        /// The store.
        location: String,
        /// The format version that was found.
        version: u32,
    },
}
