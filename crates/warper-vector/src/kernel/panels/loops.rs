//! The inner loops, compiled once for each instruction set.

use std::ops::Range;

use pulp::{Arch, Simd, WithSimd};

use super::{Lanes, MAGNITUDES, PANEL, PRODUCTS, Panels, SQUARES, Scale};
use crate::kernel::{Hit, Probe};
use crate::points::Ragged;

/// Queries measured at once. With two registers of sums each, they fit AVX2's sixteen.
const QUERIES: usize = 6;

/// Independent sums for a lone query; an addition takes about this many cycles.
const CHAINS: usize = 4;

impl<T: Copy + Default + Into<f32>> Panels<T> {
    pub fn scan(
        &self,
        rows: Range<usize>,
        row_limits: Option<&[f32]>,
        queries: &Ragged<f32>,
        probes: &mut [Probe],
        emit: &mut dyn FnMut(&mut Probe, Hit),
    ) {
        let mut row_cuts = Vec::new();
        if let Some(limits) = row_limits {
            let (first, factor) = (rows.start % PANEL, self.factor());
            row_cuts =
                vec![Lanes([f32::NEG_INFINITY; PANEL]); (first + rows.len()).div_ceil(PANEL)];
            for (at, &limit) in (first..).zip(limits) {
                row_cuts[at / PANEL].0[at % PANEL] = ((f64::from(limit) / factor) as f32).next_up();
            }
        }
        let work = Work::Scan {
            rows,
            row_cuts: &row_cuts,
            queries,
            probes,
            emit,
        };
        Arch::new().dispatch(Job { panels: self, work });
    }

    pub fn distances(&self, ranges: &[Range<usize>], query: &[f32], out: &mut Vec<f32>) {
        let work = Work::Distances { ranges, query, out };
        Arch::new().dispatch(Job { panels: self, work });
    }
}

enum Work<'a, 'b> {
    Scan {
        rows: Range<usize>,
        /// What each row's own limit takes off its sums, if rows have limits.
        row_cuts: &'a [Lanes<f32>],
        queries: &'a Ragged<f32>,
        probes: &'a mut [Probe],
        emit: &'a mut (dyn FnMut(&mut Probe, Hit) + 'b),
    },
    Distances {
        ranges: &'a [Range<usize>],
        query: &'a [f32],
        out: &'a mut Vec<f32>,
    },
}

struct Job<'a, 'b, T> {
    panels: &'a Panels<T>,
    work: Work<'a, 'b>,
}

impl<T: Copy + Default + Into<f32>> WithSimd for Job<'_, '_, T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        match self.panels.terms() {
            PRODUCTS => Kernel::<S, T, PRODUCTS>(simd, self.panels).run(self.work),
            SQUARES => Kernel::<S, T, SQUARES>(simd, self.panels).run(self.work),
            _ => Kernel::<S, T, MAGNITUDES>(simd, self.panels).run(self.work),
        }
    }
}

struct Kernel<'a, S, T, const TERMS: u8>(S, &'a Panels<T>);

impl<S: Simd, T: Copy + Default + Into<f32>, const TERMS: u8> Kernel<'_, S, T, TERMS> {
    #[inline(always)]
    fn run(self, work: Work<'_, '_>) {
        match work {
            Work::Scan {
                rows,
                row_cuts,
                queries,
                probes,
                emit,
            } => {
                let (groups, rest) = probes.as_chunks_mut::<QUERIES>();
                for group in groups {
                    self.scan(&rows, row_cuts, queries, group, emit);
                }
                for probe in rest {
                    self.scan(&rows, row_cuts, queries, std::array::from_mut(probe), emit);
                }
            }
            Work::Distances { ranges, query, out } => {
                let Scale { factor, offset, .. } = self.1.scale(query);
                for rows in ranges {
                    for panel in rows.start / PANEL..rows.end.div_ceil(PANEL) {
                        let [mut sums] = self.sums(panel, [query]);
                        for sum in &mut sums {
                            *sum = factor as f32 * *sum + offset as f32;
                        }
                        match lanes(panel, rows) {
                            all if all.len() == PANEL => out.extend_from_slice(&sums),
                            some => out.extend_from_slice(&sums[some]),
                        }
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn scan<const N: usize>(
        &self,
        rows: &Range<usize>,
        row_cuts: &[Lanes<f32>],
        queries: &Ragged<f32>,
        probes: &mut [Probe; N],
        emit: &mut dyn FnMut(&mut Probe, Hit),
    ) {
        let Self(simd, panels) = *self;
        let cut = |probe: &Probe, scale: &Scale| {
            (((probe.limit - scale.offset) / scale.factor) as f32).next_up()
        };
        let (mut vectors, mut cuts) = ([&[][..]; N], [0.0; N]);
        let mut scales = [Scale {
            factor: 1.0,
            offset: 0.0,
            error: 0.0,
        }; N];
        for i in 0..N {
            vectors[i] = queries.row(probes[i].query);
            scales[i] = panels.scale(vectors[i]);
            cuts[i] = cut(&probes[i], &scales[i]);
        }
        for panel in rows.start / PANEL..rows.end.div_ceil(PANEL) {
            let sums = self.sums(panel, vectors);
            let own = row_cuts.get(panel - rows.start / PANEL);
            let own = &own.unwrap_or(&Lanes([0.0; PANEL])).0;
            for i in 0..N {
                // Rounding keeps order, so a difference that is within the cut stays within it.
                let mut least = simd.splat_f32s(f32::INFINITY);
                for (&sums, &own) in S::as_simd_f32s(&sums[i])
                    .0
                    .iter()
                    .zip(S::as_simd_f32s(own).0)
                {
                    least = simd.min_f32s(least, simd.sub_f32s(sums, own));
                }
                let within = simd.less_than_or_equal_f32s(least, simd.splat_f32s(cuts[i]));
                if simd.first_true_m32s(within) >= S::F32_LANES {
                    continue;
                }
                let mut near = 0_u32;
                for lane in 0..PANEL {
                    near |= u32::from(sums[i][lane] - own[lane] <= cuts[i]) << lane;
                }
                let lanes = lanes(panel, rows);
                while near != 0 {
                    let lane = near.trailing_zeros() as usize;
                    near &= near - 1;
                    if lanes.contains(&lane) && sums[i][lane] - own[lane] <= cuts[i] {
                        let before = probes[i].limit;
                        emit(
                            &mut probes[i],
                            panels.hit(panel * PANEL + lane, sums[i][lane], scales[i]),
                        );
                        if probes[i].limit != before {
                            cuts[i] = cut(&probes[i], &scales[i]);
                        }
                    }
                }
            }
        }
    }

    /// The sums from each query to each vector of a panel.
    #[inline(always)]
    fn sums<const N: usize>(&self, panel: usize, mut queries: [&[f32]; N]) -> [[f32; PANEL]; N] {
        let Self(simd, panels) = *self;
        let items = panels.panel(panel);
        for query in &mut queries {
            *query = &query[..items.len()];
        }
        let mut out = [[0.0; PANEL]; N];
        for first in (0..PANEL / S::F32_LANES).step_by(2) {
            let starts = &S::as_simd_f32s(&panels.starts[panel].0).0[first..];
            let mut sums = [[starts[0], starts[1]]; N];
            let mut done = 0;
            if N == 1 {
                // A single query's two sums would stall on the latency of each addition, so it gets
                // several independent pairs of sums.
                let mut chains = [[simd.splat_f32s(0.0); 2]; CHAINS];
                let groups = items.as_chunks::<CHAINS>().0;
                for (items, query) in groups.iter().zip(queries[0].as_chunks::<CHAINS>().0) {
                    for chain in 0..CHAINS {
                        self.add(
                            &mut chains[chain],
                            query[chain],
                            self.load(&items[chain], first),
                        );
                    }
                }
                for chain in chains {
                    sums[0][0] = simd.add_f32s(sums[0][0], chain[0]);
                    sums[0][1] = simd.add_f32s(sums[0][1], chain[1]);
                }
                done = groups.len() * CHAINS;
            }
            for (index, lanes) in items.iter().enumerate().skip(done) {
                let loaded = self.load(lanes, first);
                for (sums, query) in sums.iter_mut().zip(queries) {
                    self.add(sums, query[index], loaded);
                }
            }
            for (out, sums) in out.iter_mut().zip(sums) {
                S::as_mut_simd_f32s(out).0[first..first + 2].copy_from_slice(&sums);
            }
        }
        out
    }

    /// Two registers of a panel's lanes, from register `first` on.
    #[inline(always)]
    fn load(&self, lanes: &Lanes<T>, first: usize) -> [S::f32s; 2] {
        let mut floats = [0.0; PANEL];
        let used = first * S::F32_LANES..(first + 2) * S::F32_LANES;
        for (float, &item) in floats.iter_mut().zip(&lanes.0[used]) {
            *float = item.into();
        }
        let floats = S::as_simd_f32s(&floats).0;
        [floats[0], floats[1]]
    }

    #[inline(always)]
    fn add(&self, sums: &mut [S::f32s; 2], query: f32, items: [S::f32s; 2]) {
        let (simd, q) = (self.0, self.0.splat_f32s(query));
        for (sum, x) in sums.iter_mut().zip(items) {
            let gap = simd.sub_f32s(q, x);
            *sum = match TERMS {
                PRODUCTS => simd.negate_mul_add_e_f32s(q, x, *sum),
                SQUARES => simd.mul_add_e_f32s(gap, gap, *sum),
                _ => simd.add_f32s(simd.abs_f32s(gap), *sum),
            };
        }
    }
}

/// The lanes of a panel that hold some of `rows`.
#[inline(always)]
fn lanes(panel: usize, rows: &Range<usize>) -> Range<usize> {
    rows.start.saturating_sub(panel * PANEL)..(rows.end - panel * PANEL).min(PANEL)
}
