use super::Imdb;
use super::draw::Draw;
use super::fan_out::FanOut;
use super::title::{Kind, Title};
use super::words;
use crate::rows::{Cell, Rows, push};
use crate::{Result, Table};

const FACTS: FanOut = FanOut {
    table: Table::MovieInfo,
    titles: 2_468_825,
    popularity: 0.8,
    noise: 0.45,
    film: 1.4,
    age: 0.05,
};

/// The titles with votes. Each has exactly three rows, so this only chooses which titles they are.
const RATED: FanOut = FanOut {
    table: Table::MovieInfoIdx,
    titles: 459_925,
    popularity: 0.8,
    noise: 0.6,
    film: 0.9,
    age: 0.05,
};

// Ids of `info_type`.
const RUNTIME: i32 = 1;
const COLOR: i32 = 2;
const GENRE: i32 = 3;
const LANGUAGE: i32 = 4;
const CERTIFICATE: i32 = 5;
const COUNTRY: i32 = 8;
const RELEASE: i32 = 16;
const LOCATION: i32 = 18;
const VOTE_SPREAD: i32 = 99;
const VOTES: i32 = 100;
const RATING: i32 = 101;
const BUDGET: i32 = 105;
const GROSS: i32 = 107;
const TOP_250: i32 = 112;
const BOTTOM_10: i32 = 113;

/// Thousands of rows of each type. Those that JOB-light does not count follow the real deciles.
const TYPES: [(i32, u32); 18] = [
    (RELEASE, 3037),
    (GENRE, 1534),
    (COLOR, 1360),
    (COUNTRY, 1325),
    (LANGUAGE, 1300),
    (7, 800),
    (LOCATION, 760),
    (RUNTIME, 700),
    (15, 700),
    (17, 520),
    (6, 480),
    (13, 450),
    (CERTIFICATE, 440),
    (98, 520),
    (9, 300),
    (GROSS, 280),
    (106, 208),
    (BUDGET, 122),
];

pub fn movie_info(imdb: &Imdb, draw: &mut Draw, rows: &mut Rows<'_>) -> Result<()> {
    for (id, title) in FACTS.rows(imdb, draw) {
        let info_type = draw.weighted(&TYPES);
        let abroad = draw.chance(if info_type == RELEASE {
            0.1 + 0.2 * title.popularity
        } else {
            0.12
        });
        let country = if abroad {
            words::country(draw)
        } else {
            title.country
        };
        let year = title.year.unwrap_or(2012);
        let info = match info_type {
            RUNTIME if title.kind == Kind::Episode => draw.word("30|60|22|45").to_owned(),
            RUNTIME => draw.between(5, 150).to_string(),
            COLOR if year < draw.between(1940, 1970) => "Black and White".to_owned(),
            COLOR => "Color".to_owned(),
            GENRE if title.popularity > 1.0 => draw.word(words::POPULAR_GENRES).to_owned(),
            GENRE => draw.word(words::GENRES).to_owned(),
            LANGUAGE => country.language.to_owned(),
            CERTIFICATE => format!("{}:{}", country.name, draw.word("R|PG|12|16|18|G")),
            COUNTRY => country.name.to_owned(),
            RELEASE => format!(
                "{}:{}",
                country.name,
                words::date(year + i32::from(abroad), draw)
            ),
            LOCATION => format!("{}, {}", words::coined(draw), country.name),
            BUDGET | GROSS => format!("${},000", draw.between(1, 999)),
            _ => words::sentence(draw),
        };
        let noted = draw.chance(if info_type == RELEASE { 0.25 } else { 0.058 });
        let note = noted.then(|| {
            if year > 2000 {
                draw.word("(premiere)|(internet)|(DVD premiere)|(limited)")
            } else {
                draw.word("(premiere)|(limited)|(re-release)")
            }
        });
        push!(rows, id, info_type, info.as_str(), note)?;
    }
    Ok(())
}

pub fn movie_info_idx(imdb: &Imdb, draw: &mut Draw, rows: &mut Rows<'_>) -> Result<()> {
    let mut rated: Vec<(i32, &Title)> = RATED.rows(imdb, draw).collect();
    rated.dedup_by_key(|(id, _)| *id);
    let mut films = Vec::new();
    for (id, title) in rated {
        let votes = 5.0 + (2.2 * title.popularity + 0.8 * draw.normal()).exp();
        let rating = (6.1 + 0.2 * title.popularity + 1.4 * draw.normal()).clamp(1.0, 10.0);
        let spread: String = (0..10).map(|_| draw.word("0|.|1|2|3")).collect();
        push!(rows, id, VOTE_SPREAD, spread.as_str(), Cell::Null)?;
        push!(rows, id, VOTES, format!("{votes:.0}").as_str(), Cell::Null)?;
        push!(
            rows,
            id,
            RATING,
            format!("{rating:.1}").as_str(),
            Cell::Null
        )?;
        if title.kind == Kind::Movie && title.popularity > 1.5 {
            films.push((id, rating, title.year));
        }
    }
    // The lists keep their lengths at any scale that has the films for them.
    films.sort_by(|a, b| b.1.total_cmp(&a.1));
    let best = films.iter().take(250.min(films.len() / 2));
    let recent = films.iter().rev().filter(|film| film.2 > Some(2000));
    let worst = recent.take(10.min(films.len() / 10));
    for (list, films) in [
        (TOP_250, Vec::from_iter(best)),
        (BOTTOM_10, Vec::from_iter(worst)),
    ] {
        for (rank, film) in (1..).zip(films) {
            push!(rows, film.0, list, format!("{rank}").as_str(), Cell::Null)?;
        }
    }
    Ok(())
}
