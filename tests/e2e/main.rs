//! End-to-end tests, in one binary because each links all of DataFusion.
