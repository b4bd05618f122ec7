use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;
use rayon::prelude::*;
use warper_core::{Query, TableId, fingerprint};

use super::bins::{BinError, DomainBins};
use super::focus::RareFilters;
use super::key::KeySketch;
use super::lookup::BinLookup;
use super::options::SketchOptions;
use super::sample;
use super::sketches::Sketches;
use super::table::TableSketch;
use super::work::{Bins, DomainPlan, RefreshPlan};
use crate::{JoinKey, KeyDomains, Result, ScanError, Sources};

/// A guest that this many of a workload's queries read is considered permanent, and its domain's
/// bins are rebuilt to include it. Arbitrary.
const QUERIES_OF_A_LASTING_GUEST: usize = 8;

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
    /// A small table uses the existing bins of the large tables that it joins, and those keep their
    /// samples.
    ///
    /// A table that cannot be read keeps any sketch that it had, and is returned with its error.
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

    /// Resamples the tables on which `workload` has rare filters, with more of the rows that pass
    /// them. It also resamples the tables that are often joined with a small table that came later.
    /// `workload` has the latest queries last. Returns `None` if there is nothing to resample.
    pub fn refocus(
        &self,
        sources: &Sources,
        workload: &[&Query],
        options: &SketchOptions,
    ) -> Option<Refreshed> {
        let has_focus = |table: &&TableId| !self.focus(table, workload, options).groups.is_empty();
        let is_lasting_guest = |key: &JoinKey| {
            let reads = |query: &&&Query| query.relations.iter().any(|r| r.table == key.table);
            self.key(key).is_some_and(KeySketch::is_guest)
                && workload.iter().filter(reads).count() >= QUERIES_OF_A_LASTING_GUEST
        };
        let hosted = self
            .domains
            .iter()
            .filter(|keys| keys.iter().any(is_lasting_guest));
        let hosts = hosted.flatten().map(|key| &key.table);
        let tables = sources
            .tables()
            .filter(has_focus)
            .chain(hosts)
            .cloned()
            .collect_vec();
        self.rebuild(sources, &self.domains, &tables, workload, options)
    }

    fn focus<'a>(
        &self,
        table: &TableId,
        workload: &[&'a Query],
        options: &SketchOptions,
    ) -> RareFilters<'a> {
        let focus = |sketch| RareFilters::new(table, sketch, workload, options.sample_rows);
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
        let (mut sources, mut failures) = (sources.clone(), BTreeMap::new());
        // A table whose keys cannot be read is left as it is, and the work is planned without it.
        let (work, binned) = loop {
            let work = RefreshPlan::new(self, &sources, domains, changed, options);
            let is_built = |domain: &&DomainPlan| matches!(domain.bins, Bins::Built(_));
            let bytes = options.bytes_per_domain(work.domains.iter().filter(is_built).count());
            let binned = (work.domains.par_iter())
                .map(|domain| BinnedDomain::new(domain, &sources, bytes, options));
            let (binned, errors): (Vec<_>, Vec<_>) =
                binned.collect::<Vec<_>>().into_iter().partition_result();
            let known_failures = failures.len();
            failures.extend(errors.into_iter().filter_map(|error| match error {
                BinError::Unreadable(table, error) => Some((table, error)),
                // Joins on a key without bins are estimated from distinct counts.
                BinError::KeyType => None,
            }));
            if failures.len() == known_failures {
                break (work, binned);
            }
            sources.retain(|table| !failures.contains_key(table));
        };
        if work.resampled.is_empty() && work.domains.is_empty() && failures.is_empty() {
            return None;
        }

        let rebinned = binned
            .iter()
            .flat_map(BinnedDomain::keys)
            .map(|key| &key.table);
        let tables = Vec::from_iter(BTreeSet::from_iter(rebinned.chain(&work.resampled)));
        let sketch = |&table: &&TableId| {
            let drawn = work.resampled.contains(table).then(|| {
                let keys = binned
                    .iter()
                    .flat_map(|d| d.members_of(table))
                    .collect_vec();
                let focus = self.focus(table, workload, options);
                let seed = fingerprint(&(options.seed, table));
                sample::draw(sources.get(table)?, &keys, &focus, options, seed)
            });
            let (drawn, error) = drawn
                .transpose()
                .map_or_else(|e| (None, Some(e)), |d| (d, None));
            let mut sketch = drawn.or_else(|| self.table(table).cloned());
            if let Some(sketch) = &mut sketch {
                binned
                    .iter()
                    .for_each(|domain| domain.add_keys(table, sketch));
            }
            (table.clone(), sketch, error)
        };

        let mut sketches = self.clone();
        (work.domains.iter()).for_each(|domain| sketches.domains.regroup(&domain.keys));
        for tables in tables.chunks(options.tables_at_once()) {
            for (table, sketch, error) in tables.par_iter().map(sketch).collect::<Vec<_>>() {
                match sketch {
                    Some(sketch) => drop(sketches.tables.insert(table.clone(), Arc::new(sketch))),
                    None => sketches.retain(|other| *other != table),
                }
                failures.extend(error.map(|error| (table, error)));
            }
        }
        Some((sketches, failures.into_iter().collect()))
    }
}

/// The bins of one domain, and the keys that are to be put in them.
struct BinnedDomain {
    /// `None` if the members are in the bins already.
    built: Option<DomainBins>,
    lookup: Option<Arc<BinLookup>>,
    guests: BTreeSet<JoinKey>,
}

impl BinnedDomain {
    fn new(
        work: &DomainPlan,
        sources: &Sources,
        max_bytes: usize,
        options: &SketchOptions,
    ) -> Result<Self, BinError> {
        let (built, lookup) = match &work.bins {
            Bins::Reused(lookup) => (None, Some(Arc::clone(lookup))),
            Bins::Built(members) => {
                let bins = DomainBins::build(members, sources, max_bytes)?;
                let is_large =
                    |rows: &Vec<f64>| rows.iter().sum::<f64>() > options.sample_rows as f64;
                let may_host = !work.guests.is_empty() || bins.rows_per_bin.iter().any(is_large);
                let lookup = may_host.then(|| Arc::new(BinLookup::new(&bins)));
                (Some(bins), lookup)
            }
        };
        Ok(Self {
            built,
            lookup,
            guests: work.guests.clone(),
        })
    }

    fn keys(&self) -> impl Iterator<Item = &JoinKey> {
        let members = self.built.iter().flat_map(|bins| &bins.members);
        members.chain(&self.guests)
    }

    fn members_of(&self, table: &TableId) -> impl Iterator<Item = (&DomainBins, usize)> {
        self.built.iter().flat_map(move |bins| {
            let members = bins
                .members
                .iter()
                .positions(move |key| key.table == *table);
            members.map(move |member| (bins, member))
        })
    }

    /// Puts `table`'s sample in the bins. A key that the sample has no codes for gets none.
    fn add_keys(&self, table: &TableId, sketch: &mut TableSketch) {
        let members = self.members_of(table).filter_map(|(bins, member)| {
            let mut key = KeySketch::new(&sketch.sample, &sketch.weights, bins, member).ok()?;
            if !sketch.is_whole() {
                key.lookup = self.lookup.clone();
            }
            Some(key)
        });
        let guests = self
            .guests
            .iter()
            .filter(|key| key.table == *table && sketch.is_whole());
        let guests = guests.filter_map(|key| {
            KeySketch::guest(&sketch.sample, &key.columns, self.lookup.as_ref()?).ok()
        });
        for key in members.chain(guests).collect_vec() {
            sketch.keys.retain(|old| old.columns != key.columns);
            sketch.keys.push(key);
        }
    }
}
