//! Turns logical plans into the [`Query`](warper_core::Query) that estimators are asked about.
//!
//! | File | Job |
//! | --- | --- |
//! | `numbered` | expressions whose columns are positions, not names |
//! | `filter` | a predicate as a range, a set or an opaque condition |
//! | `opaque` | evaluates any predicate on samples, with DataFusion's own functions |
//! | `movable` | which expressions may change their place in a plan |
//! | `guarded` | which queries must keep DataFusion's plan |
//! | `relation` | a scan and the filters above it |
//! | `region` | a tree of inner and semi joins, flattened |
//! | `attachment` | a semi or anti join, as a filter that can move |

mod attachment;
mod filter;
mod guarded;
mod movable;
mod numbered;
mod opaque;
mod region;
mod relation;

pub(crate) use attachment::Attachment;
pub(crate) use filter::plain_column;
pub(crate) use guarded::may_fail_in_another_plan;
pub(crate) use numbered::{column_numbers, number, numbered, renumber};
pub(crate) use opaque::{Conditions, ExprFilter};
pub(crate) use region::{Leaf, Member, Region, Written};
pub(crate) use relation::BaseRelation;
