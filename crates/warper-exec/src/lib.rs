//! The join operators that Warper adds to DataFusion.
