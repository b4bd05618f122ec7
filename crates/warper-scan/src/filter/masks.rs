use std::sync::Arc;

use arrow::array::{BooleanBufferBuilder, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{Schema, ToByteSlice};
use rayon::prelude::*;
use warper_core::Filter;

use super::block::{Block, PassingRows};
use super::conjunctions::{Conjunction, PackedColumns};
use crate::Result;
use crate::source::Projected;

/// The rows of a table that pass each of many conjunctions.
///
/// If evaluating a conjunction fails, it gets no mask, and the others are unaffected.
pub struct Masks<'a> {
    packing: PackedColumns,
    conjunctions: Vec<Option<Conjunction<'a>>>,
    stretches: Vec<Stretch>,
    rows: usize,
}

/// The rows of one call of [`Masks::extend`].
struct Stretch {
    start: usize,
    /// The packed columns, which are kept if they take less memory than the masks made from them.
    blocks: Vec<Block>,
    /// A mask for each conjunction. A missing one is computed from `blocks` on demand.
    masks: Vec<Option<BooleanBuffer>>,
}

impl<'a> Masks<'a> {
    pub fn new(schema: &Schema, predicates: &[&'a [Filter]]) -> Self {
        let packing = PackedColumns::new(schema, predicates.iter().copied().flatten());
        let conjunctions = predicates
            .iter()
            .map(|p| packing.conjunction(schema, p).ok());
        Self {
            conjunctions: conjunctions.collect(),
            packing,
            stretches: Vec::new(),
            rows: 0,
        }
    }

    pub fn extend(&mut self, batches: &[RecordBatch], columns: &Projected) -> Result<()> {
        let column = |run: usize| move |at| Arc::clone(columns.get(&batches[run], at));
        let runs = batches.par_iter().enumerate();
        let blocks = runs.map(|(run, batch)| self.packing.pack(&column(run), batch.num_rows()));
        let blocks: Vec<_> = blocks.collect::<Result<_>>()?;
        let rows: usize = blocks.iter().map(|block| block.rows).sum();
        let packed = self.conjunctions.iter().flatten().filter(|c| c.is_packed());
        let keeps_blocks = blocks.iter().map(Block::bits).sum::<usize>() < packed.count() * rows;
        let masks = self.conjunctions.par_iter_mut().map(|slot| {
            let own = slot.as_ref().filter(|c| !(keeps_blocks && c.is_packed()))?;
            let mask = join_blocks(&blocks, |run, words| {
                own.select(&blocks[run], &column(run), words).ok()
            });
            if mask.is_none() {
                *slot = None;
            }
            mask
        });
        let masks = masks.collect();
        self.stretches.push(Stretch {
            start: self.rows,
            blocks: if keeps_blocks { blocks } else { Vec::new() },
            masks,
        });
        self.rows += rows;
        Ok(())
    }

    /// The mask of the predicate at `position`, or `None` if evaluating it failed.
    pub fn get(&self, position: usize) -> Option<Mask<'_>> {
        Some(Mask {
            conjunction: self.conjunctions[position].as_ref()?,
            table: self,
            position,
        })
    }
}

/// The rows of a table that pass one conjunction, a stretch at a time.
#[derive(Clone, Copy)]
pub struct Mask<'a> {
    table: &'a Masks<'a>,
    conjunction: &'a Conjunction<'a>,
    position: usize,
}

impl Mask<'_> {
    pub fn table_rows(&self) -> usize {
        self.table.rows
    }

    pub fn stretches(&self) -> usize {
        self.table.stretches.len()
    }

    /// The first row of a stretch, and a bit for each of its rows.
    pub fn stretch(&self, at: usize) -> (usize, BooleanBuffer) {
        let Stretch {
            start,
            blocks,
            masks,
        } = &self.table.stretches[at];
        let select = |run, words: &mut _| Some(self.conjunction.select_packed(&blocks[run], words));
        let mask = (masks[self.position].clone()).or_else(|| join_blocks(blocks, select));
        (*start, mask.expect("a test of packed columns cannot fail"))
    }
}

/// Concatenates the rows that `select` passes in each of `blocks` into one mask. `None` if `select`
/// fails on any block.
fn join_blocks(
    blocks: &[Block],
    select: impl Fn(usize, &mut Vec<u64>) -> Option<PassingRows>,
) -> Option<BooleanBuffer> {
    let mut mask = BooleanBufferBuilder::new(blocks.iter().map(|block| block.rows).sum());
    let mut words = Vec::new();
    for (run, block) in blocks.iter().enumerate() {
        match select(run, &mut words)? {
            PassingRows::None => mask.append_n(block.rows, false),
            PassingRows::All => mask.append_n(block.rows, true),
            PassingRows::Some => mask.append_packed_range(0..block.rows, words.to_byte_slice()),
        }
    }
    Some(mask.finish())
}
