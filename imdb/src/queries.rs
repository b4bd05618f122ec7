/// Twelve joins of 4 to 11 tables in the style of the Join Order Benchmark, as one SQL script.
pub const QUERIES: &str = include_str!("../queries/joins.sql");
