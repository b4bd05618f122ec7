use super::Imdb;
use super::draw::Draw;
use super::fan_out::{FanOut, spread};
use super::title::{Kind, Title};
use super::words::{self, Country};
use crate::rows::{Cell, Rows, push};
use crate::{Result, Table};

const COMPANIES: FanOut = FanOut {
    table: Table::MovieCompanies,
    titles: 1_087_236,
    popularity: 0.75,
    noise: 0.6,
    film: 1.2,
    age: 0.1,
};

const KEYWORDS: FanOut = FanOut {
    table: Table::MovieKeyword,
    titles: 476_794,
    popularity: 0.75,
    noise: 0.7,
    film: 1.5,
    age: 0.15,
};

const COMPANY_IDS: [i32; 11] = [
    1, 133, 476, 1700, 6029, 11318, 15149, 32380, 73232, 99222, 234_997,
];
const KEYWORD_IDS: [i32; 11] = [
    20, 347, 858, 1768, 2935, 4703, 7670, 12374, 20373, 39136, 134_170,
];

/// The keywords that are far more common than their neighbours, with their real rows.
const COMMON_KEYWORDS: [(Option<i32>, u32); 3] =
    [(Some(117), 41_840), (Some(398), 10_544), (None, 4_471_546)];

/// Each company's country, which its table and its credits must agree on.
fn company_countries(imdb: &Imdb) -> Vec<&'static Country> {
    let mut draw = imdb.draw(u64::MAX - 1);
    let studios = words::STUDIOS.split('|').count();
    let country = |index| {
        if index < studios {
            &words::COUNTRIES[0].0
        } else {
            words::country(&mut draw)
        }
    };
    (0..imdb.rows(Table::CompanyName)).map(country).collect()
}

pub fn company_name(imdb: &Imdb, draw: &mut Draw, rows: &mut Rows<'_>) -> Result<()> {
    let mut studios = words::STUDIOS.split('|');
    for country in company_countries(imdb) {
        let (name, known) = match studios.next() {
            Some(studio) => (studio.to_owned(), true),
            None => {
                let name = format!("{} {}", words::coined(draw), draw.word(words::TRADES));
                (name, draw.chance(0.898))
            }
        };
        let code = words::soundex(&name);
        push!(
            rows,
            name.as_str(),
            known.then_some(country.code),
            Cell::Null,
            code.as_str(),
            known.then_some(code.as_str()),
            draw.digest().as_str(),
        )?;
    }
    Ok(())
}

pub fn movie_companies(imdb: &Imdb, draw: &mut Draw, rows: &mut Rows<'_>) -> Result<()> {
    let countries = company_countries(imdb);
    for (id, title) in COMPANIES.rows(imdb, draw) {
        // Popular titles have many more distributors, but about as many producers as any other
        // title.
        let produces = draw.chance(0.69 - 0.13 * title.popularity);
        let mut company = draw.id(&COMPANY_IDS, countries.len());
        let is_local = |company: i32| countries[company as usize - 1].code == title.country.code;
        // Producers are mostly of the title's own country, and distributors often.
        for _ in 0..if produces { 4 } else { 1 } {
            if !is_local(company) {
                company = draw.id(&COMPANY_IDS, countries.len());
            }
        }
        let note = if produces {
            draw.chance(0.1)
                .then(|| draw.word(words::PRODUCER_NOTES).to_owned())
        } else {
            draw.chance(0.94)
                .then(|| release(title, countries[company as usize - 1], draw))
        };
        push!(rows, id, company, 1 + i32::from(produces), note.as_deref())?;
    }
    Ok(())
}

fn release(title: &Title, country: &Country, draw: &mut Draw) -> String {
    let year = title.year.unwrap_or(2012) + draw.skewed(20, 8) as i32;
    let place = if draw.chance(0.08) {
        "worldwide"
    } else {
        country.name
    };
    let medium = match (title.kind, year) {
        (Kind::Episode | Kind::Series | Kind::TvMovie, _) => "TV",
        (_, ..1980) => "theatrical",
        (_, ..2000) => draw.word("theatrical|VHS|TV"),
        _ => draw.word("theatrical|DVD|all media|TV|Blu-ray"),
    };
    format!("({year}) ({place}) ({medium})")
}

pub fn keyword(imdb: &Imdb, draw: &mut Draw, rows: &mut Rows<'_>) -> Result<()> {
    let mut known = words::KEYWORDS.split('|');
    for id in 1..=imdb.rows(Table::Keyword) as i32 {
        let word = match id {
            117 => Some("character-name-in-title"),
            398 => Some("based-on-novel"),
            _ if id >= KEYWORD_IDS[0] => known.next(),
            _ => None,
        };
        let coined = || format!("{}-{}", words::coined(draw), draw.word(words::NOUNS));
        let word = word.map_or_else(coined, str::to_owned).to_lowercase();
        push!(rows, word.as_str(), words::soundex(&word).as_str())?;
    }
    Ok(())
}

pub fn movie_keyword(imdb: &Imdb, draw: &mut Draw, rows: &mut Rows<'_>) -> Result<()> {
    let keywords = imdb.rows(Table::Keyword);
    let titles: Vec<_> = KEYWORDS.rows(imdb, draw).map(|(id, _)| id).collect();
    for title in titles.chunk_by(|a, b| a == b) {
        let mut used = Vec::new();
        while used.len() < title.len() {
            let common = draw
                .weighted(&COMMON_KEYWORDS)
                .filter(|&id| id as usize <= keywords);
            let keyword = common.unwrap_or_else(|| draw.id(&KEYWORD_IDS, keywords));
            // A title has a keyword once, unless the scale leaves too few to choose from.
            if !used.contains(&keyword) || 2 * used.len() > keywords {
                used.push(keyword);
                push!(rows, title[0], keyword)?;
            }
        }
    }
    Ok(())
}

/// The ids of `link_type`, with percentages that give the real deciles.
const LINKS: [(i32, u32); 12] = [
    (1, 4),
    (2, 4),
    (3, 1),
    (5, 28),
    (6, 18),
    (7, 3),
    (8, 4),
    (9, 10),
    (10, 14),
    (12, 3),
    (13, 10),
    (17, 1),
];

pub fn movie_link(imdb: &Imdb, draw: &mut Draw, rows: &mut Rows<'_>) -> Result<()> {
    let mut parents = |count: usize, series: f64| {
        let score = |title: &Title| {
            let series = if title.kind == Kind::Series {
                series
            } else {
                0.0
            };
            title.popularity + 0.6 * draw.normal() + series
        };
        let scores: Vec<_> = imdb.titles.iter().map(score).collect();
        Vec::from_iter(spread(
            &scores,
            imdb.scaled(count),
            imdb.rows(Table::MovieLink),
        ))
    };
    let (sources, targets) = (parents(6411, 1.5), parents(16_169, 1.0));
    for source in sources {
        let target = targets[draw.skewed(targets.len(), 1)];
        push!(
            rows,
            source as i32 + 1,
            target as i32 + 1,
            draw.weighted(&LINKS)
        )?;
    }
    Ok(())
}
