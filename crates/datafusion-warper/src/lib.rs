//! Better DataFusion plans from learned cardinality estimates that follow drift.
