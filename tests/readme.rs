//! Runs the Rust in the README and the manual.

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../docs/embedding.md")]
struct Embedding;

#[cfg(doctest)]
#[doc = include_str!("../docs/state.md")]
struct State;

#[cfg(doctest)]
#[doc = include_str!("../docs/regression-tests.md")]
struct RegressionTests;

#[cfg(doctest)]
#[doc = include_str!("../docs/cache.md")]
struct Cache;
