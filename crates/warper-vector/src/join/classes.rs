use std::ops::Range;

use crate::Decoded;

/// A hash of each row's equality keys. Only rows with equal hashes are paired, and a row with
/// `None` is never paired.
pub type Keys<'a> = &'a [Option<u64>];

/// What the kernels can do with a row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Class {
    Measured,
    Irregular,
    Null,
}

impl Class {
    pub const ALL: [Self; 3] = [Self::Measured, Self::Irregular, Self::Null];
}

/// A column's rows by class, and in each class by key.
#[derive(Debug)]
pub struct Classes {
    rows: [Vec<u32>; 3],
    keys: Option<[Vec<u64>; 3]>,
}

impl Classes {
    /// Classifies the rows of `column`. `order` lists its points, and is rearranged to match the
    /// order of the measured rows.
    pub fn new(column: &Decoded, order: &mut Vec<u32>, keys: Option<Keys>) -> Self {
        let (mut irregular, mut nulls) = (column.irregular.clone(), column.nulls.clone());
        let row_of = |point: u32| column.rows[point as usize];
        let keys = keys.map(|keys| {
            [
                sort_by_key(order, |point| keys[row_of(point) as usize]),
                sort_by_key(&mut irregular, |row| keys[row as usize]),
                sort_by_key(&mut nulls, |row| keys[row as usize]),
            ]
        });
        let measured = order.iter().map(|&point| row_of(point)).collect();
        Self {
            rows: [measured, irregular, nulls],
            keys,
        }
    }

    pub fn rows(&self, class: Class) -> &[u32] {
        &self.rows[class as usize]
    }

    /// Each key once, or one `None` if there are no keys.
    pub fn distinct_keys(&self) -> Vec<Option<u64>> {
        let Some(keys) = &self.keys else {
            return vec![None];
        };
        let mut keys = keys.concat();
        keys.sort();
        keys.dedup();
        keys.into_iter().map(Some).collect()
    }

    pub fn has_key(&self, key: u64) -> bool {
        let mut classes = self.keys.iter().flatten();
        classes.any(|keys| keys.binary_search(&key).is_ok())
    }

    /// Where the rows of a class that have `key` are.
    pub fn with_key(&self, class: Class, key: Option<u64>) -> Range<usize> {
        let Some((keys, key)) = self.keys.as_ref().zip(key) else {
            return 0..self.rows(class).len();
        };
        let keys = &keys[class as usize];
        keys.partition_point(|&own| own < key)..keys.partition_point(|&own| own <= key)
    }

    pub fn bytes(&self) -> usize {
        let each = size_of::<u32>() + self.keys.as_ref().map_or(0, |_| size_of::<u64>());
        each * self.rows.iter().map(Vec::len).sum::<usize>()
    }
}

/// Drops the items with no key, and returns the keys of the others in their new order.
fn sort_by_key(items: &mut Vec<u32>, key: impl Fn(u32) -> Option<u64>) -> Vec<u64> {
    let mut keyed = Vec::from_iter(items.iter().filter_map(|&item| Some((key(item)?, item))));
    keyed.sort_by_key(|(key, _)| *key);
    let keys;
    (keys, *items) = keyed.into_iter().unzip();
    keys
}
