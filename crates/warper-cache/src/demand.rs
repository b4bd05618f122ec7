//! Tracks how often a column that is not cached has been requested.

/// An entry has repaid its cost once it has served this many statements. Filling an entry may cost
/// as much as many selective reads.
const USES_THAT_PAY: u32 = 16;
const MOST_DOUBTS: u8 = 3;

/// A statement's sequence number among the statements that have used one cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Statement(pub(crate) u64);

#[derive(Clone, Copy, Default)]
pub(crate) struct Demand {
    /// The column's size in bytes, if it has been decoded before.
    pub bytes: Option<usize>,
    /// The last statements whose requests counted towards admission, newest first.
    counted: [Option<Statement>; 3],
    /// The newest statement that requested the column. `uncounted` is the number of requests since
    /// the last one that counted.
    newest: Option<Statement>,
    uncounted: u8,
    /// Rises when the column is evicted before it has repaid its cost. Each doubt halves the
    /// fraction of requests that count.
    doubts: u8,
}

impl Demand {
    pub fn add(&mut self, statement: Statement) {
        if self.newest == Some(statement) || self.counted.contains(&Some(statement)) {
            return;
        }
        self.newest = self.newest.max(Some(statement));
        self.uncounted = (self.uncounted + 1) % (1 << self.doubts);
        if self.uncounted == 0 {
            self.counted[2] = self.counted[2].max(Some(statement));
            self.counted.sort_unstable_by(|a, b| b.cmp(a));
        }
    }

    pub fn may_take_free_room(&self) -> bool {
        self.counted[1].is_some()
    }

    /// Whether the column may evict an entry that was last used by the statement `used`.
    pub fn may_displace(&self, used: Statement) -> bool {
        Some(used) < self.counted[2]
    }

    /// The demand to record when the entry that this demand admitted, of size `bytes`, is evicted
    /// after `uses` uses. An early eviction adds a doubt, so that equally popular columns stop
    /// evicting each other.
    pub fn after_eviction(&self, bytes: usize, uses: u32) -> Self {
        let doubts = match uses < USES_THAT_PAY {
            true => MOST_DOUBTS.min(self.doubts + 1),
            false => self.doubts.saturating_sub(1),
        };
        Self {
            bytes: Some(bytes),
            doubts,
            ..Self::default()
        }
    }
}
