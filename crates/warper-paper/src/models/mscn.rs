use std::collections::HashMap;
use std::ops::RangeBounds;
use std::sync::Arc;

use candle_core::{DType, Device, Tensor};
use rand::SeedableRng;
use warper_core::{
    ColumnRef, Estimate, Estimator, Filter, LearnError, Learner, Lesson, Network, Query, Random,
    RangeFeaturizer, Relation, Subplans, TableId, Value,
};

use super::training::{estimate, target, train};
use crate::trainer::{Trainer, learn_error};
use crate::weights::{from_safetensors, to_safetensors};

/// The width of every hidden layer. The join form then comes to about the paper's 128 KB.
const HIDDEN: usize = 64;

/// The networks' names. The single-table form has only the first two.
const NAMES: [&str; 4] = ["output", "predicates", "tables", "joins"];

/// Some rows of a table, in which a query's filters set a bitmap.
#[derive(Clone, Debug)]
pub struct TableSample {
    /// The table.
    pub table: TableId,
    /// The position in the schema and the sampled values of each filtered column.
    pub columns: Vec<(usize, Vec<Option<Value>>)>,
}

/// What the join form of [`Mscn`] knows of a database.
#[derive(Clone, Debug, Default)]
pub struct JoinSchema {
    /// A sample of each table. The model answers only for these tables.
    pub tables: Vec<TableSample>,
    /// The columns that are joined on.
    pub keys: Vec<(TableId, usize)>,
}

/// MSCN (Kipf et al., CIDR 2019). A query is three sets: its predicates, tables and joins. Each set
/// has a network, and the averages of their outputs feed a final network.
#[derive(Clone)]
pub struct Mscn {
    encoding: Arc<Encoding>,
    networks: Vec<Network>,
}

struct Encoding {
    predicates: RangeFeaturizer,
    joins: Option<JoinSchema>,
    /// The width of an element of each set.
    widths: Vec<usize>,
}

/// For each set, its elements one after another.
type Sets = Vec<Vec<f32>>;

impl Mscn {
    /// The untrained single-table form, which sees only predicates.
    pub fn single_table(predicates: RangeFeaturizer, seed: u64) -> Self {
        Self::new(predicates, None, seed)
    }

    /// The untrained join form, which also sees tables with their sample bitmaps, and join keys.
    pub fn with_joins(predicates: RangeFeaturizer, schema: JoinSchema, seed: u64) -> Self {
        Self::new(predicates, Some(schema), seed)
    }

    fn new(predicates: RangeFeaturizer, joins: Option<JoinSchema>, seed: u64) -> Self {
        let mut widths = vec![predicates.columns().len() + 2];
        if let Some(schema) = &joins {
            let columns = schema.tables.iter().flat_map(|table| &table.columns);
            let bits = columns.map(|(_, values)| values.len()).max().unwrap_or(0);
            widths.extend([schema.tables.len() + bits, schema.keys.len()].map(|w| w.max(1)));
        }
        let mut random = Random::seed_from_u64(seed);
        let mut networks = vec![Network::new(
            &[widths.len() * HIDDEN, HIDDEN, 1],
            &mut random,
        )];
        networks.extend(
            widths
                .iter()
                .map(|w| Network::new(&[*w, HIDDEN, HIDDEN], &mut random)),
        );
        let encoding = Arc::new(Encoding {
            predicates,
            joins,
            widths,
        });
        Self { encoding, networks }
    }

    /// The weights, as a safetensors file.
    pub fn to_safetensors(&self) -> Result<Vec<u8>, LearnError> {
        to_safetensors(NAMES.into_iter().zip(&self.networks))
    }

    /// Loads the weights that a model with the same columns and schema saved.
    pub fn with_safetensors(mut self, bytes: &[u8]) -> Result<Self, LearnError> {
        from_safetensors(bytes, NAMES.into_iter().zip(&mut self.networks))?;
        Ok(self)
    }
}

impl Encoding {
    fn sets(&self, query: &Query) -> Option<Sets> {
        let mut sets = vec![Vec::new(); self.widths.len()];
        for relation in &query.relations {
            let own = self.sets_of(relation)?;
            (sets.iter_mut().zip(own)).for_each(|(set, own)| set.extend(own));
        }
        if self.joins.is_none() {
            return (query.relations.len() == 1).then_some(sets);
        }
        for key in query.classes.iter().flatten() {
            sets[2].extend(self.key(query, key)?);
        }
        Some(sets)
    }

    /// What one relation adds to the set of predicates, and to that of tables if there is one.
    fn sets_of(&self, relation: &Relation) -> Option<Sets> {
        let filters = relation.filters.iter();
        let ranges = filters.filter_map(|filter| self.predicates.locate(&relation.table, filter));
        let predicates = ranges.flat_map(|(slot, (low, high))| {
            one_hot(slot, self.widths[0] - 2).chain([low as f32, 1.0 - high as f32])
        });
        let mut sets = vec![predicates.collect()];
        if let Some(JoinSchema { tables, .. }) = &self.joins {
            let slot = tables.iter().position(|t| t.table == relation.table)?;
            let bitmap = bitmap(&tables[slot], relation, self.widths[1] - tables.len());
            sets.push(one_hot(slot, tables.len()).chain(bitmap).collect());
        }
        Some(sets)
    }

    fn key(&self, query: &Query, key: &ColumnRef) -> Option<Vec<f32>> {
        let table = &query.relations[key.relation].table;
        let mut keys = self.joins.as_ref()?.keys.iter();
        let slot = keys.position(|(t, c)| t == table && *c == key.column)?;
        Some(one_hot(slot, self.widths[2]).collect())
    }

    fn predict(&self, networks: &[Trainer], batch: &[&Sets]) -> candle_core::Result<Tensor> {
        let mut averages = Vec::new();
        for (set, width) in self.widths.iter().enumerate() {
            let (mut elements, mut owners, mut shares) = (Vec::new(), Vec::new(), Vec::new());
            for (owner, sets) in (0u32..).zip(batch) {
                let size = sets[set].len() / width;
                elements.extend_from_slice(&sets[set]);
                owners.extend(std::iter::repeat_n(owner, size));
                shares.extend([1.0 / size.max(1) as f32; HIDDEN]);
            }
            let mut sums = Tensor::zeros((batch.len(), HIDDEN), DType::F32, &Device::Cpu)?;
            if !owners.is_empty() {
                let elements = Tensor::from_vec(elements, (owners.len(), *width), &Device::Cpu)?;
                let owners = Tensor::new(owners, &Device::Cpu)?;
                sums = sums.index_add(&owners, &networks[1 + set].forward(&elements)?, 0)?;
            }
            averages.push((&sums * Tensor::from_vec(shares, sums.shape(), &Device::Cpu)?)?);
        }
        networks[0].forward(&Tensor::cat(&averages, 1)?)
    }
}

fn one_hot(slot: usize, width: usize) -> impl Iterator<Item = f32> {
    (0..width).map(move |i| f32::from(i == slot))
}

/// Which sampled rows pass `relation`'s range and set filters, scaled to at most unit length.
fn bitmap(sample: &TableSample, relation: &Relation, bits: usize) -> Vec<f32> {
    let mut bitmap = vec![(bits as f32).sqrt().recip(); bits];
    for filter in &relation.filters {
        let passes = |value: &Value| match filter {
            Filter::Range { low, high, .. } => (low.as_ref(), high.as_ref()).contains(value),
            Filter::In { values, .. } => values.contains(value),
            Filter::Distance(_) | Filter::Opaque(_) => true,
        };
        let columns = sample
            .columns
            .iter()
            .filter(|(c, _)| filter.columns() == [*c]);
        for (row, value) in columns.flat_map(|(_, values)| values.iter().enumerate()) {
            if !value.as_ref().is_some_and(passes) {
                bitmap[row] = 0.0;
            }
        }
    }
    bitmap
}

impl Estimator for Mscn {
    fn estimate(&self, query: &Query) -> Option<Estimate> {
        self.subplans(query)(query.all())
    }

    /// Sub-plans have their elements in common, so each goes through its network only once.
    fn subplans<'a>(&'a self, query: &'a Query) -> Subplans<'a> {
        let (encoding, mut of_keys) = (&self.encoding, HashMap::new());
        let outputs = |relation| {
            let sets = encoding.sets_of(relation)?;
            let each = sets.iter().zip(&self.networks[1..]);
            Some(Vec::from_iter(each.map(|(set, own)| own.infer(set))))
        };
        let of_relations = Vec::from_iter(query.relations.iter().map(outputs));
        Box::new(move |relations| {
            if encoding.joins.is_none() && relations.len() != 1 {
                return None;
            }
            let mut sets = vec![Vec::new(); encoding.widths.len()];
            for relation in relations {
                let own = of_relations[relation].as_ref()?;
                (sets.iter_mut().zip(own)).for_each(|(set, own)| set.extend_from_slice(own));
            }
            let classes = if encoding.joins.is_some() {
                &query.classes[..]
            } else {
                &[]
            };
            for class in classes {
                let keys = class.iter().filter(|key| relations.contains(key.relation));
                if keys.clone().count() < 2 {
                    continue;
                }
                for key in keys {
                    let output = || Some(self.networks[3].infer(&encoding.key(query, key)?));
                    sets[2].extend_from_slice(of_keys.entry(key).or_insert_with(output).as_ref()?);
                }
            }
            let averages = Vec::from_iter(sets.iter().flat_map(|outputs| average(outputs)));
            estimate(self.networks[0].infer(&averages)[0])
        })
    }
}

fn average(outputs: &[f32]) -> [f32; HIDDEN] {
    let (mut average, size) = ([0.0; HIDDEN], (outputs.len() / HIDDEN) as f32);
    for output in outputs.chunks(HIDDEN) {
        (average.iter_mut().zip(output)).for_each(|(sum, more)| *sum += more / size);
    }
    average
}

impl Learner for Mscn {
    fn update(&mut self, lesson: &Lesson<'_>) -> Result<(), LearnError> {
        train(
            &mut self.networks,
            lesson,
            |example| Some((self.encoding.sets(&example.query)?, target(example.rows))),
            |networks, batch| self.encoding.predict(networks, batch),
        )
        .map_err(learn_error)
    }
}
