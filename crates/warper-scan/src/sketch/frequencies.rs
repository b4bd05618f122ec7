//! How often the values of a key occur, for keys that have no bins: those that a query computes,
//! and those that pass through a union or a grouping.

use std::collections::BTreeMap;
use std::sync::Arc;

/// The most values that are listed one by one.
pub(super) const MAX_COMMON: usize = 128;

/// The shares of a key's rows that have each of its values.
#[derive(Clone, Debug, Default)]
pub struct Frequencies {
    /// The commonest values, by their codes.
    pub(super) common: BTreeMap<u64, f64>,
    /// The share of the other values together, which are taken to be equally frequent.
    pub(super) rest: f64,
    pub(super) rest_values: f64,
    /// The largest share that a value can have and still not show in the sample.
    pub(super) unseen: f64,
    /// The share of NULLs.
    pub nulls: f64,
    /// About how many values there are, NULL aside.
    pub distinct: f64,
    /// For the items of a list, how many a row has on average. Otherwise 1.
    pub per_row: f64,
}

impl Frequencies {
    /// The frequencies of a key with this number of equally frequent `values`.
    pub fn uniform(values: f64) -> Self {
        Self {
            rest: 1.0,
            rest_values: values.max(1.0),
            distinct: values,
            per_row: 1.0,
            ..Self::default()
        }
    }

    /// The most that any one value's share can be.
    pub fn largest_share(&self) -> f64 {
        let common = self.common.values().copied();
        common.fold(
            self.unseen.max(self.rest / self.rest_values.max(1.0)),
            f64::max,
        )
    }

    /// The share of pairs of rows whose values are equal and not NULL, and the frequencies among
    /// those pairs. All values of the key that has fewer are assumed to occur in the other key.
    pub fn joined(&self, other: &Self) -> (f64, Self) {
        let mut common = BTreeMap::new();
        for (own, partner) in [(self, other), (other, self)] {
            let unlisted = own
                .common
                .keys()
                .filter(|code| !partner.common.contains_key(code));
            let candidates = own.rest_values + unlisted.count() as f64;
            let each = partner.rest / partner.rest_values.max(candidates).max(1.0);
            for (code, share) in &own.common {
                common.insert(*code, share * partner.common.get(code).unwrap_or(&each));
            }
        }
        let rest = self.rest * other.rest / self.rest_values.max(other.rest_values).max(1.0);
        let equal = rest + common.values().sum::<f64>();
        let of_pairs = |share: f64| share / equal.max(f64::MIN_POSITIVE);
        let pairs = Self {
            common: (common.into_iter().map(|(code, own)| (code, of_pairs(own)))).collect(),
            rest: of_pairs(rest),
            rest_values: self.rest_values.min(other.rest_values),
            unseen: self.unseen.min(other.unseen),
            nulls: 0.0,
            distinct: self.distinct.min(other.distinct),
            per_row: 1.0,
        };
        (equal, pairs)
    }

    /// The share of pairs that may be equal beyond those of [`Self::joined`], through values that
    /// the samples are too small to show.
    pub fn unseen_pairs(&self, other: &Self) -> f64 {
        let largest = |key: &Self| key.unseen.max(key.rest / key.rest_values.max(1.0));
        self.rest * other.rest * largest(self).min(largest(other))
    }

    /// The frequencies of a union that has `distinct` values. Each part is its rows and its
    /// frequencies.
    pub fn of_union(parts: &[(f64, Arc<Self>)], distinct: Option<f64>) -> Self {
        let all_rows: f64 = parts.iter().map(|(rows, _)| rows).sum();
        let mut union = Self {
            per_row: 1.0,
            ..Self::default()
        };
        let (mut most_rest, mut sum_of_rest) = (0.0f64, 0.0);
        for (rows, part) in parts {
            let weight = rows / all_rows.max(f64::MIN_POSITIVE);
            for (code, share) in &part.common {
                *union.common.entry(*code).or_default() += weight * share;
            }
            union.rest += weight * part.rest;
            union.nulls += weight * part.nulls;
            union.unseen += weight * part.unseen;
            most_rest = most_rest.max(part.rest_values);
            sum_of_rest += part.rest_values;
        }
        let listed = union.common.len() as f64;
        let rest_values = distinct.map_or(most_rest, |distinct| distinct - listed);
        union.rest_values = rest_values.max(most_rest).min(sum_of_rest);
        union.distinct = listed + union.rest_values;
        union
    }

    /// The frequencies after `rows` rows are grouped by this key and by other keys, which have
    /// `combinations` distinct combinations. No value then has more rows than `combinations`.
    pub fn grouped(&self, rows: f64, combinations: f64) -> Self {
        let groups = |share: f64| -combinations * (-share * rows / combinations).exp_m1();
        let rest = self.rest_values * groups(self.rest / self.rest_values.max(1.0));
        let common = self.common.values().map(|&share| groups(share));
        let all = (common.sum::<f64>() + rest + groups(self.nulls)).max(f64::MIN_POSITIVE);
        let common = self.common.iter();
        Self {
            common: (common.map(|(code, &share)| (*code, groups(share) / all))).collect(),
            rest: rest / all,
            unseen: groups(self.unseen) / all,
            nulls: groups(self.nulls) / all,
            ..*self
        }
    }
}
