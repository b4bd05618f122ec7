use std::borrow::Cow;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, downcast_integer_array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{ArrowNativeType, Int64Type};
use datafusion::common::Result;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use itertools::Itertools;
use pulp::{Arch, Simd, WithSimd};

/// A bitmap of this many bits fits the CPU cache, so it is used however few keys it has.
const SMALL_BITMAP: u64 = 1 << 23;
/// A longer bitmap is used if it has at most this many bits for each key.
const BITMAP_BITS_PER_KEY: u64 = 64;
/// At this size, with three bits set in one word for each key, there are under 1% false positives.
const BLOOM_BITS_PER_KEY: usize = 16;

/// A set that holds every key of a build side, and may have a few false positives.
#[derive(Debug)]
pub(super) struct KeySet {
    words: Vec<u64>,
    layout: Layout,
}

#[derive(Clone, Copy, Debug)]
enum Layout {
    /// One bit for each code from `least` on. The bit at `span` is clear, and stands for all codes
    /// outside the range.
    Bitmap {
        least: i64,
        span: u64,
    },
    Bloom,
}

/// The *code* of each key: an integer's own bits, or else a hash. The code of a NULL is
/// meaningless.
pub(super) fn codes(keys: &ArrayRef) -> Result<Cow<'_, [i64]>> {
    if let Some(keys) = keys.as_primitive_opt::<Int64Type>() {
        return Ok(Cow::Borrowed(keys.values()));
    }
    Ok(Cow::Owned(downcast_integer_array!(
        keys => keys.values().iter().map(|&key| code_of(key)).collect(),
        _ => {
            let mut hashes = vec![0; keys.len()];
            create_hashes([keys], &RandomState::default(), &mut hashes)?;
            hashes.into_iter().map(u64::cast_signed).collect()
        }
    )))
}

#[inline(always)]
fn code_of(key: impl ArrowNativeType) -> i64 {
    key.as_usize() as i64
}

impl KeySet {
    pub fn new(parts: &[&[i64]]) -> Self {
        let codes = || parts.iter().copied().flatten().copied();
        let count: usize = parts.iter().map(|part| part.len()).sum();
        let (least, span) = match codes().minmax().into_option() {
            Some((least, most)) => (least, most.abs_diff(least).saturating_add(1)),
            None => (0, 0),
        };
        if span <= SMALL_BITMAP.max(BITMAP_BITS_PER_KEY * count as u64) {
            let mut words = vec![0; span as usize / 64 + 1];
            for bit in codes().map(|code| code.abs_diff(least)) {
                words[bit as usize / 64] |= 1 << (bit % 64);
            }
            let layout = Layout::Bitmap { least, span };
            return Self { words, layout };
        }
        let mut words = vec![0; (count * BLOOM_BITS_PER_KEY / 64).next_power_of_two()];
        for code in codes() {
            let (word, bits) = bloom_bits(code, words.len());
            words[word] |= bits;
        }
        let layout = Layout::Bloom;
        Self { words, layout }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.words[..])
    }

    /// Which of `keys` may be in the set. A NULL never is.
    pub fn test(&self, keys: &ArrayRef) -> Result<BooleanBuffer> {
        let found = downcast_integer_array!(
            keys => Arch::new().dispatch(Lookups { set: self, keys: keys.values() }),
            _ => Arch::new().dispatch(Lookups { set: self, keys: &codes(keys)? })
        );
        Ok(match keys.logical_nulls() {
            Some(valid) => &found & valid.inner(),
            None => found,
        })
    }
}

/// Looks up integer keys. It is compiled for each instruction set, and has no branch, so that the
/// compiler can look up several keys at once.
struct Lookups<'a, K> {
    set: &'a KeySet,
    keys: &'a [K],
}

impl<K: ArrowNativeType> WithSimd for Lookups<'_, K> {
    type Output = BooleanBuffer;

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) -> BooleanBuffer {
        let words = &self.set.words[..];
        assert!(!words.is_empty());
        // No index is past the last word, but only the `min` shows that to the compiler.
        let word = |at: usize| words[at.min(words.len() - 1)];
        match self.set.layout {
            Layout::Bitmap { least, span } => bits_of(self.keys, |code| {
                let bit = code.wrapping_sub(least).cast_unsigned().min(span);
                word(bit as usize / 64) >> (bit % 64) & 1 == 1
            }),
            Layout::Bloom => bits_of(self.keys, |code| {
                let (at, bits) = bloom_bits(code, words.len());
                word(at) & bits == bits
            }),
        }
    }
}

#[inline(always)]
fn bits_of<K: ArrowNativeType>(keys: &[K], test: impl Fn(i64) -> bool) -> BooleanBuffer {
    let (chunks, rest) = keys.as_chunks::<64>();
    let mut words = Vec::with_capacity(chunks.len() + 1);
    for chunk in chunks {
        words.push(word_of(chunk, &test));
    }
    words.push(word_of(rest, &test));
    BooleanBuffer::new(words.into(), 0, keys.len())
}

#[inline(always)]
fn word_of<K: ArrowNativeType>(keys: &[K], test: &impl Fn(i64) -> bool) -> u64 {
    let mut word = 0;
    for (at, &key) in keys.iter().enumerate() {
        word |= u64::from(test(code_of(key))) << at;
    }
    word.to_le()
}

/// The index of a code's word in a Bloom filter, and the code's bits in that word. `words` is the
/// filter's length, and must be a power of two.
#[inline(always)]
fn bloom_bits(code: i64, words: usize) -> (usize, u64) {
    let product = u128::from(code.cast_unsigned()) * 0x9e37_79b9_7f4a_7c15;
    let hash = (product >> 64) as u64 ^ product as u64;
    let bits = 1 << (hash >> 58) | 1 << (hash >> 52 & 63) | 1 << (hash >> 46 & 63);
    (hash as usize & (words - 1), bits)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::arrow::array::{
        Int8Array, Int32Array, Int64Array, StringViewArray, UInt64Array,
    };

    use super::*;

    fn found(build: impl Array + 'static, probe: impl Array + 'static) -> Vec<bool> {
        let [build, probe] = [Arc::new(build) as ArrayRef, Arc::new(probe)];
        let set = KeySet::new(&[&codes(&build).unwrap()]);
        set.test(&probe).unwrap().iter().collect()
    }

    #[test]
    fn close_keys_are_told_apart_exactly() {
        let probe = [Some(-128), Some(-3), None, Some(0), Some(5), Some(127)];
        let passing = found(
            Int8Array::from(vec![-3, 5]),
            Int8Array::from(probe.to_vec()),
        );
        assert_eq!(passing, [false, true, false, false, true, false]);
        let none = Int64Array::from(Vec::<i64>::new());
        assert_eq!(found(none, Int64Array::from(vec![0, -1])), [false; 2]);
    }

    #[test]
    fn a_long_batch_is_told_apart_exactly_up_to_its_last_row() {
        for rows in [63, 64, 65, 128, 1000] {
            let build = Int32Array::from_iter_values((-40..900).filter(|key| key % 7 == 0));
            let probe = Int32Array::from_iter_values(-50..1000).slice(1, rows);
            let expected = (probe.values().iter()).map(|key| build.values().contains(key));
            let expected = Vec::from_iter(expected);
            assert_eq!(found(build, probe), expected);
        }
    }

    #[test]
    fn extreme_keys_are_found() {
        let signed = Int64Array::from(vec![i64::MIN, 0, i64::MAX]);
        assert_eq!(found(signed.clone(), signed), [true; 3]);
        let unsigned = UInt64Array::from(vec![0, 1 << 63, u64::MAX]);
        assert_eq!(found(unsigned.clone(), unsigned), [true; 3]);
    }

    #[test]
    fn a_bloom_filter_passes_all_its_keys_and_few_others() {
        let spread = |keys| Int64Array::from_iter_values((0..keys).map(|key| key << 20));
        let names = |keys| StringViewArray::from_iter_values((0..keys).map(|k| format!("{k:14}")));
        for passing in [
            found(spread(4096), spread(50_000)),
            found(names(4096), names(50_000)),
        ] {
            assert!(passing[..4096].iter().all(|&passes| passes));
            assert!(passing[4096..].iter().filter(|&&passes| passes).count() < 900);
        }
    }
}
