//! How far each kind of weight may move: its prior standard deviation, in log rows.
//!
//! Unless a comment says otherwise, they were set by doubling and halving, for the least mean log
//! q-error in five-fold cross-validation on the served travel queries and their sub-plans.

// Tables.

/// A table's log rows, if they are declared.
pub const DECLARED_ROWS: f32 = 0.02;
/// The same if they are not. Arbitrary.
pub const GUESSED_ROWS: f32 = 3.0;

// Joins.

/// A join with a unique key, which drops only the rows that point nowhere.
pub const UNIQUE_KEY: f32 = 0.1;
/// A domain's log values, if a unique key lists them.
pub const COUNTED_DOMAIN: f32 = 0.05;
/// The same if none does.
pub const GUESSED_DOMAIN: f32 = 1.5;
/// A key that repeats, and may be NULL.
pub const KEY: f32 = 1.4;
/// The skew of any two repeating keys of a domain.
pub const DOMAIN_SKEW: f32 = 1.0;
/// The same, for skew that grows with the keys of a class, not with their pairs.
pub const DOMAIN_FADING_SKEW: f32 = 2.0;
/// The skew of two given keys.
pub const PAIR_SKEW: f32 = 0.7;
/// The same, fading as [`DOMAIN_FADING_SKEW`] does.
pub const PAIR_FADING_SKEW: f32 = 0.175;
/// All the repeating keys of a class together.
pub const CLASS: f32 = 0.4;
/// Two joins of one relation, on different keys.
pub const PATH: f32 = 0.3;
/// The same if either is with a unique key.
pub const LOOKUP_PATH: f32 = 0.1;
/// All of a sub-plan's classes together.
pub const GRAPH: f32 = 0.1;
/// A key of several columns. Arbitrary.
pub const COMPOSITE: f32 = 3.0;

// Axes.

/// The log share of one cell of a range's axis.
pub const RANGE_CELL: f32 = 0.7;
/// That of one value of a set's.
pub const SET_CELL: f32 = 1.5;
/// A shape of an axis.
pub const SHAPE: f32 = 1.0;
/// The log share of NULLs.
pub const RANGE_REST: f32 = 1.5;
/// That of the values that no query named.
pub const SET_REST: f32 = 3.0;
/// One value of a range's axis, next to its neighbours. Arbitrary.
pub const POINT: f32 = 0.3;
/// A set of values without cells of their own. Arbitrary.
pub const RARE_SET: f32 = 1.0;
/// An opaque condition, by its columns. Arbitrary.
pub const OPAQUE: f32 = 2.0;
/// The same by its key, and either in a join. Arbitrary.
pub const OPAQUE_KEY: f32 = 1.5;

// Tilts.

/// A cell, under any join on a key.
pub const KEY_TILT: f32 = 0.25;
/// The rows that no test passes, under the same.
pub const KEY_TILT_REST: f32 = 2.0;
/// A cell, for each repeating key that it is joined with.
pub const PARTNER_TILT: f32 = 0.3;
/// A cell, under one given join.
pub const LINK_TILT: f32 = 0.2;
/// The same if that is with a unique key.
pub const LOOKUP_TILT: f32 = 0.1;
/// A tilt's shapes, next to its cells.
pub const TILT_SHAPE: f32 = 4.0;
/// A tilt's rows that no test passes, next to its cells.
pub const TILT_REST: f32 = 8.0;

// Pairs.

/// Two conditions together.
pub const PAIR: f32 = 0.2;
/// The same, by the centre of one's range.
pub const PAIR_SLOPE: f32 = 0.4;
/// The same, by the product of both centres.
pub const CORRELATION: f32 = 2.0;
/// The same, by how many rows both drop.
pub const OVERLAP: f32 = 0.3;
/// A pair on two relations, next to a pair on one.
pub const ACROSS_JOIN: f32 = 0.7;

// Changes.

/// A join, after all of a table's rows have changed. Arbitrary.
pub const CHANGED_JOIN: f32 = 0.5;
/// A cell, after the same. The best of three on the tests' shop.
pub const CHANGED_CELL: f32 = 1.0;
