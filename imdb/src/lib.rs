//! Join Order Benchmark tables for Warper: a loader and a generator.
