//! The counts that were seen, and the sizes that were declared. This is all that is stored, so a
//! change to the serialized fields is a change of the state's format.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use warper_core::{Evaluator, Filter, Query, Residual, TableId, fingerprint};

/// The most counts that are kept, since the time of a fit grows with them. This many are the
/// sub-plans of about 700 joins of four tables.
pub(super) const MAX_OBSERVATIONS: usize = 4096;
/// Arbitrary: 2 KiB for each observation, which few exceed.
pub(super) const MAX_BYTES: usize = 8 << 20;
/// A query with a huge list of values may not push out more than a few others.
const MAX_QUERY_BYTES: usize = MAX_BYTES / 128;
/// Arbitrary, and far above the tables that the observations can cover well.
const MAX_DECLARED: usize = 4096;
/// Caps the arrival numbers of loaded counts, so that later numbers cannot overflow.
const MAX_ARRIVAL: u64 = u64::MAX / 2;
/// One change leaves at least this share of a table unchanged, so that counts from before two
/// changes differ from counts taken between them. Arbitrary.
const MIN_UNCHANGED: f64 = 0.1;

/// The rows that a sub-plan gave when it ran.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Count {
    /// It ran to its end.
    Exact(f64),
    /// A limit or a dynamic filter cut it short.
    AtLeast(f64),
}

impl Count {
    pub(super) fn rows(self) -> f64 {
        let (Self::Exact(rows) | Self::AtLeast(rows)) = self;
        rows
    }

    pub(super) fn is_exact(self) -> bool {
        matches!(self, Self::Exact(_))
    }
}

/// The size of a relation's table when a count was taken, and how much it has changed since.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct TableState {
    /// The rows that were declared at that time, or else the first that were declared later.
    pub rows: Option<f64>,
    /// The share of its rows that has not changed since.
    pub unchanged: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Observation {
    pub query: Query,
    pub count: Count,
    /// One for each relation.
    pub tables: Vec<TableState>,
    /// Whether the same query gave the same count before.
    pub is_repeat: bool,
}

impl Observation {
    /// The share of the counted rows that has not changed since.
    pub fn unchanged(&self) -> f64 {
        self.tables.iter().map(|table| table.unchanged).product()
    }

    fn bytes(&self) -> usize {
        size_of::<Self>() + self.query.bytes() + size_of_val(&*self.tables)
    }

    fn states_of(&mut self, table: &TableId) -> impl Iterator<Item = &mut TableState> {
        let states = self.query.relations.iter().zip(&mut self.tables);
        states.filter_map(move |(relation, state)| (relation.table == *table).then_some(state))
    }
}

/// The latest count of each sub-plan, within bounds.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "Stored")]
pub(super) struct History {
    /// The observations, by their arrival number.
    observations: BTreeMap<u64, Observation>,
    declared: BTreeMap<TableId, f64>,
    /// The arrival of each query's observation, by the query's fingerprint.
    #[serde(skip)]
    arrivals: HashMap<u64, u64>,
    #[serde(skip)]
    bytes: usize,
}

#[derive(Deserialize)]
struct Stored {
    observations: BTreeMap<u64, Observation>,
    declared: BTreeMap<TableId, f64>,
}

impl From<Stored> for History {
    fn from(stored: Stored) -> Self {
        let mut history = Self::default();
        for (arrival, observation) in stored.observations {
            history.insert(arrival.min(MAX_ARRIVAL), observation);
        }
        for (table, rows) in &stored.declared {
            history.declare_rows(table, *rows);
        }
        history
    }
}

impl History {
    pub fn len(&self) -> usize {
        self.observations.len()
    }

    /// Each observation with the number of its arrival, oldest first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (u64, &Observation)> {
        self.observations.iter().map(|(arrival, o)| (*arrival, o))
    }

    pub fn declared(&self) -> &BTreeMap<TableId, f64> {
        &self.declared
    }

    /// Records a count, and returns whether it was kept.
    pub fn observe(&mut self, mut query: Query, count: Count) -> bool {
        drop_evaluators(&mut query);
        let tables = query.relations.iter().map(|relation| TableState {
            rows: self.declared.get(&relation.table).copied(),
            unchanged: 1.0,
        });
        let tables = tables.collect();
        let earlier = self.arrivals.get(&fingerprint(&query));
        let is_repeat = earlier.is_some_and(|earlier| self.observations[earlier].count == count);
        self.push(Observation {
            query,
            count,
            tables,
            is_repeat,
        })
    }

    /// Records a table's size, and returns whether that differs from the size known before.
    pub fn declare_rows(&mut self, table: &TableId, rows: f64) -> bool {
        if !is_size(rows) {
            return false;
        }
        let before = self.declared.insert(table.clone(), rows);
        if before.is_none() {
            for state in (self.observations.values_mut()).flat_map(|o| o.states_of(table)) {
                state.rows.get_or_insert(rows);
            }
            self.bound_declared();
        }
        before != Some(rows)
    }

    /// Records that `share` of a table has changed, and returns whether any count became stale.
    pub fn data_changed(&mut self, table: &TableId, share: f64) -> bool {
        let mut any = false;
        if share > 0.0 {
            for state in (self.observations.values_mut()).flat_map(|o| o.states_of(table)) {
                state.unchanged *= (1.0 - share).max(MIN_UNCHANGED);
                any = true;
            }
        }
        any
    }

    pub fn retain(&mut self, keep: impl Fn(&TableId) -> bool) {
        self.declared.retain(|table, _| keep(table));
        let gone = (self.iter()).filter(|(_, o)| o.query.relations.iter().any(|r| !keep(&r.table)));
        for arrival in gone.map(|(arrival, _)| arrival).collect::<Vec<_>>() {
            self.remove(arrival);
        }
    }

    /// Moves the counts and size of `from` to `to`. If `to` already has a size, that one is newer
    /// and stays.
    pub fn rename(&mut self, from: &TableId, to: &TableId) {
        let mut old = std::mem::take(self);
        if let Some(rows) = old.declared.remove(from) {
            old.declared.entry(to.clone()).or_insert(rows);
        }
        self.declared = old.declared;
        for (arrival, mut observation) in old.observations {
            let relations = observation.query.relations.iter_mut();
            (relations.filter(|relation| relation.table == *from))
                .for_each(|own| own.table = to.clone());
            self.insert(arrival, observation);
        }
    }

    /// Adds `older` as the earlier part of the history. Where both have a count or a size, `self`
    /// wins.
    pub fn merge(&mut self, older: Self) {
        let newer = std::mem::replace(self, older);
        for (table, rows) in &newer.declared {
            self.declare_rows(table, *rows);
        }
        for observation in newer.observations.into_values() {
            self.push(observation);
        }
    }

    fn push(&mut self, observation: Observation) -> bool {
        self.insert(0, observation)
    }

    /// Adds the newest observation, whose arrival is no earlier than `earliest`.
    fn insert(&mut self, earliest: u64, observation: Observation) -> bool {
        if !is_valid(&observation) {
            return false;
        }
        let name = fingerprint(&observation.query);
        let arrival = (self.observations.last_key_value()).map_or(0, |(last, _)| last + 1);
        let arrival = arrival.max(earliest);
        if let Some(&earlier) = self.arrivals.get(&name) {
            let old = &self.observations[&earlier];
            if adds_nothing(&observation, old) {
                return false;
            }
            self.remove(earlier);
        }
        self.bytes += observation.bytes();
        self.arrivals.insert(name, arrival);
        self.observations.insert(arrival, observation);
        while (self.len() > MAX_OBSERVATIONS || self.bytes > MAX_BYTES)
            && let Some(&oldest) = self.observations.keys().next()
        {
            self.remove(oldest);
        }
        true
    }

    fn remove(&mut self, arrival: u64) {
        if let Some(observation) = self.observations.remove(&arrival) {
            self.bytes -= observation.bytes();
            self.arrivals.remove(&fingerprint(&observation.query));
        }
    }

    /// If too many sizes are declared, keeps only those of the most recently counted tables.
    fn bound_declared(&mut self) {
        if self.declared.len() > MAX_DECLARED {
            let mut all = std::mem::take(&mut self.declared);
            let counted = self.iter().rev().flat_map(|(_, o)| &o.query.relations);
            let sizes = counted.filter_map(|relation| all.remove_entry(&relation.table));
            self.declared = sizes.take(MAX_DECLARED / 2).collect();
        }
    }
}

/// Whether `new` is a lower bound that a count of the same data implies.
fn adds_nothing(new: &Observation, old: &Observation) -> bool {
    !new.count.is_exact() && old.unchanged() == 1.0 && new.count.rows() <= old.count.rows()
}

fn is_size(rows: f64) -> bool {
    rows.is_finite() && rows >= 0.0
}

fn is_valid(observation: &Observation) -> bool {
    let Observation {
        query,
        count,
        tables,
        ..
    } = observation;
    let relations = query.relations.len();
    let is_state =
        |t: &TableState| t.rows.is_none_or(is_size) && (0.0..=1.0).contains(&t.unchanged);
    is_size(count.rows())
        && (count.is_exact() || count.rows() > 0.0)
        && (1..=warper_core::RelationSet::CAPACITY).contains(&relations)
        && (query.classes.iter().flatten()).all(|column| column.relation < relations)
        && (query.residuals.iter()).all(|residual| query.all().covers(residual.relations()))
        && tables.len() == relations
        && tables.iter().all(is_state)
        && observation.bytes() <= MAX_QUERY_BYTES
}

fn drop_evaluators(query: &mut Query) {
    for filter in query.relations.iter_mut().flat_map(|r| &mut r.filters) {
        match filter {
            Filter::Opaque(opaque) => opaque.evaluator = Evaluator::default(),
            Filter::Distance(distance) => distance.exact = None,
            Filter::Range { .. } | Filter::In { .. } => {}
        }
    }
    for residual in &mut query.residuals {
        match residual {
            Residual::Opaque(opaque) => opaque.evaluator = Evaluator::default(),
            Residual::Distance(join) => join.exact = None,
        }
    }
}
