use super::Imdb;
use super::draw::Draw;
use super::fan_out::FanOut;
use super::title::{Kind, Title};
use super::words;
use crate::rows::{Cell, Rows, push};
use crate::{Result, Table};

/// Spans of years, with their real titles and the percentage of those that are films.
const YEARS: [((i32, i32, u32), u32); 14] = [
    ((1880, 1909, 95), 20_000),
    ((1910, 1950, 85), 147_700),
    ((1951, 1980, 30), 354_800),
    ((1981, 1990, 23), 183_500),
    ((1991, 2000, 19), 367_600),
    ((2001, 2005, 16), 368_500),
    ((2006, 2007, 16), 228_000),
    ((2008, 2009, 20), 251_600),
    ((2010, 2010, 22), 141_700),
    ((2011, 2012, 24), 325_000),
    ((2013, 2013, 28), 63_200),
    ((2014, 2014, 80), 3_100),
    ((2015, 2016, 90), 400),
    ((2017, 2019, 90), 40),
];

/// The real titles of each kind but films, in thousands.
const OTHER_KINDS: [(Kind, u32); 5] = [
    (Kind::Episode, 1543),
    (Kind::Video, 118),
    (Kind::TvMovie, 101),
    (Kind::Series, 91),
    (Kind::Game, 13),
];

/// Arbitrary. The smallest scale has a few titles that reach it.
const MAX_POPULARITY: f64 = 3.2;

pub fn invent(count: usize, draw: &mut Draw) -> Vec<Title> {
    let title = |_| {
        let (first, last, films) = draw.weighted(&YEARS);
        // The later of two draws, because more is made every year.
        let year = draw.between(first, last).max(draw.between(first, last));
        let kind = if draw.chance(f64::from(films) / 100.0) {
            Kind::Movie
        } else {
            draw.weighted(&OTHER_KINDS)
        };
        let popularity = draw.normal().min(MAX_POPULARITY);
        // The best known titles are mostly from the first country.
        let country = if draw.chance(popularity / 6.0) {
            &words::COUNTRIES[0].0
        } else {
            words::country(draw)
        };
        let year = draw.chance(0.971).then_some(year);
        Title {
            kind,
            year,
            popularity,
            country,
        }
    };
    let mut titles: Vec<_> = (0..count).map(title).collect();
    // As in the real table, television comes first.
    titles.sort_by_key(|title| !matches!(title.kind, Kind::Series | Kind::Episode));
    titles
}

pub fn title(imdb: &Imdb, draw: &mut Draw, rows: &mut Rows<'_>) -> Result<()> {
    let mut series = None;
    for title in &imdb.titles {
        let name = words::title(draw);
        let is_episode = title.kind == Kind::Episode;
        let numbered = is_episode && draw.chance(0.716);
        let years = if title.kind == Kind::Series {
            title.year
        } else {
            None
        };
        let years = years.map(|year| format!("{year}-{}", year + draw.skewed(12, 3) as i32));
        if title.kind == Kind::Series {
            series = Some(rows.next_id());
        }
        push!(
            rows,
            name.as_str(),
            draw.chance(0.01).then(|| draw.word(words::NUMERALS)),
            title.kind as i32,
            title.year,
            Cell::Null,
            draw.chance(0.716).then_some(words::soundex(&name).as_str()),
            if is_episode { series } else { None },
            numbered.then(|| draw.deciles(&[1, 1, 1, 1, 1, 1, 2, 3, 4, 8, 60])),
            numbered.then(|| draw.deciles(&[1, 2, 4, 6, 8, 11, 16, 25, 51, 159, 15_000])),
            years.as_deref(),
            draw.digest().as_str(),
        )?;
    }
    Ok(())
}

const OTHER_TITLES: FanOut = FanOut {
    table: Table::AkaTitle,
    titles: 205_631,
    popularity: 0.6,
    noise: 0.5,
    film: 2.0,
    age: 0.25,
};

pub fn aka_title(imdb: &Imdb, draw: &mut Draw, rows: &mut Rows<'_>) -> Result<()> {
    for (id, title) in OTHER_TITLES.rows(imdb, draw) {
        let name = words::title(draw);
        let note = format!("({})", words::country(draw).name);
        push!(
            rows,
            id,
            name.as_str(),
            draw.chance(0.008).then(|| draw.word(words::NUMERALS)),
            title.kind as i32,
            title.year,
            words::soundex(&name).as_str(),
            Cell::Null,
            Cell::Null,
            Cell::Null,
            draw.chance(0.923).then_some(note.as_str()),
            draw.digest().as_str(),
        )?;
    }
    Ok(())
}
