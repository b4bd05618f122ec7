//! Writes a statement's rows to standard output.

use std::io::{IsTerminal, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::arrow::json::writer::{JsonArray, JsonFormat, LineDelimited};
use datafusion::arrow::util::display::ArrayFormatter;
use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::arrow::{csv, json};
use datafusion::execution::SendableRecordBatchStream as Batches;
use futures::TryStreamExt;

use crate::args::{Format, Sql};

/// As in `datafusion-cli`.
const TERMINAL_ROWS: usize = 40;

pub struct Printer {
    pub format: Format,
    /// The most rows in a table. Other formats are for programs, and give every row.
    pub max_rows: usize,
    pub is_quiet: bool,
    /// The rows that the last statement has given.
    rows: usize,
}

impl Printer {
    pub fn new(args: &Sql) -> Self {
        let default = if std::io::stdout().is_terminal() {
            TERMINAL_ROWS
        } else {
            usize::MAX
        };
        Self {
            format: args.format,
            max_rows: args.maxrows.unwrap_or(default),
            is_quiet: args.quiet,
            rows: 0,
        }
    }

    pub fn start(&mut self) {
        self.rows = 0;
    }

    pub async fn print(&mut self, batches: Batches) -> Result<()> {
        if batches.schema().fields().is_empty() {
            return Ok(batches.try_for_each(async |_| Ok(())).await?);
        }
        let mut out = std::io::BufWriter::new(std::io::stdout());
        match self.format {
            Format::Table => self.table(batches, &mut out).await?,
            Format::Csv => self.separated(batches, b',', &mut out).await?,
            Format::Tsv => self.separated(batches, b'\t', &mut out).await?,
            Format::Ndjson => self.json::<LineDelimited>(batches, &mut out).await?,
            Format::Json => {
                self.json::<JsonArray>(batches, &mut out).await?;
                writeln!(out)?;
            }
        }
        Ok(out.flush()?)
    }

    /// Prints the timing. The note that rows were left out is printed even with `--quiet`.
    pub fn finish(&self, elapsed: Duration) {
        let (rows, seconds) = (self.rows, elapsed.as_secs_f64());
        if !self.is_quiet {
            let noun = if rows == 1 { "row" } else { "rows" };
            eprintln!("{rows} {noun} in {seconds:.3} s");
        }
        if self.format == Format::Table && rows > self.max_rows {
            let shown = self.max_rows;
            eprintln!("Only the first {shown} rows are shown. `--maxrows inf` shows all.");
        }
    }

    async fn next(&mut self, batches: &mut Batches) -> Result<Option<RecordBatch>> {
        let batch = batches.try_next().await?;
        self.rows += batch.as_ref().map_or(0, RecordBatch::num_rows);
        Ok(batch)
    }

    async fn table(&mut self, mut batches: Batches, out: &mut impl Write) -> Result<()> {
        let (mut shown, mut room) = (Vec::new(), self.max_rows);
        while let Some(batch) = self.next(&mut batches).await? {
            let rows = batch.num_rows().min(room);
            if rows > 0 {
                shown.push(batch.slice(0, rows));
            }
            room -= rows;
        }
        shown.push(RecordBatch::new_empty(batches.schema()));
        Ok(writeln!(out, "{}", pretty_format_batches(&shown)?)?)
    }

    async fn separated(&mut self, mut batches: Batches, by: u8, out: impl Write) -> Result<()> {
        let mut writer = csv::WriterBuilder::new().with_delimiter(by).build(out);
        while let Some(batch) = self.next(&mut batches).await? {
            if batch.num_rows() > 0 {
                writer.write(&flatten(&batch)?)?;
            }
        }
        Ok(writer.write(&flatten(&RecordBatch::new_empty(batches.schema()))?)?)
    }

    async fn json<F: JsonFormat>(&mut self, mut batches: Batches, out: impl Write) -> Result<()> {
        let builder = json::WriterBuilder::new().with_explicit_nulls(true);
        let mut writer = builder.build::<_, F>(out);
        while let Some(batch) = self.next(&mut batches).await? {
            writer.write(&batch)?;
        }
        Ok(writer.finish()?)
    }
}

/// CSV has no lists or structs, so they are written as text.
fn flatten(batch: &RecordBatch) -> Result<RecordBatch> {
    let columns = batch.schema_ref().fields().iter().zip(batch.columns());
    let columns = columns.map(|(field, column)| {
        if !column.data_type().is_nested() {
            return Ok((field.name(), column.clone()));
        }
        let formatter = ArrayFormatter::try_new(column, &Default::default())?;
        let text = (0..column.len()).map(|row| formatter.value(row).to_string());
        let text: ArrayRef = Arc::new(StringArray::from_iter_values(text));
        Ok((field.name(), text))
    });
    let columns = columns.collect::<Result<Vec<_>>>()?;
    Ok(RecordBatch::try_from_iter(columns)?)
}
