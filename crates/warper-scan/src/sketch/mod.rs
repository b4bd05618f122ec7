//! Small summaries of tables, from which filters and joins are estimated.
//!
//! A table's sketch is a weighted sample, a summary of each column, and bins for its join keys. A
//! *bin* groups the values of a key that have about the same *degree*, which is their number of
//! rows, in each table. A *hit* is a sampled row that passes some filters. A *guest* is a small
//! table that uses bins that were built without it. Start with `table`, `sample` and `estimate`.
//!
//! | File | Job |
//! | --- | --- |
//! | `table`, `sketches`, `ipc` | what is kept and stored |
//! | `options` | the sizes of samples, and the memory for building them |
//! | `bins` | groups a domain's keys by how many rows they have in each table |
//! | `lookup` | finds a key's bin, for a small table that comes later |
//! | `layout` | where in a table a column's values lie |
//! | `focus` | finds a workload's rare filters |
//! | `chances` | favours rows that have many matches in joins, or pass rare filters |
//! | `sample` | draws a table's weighted sample, and summarises its columns on the way |
//! | `column`, `distinct` | histograms, distinct counts and widths |
//! | `key` | weights that scale a sample up to each bin of one key |
//! | `work`, `refresh` | decide what to rebuild after a change, and rebuild it |
//! | `rough` | a quick stand-in, from a few thousand rows of some columns |
//! | `opaque`, `cache` | run the engine's own conditions within a budget, and cache the results |
//! | `selection` | estimates one table's filters |
//! | `frequencies`, `sampled_key` | how often the values of a key without bins occur |
//! | `estimate` | estimates joins, by the counting algorithm on samples and bins |

mod bins;
mod cache;
mod chances;
mod column;
mod distinct;
mod estimate;
mod focus;
mod frequencies;
pub mod ipc;
mod key;
mod layout;
mod lookup;
mod opaque;
mod options;
mod refresh;
mod rough;
mod sample;
mod sampled_key;
mod selection;
mod sketches;
mod table;
#[cfg(test)]
mod tests;
mod work;

pub use frequencies::Frequencies;
pub use key::KeyOverlap;
pub use options::SketchOptions;
pub use sampled_key::SampledKey;
pub use sketches::Sketches;
pub use table::TableSketch;
