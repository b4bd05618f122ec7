/// Clears the bit of each value that fails `test`. Bit `i % 64` of word `i / 64` is value `i`'s.
///
/// The compiler vectorises `test` for the widest instructions that this CPU has.
#[inline]
pub fn retain<T: Copy>(values: &[T], words: &mut [u64], test: impl Fn(T) -> bool) {
    #[cfg(target_arch = "x86_64")]
    match pulp::Arch::new() {
        pulp::Arch::V4(simd) => {
            return simd.vectorize(
                #[inline(always)]
                || {
                    retain_with(values, words, test, |bytes| {
                        simd.avx512bw._mm512_movepi8_mask(pulp::cast(bytes))
                    })
                },
            );
        }
        pulp::Arch::V3(simd) => {
            return simd.vectorize(
                #[inline(always)]
                || {
                    retain_with(values, words, test, |bytes| {
                        let [low, high] = pulp::cast(bytes);
                        let low = simd.avx2._mm256_movemask_epi8(low) as u32;
                        let high = simd.avx2._mm256_movemask_epi8(high) as u32;
                        u64::from(low) | u64::from(high) << 32
                    })
                },
            );
        }
        _ => {}
    }
    retain_with(values, words, test, top_bits);
}

#[inline(always)]
fn retain_with<T: Copy>(
    values: &[T],
    words: &mut [u64],
    test: impl Fn(T) -> bool,
    top_bits: impl Fn([u8; 64]) -> u64,
) {
    let (chunks, rest) = values.as_chunks::<64>();
    for (word, chunk) in words.iter_mut().zip(chunks) {
        let mut bytes = [0; 64];
        for (byte, &value) in bytes.iter_mut().zip(chunk) {
            *byte = u8::from(test(value)).wrapping_neg();
        }
        *word &= top_bits(bytes);
    }
    if !rest.is_empty() {
        let passed = rest.iter().rev().map(|&value| u64::from(test(value)));
        words[chunks.len()] &= passed.fold(0, |word, bit| word << 1 | bit);
    }
}

/// The top bit of each byte, on any CPU.
#[inline(always)]
fn top_bits(bytes: [u8; 64]) -> u64 {
    // The product moves the top bits of eight bytes into its highest byte.
    let gather = |eight: u64| (eight & 0x8080_8080_8080_8080).wrapping_mul(0x0002_0408_1020_4081);
    let eights = bytes.as_chunks::<8>().0;
    u64::from_le_bytes(std::array::from_fn(|i| {
        (gather(u64::from_le_bytes(eights[i])) >> 56) as u8
    }))
}

/// Runs a loop compiled for the widest instructions that this CPU has.
#[inline]
pub fn vectorized<R>(work: impl FnOnce() -> R) -> R {
    pulp::Arch::new().dispatch(work)
}

/// How many bits are set.
pub fn count(words: &[u64]) -> u64 {
    vectorized(
        #[inline(always)]
        || words.iter().map(|word| u64::from(word.count_ones())).sum(),
    )
}

/// Makes `words` a mask of `rows` set bits.
pub fn fill(words: &mut Vec<u64>, rows: usize) {
    words.clear();
    words.resize(rows / 64, u64::MAX);
    if !rows.is_multiple_of(64) {
        words.push((1 << (rows % 64)) - 1);
    }
}

/// Clears the bits that are not set in `other`.
pub fn intersect(words: &mut [u64], other: &arrow::buffer::BooleanBuffer) {
    let other = other.bit_chunks();
    let other = other.iter_padded();
    words.iter_mut().zip(other).for_each(|(a, b)| *a &= b);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_portable_kernel_agrees_with_this_cpus() {
        let values: Vec<u32> = (0..1000).map(|i| i * 7919 % 101).collect();
        let (mut native, mut portable) = (vec![], vec![]);
        fill(&mut native, values.len());
        fill(&mut portable, values.len());
        retain(&values, &mut native, |v| v < 40);
        retain_with(&values, &mut portable, |v| v < 40, top_bits);
        assert_eq!(native, portable);
        let expected = values.iter().filter(|&&v| v < 40).count();
        assert_eq!(count(&native), expected as u64);
    }
}
