//! Holds the entries within the cache's size, and decides which to admit.
//!
//! That is decided before a column is decoded, so a refusal costs nothing. A column takes free room
//! in the second statement that asks for it. It displaces an entry only if three statements have
//! asked for it since that entry was last used. So neither one large scan nor a cycle of queries that
//! does not fit evicts anything, and a new workload is in memory after its third run.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashSet;
use foldhash::quality::RandomState;
use lru::LruCache;
use parking_lot::Mutex;

use crate::block::Block;
use crate::key::{Key, StoredFile};

/// The demand for one absent column is remembered for each so many bytes of the cache. A record
/// takes about 90, so all take about 2% beside the cache's size.
const BYTES_PER_DEMAND: usize = 4096;
const FEWEST_DEMANDS: usize = 4096;

/// A statement, by its place among those that have used one cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Statement(u64);

/// One column of one row group.
pub(crate) type Chunk = Arc<[Block]>;

pub(crate) enum Lookup {
    Held(Chunk),
    /// It is not held, and would be admitted.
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
    /// By the key's hash. A collision can only admit a column too soon.
    demands: LruCache<u64, Demand>,
    /// Of the entries and the claims.
    bytes: usize,
    newest: Statement,
    /// The newest statement when entries were last forgotten.
    forgotten: Statement,
}

struct Entry {
    chunk: Chunk,
    bytes: usize,
    used: Statement,
}

#[derive(Clone, Copy, Default)]
struct Demand {
    /// The last statements that asked for the column, the newest first.
    asked: [Option<Statement>; 3],
    /// What it took, if it has been decoded before.
    bytes: Option<usize>,
}

impl Demand {
    fn add(&mut self, statement: Statement) {
        if !self.asked.contains(&Some(statement)) {
            self.asked[2] = self.asked[2].max(Some(statement));
            self.asked.sort_unstable_by(|a, b| b.cmp(a));
        }
    }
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

    /// Looks for a column that would take about `estimate` bytes. Without a statement that leaves
    /// no trace.
    pub fn look_up(&self, key: &Key, estimate: usize, statement: Option<Statement>) -> Lookup {
        let mut state = self.state.lock();
        let Some(statement) = statement else {
            let chunk = state.held.peek(key).map(|entry| Arc::clone(&entry.chunk));
            return chunk.map_or(Lookup::Absent, Lookup::Held);
        };
        if let Some(entry) = state.held.get_mut(key) {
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

    /// Makes room for a column of so many `blocks`, if it is still wanted.
    pub fn claim(
        self: &Arc<Self>,
        key: Key,
        estimate: usize,
        blocks: usize,
        statement: Statement,
    ) -> Option<Claim> {
        let mut state = self.state.lock();
        if statement <= state.forgotten || state.held.contains(&key) || state.filling.contains(&key)
        {
            return None;
        }
        let demand = *self.demand(&mut state, &key);
        let reserved = demand.bytes.unwrap_or(estimate);
        self.reserve(&mut state, &demand, reserved)?;
        state.filling.insert(key.clone());
        Some(Claim {
            entries: Arc::clone(self),
            bytes: key.bytes(),
            key,
            demand,
            statement,
            reserved,
            blocks: Vec::with_capacity(blocks),
            all_blocks: blocks,
        })
    }

    pub fn bytes(&self) -> usize {
        self.state.lock().bytes
    }

    pub fn bytes_of(&self, is_counted: impl Fn(&StoredFile) -> bool) -> usize {
        let state = self.state.lock();
        let counted = state.held.iter().filter(|(key, _)| is_counted(&key.file));
        counted.map(|(_, entry)| entry.bytes).sum()
    }

    pub fn forget(&self, is_forgotten: impl Fn(&StoredFile) -> bool) {
        let mut state = self.state.lock();
        state.forgotten = state.newest;
        state.filling.retain(|key| !is_forgotten(&key.file));
        let keys = state.held.iter().map(|(key, _)| key);
        for key in Vec::from_iter(keys.filter(|key| is_forgotten(&key.file)).cloned()) {
            state.bytes -= state.held.pop(&key).map_or(0, |entry| entry.bytes);
        }
    }

    fn demand<'s>(&self, state: &'s mut State, key: &Key) -> &'s mut Demand {
        if state.demands.len() > FEWEST_DEMANDS.max(self.capacity / BYTES_PER_DEMAND) {
            state.demands.pop_lru();
        }
        (state.demands).get_or_insert_mut(self.hasher.hash_one(key), Demand::default)
    }

    /// How many of the least recently used entries must go to admit `bytes`, if they may.
    fn victims(&self, state: &State, demand: &Demand, bytes: usize) -> Option<usize> {
        let [_, again, thrice] = demand.asked;
        if again.is_none() || bytes > self.capacity {
            return None;
        }
        let mut idle = (state.held.iter().rev()).take_while(|(_, entry)| Some(entry.used) < thrice);
        let (mut free, mut victims) = (self.capacity - state.bytes, 0);
        while free < bytes {
            free += idle.next()?.1.bytes;
            victims += 1;
        }
        Some(victims)
    }

    fn reserve(&self, state: &mut State, demand: &Demand, bytes: usize) -> Option<()> {
        for _ in 0..self.victims(state, demand, bytes)? {
            let (key, entry) = state.held.pop_lru()?;
            state.bytes -= entry.bytes;
            self.demand(state, &key).bytes = Some(entry.bytes);
        }
        state.bytes += bytes;
        Some(())
    }
}

/// The room for an entry that is being filled. It is given back unless every block arrives.
pub(crate) struct Claim {
    entries: Arc<Entries>,
    key: Key,
    demand: Demand,
    statement: Statement,
    reserved: usize,
    bytes: usize,
    blocks: Vec<Block>,
    all_blocks: usize,
}

impl Claim {
    /// Adds the next block. The claim ends with its last, or if it outgrows the room it can get.
    pub fn with(mut self, block: Block) -> Option<Self> {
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
                chunk: std::mem::take(&mut self.blocks).into(),
                bytes: self.bytes,
                used: self.statement,
            };
            self.reserved -= self.bytes;
            state.demands.pop(&entries.hasher.hash_one(&self.key));
            let replaced = state.held.put(self.key.clone(), entry);
            state.bytes -= replaced.map_or(0, |entry| entry.bytes);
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
