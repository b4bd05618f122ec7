//! The tests on DataFusion 55, in one binary because each links all of it.

#[path = "../../../../tests/support/beliefs.rs"]
mod beliefs;
mod cluster;
#[path = "../../../../tests/e2e/codec.rs"]
mod codec;
mod delta;
#[path = "../../../../tests/support/rows.rs"]
mod rows;
mod support;
