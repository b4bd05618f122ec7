use foldhash::HashMap;

/// Codes index an array as long as it needs at most this many slots per code. Arbitrary.
const SLOTS_PER_KEY: usize = 8;
/// The array's length lies between these, so it holds 64 MiB at most.
const MIN_SLOTS: usize = 1 << 12;
const MAX_SLOTS: usize = 1 << 24;

const VACANT: u32 = u32::MAX;

/// Numbers the codes of a key domain from 0, as they are first seen.
///
/// Most keys are small, dense integers. An array of them stays in the cache where a hash table
/// would not, and sorted keys walk through it in order.
#[derive(Default)]
pub(crate) struct KeyNumbers {
    /// The number of each small code, indexed by the code.
    small: Vec<u32>,
    /// The codes past the end of `small`.
    large: HashMap<u64, u32>,
    len: usize,
}

impl KeyNumbers {
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn get(&self, code: u64) -> Option<u32> {
        match self.slot(code) {
            Some(slot) => Some(self.small[slot]).filter(|&number| number != VACANT),
            None => self.large.get(&code).copied(),
        }
    }

    /// Numbers a code that [`Self::get`] does not know.
    pub fn add(&mut self, code: u64) -> u32 {
        let number = self.len as u32;
        self.len += 1;
        let affordable = (self.len * SLOTS_PER_KEY).clamp(MIN_SLOTS, MAX_SLOTS);
        if self.slot(code).is_none() && code < affordable as u64 {
            let slots = (code as usize + 1).next_power_of_two();
            self.small.resize(slots, VACANT);
            for (code, number) in self.large.extract_if(|&code, _| code < slots as u64) {
                self.small[code as usize] = number;
            }
        }
        match self.slot(code) {
            Some(slot) => self.small[slot] = number,
            None => drop(self.large.insert(code, number)),
        }
        number
    }

    /// Replaces each code's number.
    pub fn renumber(&mut self, new: impl Fn(u32) -> u32) {
        let small = self.small.iter_mut().filter(|number| **number != VACANT);
        for number in small.chain(self.large.values_mut()) {
            *number = new(*number);
        }
    }

    /// Each code with its number, in no order.
    pub fn iter(&self) -> impl Iterator<Item = (u64, u32)> {
        let small = (0..).zip(self.small.iter().copied());
        let large = self.large.iter().map(|(&code, &number)| (code, number));
        small.filter(|&(_, number)| number != VACANT).chain(large)
    }

    fn slot(&self, code: u64) -> Option<usize> {
        (code < self.small.len() as u64).then_some(code as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_keep_their_numbers_as_the_array_grows() {
        let scattered = (0..50_000).map(|i| i * 7919 % 100_003);
        let codes: Vec<u64> = [u64::MAX, 1 << 40].into_iter().chain(scattered).collect();
        let mut numbers = KeyNumbers::default();
        for &code in &codes {
            assert_eq!(numbers.get(code), None);
            numbers.add(code);
        }
        assert_eq!(numbers.large.len(), 2);
        numbers.renumber(|number| number + 1);
        assert!(
            codes
                .iter()
                .map(|&code| numbers.get(code))
                .eq((1..=50_002).map(Some))
        );
    }
}
