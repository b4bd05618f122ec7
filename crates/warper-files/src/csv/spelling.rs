use chrono::{Datelike, NaiveDate, NaiveTime};

pub const DATE_FORMATS: [&str; 13] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d.%m.%Y",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d-%B-%Y",
    "%d %B %Y",
    "%B %d, %Y",
    "%B %d %Y",
    "%d/%B/%Y",
];

const TIME_FORMATS: [&str; 4] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"];

/// How R, spreadsheets and databases write a missing number or date.
const MISSING: [&str; 6] = ["", "NA", "N/A", "#N/A", "NULL", "\\N"];

const CURRENCIES: [char; 4] = ['$', '€', '£', '¥'];

/// Each decimal point, with its thousands separator.
pub const NUMBER_FORMATS: [(char, char); 2] = [('.', ','), (',', '.')];

/// Whether the digits are a postcode, a telephone number or the like, which as a number would lose
/// its leading `0` or `+`.
pub fn is_code(cell: &str) -> bool {
    /// The shortest international telephone numbers.
    const DIALLED_DIGITS: usize = 8;
    match cell.as_bytes() {
        [b'0', rest @ ..] => is_digits(rest),
        [b'+', rest @ ..] => rest.len() >= DIALLED_DIGITS && is_digits(rest),
        _ => false,
    }
}

fn is_digits(bytes: &[u8]) -> bool {
    !bytes.is_empty() && bytes.iter().all(u8::is_ascii_digit)
}

pub fn plain_integer(cell: &str) -> Option<i64> {
    if is_code(cell) {
        None
    } else {
        cell.parse().ok()
    }
}

/// Parses a float. A whole number beyond the range of integers is refused, since it would lose
/// digits.
pub fn plain_float(cell: &str) -> Option<f64> {
    let is_whole = is_digits(cell.trim_start_matches(['-', '+']).as_bytes());
    if is_whole && plain_integer(cell).is_none() {
        return None;
    }
    cell.parse().ok()
}

pub fn is_number_or_date(cell: &str) -> bool {
    let mut numbers = NUMBER_FORMATS.into_iter();
    cell.contains(char::is_numeric)
        && (numbers.any(|(point, group)| number(cell, point, group).is_some())
            || DATE_FORMATS
                .iter()
                .any(|format| date(cell, format).is_some()))
}

pub fn is_missing(cell: &str) -> bool {
    MISSING
        .iter()
        .any(|missing| cell.eq_ignore_ascii_case(missing))
}

/// Turns the minus sign, and the full-width forms that East Asian keyboards type, into ASCII.
fn narrow(cell: &str) -> String {
    let ascii = |c| match c {
        '−' => '-',
        '！'..='～' => char::from((c as u32 - '！' as u32) as u8 + b'!'),
        other => other,
    };
    cell.chars().map(ascii).collect()
}

/// A number with the given decimal point and thousands separator, spelled plainly.
pub fn number(cell: &str, point: char, group: char) -> Option<String> {
    let cell = narrow(cell).replace(CURRENCIES, "");
    let bracketed = cell
        .strip_prefix('(')
        .and_then(|cell| cell.strip_suffix(')'));
    let negated = bracketed
        .or(cell.strip_suffix('-'))
        .map(|cell| format!("-{cell}"));
    let cell = negated.as_deref().unwrap_or(&cell).trim();
    let (whole, fraction) = cell
        .split_once(point)
        .map_or((cell, None), |(w, f)| (w, Some(f)));
    let groups: Vec<_> = whole.split([group, '\u{a0}', '\u{202f}', '\'']).collect();
    let lead = groups[0].trim_start_matches(['-', '+']);
    let grouped = (1..=3).contains(&lead.len())
        && !lead.starts_with('0')
        && groups[1..].iter().all(|digits| digits.len() == 3);
    let mut plain = groups.concat();
    plain.extend(fraction.map(|fraction| format!(".{fraction}")));
    ((groups.len() == 1 || grouped) && plain.parse::<f64>().is_ok()).then_some(plain)
}

/// A date in the given format, with or without a time, in ISO 8601.
pub fn date(cell: &str, format: &str) -> Option<String> {
    let cell = narrow(cell);
    let (date, rest) = NaiveDate::parse_and_remainder(&cell, format).ok()?;
    // Two digits do not say which century is meant, and 1.2.3 is a version.
    if date.year() < 1000 {
        return None;
    }
    let Some(separator) = rest.chars().next() else {
        return Some(date.to_string());
    };
    let text = rest.strip_prefix([' ', 'T'])?;
    let mut times = TIME_FORMATS
        .iter()
        .map(|format| NaiveTime::parse_from_str(text, format));
    let time = times.find_map(|time| time.ok())?;
    // Keep an ISO timestamp as it is, digit for digit.
    let iso = format == DATE_FORMATS[0] && text.starts_with(&time.to_string()[..8]);
    Some(if iso && !text.ends_with(['M', 'm']) {
        format!("{date}{separator}{text}")
    } else {
        format!("{date} {time}")
    })
}
