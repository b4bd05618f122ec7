use crate::join::mix;

/// 4,096 registers give a standard error of 1.6%.
const INDEX_BITS: u32 = 12;
const REGISTERS: usize = 1 << INDEX_BITS;

/// Counts distinct codes in fixed memory: HyperLogLog (Flajolet et al., 2007).
#[derive(Clone)]
pub(super) struct DistinctCounter(Box<[u8; REGISTERS]>);

impl Default for DistinctCounter {
    fn default() -> Self {
        Self(Box::new([0; REGISTERS]))
    }
}

impl DistinctCounter {
    pub fn insert(&mut self, code: u64) {
        let hash = mix(code);
        let register = &mut self.0[hash as usize % REGISTERS];
        *register = (*register).max(hash.leading_zeros() as u8 + 1);
    }

    pub fn count(&self) -> f64 {
        let m = REGISTERS as f64;
        let harmonic: f64 = self.0.iter().map(|&r| 0.5f64.powi(r.into())).sum();
        let raw = 0.7213 / (1.0 + 1.079 / m) * m * m / harmonic;
        let empty = self.0.iter().filter(|&&register| register == 0).count();
        if raw <= 2.5 * m && empty > 0 {
            (m * (m / empty as f64).ln()).round()
        } else {
            raw
        }
    }
}
