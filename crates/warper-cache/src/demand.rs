//! How much a column that is not held has been asked for.

/// A fill may cost as much as many selective reads. It has paid once it has served so many statements.
const USES_THAT_PAY: u32 = 16;
const MOST_DOUBTS: u8 = 3;

/// A statement, by its place among those that have used one cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Statement(pub(crate) u64);

#[derive(Clone, Copy, Default)]
pub(crate) struct Demand {
    /// What it took, if it has been decoded before.
    pub bytes: Option<usize>,
    /// The last statements whose asking counted, the newest first.
    counted: [Option<Statement>; 3],
    /// The newest that asked, and how many have asked since one counted.
    newest: Option<Statement>,
    uncounted: u8,
    /// Each halves the share of statements that count.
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

    /// Whether the column may displace an entry that was last `used` by that statement.
    pub fn may_displace(&self, used: Statement) -> bool {
        Some(used) < self.counted[2]
    }

    /// The demand that follows an entry of `bytes`, which this one had admitted and which is evicted
    /// after so many `uses`. Columns that are asked for alike thus stop displacing each other.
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
