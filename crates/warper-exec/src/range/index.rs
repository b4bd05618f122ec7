use std::ops::Range;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

/// Each level of the tree has one entry for `2^FAN_OUT_BITS` of the level below.
const FAN_OUT_BITS: usize = 4;

/// The position of a row that is not in the index.
const ABSENT: u32 = u32::MAX;

/// What a row is looked up by. Two rows meet if their hashes are equal, and each one's start is at
/// most the other's end.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub hash: u64,
    pub span: [i64; 2],
}

/// For each hash, spans sorted by their starts, under a tree of their greatest ends. A search thus
/// takes time roughly in proportion to its results, however the spans nest.
pub struct SpanIndex {
    /// Where the entries of each bucket of hashes start, and then where the last bucket ends.
    buckets: Vec<u32>,
    hashes: Vec<u64>,
    rows: Vec<u32>,
    starts: Vec<i64>,
    /// For each span, the greatest end among it and the earlier spans with the same hash.
    reach: Vec<i64>,
    /// The spans' ends, followed by the levels of the tree. Removals only lower these values, so a
    /// stale value that races with another partition's removal is still an upper bound.
    ends: Vec<Vec<AtomicI64>>,
    /// The position of each build row in the sorted arrays, or `ABSENT`.
    positions: Vec<u32>,
}

/// The positions that a search has yet to look at.
pub struct Search {
    positions: Range<usize>,
    least_end: i64,
}

impl Search {
    pub fn is_done(&self) -> bool {
        self.positions.is_empty()
    }
}

impl SpanIndex {
    /// The peak bytes per row while the index is built, including the row's `Entry`.
    pub const BYTES_PER_ROW: usize = 128;

    /// Indexes `entries`, which has an item for each row: `None` if the row can match nothing.
    pub fn new(entries: &[Option<Entry>]) -> Self {
        let numbered =
            || (entries.iter().zip(0..)).filter_map(|(entry, row)| Some(((*entry)?, row)));
        let mask = numbered().count().next_power_of_two() - 1;
        let mut buckets = vec![0_u32; mask + 2];
        for (entry, _) in numbered() {
            buckets[entry.hash as usize & mask] += 1;
        }
        let mut total = 0;
        for bucket in &mut buckets {
            total += *bucket;
            *bucket = total;
        }
        // Each bucket is filled backwards, so its offset moves from its end to its start.
        let unfilled = Entry {
            hash: 0,
            span: [0; 2],
        };
        let mut sorted = vec![(unfilled, 0_u32); total as usize];
        for (entry, row) in numbered() {
            let bucket = &mut buckets[entry.hash as usize & mask];
            *bucket -= 1;
            sorted[*bucket as usize] = (entry, row);
        }
        for bucket in buckets.windows(2) {
            sorted[bucket[0] as usize..bucket[1] as usize].sort_unstable();
        }
        let mut positions = vec![ABSENT; entries.len()];
        for (&(_, row), at) in sorted.iter().zip(0..) {
            positions[row as usize] = at;
        }
        let mut ends = vec![Vec::from_iter(
            sorted.iter().map(|(entry, _)| entry.span[1]),
        )];
        while let Some(level) = ends.last().filter(|level| level.len() > 1) {
            let blocks = level.chunks(1 << FAN_OUT_BITS);
            let greatest = blocks
                .flat_map(|block| block.iter().copied().max())
                .collect();
            ends.push(greatest);
        }
        let reach = sorted
            .chunk_by(|a, b| a.0.hash == b.0.hash)
            .flat_map(|equal| {
                equal.iter().scan(i64::MIN, |reach, (entry, _)| {
                    *reach = entry.span[1].max(*reach);
                    Some(*reach)
                })
            });
        let shared = |level: Vec<i64>| level.into_iter().map(AtomicI64::new).collect();
        Self {
            buckets,
            hashes: sorted.iter().map(|(entry, _)| entry.hash).collect(),
            rows: sorted.iter().map(|(_, row)| *row).collect(),
            starts: sorted.iter().map(|(entry, _)| entry.span[0]).collect(),
            reach: reach.collect(),
            ends: ends.into_iter().map(shared).collect(),
            positions,
        }
    }

    /// Whether `row` has this hash.
    pub fn has(&self, row: u32, hash: u64) -> bool {
        self.hashes.get(self.positions[row as usize] as usize) == Some(&hash)
    }

    /// Lets later searches pass over `row`.
    pub fn remove(&self, row: u32) {
        if self.positions[row as usize] == ABSENT {
            return;
        }
        let (mut at, mut end) = (self.positions[row as usize] as usize, i64::MIN);
        for level in &self.ends {
            if level[at].load(Relaxed) <= end {
                break;
            }
            level[at].store(end, Relaxed);
            at >>= FAN_OUT_BITS;
            let block = level[at << FAN_OUT_BITS..].iter().take(1 << FAN_OUT_BITS);
            end = block.fold(end, |greatest, own| greatest.max(own.load(Relaxed)));
        }
    }

    /// Looks for the entries that meet this one, in the order of their starts.
    pub fn search(&self, Entry { hash, span }: Entry) -> Search {
        let [start, end] = span;
        let bucket = hash as usize & (self.buckets.len() - 2);
        let [mut first, mut past] = [bucket, bucket + 1].map(|at| self.buckets[at] as usize);
        first += partition_point(&self.hashes[first..past], |&own| own < hash);
        past = first + partition_point(&self.hashes[first..past], |&own| own == hash);
        first += partition_point(&self.reach[first..past], |&reach| reach < start);
        past = first + partition_point(&self.starts[first..past], |&own| own <= end);
        Search {
            positions: first..past,
            least_end: start,
        }
    }

    /// Narrows a search to the entries that have the same start as the row that it found last.
    pub fn keep_to_ties(&self, search: &mut Search) {
        let Range { start, end } = search.positions;
        if start < end {
            let last = self.starts[start - 1];
            search.positions.end =
                start + partition_point(&self.starts[start..end], |&own| own <= last);
        }
    }

    /// Adds rows to `found` until it has `most`, or the search is done.
    pub fn advance(&self, search: &mut Search, found: &mut Vec<u32>, most: usize) {
        while !search.is_done() && found.len() < most {
            let at = search.positions.start;
            let aligned_levels = at.trailing_zeros() as usize / FAN_OUT_BITS + 1;
            let levels = self.ends.iter().take(aligned_levels).enumerate();
            let too_early = levels.take_while(|(level, ends)| {
                ends[at >> (level * FAN_OUT_BITS)].load(Relaxed) < search.least_end
            });
            search.positions.start += match too_early.last() {
                Some((level, _)) => 1 << (level * FAN_OUT_BITS),
                None => {
                    found.push(self.rows[at]);
                    1
                }
            };
        }
    }
}

/// Like `slice::partition_point`, but tries the two ends first, since the answer is often there.
fn partition_point<T>(sorted: &[T], is_before: impl Fn(&T) -> bool) -> usize {
    if !sorted.first().is_some_and(&is_before) {
        0
    } else if sorted.last().is_some_and(&is_before) {
        sorted.len()
    } else {
        sorted.partition_point(is_before)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_finds_the_entries_that_meet_its_own_in_any_steps() {
        // Short, reversed and missing spans, under a few that cover nearly all. The hashes 0 and
        // 2^40 share a bucket.
        let hash = |number: i64| [0, 1 << 40, 1][number.rem_euclid(3) as usize];
        let entry = |row: i64| {
            let start = row * 7919 % 5000;
            let length = if row % 701 == 0 { 4000 } else { row % 9 - 2 };
            (row % 13 != 5).then_some(Entry {
                hash: hash(row / 7),
                span: [start, start + length],
            })
        };
        for rows in [0, 1, 16, 17, 5000] {
            let index = SpanIndex::new(&Vec::from_iter((0..rows).map(entry)));
            let is_removed = |row: i64| row % 3 == 1 || (1000..2000).contains(&row);
            let removed = (0..rows).filter(|&row| is_removed(row));
            removed.for_each(|row| index.remove(row as u32));
            let entry = |row| if is_removed(row) { None } else { entry(row) };
            for start in (-50..5100).step_by(37) {
                let (hash, end) = (hash(start), start + start % 5);
                let span = [start, end];
                let (mut search, mut found) = (index.search(Entry { hash, span }), Vec::new());
                while !search.is_done() {
                    let most = found.len() + 3;
                    index.advance(&mut search, &mut found, most);
                }
                found.sort_unstable();
                let meets =
                    |own: Entry| own.hash == hash && own.span[0] <= end && start <= own.span[1];
                let expected = (0..rows as u32).filter(|&row| entry(row.into()).is_some_and(meets));
                assert_eq!(found, Vec::from_iter(expected));
            }
        }
    }
}
