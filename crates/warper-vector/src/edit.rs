/// A string prepared for Myers's bit-parallel edit distance (JACM 46(3), 1999).
pub struct Pattern {
    length: usize,
    words: usize,
    /// The pattern's characters that are not ASCII, sorted.
    others: Vec<char>,
    /// Bit masks of the positions in the pattern: one for each ASCII character, then one for each
    /// of `others`, then an empty one for any other character.
    positions: Vec<u64>,
    /// For each word, the rows at which the column of distances goes up, and down.
    column: Vec<(u64, u64)>,
}

const ASCII: usize = 128;

impl Pattern {
    pub fn new(text: &[char]) -> Self {
        let mut others: Vec<_> = text.iter().copied().filter(|c| !c.is_ascii()).collect();
        others.sort_unstable();
        others.dedup();
        let words = text.len().div_ceil(64);
        let mut pattern = Self {
            length: text.len(),
            words,
            positions: vec![0; (ASCII + others.len() + 1) * words],
            others,
            column: Vec::new(),
        };
        for (index, &character) in text.iter().enumerate() {
            let slot = pattern.slot(character);
            pattern.positions[slot * words + index / 64] |= 1 << (index % 64);
        }
        pattern
    }

    #[inline]
    fn slot(&self, character: char) -> usize {
        if character.is_ascii() {
            character as usize
        } else {
            ASCII
                + self
                    .others
                    .binary_search(&character)
                    .unwrap_or(self.others.len())
        }
    }

    pub fn distance(&mut self, text: &[char]) -> usize {
        let mut column = std::mem::take(&mut self.column);
        column.clear();
        column.resize(self.words, (u64::MAX, 0));
        match &mut column[..] {
            // With a known number of words, the column stays in registers.
            [one] => [*one] = self.advance([*one], text),
            [one, two] => [*one, *two] = self.advance([*one, *two], text),
            many => drop(self.advance(many, text)),
        }
        let mut distance = text.len();
        for (word, (up, down)) in column.iter().enumerate() {
            let rows = u64::MAX >> (64 - (self.length - 64 * word).min(64));
            distance += (up & rows).count_ones() as usize;
            distance -= (down & rows).count_ones() as usize;
        }
        self.column = column;
        distance
    }

    /// Moves the column of the distance matrix across `text`.
    #[inline(always)]
    fn advance<C: AsMut<[(u64, u64)]>>(&self, mut column: C, text: &[char]) -> C {
        let words = column.as_mut();
        for &character in text {
            let positions = &self.positions[self.slot(character) * words.len()..][..words.len()];
            let (mut carry_up, mut carry_down) = (1, 0);
            for ((up, down), &equal) in words.iter_mut().zip(positions) {
                let vertical = equal | *down;
                let equal = equal | carry_down;
                let horizontal = ((equal & *up).wrapping_add(*up) ^ *up) | equal;
                let (rises, falls) = (*down | !(horizontal | *up), *up & horizontal);
                let shifted = (rises << 1 | carry_up, falls << 1 | carry_down);
                (carry_up, carry_down) = (rises >> 63, falls >> 63);
                (*up, *down) = (shifted.1 | !(vertical | shifted.0), shifted.0 & vertical);
            }
        }
        column
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use warper_core::Random;

    use super::*;

    fn by_the_matrix(a: &[char], b: &[char]) -> usize {
        let mut row: Vec<_> = (0..=b.len()).collect();
        for (i, x) in a.iter().enumerate() {
            let mut diagonal = std::mem::replace(&mut row[0], i + 1);
            for (j, y) in b.iter().enumerate() {
                let best = (diagonal + usize::from(x != y)).min(row[j].min(row[j + 1]) + 1);
                diagonal = std::mem::replace(&mut row[j + 1], best);
            }
        }
        row[b.len()]
    }

    #[test]
    fn it_agrees_with_the_textbook_at_any_length() {
        let mut random = Random::seed_from_u64(1);
        let mut text = |length| -> Vec<char> {
            (0..length)
                .map(|_| ['a', 'b', 'é', '字'][random.random_range(0..4)])
                .collect()
        };
        let lengths = [0, 1, 5, 63, 64, 65, 128, 129, 200];
        for (a, b) in lengths.iter().flat_map(|&a| lengths.map(|b| (a, b))) {
            let (a, b) = (text(a), text(b));
            assert_eq!(Pattern::new(&a).distance(&b), by_the_matrix(&a, &b));
        }
    }
}
