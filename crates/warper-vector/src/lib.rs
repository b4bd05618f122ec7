//! Distances and similarity cardinality estimators on Arrow columns.
