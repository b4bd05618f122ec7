//! Learned cardinality models for Warper.
