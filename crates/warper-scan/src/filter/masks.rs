use std::sync::Arc;

use arrow::array::{BooleanBufferBuilder, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{Schema, ToByteSlice};
use rayon::prelude::*;
use warper_core::Filter;

use super::block::Passed;
use super::conjunctions::{Conjunction, Packing};
use crate::Result;
use crate::source::Projected;

/// Marks the rows of a table that pass each of many conjunctions, as its batches come.
///
/// A conjunction that fails loses its mask, and the others go on.
pub struct Masks<'a> {
    packing: Packing,
    masks: Vec<Option<(Conjunction<'a>, BooleanBufferBuilder)>>,
}

impl<'a> Masks<'a> {
    pub fn new(schema: &Schema, predicates: &[&'a [Filter]]) -> Self {
        let packing = Packing::new(schema, predicates.iter().copied().flatten());
        let masks = predicates.iter().map(|&filters| {
            // A `Vec` grows in place, where Arrow's own alignment would have it copied.
            let mask = BooleanBufferBuilder::new_from_buffer(Vec::<u64>::new().into(), 0);
            Some((packing.conjunction(schema, filters).ok()?, mask))
        });
        Self {
            masks: masks.collect(),
            packing,
        }
    }

    pub fn extend(&mut self, batches: &[RecordBatch], columns: &Projected) -> Result<()> {
        let blocks = batches.par_iter().map(|batch| {
            let column = |at| Arc::clone(columns.get(batch, at));
            Ok((self.packing.pack(&column, batch.num_rows())?, column))
        });
        let blocks: Vec<_> = blocks.collect::<Result<_>>()?;
        self.masks.par_iter_mut().for_each(|slot| {
            let mut words = Vec::new();
            *slot = slot.take().and_then(|(conjunction, mut mask)| {
                for (block, column) in &blocks {
                    match conjunction.select(block, column, &mut words).ok()? {
                        Passed::None => mask.append_n(block.rows, false),
                        Passed::All => mask.append_n(block.rows, true),
                        Passed::Some => {
                            mask.append_packed_range(0..block.rows, words.to_byte_slice())
                        }
                    }
                }
                Some((conjunction, mask))
            });
        });
        Ok(())
    }

    pub fn finish(self) -> impl Iterator<Item = Option<BooleanBuffer>> {
        self.masks.into_iter().map(|slot| Some(slot?.1.finish()))
    }
}
