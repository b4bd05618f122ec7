//! What the two examples and their tests share.
//!
//! | Module | Job |
//! | --- | --- |
//! | `workers` | serves one worker, or starts several as processes |
//! | `secret` | a shared secret, which keeps others from using the workers |
//! | `coordinator` | sessions that split plans over them |
//! | `lake` | a catalog of Delta tables, which it describes to Warper |
//! | `script` | the statements of a SQL file |

pub mod coordinator;
pub mod lake;
pub mod script;
pub mod secret;
pub mod workers;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/cluster.md")]
struct Manual;
