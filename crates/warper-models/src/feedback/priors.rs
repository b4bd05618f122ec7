//! How far each kind of weight may move: its prior standard deviation, in log rows.
//!
//! Unless a comment says otherwise, they were set by doubling and halving, for the least mean log
//! q-error in five-fold cross-validation on the served travel queries and their sub-plans.

// Tables.

/// A table's log rows, if they are declared.
pub const DECLARED_ROWS: f32 = 0.02;
/// A table's log rows, if they are not declared. Arbitrary.
pub const GUESSED_ROWS: f32 = 3.0;

// Joins.

/// A join with a unique key, which drops only the rows that have no match.
pub const UNIQUE_KEY: f32 = 0.1;
/// The log number of a domain's values, if a unique key lists them.
pub const COUNTED_DOMAIN: f32 = 0.05;
/// The log number of a domain's values, if no unique key lists them.
pub const GUESSED_DOMAIN: f32 = 1.5;
/// A key that repeats, and may be NULL.
pub const KEY: f32 = 1.4;
/// The skew of any two repeating keys of a domain.
pub const DOMAIN_SKEW: f32 = 1.0;
/// A domain's skew that grows with the number of keys in a class, not with their pairs.
pub const DOMAIN_FADING_SKEW: f32 = 2.0;
/// The skew of two given keys.
pub const PAIR_SKEW: f32 = 0.7;
/// The skew of two given keys that fades as [`DOMAIN_FADING_SKEW`] does.
pub const PAIR_FADING_SKEW: f32 = 0.175;
/// All the repeating keys of a class together.
pub const CLASS: f32 = 0.4;
/// Two joins of one relation, on different keys.
pub const PATH: f32 = 0.3;
/// Two such joins, if either is with a unique key.
pub const LOOKUP_PATH: f32 = 0.1;
/// All of a sub-plan's classes together.
pub const GRAPH: f32 = 0.1;
/// A key of several columns. Arbitrary.
pub const COMPOSITE: f32 = 3.0;

// Axes.

/// The log share of one cell of a range's axis.
pub const RANGE_CELL: f32 = 0.7;
/// The log share of one value of a set's axis.
pub const SET_CELL: f32 = 1.5;
/// A shape of an axis.
pub const SHAPE: f32 = 1.0;
/// The log share of NULLs.
pub const RANGE_REST: f32 = 1.5;
/// The log share of the values that no query named.
pub const SET_REST: f32 = 3.0;
/// One value of a range's axis, relative to its neighbours. Arbitrary.
pub const POINT: f32 = 0.3;
/// A set of values without cells of their own. Arbitrary.
pub const RARE_SET: f32 = 1.0;
/// An opaque condition, by its columns. Arbitrary.
pub const OPAQUE: f32 = 2.0;
/// An opaque condition by its key (which includes its literals), and any opaque condition under a
/// join. Arbitrary.
pub const OPAQUE_KEY: f32 = 1.5;

// Tilts.

/// A cell, under any join on a key.
pub const KEY_TILT: f32 = 0.25;
/// The rows that no test passes, under any join on a key.
pub const KEY_TILT_REST: f32 = 2.0;
/// A cell, for each repeating key that it is joined with.
pub const PARTNER_TILT: f32 = 0.3;
/// A cell, under one given join.
pub const LINK_TILT: f32 = 0.2;
/// A cell, under one given join with a unique key.
pub const LOOKUP_TILT: f32 = 0.1;
/// A tilt's shapes, relative to its cells.
pub const TILT_SHAPE: f32 = 4.0;
/// A tilt's rows that no test passes, relative to its cells.
pub const TILT_REST: f32 = 8.0;

// Pairs.

/// Two conditions together.
pub const PAIR: f32 = 0.2;
/// A pair's dependence on the centre of one of its ranges.
pub const PAIR_SLOPE: f32 = 0.4;
/// A pair's dependence on the product of both centres.
pub const CORRELATION: f32 = 2.0;
/// A pair's dependence on how many rows both conditions drop.
pub const OVERLAP: f32 = 0.3;
/// A pair on two relations, relative to a pair on one.
pub const ACROSS_JOIN: f32 = 0.7;

// Changes.

/// A join, after all of a table's rows have changed. Arbitrary.
pub const CHANGED_JOIN: f32 = 0.5;
/// A cell, after all of a table's rows have changed. The best of three values on the tests' shop.
pub const CHANGED_CELL: f32 = 1.0;
