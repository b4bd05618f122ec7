//! Sums over the items of vectors, in 64-bit SIMD arithmetic.

use pulp::{Arch, Simd, WithSimd};

/// The items of one step: two AVX-512 registers.
const LANES: usize = 16;

/// The squared length of a vector.
#[inline(always)]
pub fn square<T: Copy + Into<f64>>(vector: &[T]) -> f64 {
    struct Square<'a, T>(&'a [T]);

    impl<T: Copy + Into<f64>> WithSimd for Square<'_, T> {
        type Output = f64;

        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) -> f64 {
            sum(simd, self.0, self.0, |x, _| x * x)
        }
    }

    if vector.len() < LANES {
        vector.iter().map(|&x| x.into() * x.into()).sum()
    } else {
        Arch::new().dispatch(Square(vector))
    }
}

/// The sum of `term` over the items of two vectors of one length.
#[inline(always)]
pub fn sum<S: Simd, Q: Copy + Into<f64>, T: Copy + Into<f64>>(
    simd: S,
    query: &[Q],
    vector: &[T],
    term: impl Fn(f64, f64) -> f64,
) -> f64 {
    let (query, query_rest) = query.as_chunks::<LANES>();
    let (vector, rest) = vector.as_chunks::<LANES>();
    let mut sums = [simd.splat_f64s(0.0); 2];
    for (query, vector) in query.iter().zip(vector) {
        let mut terms = [0.0; LANES];
        for lane in 0..LANES {
            terms[lane] = term(query[lane].into(), vector[lane].into());
        }
        for (at, &terms) in S::as_simd_f64s(&terms).0.iter().enumerate() {
            sums[at % 2] = simd.add_f64s(sums[at % 2], terms);
        }
    }
    let rest = query_rest.iter().zip(rest);
    let rest = rest.fold(0.0, |sum, (&q, &x)| sum + term(q.into(), x.into()));
    simd.reduce_sum_f64s(simd.add_f64s(sums[0], sums[1])) + rest
}
