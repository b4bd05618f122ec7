use serde::{Deserialize, Serialize};

use super::{Scenario, Setting};

/// The fewest and most tables in a join of the `plan` setting.
const TABLES: [usize; 2] = [4, 6];

/// The `plan` setting's data is this many times smaller, because its joins are many-to-many and
/// each label must count such a join.
const SHRINK: f64 = 10.0;

/// The queries timed in the `plan` setting. A few of them make most of an arm's regret, so more are
/// timed than elsewhere.
const TIMED_QUERIES: usize = 100;

/// The `plan` setting's time-out for each unit of scale: about 200 times what a query takes with
/// true counts.
const TIMEOUT_SECONDS: f64 = 20.0;

/// What the `plan` setting has of its own. It shares the arms, workloads and timeline.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PlanSetting {
    pub scale: Option<f64>,
    pub model: String,
    pub clauses: [usize; 2],
    pub max_rows: f64,
    pub timeout_seconds: Option<f64>,
}

impl Default for PlanSetting {
    fn default() -> Self {
        Self {
            scale: None,
            model: "mscn".into(),
            clauses: [0, 2],
            max_rows: 1e6,
            timeout_seconds: None,
        }
    }
}

impl Scenario {
    /// One scenario for each data set that the settings need. There is at least one.
    pub fn by_data_set(&self) -> Vec<Self> {
        let mut others = self.clone();
        others.settings.retain(|setting| *setting != Setting::Plan);
        match (self.settings.contains(&Setting::Plan), &others.settings[..]) {
            (false, _) => vec![others],
            (true, []) => vec![self.of_plan()],
            (true, _) => vec![others, self.of_plan()],
        }
    }

    fn of_plan(&self) -> Self {
        let mut own = self.clone();
        own.settings = vec![Setting::Plan];
        own.model.clone_from(&self.plan.model);
        own.data.scale = (self.plan.scale).unwrap_or((self.data.scale / SHRINK).max(0.001));
        own.workload.clauses = Some(self.plan.clauses);
        [own.timing.min_tables, own.workload.max_tables] = TABLES;
        own.timing.max_rows = self.plan.max_rows;
        own.timing.queries.get_or_insert(TIMED_QUERIES);
        let by_scale = (TIMEOUT_SECONDS * own.data.scale).max(1.0);
        own.timing.timeout_seconds = self.plan.timeout_seconds.or(Some(by_scale));
        own
    }
}
