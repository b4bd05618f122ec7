//! Decides what to rebuild when tables or join keys change.
//!
//! A table that fits in a sample is "small". While the large tables of a key domain (its "hosts")
//! are unchanged, a small table that is new or has changed is a "guest" in their bins. The hosts
//! are then not read again, which matters to an app that makes a table for each request.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use warper_core::TableId;

use super::lookup::BinLookup;
use super::options::SketchOptions;
use super::sketches::Sketches;
use crate::{BatchSource, JoinKey, KeyDomains, Sources};

/// What it takes to bring some sketches up to date.
pub(super) struct RefreshPlan {
    pub resampled: BTreeSet<TableId>,
    pub domains: Vec<DomainPlan>,
}

pub(super) struct DomainPlan {
    pub keys: BTreeSet<JoinKey>,
    pub bins: Bins,
    pub guests: BTreeSet<JoinKey>,
}

pub(super) enum Bins {
    Reused(Arc<BinLookup>),
    /// The bins are built anew from the keys of these members.
    Built(BTreeSet<JoinKey>),
}

impl RefreshPlan {
    pub fn new(
        old: &Sketches,
        sources: &Sources,
        domains: &KeyDomains,
        changed: &[TableId],
        options: &SketchOptions,
    ) -> Self {
        let mut domains = domains.clone();
        domains.retain(|key| sources.get(&key.table).is_ok());
        let is_outdated = |table: &&TableId| changed.contains(table) || old.table(table).is_none();
        let outdated: BTreeSet<_> = sources.tables().filter(is_outdated).cloned().collect();

        let mut counted = BTreeMap::new();
        let mut is_small = |table: &TableId| match old.table(table) {
            Some(sketch) if !sketch.is_whole() => false,
            Some(_) if !outdated.contains(table) => true,
            _ => *counted.entry(table.clone()).or_insert_with(|| {
                (sources.get(table)).is_ok_and(|source| has_at_most(source, options.sample_rows))
            }),
        };
        // The large tables of a domain, if they can take the rest as guests.
        let mut hosts = |keys: &BTreeSet<JoinKey>, resampled: &BTreeSet<TableId>| {
            let is_host = |key: &JoinKey| {
                let sketch = old.table(&key.table).filter(|sketch| !sketch.is_whole());
                !resampled.contains(&key.table)
                    && sketch.is_some_and(|s| key.columns.iter().all(|&c| s.sampled(c).is_some()))
            };
            let (hosts, rest): (BTreeSet<_>, BTreeSet<_>) = keys.iter().cloned().partition(is_host);
            let are_binned_alike = hosts.len() == 1 || old.domains.has_together(&hosts);
            let suits = !hosts.is_empty() && !rest.is_empty() && are_binned_alike;
            (suits && rest.iter().all(|key| is_small(&key.table))).then_some(hosts)
        };

        // A sample favours the rows that matter to its table's joins, so a new join needs a new one.
        let is_new = |keys: &BTreeSet<JoinKey>| !old.domains.has_together(keys);
        let rekeyed = domains
            .iter()
            .filter(|keys| is_new(keys) && hosts(keys, &outdated).is_none());
        let mut resampled = outdated.clone();
        resampled.extend(rekeyed.flatten().map(|key| key.table.clone()));

        let is_resampled = |key: &JoinKey| resampled.contains(&key.table);
        let touched = domains
            .iter()
            .filter(|keys| is_new(keys) || keys.iter().any(is_resampled));
        let domains = touched.map(|keys| match hosts(keys, &resampled) {
            Some(hosts) => DomainPlan::hosted(old, keys, &hosts, &resampled),
            None => DomainPlan {
                keys: keys.clone(),
                bins: Bins::Built(keys.clone()),
                guests: BTreeSet::new(),
            },
        });
        Self {
            domains: domains.collect(),
            resampled,
        }
    }
}

impl DomainPlan {
    fn hosted(
        old: &Sketches,
        keys: &BTreeSet<JoinKey>,
        hosts: &BTreeSet<JoinKey>,
        resampled: &BTreeSet<TableId>,
    ) -> Self {
        let host = hosts.first().and_then(|host| old.key(host));
        let binned = |key: &JoinKey| {
            let is_current = !resampled.contains(&key.table);
            (old.key(key)).filter(|own| is_current && host.is_some_and(|h| h.domain == own.domain))
        };
        // There is no lookup before the hosts are first binned, nor after they are loaded.
        let lookup = host.and_then(|host| host.lookup.clone());
        let (bins, guests) = match lookup {
            Some(lookup) if hosts.iter().all(|host| binned(host).is_some()) => {
                let guests = keys.iter().filter(|key| binned(key).is_none());
                (Bins::Reused(lookup), guests.cloned().collect())
            }
            _ => {
                let is_member = |key: &JoinKey| {
                    hosts.contains(key) || binned(key).is_some_and(|k| !k.is_guest())
                };
                let (members, guests) = keys.iter().cloned().partition(is_member);
                (Bins::Built(members), guests)
            }
        };
        Self {
            keys: keys.clone(),
            bins,
            guests,
        }
    }
}

/// Whether `source` has at most `rows` rows. A table that cannot be read counts as small, so that
/// the tables that it joins are not resampled because of it.
fn has_at_most(source: &dyn BatchSource, rows: usize) -> bool {
    let batches = source.scan(&[]).into_iter().flatten().map_while(Result::ok);
    let mut seen = 0;
    batches.map(|batch| batch.num_rows()).all(|more| {
        seen += more;
        seen <= rows
    })
}
