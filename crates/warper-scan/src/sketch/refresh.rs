use std::collections::BTreeSet;
use std::sync::Arc;

use rayon::prelude::*;
use warper_core::{Query, TableId, fingerprint};

use super::bins::DomainBins;
use super::focus::Focus;
use super::key::KeySketch;
use super::{SketchOptions, Sketches, TableSketch, sample};
use crate::{KeyDomains, Result, ScanError, Sources};

/// New sketches, and the tables that could not be read.
type Refreshed = (Sketches, Vec<(TableId, ScanError)>);

impl Sketches {
    /// Sketches every table of `sources`, with bins for the keys of `domains`.
    pub fn build(sources: &Sources, domains: &KeyDomains, options: &SketchOptions) -> Result<Self> {
        let refreshed = Self::default().refresh(sources, domains, &[], options);
        let (sketches, mut failures) = refreshed.unwrap_or_default();
        failures.pop().map_or(Ok(sketches), |(_, error)| Err(error))
    }

    /// Brings the sketches up to date with new tables in `sources`, new keys in `domains` and the
    /// tables that `changed`. Of other tables it reads at most the keys.
    ///
    /// A table that cannot be read is left without a sketch, and returned with its error.
    /// `None` if there is nothing to do.
    pub fn refresh(
        &self,
        sources: &Sources,
        domains: &KeyDomains,
        changed: &[TableId],
        options: &SketchOptions,
    ) -> Option<Refreshed> {
        self.rebuild(sources, domains, changed, &[], options)
    }

    /// Samples anew the tables on which `workload` has rare filters, with more of the rows that
    /// pass them. The latest queries come last. `None` if there is no such table.
    pub fn refocus(
        &self,
        sources: &Sources,
        workload: &[&Query],
        options: &SketchOptions,
    ) -> Option<Refreshed> {
        let has_focus = |table: &&TableId| !self.focus(table, workload, options).groups.is_empty();
        let tables: Vec<_> = sources.tables().filter(has_focus).cloned().collect();
        self.rebuild(sources, &self.domains, &tables, workload, options)
    }

    fn focus<'a>(
        &self,
        table: &TableId,
        workload: &[&'a Query],
        options: &SketchOptions,
    ) -> Focus<'a> {
        let focus = |sketch| Focus::new(table, sketch, workload, options.sample_rows);
        self.table(table).map(focus).unwrap_or_default()
    }

    fn rebuild(
        &self,
        sources: &Sources,
        domains: &KeyDomains,
        changed: &[TableId],
        workload: &[&Query],
        options: &SketchOptions,
    ) -> Option<Refreshed> {
        let mut domains = domains.clone();
        domains.retain(|key| sources.get(&key.table).is_ok());
        let is_new = |keys: &&BTreeSet<_>| !self.domains.has_together(keys);
        let rekeyed = domains
            .iter()
            .filter(is_new)
            .flatten()
            .map(|key| &key.table);
        let outdated = |table: &&TableId| changed.contains(table) || self.table(table).is_none();
        let resampled: BTreeSet<_> = sources.tables().filter(outdated).chain(rekeyed).collect();
        if resampled.is_empty() {
            return None;
        }

        let touched = domains.iter();
        let touched: Vec<_> = touched
            .filter(|keys| keys.iter().any(|key| resampled.contains(&key.table)))
            .collect();
        // Joins on a key without bins are estimated from distinct counts.
        let bins: Vec<DomainBins> = (touched.par_iter())
            .filter_map(|keys| {
                let bins = DomainBins::build(keys, sources);
                bins.inspect_err(|error| tracing::debug!(%error, "cannot bin a join key"))
                    .ok()
            })
            .collect();

        let rebinned = bins.iter().flat_map(|domain| &domain.members);
        let mut tables: BTreeSet<_> = rebinned.map(|key| &key.table).collect();
        tables.extend(&resampled);
        let built: Vec<_> = (tables.par_iter())
            .map(|&table| {
                let focus = self.focus(table, workload, options);
                let kept = self.table(table).filter(|_| !resampled.contains(table));
                (
                    table.clone(),
                    sketch_table(table, kept, sources, &bins, &focus, options),
                )
            })
            .collect();

        let mut sketches = self.clone();
        touched
            .iter()
            .for_each(|keys| sketches.domains.regroup(keys));
        let mut failures = Vec::new();
        for (table, sketch) in built {
            match sketch {
                Ok(sketch) => drop(sketches.tables.insert(table, Arc::new(sketch))),
                Err(error) => {
                    sketches.retain(|other| *other != table);
                    failures.push((table, error));
                }
            }
        }
        Some((sketches, failures))
    }
}

/// Puts the sample of `kept`, or else a new sample, into the bins of `domains`.
fn sketch_table(
    table: &TableId,
    kept: Option<&TableSketch>,
    sources: &Sources,
    domains: &[DomainBins],
    focus: &Focus,
    options: &SketchOptions,
) -> Result<TableSketch> {
    let keys: Vec<_> = (domains.iter())
        .flat_map(|domain| (0..domain.members.len()).map(move |member| (domain, member)))
        .filter(|(domain, member)| domain.members[*member].table == *table)
        .collect();
    let mut sketch = match kept {
        Some(kept) => kept.clone(),
        None => {
            let seed = fingerprint(&(options.seed, table));
            sample::draw(sources.get(table)?, &keys, focus, options, seed)?
        }
    };
    for (domain, member) in keys {
        let key = KeySketch::new(&sketch, domain, member)?;
        sketch.keys.retain(|old| old.columns != key.columns);
        sketch.keys.push(key);
    }
    Ok(sketch)
}
