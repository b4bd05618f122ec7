//! Generated TPC-H tables and queries for Warper.
