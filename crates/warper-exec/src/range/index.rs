use std::ops::Range;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

/// Each level of the tree has one entry for `2^FAN_OUT_BITS` of the level below.
const FAN_OUT_BITS: usize = 4;

/// Spans sorted by their starts, under a tree of their greatest ends. A search thus takes about as
/// long as it has results, however the spans nest.
pub struct SpanIndex {
    rows: Vec<u32>,
    starts: Vec<i64>,
    /// The greatest end of the spans up to each.
    reach: Vec<i64>,
    /// The ends, and then the levels of the tree. Removals only lower them, so a value that
    /// another partition has outdated is still an upper bound.
    ends: Vec<Vec<AtomicI64>>,
    /// For each row that has a span, where that is.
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
    /// The most that the index of one row takes while it is built, its span included.
    pub const BYTES_PER_ROW: usize = 80;

    pub fn new(spans: Vec<Option<[i64; 2]>>) -> Self {
        let mut positions = vec![0; spans.len()];
        let numbered = spans.into_iter().zip(0..);
        let mut spans = Vec::from_iter(numbered.filter_map(|(span, row)| Some((span?, row))));
        spans.sort_unstable();
        for (&(_, row), at) in spans.iter().zip(0..) {
            positions[row as usize] = at;
        }
        let mut ends = vec![Vec::from_iter(spans.iter().map(|([_, end], _)| *end))];
        while let Some(level) = ends.last().filter(|level| level.len() > 1) {
            let blocks = level.chunks(1 << FAN_OUT_BITS);
            let greatest = blocks
                .flat_map(|block| block.iter().copied().max())
                .collect();
            ends.push(greatest);
        }
        let reach = ends[0].iter().scan(i64::MIN, |reach, &end| {
            *reach = end.max(*reach);
            Some(*reach)
        });
        let shared = |level: Vec<i64>| level.into_iter().map(AtomicI64::new).collect();
        Self {
            rows: spans.iter().map(|(_, row)| *row).collect(),
            starts: spans.iter().map(|([start, _], _)| *start).collect(),
            reach: reach.collect(),
            ends: ends.into_iter().map(shared).collect(),
            positions,
        }
    }

    /// Lets later searches pass over `row`, which one has found.
    pub fn remove(&self, row: u32) {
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

    /// Looks for the spans that start by `end`, and end no sooner than `start`.
    pub fn search(&self, [start, end]: [i64; 2]) -> Search {
        let first = self.reach.partition_point(|&reach| reach < start);
        let is_empty = self.starts.get(first).is_none_or(|&next| next > end);
        let past = if is_empty {
            first
        } else {
            self.starts.partition_point(|&own| own <= end)
        };
        Search {
            positions: first..past,
            least_end: start,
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_finds_the_spans_that_meet_its_own_in_any_steps() {
        // Short, reversed and missing spans, under a few that cover nearly all.
        let span = |row: i64| {
            let (start, length) = (
                row * 7919 % 5000,
                if row % 701 == 0 { 4000 } else { row % 9 - 2 },
            );
            (row % 13 != 5).then_some([start, start + length])
        };
        for rows in [0, 1, 16, 17, 5000] {
            let index = SpanIndex::new((0..rows).map(span).collect());
            let is_removed = |row: i64| row % 3 == 1 || (1000..2000).contains(&row);
            let removed = (0..rows).filter(|&row| is_removed(row) && span(row).is_some());
            removed.for_each(|row| index.remove(row as u32));
            let span = |row| span(row).filter(|_| !is_removed(row));
            for [start, end] in (-50..5100).step_by(37).map(|at| [at, at + at % 5]) {
                let (mut search, mut found) = (index.search([start, end]), Vec::new());
                while !search.is_done() {
                    let most = found.len() + 3;
                    index.advance(&mut search, &mut found, most);
                }
                found.sort_unstable();
                let meets =
                    |&row: &u32| span(row.into()).is_some_and(|s| s[0] <= end && start <= s[1]);
                assert_eq!(found, Vec::from_iter((0..rows as u32).filter(meets)));
            }
        }
    }
}
