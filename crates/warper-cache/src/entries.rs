//! Holds the entries within the cache's size, and decides which to admit.
//!
//! Admission is decided before a column is decoded, so a refusal costs nothing. A column may take
//! free room in the second statement that requests it. It evicts an entry only if three statements
//! have requested the column since that entry was last used. So neither one large scan nor a cycle
//! of queries that does not fit evicts anything, and a new workload is in memory after its third
//! run. A column that was evicted before it had repaid its cost needs more requests to be admitted
//! again.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashSet;
use foldhash::quality::RandomState;
use lru::LruCache;
use parking_lot::Mutex;

use crate::block::Block;
use crate::demand::{Demand, Statement};
use crate::key::{Key, Stamp, StoredFile};

/// The cache keeps one `Demand` record for this many bytes of its capacity. A record takes about
/// 130 bytes, so the records add at most 3% to the cache's size.
const BYTES_PER_DEMAND: usize = 4096;
const FEWEST_DEMANDS: usize = 4096;

/// One column of one row group.
pub(crate) struct Chunk {
    pub blocks: Vec<Block>,
    pub bytes: usize,
    /// The file's stamp when the column was read.
    pub stamp: Stamp,
}

pub(crate) enum Lookup {
    Held(Arc<Chunk>),
    /// The column is not cached, and would be admitted.
    Wanted,
    Absent,
}

pub(crate) struct Entries {
    capacity: usize,
    hasher: RandomState,
    state: Mutex<State>,
}

struct State {
    held: LruCache<Key, Entry>,
    filling: HashSet<Key>,
    /// Demands by the hash of their key. A collision can only admit a column too soon.
    demands: LruCache<u64, Demand>,
    /// The bytes of the entries, and of the claims for entries that are being filled.
    bytes: usize,
    newest: Statement,
    /// The newest statement when entries were last forgotten.
    forgotten: Statement,
}

impl State {
    fn remove(&mut self, is_removed: impl Fn(&StoredFile) -> bool) {
        self.filling.retain(|key| !is_removed(&key.file));
        let keys = self.held.iter().map(|(key, _)| key);
        for key in Vec::from_iter(keys.filter(|key| is_removed(&key.file)).cloned()) {
            self.bytes -= self.held.pop(&key).map_or(0, |entry| entry.chunk.bytes);
        }
    }
}

struct Entry {
    chunk: Arc<Chunk>,
    used: Statement,
    /// How many statements the entry has served.
    uses: u32,
    /// The demand that got the entry admitted.
    demand: Demand,
}

impl Entries {
    pub fn new(capacity: usize) -> Self {
        let state = State {
            held: LruCache::unbounded(),
            filling: HashSet::default(),
            demands: LruCache::unbounded(),
            bytes: 0,
            newest: Statement(0),
            forgotten: Statement(0),
        };
        Self {
            capacity,
            hasher: RandomState::default(),
            state: Mutex::new(state),
        }
    }

    pub fn statement(&self) -> Statement {
        let mut state = self.state.lock();
        state.newest.0 += 1;
        state.newest
    }

    /// Looks up a column that would take about `estimate` bytes. If `statement` is `None`, the
    /// lookup counts neither as a use nor as a request.
    pub fn look_up(&self, key: &Key, estimate: usize, statement: Option<Statement>) -> Lookup {
        let mut state = self.state.lock();
        let Some(statement) = statement else {
            let chunk = state.held.peek(key).map(|entry| Arc::clone(&entry.chunk));
            return chunk.map_or(Lookup::Absent, Lookup::Held);
        };
        if let Some(entry) = state.held.get_mut(key) {
            entry.uses = (entry.uses).saturating_add((entry.used < statement).into());
            entry.used = entry.used.max(statement);
            return Lookup::Held(Arc::clone(&entry.chunk));
        }
        let demand = self.demand(&mut state, key);
        demand.add(statement);
        let demand = *demand;
        match self.victims(&state, &demand, demand.bytes.unwrap_or(estimate)) {
            Some(_) if !state.filling.contains(key) => Lookup::Wanted,
            _ => Lookup::Absent,
        }
    }

    /// Reserves room for a column of `blocks` blocks, if it would still be admitted.
    pub fn claim(
        self: &Arc<Self>,
        key: Key,
        stamp: Stamp,
        estimate: usize,
        blocks: usize,
        statement: Statement,
    ) -> Option<Box<Claim>> {
        let mut state = self.state.lock();
        if statement <= state.forgotten || state.held.contains(&key) || state.filling.contains(&key)
        {
            return None;
        }
        let demand = *self.demand(&mut state, &key);
        let reserved = demand.bytes.unwrap_or(estimate);
        self.reserve(&mut state, &demand, reserved)?;
        state.filling.insert(key.clone());
        Some(Box::new(Claim {
            entries: Arc::clone(self),
            bytes: key.bytes(),
            key,
            stamp,
            demand,
            statement,
            reserved,
            blocks: Vec::with_capacity(blocks),
            all_blocks: blocks,
        }))
    }

    pub fn bytes(&self) -> usize {
        self.state.lock().bytes
    }

    pub fn bytes_of(&self, is_counted: impl Fn(&StoredFile) -> bool) -> usize {
        let state = self.state.lock();
        let counted = state.held.iter().filter(|(key, _)| is_counted(&key.file));
        counted.map(|(_, entry)| entry.chunk.bytes).sum()
    }

    pub fn forget(&self, is_forgotten: impl Fn(&StoredFile) -> bool) {
        let mut state = self.state.lock();
        state.forgotten = state.newest;
        state.remove(is_forgotten);
    }

    /// Drops the entries of a version that its store no longer has.
    pub fn outdate(&self, file: &StoredFile) {
        self.state.lock().remove(|own| own == file);
    }

    fn demand<'s>(&self, state: &'s mut State, key: &Key) -> &'s mut Demand {
        if state.demands.len() > FEWEST_DEMANDS.max(self.capacity / BYTES_PER_DEMAND) {
            state.demands.pop_lru();
        }
        (state.demands).get_or_insert_mut(self.hasher.hash_one(key), Demand::default)
    }

    /// How many of the least recently used entries must be evicted to admit `bytes`. `None` if
    /// `demand` is too low for that.
    fn victims(&self, state: &State, demand: &Demand, bytes: usize) -> Option<usize> {
        if !demand.may_take_free_room() || bytes > self.capacity {
            return None;
        }
        let mut idle =
            (state.held.iter().rev()).take_while(|(_, entry)| demand.may_displace(entry.used));
        let (mut free, mut victims) = (self.capacity - state.bytes, 0);
        while free < bytes {
            free += idle.next()?.1.chunk.bytes;
            victims += 1;
        }
        Some(victims)
    }

    fn reserve(&self, state: &mut State, demand: &Demand, bytes: usize) -> Option<()> {
        for _ in 0..self.victims(state, demand, bytes)? {
            let (key, entry) = state.held.pop_lru()?;
            state.bytes -= entry.chunk.bytes;
            *self.demand(state, &key) =
                (entry.demand).after_eviction(entry.chunk.bytes, entry.uses);
        }
        state.bytes += bytes;
        Some(())
    }
}

/// The room for an entry that is being filled. It is given back unless every block arrives.
pub(crate) struct Claim {
    entries: Arc<Entries>,
    key: Key,
    stamp: Stamp,
    demand: Demand,
    statement: Statement,
    reserved: usize,
    bytes: usize,
    blocks: Vec<Block>,
    all_blocks: usize,
}

impl Claim {
    /// Adds the next block. Returns `None` once the claim has ended: either the last block
    /// completed the entry, or the column outgrew the room that it could get.
    pub fn with(mut self: Box<Self>, block: Block) -> Option<Box<Self>> {
        self.bytes += block.bytes();
        self.blocks.push(block);
        let is_whole = self.blocks.len() == self.all_blocks;
        if self.bytes <= self.reserved && !is_whole {
            return Some(self);
        }
        let entries = Arc::clone(&self.entries);
        let mut state = entries.state.lock();
        if self.bytes > self.reserved {
            let expected = self.bytes * self.all_blocks / self.blocks.len();
            entries.demand(&mut state, &self.key).bytes = Some(expected);
            entries.reserve(&mut state, &self.demand, expected - self.reserved)?;
            self.reserved = expected;
        }
        if !is_whole {
            return Some(self);
        }
        if state.filling.remove(&self.key) {
            let entry = Entry {
                chunk: Arc::new(Chunk {
                    blocks: std::mem::take(&mut self.blocks),
                    bytes: self.bytes,
                    stamp: self.stamp,
                }),
                used: self.statement,
                uses: 0,
                demand: self.demand,
            };
            self.reserved -= self.bytes;
            state.demands.pop(&entries.hasher.hash_one(&self.key));
            let replaced = state.held.put(self.key.clone(), entry);
            state.bytes -= replaced.map_or(0, |entry| entry.chunk.bytes);
        }
        None
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut state = self.entries.state.lock();
        state.filling.remove(&self.key);
        state.bytes -= self.reserved;
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use datafusion::arrow::array::Float64Array;
    use datafusion::arrow::datatypes::DataType;
    use datafusion::object_store::ObjectMeta;
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::key::{DecodedColumn, StoreKey};

    /// A little over what each column here takes.
    const BYTES: usize = 10_000;

    fn key(group: usize) -> Key {
        let listed = ObjectMeta {
            location: "file".into(),
            last_modified: Default::default(),
            size: 0,
            e_tag: None,
            version: None,
        };
        let column = DecodedColumn {
            leaves: vec![0],
            data_type: DataType::Float64,
        };
        Key {
            file: Arc::new(StoredFile::listed(StoreKey::Local(String::new()), &listed).unwrap()),
            column: Arc::new(column),
            group,
            extent: Vec::new(),
        }
    }

    fn block(rows: usize) -> Block {
        Block::Plain(Arc::new(Float64Array::from(vec![0.5; rows])))
    }

    fn claim(
        entries: &Arc<Entries>,
        group: usize,
        blocks: usize,
        by: Statement,
    ) -> Option<Box<Claim>> {
        let is_wanted = matches!(
            entries.look_up(&key(group), BYTES, Some(by)),
            Lookup::Wanted
        );
        is_wanted.then(|| entries.claim(key(group), Stamp::default(), BYTES, blocks, by))?
    }

    /// Runs one statement over some row groups, and counts its hits and fills.
    fn scan(entries: &Arc<Entries>, groups: Range<usize>) -> (usize, usize) {
        let (statement, mut hits, mut fills) = (entries.statement(), 0, 0);
        for group in groups {
            hits += usize::from(matches!(
                entries.look_up(&key(group), 0, None),
                Lookup::Held(_)
            ));
            if let Some(claim) = claim(entries, group, 1, statement) {
                fills += usize::from(claim.with(block(1100)).is_none());
            }
            assert!(entries.bytes() <= entries.capacity);
        }
        (hits, fills)
    }

    fn holding(columns: usize) -> Arc<Entries> {
        Arc::new(Entries::new(columns * BYTES))
    }

    #[test]
    fn a_column_is_kept_from_its_second_statement_on() {
        let entries = holding(10);
        let first = entries.statement();
        assert!(
            claim(&entries, 0, 1, first)
                .or(claim(&entries, 0, 1, first))
                .is_none()
        );
        assert_eq!([(); 2].map(|()| scan(&entries, 0..1)), [(0, 1), (1, 0)]);
    }

    #[test]
    fn large_scans_between_the_runs_of_a_dashboard_evict_nothing() {
        let entries = holding(10);
        for round in 0..20 {
            assert_eq!(scan(&entries, 0..8).0, if round < 2 { 0 } else { 8 });
            scan(&entries, 100..300);
        }
    }

    #[test]
    fn a_cycle_that_does_not_fit_settles_on_a_part() {
        let entries = holding(10);
        let cycle = || [0..10, 10..20, 20..30, 30..40].map(|own| scan(&entries, own));
        let settled = [(); 8].map(|()| cycle());
        for counts in &settled[2..] {
            assert_eq!(*counts, [(10, 0), (0, 0), (0, 0), (0, 0)]);
        }
    }

    #[test]
    fn random_lookups_in_a_large_table_soon_stop_displacing_each_other() {
        let (entries, mut rng) = (holding(25), StdRng::seed_from_u64(0));
        let mut thousand = || {
            let groups = (0..1000).map(|_| rng.random_range(0..100));
            let counts = groups.map(|group| scan(&entries, group..group + 1));
            counts.fold((0, 0), |all, own| (all.0 + own.0, all.1 + own.1))
        };
        let counts = [(); 12].map(|()| thousand());
        for (hits, fills) in &counts[4..] {
            assert!(*hits > 200 && *fills < 20, "{counts:?}");
        }
    }

    #[test]
    fn a_workload_that_has_paid_comes_back_as_soon_as_a_new_one() {
        let entries = holding(10);
        scan(&entries, 0..10);
        for groups in [0..10, 10..20, 0..10, 10..20] {
            let hits = [(); 30].map(|()| scan(&entries, groups.clone()).0);
            assert_eq!(hits[3..], [10; 27]);
        }
    }

    #[test]
    fn a_new_workload_displaces_an_old_one_however_long_that_ran() {
        let entries = holding(10);
        for _ in 0..1000 {
            scan(&entries, 0..10);
        }
        assert_eq!([(); 4].map(|()| scan(&entries, 10..20).0), [0, 0, 0, 10]);
    }

    #[test]
    fn a_fill_that_is_dropped_or_outgrows_the_cache_gives_its_room_back() {
        let entries = holding(3);
        scan(&entries, 0..2);
        let statement = entries.statement();
        let half = claim(&entries, 0, 2, statement).unwrap().with(block(10));
        assert!(half.is_some() && claim(&entries, 0, 2, entries.statement()).is_none());
        assert!(
            claim(&entries, 1, 2, statement)
                .unwrap()
                .with(block(3000))
                .is_none()
        );
        assert_eq!(entries.bytes(), BYTES);
        drop(half);
        assert_eq!(entries.bytes(), 0);
        assert!(claim(&entries, 1, 2, entries.statement()).is_none());
    }

    #[test]
    fn statements_that_started_before_forgetting_add_nothing() {
        let entries = holding(10);
        scan(&entries, 0..3);
        scan(&entries, 0..1);
        let running = entries.statement();
        let filling = claim(&entries, 1, 1, running).unwrap();
        entries.forget(|_| true);
        assert!(
            filling
                .with(block(10))
                .or(claim(&entries, 2, 1, running))
                .is_none()
        );
        assert_eq!(entries.bytes(), 0);
    }
}
