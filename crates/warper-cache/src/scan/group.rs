//! Reads one row group, block by block.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanBufferBuilder, RecordBatch, UInt32Array};
use datafusion::common::Result;
use datafusion::parquet::arrow::arrow_reader::RowSelection;
use itertools::Itertools;

use super::decode::Decoder;
use super::layout::batch_of;
use super::open::OpenFile;
use crate::block::{BLOCK_ROWS, Block};
use crate::entries::{Chunk, Claim};
use crate::key::Stamp;

/// Where a part's values come from.
pub(super) enum Input {
    Held(Arc<Chunk>),
    /// The values are decoded from the file, and are added to the cache if there is a claim.
    Decoded(Option<Box<Claim>>),
}

impl Input {
    pub fn is_held(&self) -> bool {
        matches!(self, Self::Held(_))
    }

    pub fn is_claimed(&self) -> bool {
        matches!(self, Self::Decoded(Some(_)))
    }
}

pub(super) struct GroupScan {
    pub group: usize,
    /// How many rows have been processed.
    pub done: usize,
    rows: usize,
    /// For each part of the layout.
    inputs: Vec<Input>,
    decoder: Option<Decoder>,
    /// The passing rows of each remaining block, if the decoder was told to decode only those.
    selected: Option<VecDeque<Option<UInt32Array>>>,
}

impl GroupScan {
    /// Starts to read a row group. If no input has a claim, all tested parts must be cached.
    pub async fn start(
        file: &OpenFile,
        stamp: Stamp,
        group: usize,
        inputs: Vec<Input>,
    ) -> Result<Self> {
        let mut scan = Self {
            group,
            done: 0,
            rows: file.rows(group),
            inputs,
            decoder: None,
            selected: None,
        };
        let parts = file.layout.parts.iter().zip(&scan.inputs);
        let lacking = Vec::from_iter(parts.filter(|own| !own.1.is_held()).map(|own| own.0));
        if lacking.is_empty() {
            return Ok(scan);
        }
        // An entry needs every row. Otherwise only those that pass are decoded.
        let mut rows = None;
        if !scan.inputs.iter().any(Input::is_claimed) {
            let passing = scan.select_all(file)?;
            if !passing.selects_any() {
                scan.done = scan.rows;
                return Ok(scan);
            }
            rows = Some(passing).filter(|passing| passing.row_count() < scan.rows);
        }
        scan.decoder = Some(Decoder::fetch(file, stamp, group, lacking, rows).await?);
        Ok(scan)
    }

    pub fn has_ended(&self) -> bool {
        self.done == self.rows
    }

    /// The scan's output for the next block, or `None` if none of its rows passes.
    pub fn next_block(&mut self, file: &OpenFile) -> Result<Option<RecordBatch>> {
        let (scan, layout) = (&file.scan, &file.layout);
        let (at, size) = (
            self.done / BLOCK_ROWS,
            BLOCK_ROWS.min(self.rows - self.done),
        );
        let selected = self.selected.as_mut().and_then(VecDeque::pop_front);
        let count = |rows: &Option<UInt32Array>| rows.as_ref().map_or(size, UInt32Array::len);
        let is_selected = selected.is_some();

        let decoded = self.decode(file, selected.as_ref().map_or(size, count))?;
        let block = |part: usize| match &self.inputs[part] {
            Input::Held(chunk) => &chunk.blocks[at],
            Input::Decoded(_) => decoded[part].as_ref().expect("a part is held or decoded"),
        };
        let rows = match selected {
            Some(rows) => rows,
            None => scan.filter.select(layout, &block, size)?,
        };
        let mut batch = None;
        if count(&rows) > 0 {
            let values = layout.output.parts.iter().map(|&part| {
                let is_cut = is_selected && !self.inputs[part].is_held();
                block(part).values(if is_cut { None } else { rows.as_ref() })
            });
            let columns = layout
                .output
                .evaluate(values.try_collect()?, count(&rows))?;
            batch = Some(batch_of(&scan.schema, columns, count(&rows))?);
        }
        self.done += size;
        Ok(batch)
    }

    /// Decodes the next `count` rows of each part that is not cached, and adds them to any claim.
    fn decode(&mut self, file: &OpenFile, count: usize) -> Result<Vec<Option<Block>>> {
        if count == 0 {
            return Ok(Vec::new());
        }
        let Some(decoder) = &mut self.decoder else {
            return Ok(Vec::new());
        };
        let decoded = decoder.next(count)?;
        let parts = file.layout.parts.iter().zip(&self.inputs);
        let values = parts.map(|(part, input)| (!input.is_held()).then(|| decoded.values(part)));
        let values: Vec<Option<ArrayRef>> = values.map(Option::transpose).try_collect()?;
        // An array can shrink its buffers only if nothing else shares them.
        drop(decoded);
        let blocks = values
            .into_iter()
            .zip(&mut self.inputs)
            .map(|own| match own {
                (Some(values), Input::Decoded(claim @ Some(_))) => {
                    let block = Block::compact(values)?;
                    *claim = claim.take().and_then(|claim| claim.with(block.clone()));
                    Ok(Some(block))
                }
                (values, _) => Ok(values.map(Block::Plain)),
            });
        blocks.collect()
    }

    fn select_all(&mut self, file: &OpenFile) -> Result<RowSelection> {
        let (mut selected, mut passing) = (VecDeque::new(), BooleanBufferBuilder::new(self.rows));
        for start in (0..self.rows).step_by(BLOCK_ROWS) {
            let size = BLOCK_ROWS.min(self.rows - start);
            let block = |part: usize| match &self.inputs[part] {
                Input::Held(chunk) => &chunk.blocks[start / BLOCK_ROWS],
                Input::Decoded(_) => unreachable!("all tested parts are held"),
            };
            let rows = file.scan.filter.select(&file.layout, &block, size)?;
            passing.append_n(size, rows.is_none());
            for &row in rows.iter().flat_map(UInt32Array::values) {
                passing.set_bit(start + row as usize, true);
            }
            selected.push_back(rows);
        }
        self.selected = Some(selected);
        Ok(passing.finish().into())
    }
}
