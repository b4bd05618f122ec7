use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use crate::{Example, Query, TableId, fingerprint};

/// One distinct arrival in this many is held out. Fewer would leave early steps nothing to judge by.
const HOLD_OUT_EVERY: u64 = 4;

/// Beyond this many held-out arrivals, the oldest are released for training. Arbitrary.
const MAX_HELD_OUT: usize = 64;

/// One generated query in this many is held out, to steady early stopping. Arbitrary.
const HOLD_OUT_GENERATED_EVERY: u64 = 16;

/// Generated queries may fill this share of the pool, and never push real ones out. Arbitrary.
const GENERATED_SHARE: f64 = 0.6;

/// The pool's limit in bytes is this times its limit in queries. Arbitrary.
const MEAN_QUERY_BYTES: usize = 8 << 10;

/// A larger query is not kept, since it would push out many others. Arbitrary.
const MAX_QUERY_BYTES: usize = 16 * MEAN_QUERY_BYTES;

/// Where a query came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    /// The model's first training set.
    Training,
    /// The application.
    Arrival,
    /// A generator.
    Generated,
}

/// What is known of a query's count.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Label {
    /// Not counted yet.
    Unknown,
    /// Counted on the present data.
    Fresh(f64),
    /// Counted before the data changed.
    Stale(f64),
    /// The annotator could not count it.
    Uncountable,
}

impl Label {
    /// The label for `rows`, if that is a possible count.
    pub(super) fn counted(rows: Option<f64>) -> Option<Self> {
        rows.filter(|rows| rows.is_finite() && *rows >= 0.0)
            .map(Self::Fresh)
    }
}

/// A query in the pool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// The query.
    pub query: Query,
    /// Its count.
    pub label: Label,
    /// Where it came from.
    pub origin: Origin,
    /// Whether it is kept from training and from the generators, to judge models by.
    pub held_out: bool,
}

impl Record {
    /// The query with its count, if that is fresh.
    pub fn example(&self) -> Option<Example> {
        let Label::Fresh(rows) = self.label else {
            return None;
        };
        let query = self.query.clone();
        Some(Example { query, rows })
    }

    pub(super) fn is_real(&self) -> bool {
        self.origin != Origin::Generated
    }

    pub(super) fn needs_label(&self) -> bool {
        matches!(self.label, Label::Unknown | Label::Stale(_))
    }
}

/// A record's place in the order in which the pool last saw its queries.
pub(super) type Serial = u64;

/// The distinct queries seen and generated, oldest first. The latest are the present workload.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredPool")]
pub struct Pool {
    records: BTreeMap<Serial, Record>,
    present_from: Serial,
    distinct_arrivals: u64,
    #[serde(skip)]
    by_fingerprint: HashMap<u64, Serial>,
    #[serde(skip)]
    bytes: usize,
}

#[derive(Deserialize)]
struct StoredPool {
    records: BTreeMap<Serial, Record>,
    present_from: Serial,
    distinct_arrivals: u64,
}

impl From<StoredPool> for Pool {
    fn from(stored: StoredPool) -> Self {
        let records = stored.records.iter();
        Self {
            by_fingerprint: records.map(|(s, r)| (fingerprint(&r.query), *s)).collect(),
            bytes: stored.records.values().map(|r| r.query.bytes()).sum(),
            records: stored.records,
            present_from: stored.present_from,
            distinct_arrivals: stored.distinct_arrivals,
        }
    }
}

impl Pool {
    /// A pool of the examples that a model was trained on.
    pub fn of_training(examples: impl IntoIterator<Item = Example>) -> Self {
        let mut pool = Self::default();
        for Example { query, rows } in examples {
            pool.add(query, Label::Fresh(rows), Origin::Training);
        }
        pool.start_present_at(pool.next_serial());
        pool
    }

    /// Every record, oldest first.
    pub fn records(&self) -> impl DoubleEndedIterator<Item = &Record> + ExactSizeIterator {
        self.records.values()
    }

    /// The memory that the queries hold.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether the pool holds more than `size` queries, or more bytes than that many are allowed.
    pub(super) fn exceeds(&self, size: usize) -> bool {
        self.records.len() > size || self.bytes > size.saturating_mul(MEAN_QUERY_BYTES)
    }

    /// Keeps only the records that pass `keep`, as when a table is dropped.
    pub fn retain(&mut self, mut keep: impl FnMut(&Record) -> bool) {
        for (_, dropped) in self.records.extract_if(.., |_, record| !keep(record)) {
            self.bytes -= dropped.query.bytes();
        }
        let records = &self.records;
        self.by_fingerprint
            .retain(|_, serial| records.contains_key(serial));
    }

    pub(super) fn next_serial(&self) -> Serial {
        let after_last = self
            .records
            .last_key_value()
            .map_or(0, |(last, _)| last + 1);
        after_last.max(self.present_from)
    }

    pub(super) fn contains(&self, query: &Query) -> bool {
        self.by_fingerprint.contains_key(&fingerprint(query))
    }

    /// Adds a query as the newest, or moves it there. A repeat is held out only if it was before.
    pub(super) fn add(&mut self, query: Query, label: Label, origin: Origin) {
        let bytes = query.bytes();
        if bytes > MAX_QUERY_BYTES {
            return;
        }
        let serial = self.next_serial();
        let earlier = self.by_fingerprint.insert(fingerprint(&query), serial);
        let earlier = earlier.and_then(|earlier| self.records.remove(&earlier));
        self.bytes = self.bytes + bytes - earlier.as_ref().map_or(0, |r| r.query.bytes());
        let held_out = match (&earlier, origin) {
            (Some(earlier), _) => earlier.held_out,
            (None, Origin::Training) => false,
            (None, Origin::Generated) => serial.is_multiple_of(HOLD_OUT_GENERATED_EVERY),
            (None, Origin::Arrival) => {
                self.distinct_arrivals += 1;
                self.distinct_arrivals % HOLD_OUT_EVERY == 2
            }
        };
        let label = match (label, earlier) {
            (Label::Unknown, Some(earlier)) if earlier.label != Label::Uncountable => earlier.label,
            _ => label,
        };
        let record = Record {
            query,
            label,
            origin,
            held_out,
        };
        self.records.insert(serial, record);
    }

    pub(super) fn get(&self, serial: Serial) -> &Record {
        &self.records[&serial]
    }

    /// Records a count. An earlier query that is counted anew joins the present workload.
    pub(super) fn set_label(&mut self, serial: Serial, label: Label) {
        let Some(record) = self.records.get_mut(&serial) else {
            return;
        };
        record.label = label;
        if serial < self.present_from && label != Label::Uncountable {
            let query = record.query.clone();
            self.add(query, label, Origin::Training);
        }
    }

    pub(super) fn since(
        &self,
        serial: Serial,
    ) -> impl DoubleEndedIterator<Item = (Serial, &Record)> {
        self.records.range(serial..).map(|(s, r)| (*s, r))
    }

    pub(super) fn present(&self) -> impl DoubleEndedIterator<Item = (Serial, &Record)> {
        self.since(self.present_from)
    }

    pub(super) fn past(&self) -> impl DoubleEndedIterator<Item = (Serial, &Record)> {
        self.records
            .range(..self.present_from)
            .map(|(s, r)| (*s, r))
    }

    /// Makes everything before `serial` an earlier workload.
    pub(super) fn start_present_at(&mut self, serial: Serial) {
        if serial > self.present_from {
            let retired = self.records.range_mut(self.present_from..serial);
            retired.for_each(|(_, record)| record.held_out = false);
            self.present_from = serial;
        }
    }

    /// Marks the real queries on `table` stale. Generated ones are dropped, since counting new ones
    /// costs no more than counting these again.
    pub(super) fn invalidate(&mut self, table: &TableId) {
        let reads = |record: &Record| record.query.relations.iter().any(|r| r.table == *table);
        self.retain(|record| record.is_real() || !reads(record));
        for record in self.records.values_mut().filter(|record| reads(record)) {
            if let Label::Fresh(rows) = record.label {
                record.label = Label::Stale(rows);
            }
        }
    }

    /// Limits the present workload to `window` arrivals, and the pool to `size` records and the
    /// bytes that they may take.
    pub(super) fn trim(&mut self, window: usize, size: usize) {
        let arrivals = self
            .present()
            .rev()
            .filter(|(_, r)| r.origin == Origin::Arrival);
        let outside = arrivals.map(|(serial, _)| serial).nth(window);
        self.start_present_at(outside.map_or(0, |serial| serial + 1));

        let present = self.records.range_mut(self.present_from..).rev();
        let held_out = present.filter(|(_, r)| r.held_out && r.is_real());
        held_out
            .skip(MAX_HELD_OUT)
            .for_each(|(_, r)| r.held_out = false);

        // The records and bytes that must still be dropped, for generated and then for real
        // queries.
        let mut excess = [(0usize, 0usize); 2];
        for record in self.records() {
            let (count, bytes) = &mut excess[usize::from(record.is_real())];
            (*count, *bytes) = (*count + 1, *bytes + record.query.bytes());
        }
        let generated = (size as f64 * GENERATED_SHARE) as usize;
        for ((count, bytes), room) in excess.iter_mut().zip([generated, size - generated]) {
            *count = count.saturating_sub(room);
            *bytes = bytes.saturating_sub(room.saturating_mul(MEAN_QUERY_BYTES));
        }
        self.retain(|record| {
            let (count, bytes) = &mut excess[usize::from(record.is_real())];
            let keep = (*count, *bytes) == (0, 0);
            if !keep {
                *count = count.saturating_sub(1);
                *bytes = bytes.saturating_sub(record.query.bytes());
            }
            keep
        });
    }
}
