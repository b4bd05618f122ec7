use super::{Pair, Role};

/// For each row of one side, the distance beyond which the row needs no more pairs.
#[derive(Debug)]
pub struct DistanceLimits {
    pub(super) role: Role,
    count: usize,
    blur: f32,
    /// For each row, a max-heap of the upper bounds of its `count` nearest pairs so far.
    heaps: Vec<f32>,
}

impl DistanceLimits {
    /// For `rows` rows that each want their `count` nearest, and all that may tie with those.
    pub fn new(role: Role, rows: usize, count: usize) -> Self {
        let count = count.max(1);
        Self {
            role,
            count,
            blur: 0.0,
            heaps: vec![f32::INFINITY; rows * count],
        }
    }

    /// Also treats distances that differ by up to `blur` as ties.
    pub fn blurred(self, blur: f64) -> Self {
        Self {
            blur: blur as f32,
            ..self
        }
    }

    /// How many rows have a limit.
    pub fn rows(&self) -> usize {
        self.heaps.len() / self.count
    }

    #[inline]
    pub(super) fn of_row(&self, row: u32) -> f32 {
        self.heaps[row as usize * self.count]
    }

    /// Whether the pair may still be wanted.
    #[inline]
    pub fn admits(&self, pair: &Pair) -> bool {
        pair.lower <= self.of_row(pair.row(self.role))
    }

    /// Counts a pair that has passed the join's conditions.
    #[inline]
    pub fn count(&mut self, pair: &Pair) {
        self.offer(pair.row(self.role), pair.upper);
    }

    /// Notes that the pair's row needs no further pair.
    pub fn settle(&mut self, pair: &Pair) {
        self.heaps[pair.row(self.role) as usize * self.count] = f32::NEG_INFINITY;
    }

    #[inline]
    pub(super) fn offer(&mut self, row: u32, upper: f32) {
        let upper = if self.blur > 0.0 {
            (upper + self.blur).next_up()
        } else {
            upper
        };
        let heap = &mut self.heaps[row as usize * self.count..][..self.count];
        if upper >= heap[0] {
            return;
        }
        let mut at = 0;
        while let Some(&first) = heap.get(2 * at + 1) {
            let second = heap.get(2 * at + 2).is_some_and(|&second| second > first);
            let child = 2 * at + 1 + usize::from(second);
            if heap[child] <= upper {
                break;
            }
            heap[at] = heap[child];
            at = child;
        }
        heap[at] = upper;
    }
}
