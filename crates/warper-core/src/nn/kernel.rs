use pulp::{Arch, Simd, WithSimd};

/// A matrix whose element `(row, column)` is at `row * strides.0 + column * strides.1`.
#[derive(Clone, Copy)]
pub struct Strided<'a> {
    pub values: &'a [f32],
    pub strides: (usize, usize),
}

/// `out += left * right`, where `out` and `right` are row-major with `width` columns.
pub fn add_product(out: &mut [f32], left: Strided<'_>, right: &[f32], width: usize) {
    Arch::new().dispatch(Product {
        out,
        left,
        right,
        width,
    });
}

struct Product<'a> {
    out: &'a mut [f32],
    left: Strided<'a>,
    right: &'a [f32],
    width: usize,
}

impl WithSimd for Product<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        // Four rows of two vectors fill the FMA pipelines and fit AVX2's sixteen registers.
        let rows = self.out.len() / self.width;
        for row in (0..rows - rows % 4).step_by(4) {
            self.band::<S, 4>(simd, row);
        }
        for row in rows - rows % 4..rows {
            self.band::<S, 1>(simd, row);
        }
    }
}

impl Product<'_> {
    #[inline(always)]
    fn band<S: Simd, const ROWS: usize>(&mut self, simd: S, row: usize) {
        let mut column = 0;
        while column + 2 * S::F32_LANES <= self.width {
            self.tile::<S, ROWS, 2, false>(simd, row, column);
            column += 2 * S::F32_LANES;
        }
        while column < self.width {
            self.tile::<S, ROWS, 1, true>(simd, row, column);
            column += S::F32_LANES;
        }
    }

    #[inline(always)]
    fn tile<S: Simd, const ROWS: usize, const VECTORS: usize, const RAGGED: bool>(
        &mut self,
        simd: S,
        row: usize,
        column: usize,
    ) {
        let Strided { values, strides } = self.left;
        let mut sums = [[simd.splat_f32s(0.0); VECTORS]; ROWS];
        for (depth, right) in self.right.chunks_exact(self.width).enumerate() {
            let mut loaded = [simd.splat_f32s(0.0); VECTORS];
            if RAGGED {
                loaded[0] = simd.partial_load_f32s(&right[column..]);
            } else {
                let lanes = &right[column..column + VECTORS * S::F32_LANES];
                loaded.copy_from_slice(S::as_simd_f32s(lanes).0);
            }
            for (r, sums) in sums.iter_mut().enumerate() {
                let factor = simd.splat_f32s(values[(row + r) * strides.0 + depth * strides.1]);
                for (sum, right) in sums.iter_mut().zip(loaded) {
                    *sum = simd.mul_add_e_f32s(factor, right, *sum);
                }
            }
        }
        for (r, sums) in sums.into_iter().enumerate() {
            let out = &mut self.out[(row + r) * self.width..][..self.width];
            for (v, sum) in sums.into_iter().enumerate() {
                let out = &mut out[column + v * S::F32_LANES..];
                let total = simd.add_f32s(simd.partial_load_f32s(out), sum);
                simd.partial_store_f32s(out, total);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_the_definition_at_ragged_sizes() {
        for (rows, depth, width) in [(1, 1, 1), (5, 7, 3), (9, 4, 50), (8, 33, 64)] {
            let values: Vec<_> = (0..rows * depth).map(|i| (i % 7) as f32).collect();
            let right: Vec<_> = (0..depth * width).map(|i| (i % 5) as f32 - 2.0).collect();
            let mut out = vec![1.0; rows * width];
            let left = Strided {
                values: &values,
                strides: (depth, 1),
            };
            add_product(&mut out, left, &right, width);
            for (i, got) in out.into_iter().enumerate() {
                let term = |d| values[i / width * depth + d] * right[d * width + i % width];
                assert_eq!(got, 1.0 + (0..depth).map(term).sum::<f32>());
            }
        }
    }
}
