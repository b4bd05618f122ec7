use std::sync::Arc;

use arrow::array::ArrayRef;

use super::bins::DomainBins;
use super::focus::RareFilters;
use crate::join::KeyCodes;
use crate::source::Projected;
use crate::{BatchSource, Result};

/// The part of the sample that is drawn uniformly, for the sake of filters.
const UNIFORM_SHARE: f64 = 0.4;

/// Chances are grouped by their power of two, down to this one.
const LEVELS: usize = 40;

/// A join key, as a domain and a member of it.
pub(super) type DomainMember<'a> = (&'a DomainBins, usize);

/// The chance of each row to be drawn: a uniform part, a part for the bin of each of its keys,
/// and a part for each group of rare filters that it passes.
pub(super) struct Chances<'a> {
    uniform: f64,
    keys: Vec<(DomainMember<'a>, Vec<f64>)>,
    focus: &'a RareFilters<'a>,
    /// For each group of rare filters, the extra chance of a row that passes it. It is indexed by
    /// the level (power of two) of the row's chance without the extra.
    boosts: Vec<Vec<f64>>,
}

impl<'a> Chances<'a> {
    /// Chances that draw at most `sample_rows` of `rows`. If `focus` has rare filters, this scans
    /// the columns of the keys and of those filters.
    pub fn new(
        source: &dyn BatchSource,
        keys: &[DomainMember<'a>],
        focus: &'a RareFilters,
        rows: usize,
        sample_rows: usize,
    ) -> Result<Self> {
        let mut chances = Self {
            uniform: 1.0,
            keys: Vec::new(),
            focus,
            boosts: Vec::new(),
        };
        if rows <= sample_rows {
            return Ok(chances);
        }
        let budget = sample_rows as f64 - focus.budget();
        let uniform_share = if keys.is_empty() { 1.0 } else { UNIFORM_SHARE };
        chances.uniform = uniform_share * budget / rows as f64;
        let for_each_key = (1.0 - uniform_share) * budget / keys.len() as f64;
        for &(domain, member) in keys {
            let (rows, importance) = (&domain.rows_per_bin[member], domain.importance(member));
            let by_bin = spend(for_each_key, rows, &importance, 1.0 - chances.uniform);
            chances.keys.push(((domain, member), by_bin));
        }
        if !focus.groups.is_empty() {
            chances.boosts = chances.measure_boosts(source)?;
        }
        Ok(chances)
    }

    fn measure_boosts(&self, source: &dyn BatchSource) -> Result<Vec<Vec<f64>>> {
        let keyed = self
            .keys
            .iter()
            .flat_map(|((domain, member), _)| &domain.members[*member].columns);
        let columns = Projected::new(keyed.chain(self.focus.columns()));
        let mut passing = vec![[0.0; LEVELS]; self.focus.groups.len()];
        for batch in source.scan(columns.as_slice())? {
            let batch = batch?;
            let column = |at| Arc::clone(columns.get(&batch, at));
            let chances = self.of_rows(&column, batch.num_rows())?;
            for (group, passing) in self.focus.groups.iter().zip(&mut passing) {
                let rows = group.mask(&column, batch.num_rows());
                rows.set_indices()
                    .for_each(|row| passing[level(chances[row])] += 1.0);
            }
        }
        let importance: [f64; LEVELS] = std::array::from_fn(|level| 0.5f64.powi(level as i32));
        let groups = self.focus.groups.iter().zip(&passing);
        Ok(groups
            .map(|(group, rows)| spend(group.budget, rows, &importance, 1.0))
            .collect())
    }

    pub fn of_rows(&self, column: &dyn Fn(usize) -> ArrayRef, rows: usize) -> Result<Vec<f64>> {
        let mut chances = vec![self.uniform; rows];
        for ((domain, member), by_bin) in &self.keys {
            let key: Vec<_> = domain.members[*member]
                .columns
                .iter()
                .map(|&at| column(at))
                .collect();
            for (chance, code) in chances.iter_mut().zip(KeyCodes::new(&key)?.iter()) {
                *chance = (*chance + by_bin[usize::from(domain.bin(code))]).min(1.0);
            }
        }
        let groups = self.focus.groups.iter().zip(&self.boosts);
        let boosted = groups.flat_map(|(group, boost)| {
            let rows = group.mask(column, rows);
            rows.set_indices()
                .map(|row| (row, boost[level(chances[row])]))
                .collect::<Vec<_>>()
        });
        for (row, boost) in boosted.collect::<Vec<_>>() {
            chances[row] = (chances[row] + boost).min(1.0);
        }
        Ok(chances)
    }
}

fn level(chance: f64) -> usize {
    (-chance.log2() as usize).min(LEVELS - 1)
}

/// Chances in proportion to `importance`, at most `cap` each, that draw at most `budget` rows.
fn spend(budget: f64, rows: &[f64], importance: &[f64], cap: f64) -> Vec<f64> {
    let chances = |scale: f64| importance.iter().map(move |i| (i * scale).min(cap));
    let drawn = |scale| chances(scale).zip(rows).map(|(c, n)| c * n).sum::<f64>();
    let (mut low, mut high) = (1e-6f64, 1e18);
    while high > low * 1.001 {
        let middle = (low * high).sqrt();
        if drawn(middle) > budget {
            high = middle;
        } else {
            low = middle;
        }
    }
    chances(low).collect()
}
