use datafusion::common::JoinType;
use itertools::Itertools;
use warper_core::RelationSet;

use super::RegionEstimates;
use super::outer::Side;
use super::profile::ColumnProfile;
use crate::plan::KeyMatch;

impl Side {
    /// The statistics of this side's keys in a join with `other`. `pairs` is the row count of their
    /// inner join.
    pub fn key_match(&self, other: &Self, pairs: Option<f64>) -> KeyMatch {
        let partners = other.distinct().map_or(1.0, |keys| other.rows / keys);
        let by_pairs = pairs.map(|pairs| pairs / partners.max(1.0) / self.rows.max(1.0));
        let by_distinct = || {
            let domain: Option<f64> = self.keys.iter().map(|key| key.distinct).product();
            let domain = match self.keys.len() {
                1 => domain?,
                _ => self.distinct()?,
            };
            Some(other.distinct().unwrap_or(other.rows) / domain.max(1.0))
        };
        KeyMatch {
            matched: by_pairs.or_else(by_distinct).map(|share| share.min(1.0)),
            distinct: self.distinct(),
            span: match &self.keys[..] {
                [key] => key.range.map(|[least, most]| most - least + 1.0),
                _ => None,
            },
        }
    }
}

impl RegionEstimates<'_> {
    /// For each class of keys, its leaves and how many values it has, if that is known.
    pub fn key_domains(&self) -> impl Iterator<Item = (RelationSet, Option<f64>)> {
        self.members.iter().map(|class| {
            let distinct = class.iter().filter_map(|member| member.column.distinct);
            let leaves = class.iter().map(|member| member.leaf).collect();
            (leaves, distinct.reduce(f64::max))
        })
    }

    /// The statistics of the keys of `side` in a join with `other`.
    pub fn key_match(&self, side: RelationSet, other: RelationSet) -> KeyMatch {
        let rows = |leaves| self.rows(leaves).map(|estimate| estimate.rows);
        let (Some(own_rows), Some(other_rows)) = (rows(side), rows(other)) else {
            return KeyMatch::default();
        };
        // A key filter sees the rows of `side` before its own filters do. So only the distinct
        // counts of `other` are reduced.
        let thinned = |leaf: usize, key: ColumnProfile| match other.contains(leaf) {
            true => self.thinned(leaf, key, other_rows),
            false => key,
        };
        let region = &self.bound.region;
        let attached = [side, other].into_iter().find_map(|leaves| {
            let leaf = leaves.exactly_one().ok()?;
            Some((leaves, region.leaves[leaf].attachment.as_ref()?))
        });
        let (mut keys, mut pairs) = ([Vec::new(), Vec::new()], rows(side | other));
        if let Some((tested, join)) = attached {
            for expr in join.on.iter().flat_map(|key| [&key.left, &key.right]) {
                let leaf = region.leaves_read(expr).first().unwrap_or_default();
                let is_other = tested.contains(leaf) == (tested == other);
                keys[usize::from(is_other)].push(thinned(leaf, self.key_expr(expr)));
            }
            let is_filter = tested == other && join.join_type == JoinType::LeftSemi;
            if let Some(kept) = pairs.take()
                && is_filter
                && join.filter.is_none()
            {
                let keys = Side {
                    keys: keys[1].clone(),
                    rows: other_rows,
                    nulls_match: false,
                };
                pairs = Some(kept * keys.distinct().map_or(1.0, |keys| other_rows / keys));
            }
        } else {
            for class in &self.members {
                let fewest = [side, other].map(|leaves| {
                    let members = class.iter().filter(|member| leaves.contains(member.leaf));
                    let members = members.map(|member| thinned(member.leaf, member.column.clone()));
                    let distinct = |key: &ColumnProfile| key.distinct.unwrap_or(f64::INFINITY);
                    members.min_by(|a, b| distinct(a).total_cmp(&distinct(b)))
                });
                if let [Some(own), Some(others)] = fewest {
                    keys[0].push(own);
                    keys[1].push(others);
                }
            }
            // If the join has other conditions, its row count does not tell how many keys match.
            let conditions = |leaves| self.conditions_within(leaves).count();
            if conditions(side | other) != conditions(side) + conditions(other) {
                pairs = None;
            }
        }
        let [own, others] = keys;
        let [own, others] = [(own, own_rows), (others, other_rows)].map(|(keys, rows)| Side {
            keys,
            rows,
            nulls_match: false,
        });
        own.key_match(&others, pairs)
    }
}
