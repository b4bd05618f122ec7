//! Runs, counts, estimates and benchmarks SQL with Warper.

fn main() {}
