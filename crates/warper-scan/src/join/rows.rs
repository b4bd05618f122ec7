use super::{JoinKey, KeyCodes, KeyNumbers};

/// The id of a NULL key. Other ids count from 1.
pub const NULL_ID: u32 = 0;

/// Codes serve directly as ids if their range is at most this many times the rows of the smallest
/// table. Arbitrary.
const SPAN_PER_ROW: u64 = 2;

/// The id of one join key in each row of a table.
pub struct KeyIds {
    pub rows: Vec<u32>,
    /// How many ids the key's domain has.
    pub count: usize,
    /// Whether no two rows have the same id, apart from NULLs.
    pub is_unique: bool,
}

/// Gives the keys of one domain dense ids, so that sums by key can be stored in arrays.
pub fn number_keys(mut keys: Vec<(JoinKey, Vec<KeyCodes>)>) -> Vec<(JoinKey, KeyIds)> {
    // The smallest table probably has the primary key. It is numbered first, so that its ids are in
    // row order.
    keys.sort_by_cached_key(|(_, batches)| row_count(batches));
    let fewest = keys.first().map_or(0, |(_, batches)| row_count(batches)) as u64;
    let batches = keys.iter().flat_map(|(_, batches)| batches);
    let (numbered, count) = match narrow_span(batches, SPAN_PER_ROW * fewest) {
        Some((least, span)) => (
            number_rows(keys, |code| (code - least) as u32),
            span as usize,
        ),
        None => {
            let mut ids = KeyNumbers::default();
            let numbered = number_rows(keys, |code| ids.get(code).unwrap_or_else(|| ids.add(code)));
            (numbered, ids.len())
        }
    };
    let count = count + 1;
    let keys = numbered.into_iter().map(|(key, rows)| {
        let is_unique = is_unique(&rows, count);
        (
            key,
            KeyIds {
                rows,
                count,
                is_unique,
            },
        )
    });
    keys.collect()
}

fn row_count(batches: &[KeyCodes]) -> usize {
    batches.iter().map(KeyCodes::len).sum()
}

/// The least code and the size of the codes' range, or `None` if that size exceeds `most`.
fn narrow_span<'a>(batches: impl Iterator<Item = &'a KeyCodes>, most: u64) -> Option<(u64, u64)> {
    let (mut least, mut greatest) = (u64::MAX, 0);
    for batch in batches {
        for code in batch.iter().flatten() {
            (least, greatest) = (least.min(code), greatest.max(code));
        }
        if greatest.saturating_sub(least) >= most.min(i32::MAX as u64) {
            return None;
        }
    }
    Some((least, greatest.checked_sub(least)? + 1))
}

fn number_rows(
    keys: Vec<(JoinKey, Vec<KeyCodes>)>,
    mut number: impl FnMut(u64) -> u32,
) -> Vec<(JoinKey, Vec<u32>)> {
    let keys = keys.into_iter().map(|(key, batches)| {
        let mut rows = Vec::with_capacity(row_count(&batches));
        for batch in batches {
            rows.extend(
                batch
                    .iter()
                    .map(|code| code.map_or(NULL_ID, |code| number(code) + 1)),
            );
        }
        (key, rows)
    });
    keys.collect()
}

fn is_unique(rows: &[u32], count: usize) -> bool {
    let mut is_seen = vec![false; count];
    let mut ids = rows.iter().filter(|&&id| id != NULL_ID);
    ids.all(|&id| !std::mem::replace(&mut is_seen[id as usize], true))
}
