use arrow::array::ArrayRef;
use arrow::datatypes::Schema;
use itertools::Itertools;
use warper_core::Filter;

use super::block::{Block, Clause, Packed, PassingRows};
use super::coding::Coding;
use super::mask::MAX_TEXT_PASSES;
use super::{bits, keys, mask, supports};
use crate::Result;

/// Packing a numeric column costs about as much as this many passes of a filter over it.
const MAX_NUMBER_PASSES: usize = 2;

/// The column of a range or set filter.
fn keyed_column(filter: &Filter) -> Option<usize> {
    match filter {
        Filter::Range { column, .. } | Filter::In { column, .. } => Some(*column),
        Filter::Distance(_) | Filter::Opaque(_) => None,
    }
}

/// A range or set filter in the keys of `codings`, or `None` if it is of another kind or column.
pub fn clause(
    filter: &Filter,
    schema: &Schema,
    codings: &[(usize, Coding)],
) -> Option<Result<Clause>> {
    let column = keyed_column(filter)?;
    let slot = codings.iter().position(|(coded, _)| *coded == column)?;
    let data_type = schema.field(column).data_type();
    let spans = keys::spans(filter, |value| codings[slot].1.literal(value, data_type));
    Some(spans.map(|spans| Clause { slot, spans }))
}

/// The columns that are tested by enough filters to be worth packing first.
pub struct PackedColumns(Vec<(usize, Coding)>);

impl PackedColumns {
    pub fn new<'a>(schema: &Schema, filters: impl Iterator<Item = &'a Filter>) -> Self {
        let by_column = filters.filter_map(|filter| Some((keyed_column(filter)?, filter)));
        let codings = by_column.into_group_map().into_iter();
        let codings = codings.filter_map(|(column, filters)| {
            let data_type = schema.fields().get(column)?.data_type();
            let most = if keys::value_type(data_type).is_string() {
                MAX_TEXT_PASSES
            } else {
                MAX_NUMBER_PASSES
            };
            (supports(data_type) && filters.len() > most)
                .then(|| (column, Coding::for_filters(data_type, filters)))
        });
        Self(codings.collect())
    }

    pub fn conjunction<'a>(
        &self,
        schema: &Schema,
        filters: &'a [Filter],
    ) -> Result<Conjunction<'a>> {
        let (mut clauses, mut others) = (Vec::new(), Vec::new());
        for filter in filters {
            match clause(filter, schema, &self.0) {
                Some(clause) => clauses.push(clause?),
                None => others.push(filter),
            }
        }
        others.sort_by_key(|filter| keyed_column(filter).is_none());
        Ok(Conjunction { clauses, others })
    }

    pub fn pack(&self, column: &dyn Fn(usize) -> ArrayRef, rows: usize) -> Result<Block> {
        let pack = |(index, coding): &(usize, Coding)| {
            let array = column(*index);
            Ok(Packed::new(coding.encode(&array)?, array.logical_nulls()))
        };
        let columns = self.0.iter().map(pack).collect::<Result<_>>()?;
        Ok(Block { rows, columns })
    }
}

/// Some filters that a row must all pass.
pub struct Conjunction<'a> {
    /// The filters on packed columns.
    clauses: Vec<Clause>,
    /// The other filters, with the opaque ones last so that they see few rows.
    others: Vec<&'a Filter>,
}

impl Conjunction<'_> {
    /// Whether the conjunction reads only packed columns.
    pub fn is_packed(&self) -> bool {
        self.others.is_empty()
    }

    /// The rows of `block` that pass the filters on packed columns.
    #[inline]
    pub fn select_packed(&self, block: &Block, words: &mut Vec<u64>) -> PassingRows {
        block.select(&self.clauses, words)
    }

    /// The rows of `block` that pass. `column` gives the same rows unpacked.
    #[inline]
    pub fn select(
        &self,
        block: &Block,
        column: &dyn Fn(usize) -> ArrayRef,
        words: &mut Vec<u64>,
    ) -> Result<PassingRows> {
        match self.select_packed(block, words) {
            passed if self.is_packed() => return Ok(passed),
            PassingRows::None => return Ok(PassingRows::None),
            PassingRows::All => bits::fill(words, block.rows),
            PassingRows::Some => {}
        }
        for filter in &self.others {
            mask::retain(filter, column, block.rows, words)?;
        }
        Ok(PassingRows::Some)
    }
}
