use super::spelling::{is_missing, is_number_or_date};

/// The cells of one row, and the line of the file on which it starts.
#[derive(Clone)]
pub struct Row {
    pub line: u64,
    pub cells: Vec<String>,
}

fn filled(row: &Row) -> usize {
    row.cells.iter().filter(|c| !c.trim().is_empty()).count()
}

/// The place of the header among a file's first rows. The rows above it are titles.
pub fn find(rows: &[Row]) -> Result<usize, String> {
    let widest = rows.iter().map(filled).max().ok_or("the file is empty")?;
    // A title fills one cell, or under half of the cells. So can a header that leaves columns
    // unnamed.
    let is_full = |row: &Row| {
        let unnamed_index = row.cells.len() == 2 && row.cells[0].is_empty();
        unnamed_index || (2 * filled(row) > widest && filled(row) >= widest.min(2))
    };
    let full = rows.iter().position(is_full).unwrap_or(0);
    if full == 0 || names_numbers(&rows[full], &rows[full + 1..]) {
        return Ok(full);
    }
    let (above, cells) = (&rows[..full], &rows[full].cells);
    let is_as_wide = |row: &Row| row.cells.len() == cells.len();
    let is_value = |cell: &String| is_number_or_date(cell.trim());
    let Some(sparse) = (above.iter()).position(|row| is_as_wide(row) && filled(row) > 1) else {
        // One filled cell is a title, even above `region,2023,2024`, but not above `1,2,3`.
        let is_data = is_as_wide(&above[full - 1]) && is_value(&cells[0]);
        return Ok(full - usize::from(is_data));
    };
    if cells.iter().any(is_value) && !above[sparse].cells.iter().any(is_value) {
        return Ok(sparse);
    }
    let (first, second) = (above[sparse].line, rows[full].line);
    Err(format!(
        "the header could be line {first} or line {second}; name every column, or delete the title"
    ))
}

/// Whether `row` has a word above a column of numbers or dates, as no row of data would.
fn names_numbers(row: &Row, below: &[Row]) -> bool {
    let mut names = row.cells.iter().map(|name| name.trim()).enumerate();
    names.any(|(column, name)| {
        let cells = below
            .iter()
            .filter_map(|row| Some(row.cells.get(column)?.trim()));
        let mut values = cells.filter(|cell| !is_missing(cell)).peekable();
        !is_missing(name)
            && !is_number_or_date(name)
            && values.peek().is_some()
            && values.all(is_number_or_date)
    })
}
