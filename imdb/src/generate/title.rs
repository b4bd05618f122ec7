//! The hidden traits of a title, which tie the tables together.

use super::words::Country;

/// The ids of `kind_type`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Movie = 1,
    Series = 2,
    TvMovie = 3,
    Video = 4,
    Game = 6,
    Episode = 7,
}

/// What the other tables know of a title.
pub struct Title {
    pub kind: Kind,
    pub year: Option<i32>,
    /// Standard normal, with its extremes cut off so that no one title dominates a join.
    pub popularity: f64,
    pub country: &'static Country,
}
