use std::time::Duration;

/// A token bucket that starts full.
#[derive(Clone, Debug)]
pub(crate) struct Budget {
    per_second: f64,
    capacity: f64,
    level: f64,
}

impl Budget {
    pub fn new(per_second: f64, capacity: f64) -> Self {
        Self {
            per_second,
            capacity,
            level: capacity,
        }
    }

    pub fn refill(&mut self, passed: Duration) {
        let earned = passed.as_secs_f64() * self.per_second;
        self.level = (self.level + earned).min(self.capacity);
    }

    /// Charges an `amount` that has been used already, even if the budget goes into debt.
    pub fn spend(&mut self, amount: f64) {
        self.level -= amount;
    }

    pub fn try_spend(&mut self, amount: f64) -> bool {
        let affordable = amount <= self.level;
        if affordable {
            self.level -= amount;
        }
        affordable
    }

    pub fn is_half_full(&self) -> bool {
        self.level >= self.capacity / 2.0
    }

    /// How long until any debt is paid off.
    pub fn debt(&self) -> Duration {
        match self.level < 0.0 {
            true => {
                Duration::try_from_secs_f64(-self.level / self.per_second).unwrap_or(Duration::MAX)
            }
            false => Duration::ZERO,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn debt_is_paid_at_the_rate() {
        let mut budget = Budget::new(0.001, 2.0);
        assert!(!budget.try_spend(3.0));
        assert!(budget.try_spend(1.5) && !budget.is_half_full());
        budget.spend(1.5);
        assert_eq!(budget.debt().as_secs(), 1000);
        budget.refill(Duration::from_secs(1001));
        assert!(budget.debt().is_zero());
    }
}
