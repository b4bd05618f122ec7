use std::cmp::Ordering;

use crate::turn::Turn;

/// This many rows are compared between chances to yield.
const STEP_ROWS: usize = 1 << 16;
const SAMPLE_ROWS: usize = 1 << 10;

/// Like `select_nth_unstable_by`, but yields as it goes. It moves the row that belongs at `place`
/// there, with no later row before it and no earlier row after it.
pub async fn select(
    mut rows: &mut [usize],
    mut place: usize,
    compare: impl Fn(usize, usize) -> Ordering,
    turn: &mut Turn,
) {
    while rows.len() > STEP_ROWS {
        let sample = rows.iter().step_by(rows.len() / SAMPLE_ROWS);
        let mut sample = Vec::from_iter(sample.copied());
        let near_place = place * sample.len() / rows.len();
        let (_, &mut pivot, _) = sample.select_nth_unstable_by(near_place, |&a, &b| compare(a, b));

        // The rows in `first_tie..next` tie with the pivot, and those from `first_later` follow it.
        let (mut first_tie, mut next, mut first_later) = (0, 0, rows.len());
        while next < first_later {
            for _ in 0..STEP_ROWS.min(first_later - next) {
                match compare(rows[next], pivot) {
                    Ordering::Less => {
                        rows.swap(next, first_tie);
                        (first_tie, next) = (first_tie + 1, next + 1);
                    }
                    Ordering::Equal => next += 1,
                    Ordering::Greater => {
                        first_later -= 1;
                        rows.swap(next, first_later);
                    }
                }
            }
            turn.give_way_if_over().await;
        }
        if place < first_tie {
            rows = &mut rows[..first_tie];
        } else if place >= first_later {
            (rows, place) = (&mut rows[first_later..], place - first_later);
        } else {
            return;
        }
    }
    rows.select_nth_unstable_by(place, |&a, &b| compare(a, b));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_selected_row_parts_the_others_however_many_tie() {
        let count = 5 * STEP_ROWS;
        for distinct in [1, 3, count] {
            let key = |row: usize| row * 7919 % distinct;
            for place in [0, count / 2, count - 1] {
                let mut rows = Vec::from_iter(0..count);
                let compare = |a, b| key(a).cmp(&key(b));
                select(&mut rows, place, compare, &mut Turn::start()).await;
                let selected = key(rows[place]);
                assert!(rows[..place].iter().all(|&row| key(row) <= selected));
                assert!(rows[place..].iter().all(|&row| key(row) >= selected));
                rows.sort_unstable();
                assert!(rows.into_iter().eq(0..count));
            }
        }
    }
}
