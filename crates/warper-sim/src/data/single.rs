use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int8Array, RecordBatch};
use itertools::Itertools;
use rand::SeedableRng;
use rand::seq::index;
use warper_core::{Query, Random};

use super::relational::{QuerySource, Relational};
use super::{Scope, Table, Tables};
use crate::scenario::Scenario;
use crate::workload::Joins;
use crate::{Result, SimError, files};

/// The size of the Poker table in the paper's Table 4.
const POKER_HANDS: f64 = 1e6;

/// The widest table in the paper has 28 columns. Models and their training grow with the width.
const MAX_COLUMNS: usize = 512;

/// A user's Parquet or CSV file.
pub async fn read(scenario: &Scenario) -> Result<Relational> {
    let path = super::path(scenario).unwrap_or_default();
    let (schema, batches) = files::read(&path.to_string_lossy())
        .await
        .map_err(SimError::other)?;
    let table = Table::new("table".into(), schema, batches);
    let file = path.file_name().unwrap_or_default().display();
    single(
        format!("{file}, {} rows read from the file", table.rows()),
        table,
        scenario,
    )
}

/// Five-card hands, laid out like the UCI Poker Hand table.
pub fn deal(scenario: &Scenario) -> Result<Relational> {
    let hands = (POKER_HANDS * scenario.data.scale) as usize;
    let mut random = Random::seed_from_u64(0);
    let mut columns = vec![Vec::new(); 11];
    for _ in 0..hands {
        let cards = index::sample(&mut random, 52, 5).into_iter();
        let cards: Vec<_> = cards
            .map(|card| [card as i8 / 13 + 1, card as i8 % 13 + 1])
            .collect();
        let row = cards.iter().flatten().copied().chain([classify(&cards)]);
        columns
            .iter_mut()
            .zip(row)
            .for_each(|(column, value)| column.push(value));
    }
    let names = (1..=5).flat_map(|card| [format!("suit{card}"), format!("rank{card}")]);
    let arrays = columns
        .into_iter()
        .map(|values| Arc::new(Int8Array::from(values)) as ArrayRef);
    let batch = RecordBatch::try_from_iter(names.chain(["hand".into()]).zip(arrays))?;
    let table = Table::new("table".into(), batch.schema(), vec![batch]);
    single(format!("{hands} poker hands, generated"), table, scenario)
}

/// From 0 for nothing to 9 for a royal flush. A card is its suit and its rank, with the ace as 1.
fn classify(cards: &[[i8; 2]]) -> i8 {
    let ranks: Vec<_> = cards.iter().map(|card| card[1]).sorted().collect();
    let repeats: Vec<_> = ranks
        .iter()
        .dedup_with_count()
        .map(|run| run.0)
        .sorted()
        .collect();
    let flush = cards.iter().map(|card| card[0]).all_equal();
    let royal = ranks == [1, 10, 11, 12, 13];
    let straight = royal || (repeats.len() == 5 && ranks[4] - ranks[0] == 4);
    match repeats[..] {
        _ if flush && royal => 9,
        _ if flush && straight => 8,
        [1, 4] => 7,
        [2, 3] => 6,
        _ if flush => 5,
        _ if straight => 4,
        [1, 1, 3] => 3,
        [1, 2, 2] => 2,
        [1, 1, 1, 2] => 1,
        _ => 0,
    }
}

fn single(provenance: String, table: Table, scenario: &Scenario) -> Result<Relational> {
    let named = scenario.data.columns.iter().enumerate();
    let named = named
        .map(|(i, name)| table.column_named(name, &scenario.source, &format!("data.columns.{i}")));
    let mut columns = named.collect::<Result<Vec<_>>>()?;
    if columns.is_empty() {
        columns.extend(0..table.schema().fields().len());
    }
    if columns.len() > MAX_COLUMNS {
        let message = format!(
            "name at most {MAX_COLUMNS} of the {} columns",
            columns.len()
        );
        return Err(scenario.source.mistake("data.columns", message));
    }
    let columns: Vec<_> = columns
        .into_iter()
        .unique()
        .filter_map(|c| table.feature(c))
        .collect();
    if columns.is_empty() {
        return Err(SimError::Data(format!(
            "{provenance}: no column has numbers, dates or text to filter"
        )));
    }
    let alone = Joins::Always(Query::single(table.name().clone(), Vec::new()));
    let asked = QuerySource::Ranges(alone, scenario.workload.clauses.unwrap_or([2, 6]));
    let scopes = vec![Scope::of_ranges(columns, Vec::new())];
    Ok(Relational::new(
        provenance,
        Tables::from_iter([table]),
        scopes,
        asked,
    ))
}

#[cfg(test)]
mod tests {
    use super::classify;

    #[test]
    fn hands_come_in_the_known_numbers() {
        use itertools::Itertools;

        let deck = (1..=4).cartesian_product(1..=13).map(<[i8; 2]>::from);
        let mut counts = [0; 10];
        deck.array_combinations::<5>()
            .for_each(|hand| counts[classify(&hand) as usize] += 1);
        assert_eq!(
            counts,
            [
                1302540, 1098240, 123552, 54912, 10200, 5108, 3744, 624, 36, 4
            ]
        );
    }
}
