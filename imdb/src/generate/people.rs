use std::ops::Range;

use super::Imdb;
use super::draw::Draw;
use super::fan_out::{FanOut, spread};
use super::title::Kind;
use super::words;
use crate::rows::{Cell, Rows, push};
use crate::{Result, Table};

const CAST: FanOut = FanOut {
    table: Table::CastInfo,
    titles: 2_331_601,
    popularity: 0.75,
    noise: 0.65,
    film: 0.1,
    age: -0.05,
};

const CHECKED_CASTS: FanOut = FanOut {
    table: Table::CompleteCast,
    titles: 93_514,
    popularity: 0.7,
    noise: 0.6,
    film: 0.4,
    age: 0.3,
};

// Ids of `role_type`.
const ACTOR: i32 = 1;
const ACTRESS: i32 = 2;
const PRODUCER: i32 = 3;
const WRITER: i32 = 4;

/// Thousands of rows of each role. Those that JOB-light does not count follow the real deciles.
const ROLES: [(i32, u32); 11] = [
    (ACTOR, 12_671),
    (ACTRESS, 7452),
    (10, 4320),
    (PRODUCER, 4010),
    (WRITER, 2729),
    (8, 1700),
    (9, 1090),
    (5, 900),
    (6, 770),
    (11, 326),
    (7, 276),
];

const CHARACTER_IDS: [i32; 11] = [
    1, 117, 4463, 18_975, 103_092, 344_978, 791_783, 1_414_236, 2_156_562, 2_545_920, 3_140_339,
];

/// The rows of `name` that are men, women and of unknown gender. Each group starts with its
/// best known people.
fn groups(imdb: &Imdb) -> [Range<usize>; 3] {
    let (men, women) = (imdb.scaled(1_740_000), imdb.scaled(2_700_000));
    [0..men, men..women, women..imdb.rows(Table::Name)]
}

fn full_name(group: usize, draw: &mut Draw) -> String {
    let is_woman = group == 1 || (group == 2 && draw.chance(0.3));
    let given = draw.word(if is_woman { words::WOMEN } else { words::MEN });
    format!("{}, {given}", words::surname(draw))
}

/// The phonetic codes of a name as listed, of the name as spoken, and of the surname.
fn codes(name: &str) -> [String; 3] {
    let (surname, given) = name.split_once(", ").unwrap_or((name, ""));
    [name, &format!("{given} {surname}"), surname].map(words::soundex)
}

pub fn name(imdb: &Imdb, draw: &mut Draw, rows: &mut Rows<'_>) -> Result<()> {
    for (group, people) in groups(imdb).into_iter().enumerate() {
        for _ in people {
            let name = full_name(group, draw);
            let [listed, spoken, surname] = codes(&name);
            push!(
                rows,
                name.as_str(),
                draw.chance(0.213).then(|| draw.word(words::NUMERALS)),
                Cell::Null,
                ["m", "f"].get(group).copied(),
                listed.as_str(),
                draw.chance(0.976).then_some(spoken.as_str()),
                draw.chance(0.775).then_some(surname.as_str()),
                draw.digest().as_str(),
            )?;
        }
    }
    Ok(())
}

/// The person of each row of `table`, given how many real people have any row. Better known people
/// get more rows.
fn persons(
    imdb: &Imdb,
    table: Table,
    people: usize,
    draw: &mut Draw,
) -> impl Iterator<Item = usize> + use<> {
    let places = groups(imdb).into_iter().flat_map(|group| {
        (0..group.len()).map(move |rank| (rank as f64 + 1.0) / group.len() as f64)
    });
    let scores: Vec<_> = places
        .map(|place| 0.7 * draw.normal() - 0.5 * place.ln())
        .collect();
    spread(&scores, imdb.scaled(people), imdb.rows(table))
}

pub fn aka_name(imdb: &Imdb, draw: &mut Draw, rows: &mut Rows<'_>) -> Result<()> {
    let groups = groups(imdb);
    for person in persons(imdb, Table::AkaName, 588_222, draw) {
        let name = full_name(groups.partition_point(|group| group.end <= person), draw);
        let [listed, spoken, surname] = codes(&name);
        push!(
            rows,
            person as i32 + 1,
            name.as_str(),
            Cell::Null,
            listed.as_str(),
            draw.chance(0.879).then_some(spoken.as_str()),
            draw.chance(0.689).then_some(surname.as_str()),
            draw.digest().as_str(),
        )?;
    }
    Ok(())
}

/// The ids of `info_type`, with percentages that give the real deciles.
const PERSON_FACTS: [(i32, u32); 14] = [
    (15, 5),
    (17, 20),
    (19, 3),
    (20, 10),
    (21, 11),
    (22, 7),
    (23, 3),
    (24, 5),
    (25, 11),
    (26, 7),
    (28, 4),
    (35, 3),
    (36, 5),
    (37, 6),
];

pub fn person_info(imdb: &Imdb, draw: &mut Draw, rows: &mut Rows<'_>) -> Result<()> {
    for person in persons(imdb, Table::PersonInfo, 550_721, draw) {
        let info_type = draw.weighted(&PERSON_FACTS);
        let info = match info_type {
            21 | 23 => words::date(draw.between(1880, 2005), draw),
            22 => format!("{} cm", draw.between(150, 200)),
            _ => words::sentence(draw),
        };
        // A biography names its author.
        let author = (info_type == 19).then(|| full_name(2, draw));
        push!(
            rows,
            person as i32 + 1,
            info_type,
            info.as_str(),
            author.as_deref()
        )?;
    }
    Ok(())
}

pub fn char_name(imdb: &Imdb, draw: &mut Draw, rows: &mut Rows<'_>) -> Result<()> {
    let mut stock = words::CHARACTERS.split('|');
    for _ in 0..imdb.rows(Table::CharName) {
        let name = match (stock.next(), draw.between(0, 9)) {
            (Some(name), _) => name.to_owned(),
            (_, 0..3) => format!("{} {}", words::coined(draw), draw.word(words::CHARACTERS)),
            (_, 3..7) => format!("{} {}", draw.word(words::MEN), words::surname(draw)),
            _ => format!("{} {}", draw.word(words::WOMEN), words::surname(draw)),
        };
        let code = words::soundex(&name);
        let surname = draw.chance(0.85).then_some(code.as_str());
        let digest = draw.digest();
        push!(
            rows,
            name.as_str(),
            Cell::Null,
            Cell::Null,
            code.as_str(),
            surname,
            digest.as_str()
        )?;
    }
    Ok(())
}

pub fn cast_info(imdb: &Imdb, draw: &mut Draw, rows: &mut Rows<'_>) -> Result<()> {
    let (groups, characters) = (groups(imdb), imdb.rows(Table::CharName));
    for (id, title) in CAST.rows(imdb, draw) {
        let mut role = draw.weighted(&ROLES);
        // Crews grow with the years, and so does the share of actresses.
        let year = title.year.unwrap_or(2000);
        if role != ACTOR && draw.chance(f64::from(1995 - year) / 250.0) {
            role = ACTOR;
        } else if role == ACTOR && draw.chance(f64::from(year - 1995) / 150.0) {
            role = draw.weighted(&ROLES[1..]);
        }
        let acts = role <= ACTRESS;
        let group = match role {
            ACTOR => 0,
            ACTRESS => 1,
            _ => draw.weighted(&[(2, 6), (0, 3), (1, 1)]),
        };
        // Popular titles get the better known people.
        let skew = if title.popularity > 1.0 { 3 } else { 2 };
        let person = groups[group].start + draw.skewed(groups[group].len(), skew);
        let voiced = title.kind == Kind::Game || draw.chance(0.05);
        let note = match role {
            _ if acts && voiced => Some(draw.word(words::VOICE_NOTES)),
            _ if acts => draw.chance(0.12).then(|| draw.word(words::ACTOR_NOTES)),
            PRODUCER => Some(draw.word(words::PRODUCER_ROLES)),
            WRITER => draw.chance(0.8).then(|| draw.word(words::WRITER_NOTES)),
            _ => draw.chance(0.5).then(|| draw.word(words::CREW_NOTES)),
        };
        let character = (acts && draw.chance(0.873)).then(|| draw.id(&CHARACTER_IDS, characters));
        let billed = acts && draw.chance(0.537);
        let order = billed.then(|| draw.deciles(&[1, 1, 2, 4, 5, 7, 9, 12, 17, 26, 150]));
        push!(rows, person as i32 + 1, id, character, note, order, role)?;
    }
    Ok(())
}

pub fn complete_cast(imdb: &Imdb, draw: &mut Draw, rows: &mut Rows<'_>) -> Result<()> {
    for (id, _) in CHECKED_CASTS.rows(imdb, draw) {
        let (of_crew, verified) = (draw.chance(0.364), draw.chance(0.182));
        push!(rows, id, 1 + i32::from(of_crew), 3 + i32::from(verified))?;
    }
    Ok(())
}
