use super::Imdb;
use super::draw::Draw;
use super::title::{Kind, Title};
use crate::Table;

/// How a table's rows are spread over the titles. The weights are log-normal, and their terms
/// were chosen to come near the counts of JOB-light's sub-plans.
pub struct FanOut {
    pub table: Table,
    /// How many of the real titles have any row.
    pub titles: usize,
    /// The weight of a title's popularity, which all tables share.
    pub popularity: f64,
    /// The weight of random noise, which is drawn separately for each table.
    pub noise: f64,
    /// What a film gains over an episode.
    pub film: f64,
    /// What a title gains for each decade of its age, up to 30 years.
    pub age: f64,
}

impl FanOut {
    /// Each title's id and traits, once for each of its rows.
    pub fn rows<'a>(
        &self,
        imdb: &'a Imdb,
        draw: &mut Draw,
    ) -> impl Iterator<Item = (i32, &'a Title)> + use<'a> {
        let score = |title: &Title| {
            let film = match title.kind {
                Kind::Movie => 1.0,
                Kind::Episode => 0.0,
                _ => 0.8,
            };
            let age = f64::from(title.year.map_or(0, |year| (2013 - year).clamp(0, 30))) / 10.0;
            self.popularity * title.popularity
                + self.noise * draw.normal()
                + self.film * film
                + self.age * age
        };
        let scores: Vec<_> = imdb.titles.iter().map(score).collect();
        let parents = spread(&scores, imdb.scaled(self.titles), imdb.rows(self.table));
        parents.map(|index| (index as i32 + 1, &imdb.titles[index]))
    }
}

/// The parent of each of `rows` rows, in order. The `parents` with the highest scores get one
/// row each, and share the rest by the exponential of their scores.
pub fn spread(scores: &[f64], parents: usize, rows: usize) -> impl Iterator<Item = usize> + use<> {
    let mut sorted = scores.to_vec();
    let rank = scores.len() - parents.clamp(1, scores.len());
    let cut = *sorted.select_nth_unstable_by(rank, f64::total_cmp).1;
    let weight = |score: f64| (score - cut).exp_m1();
    let chosen = || {
        scores
            .iter()
            .enumerate()
            .filter(|(_, score)| **score >= cut)
    };
    let total: f64 = chosen().map(|(_, &score)| weight(score)).sum();
    let unit = rows.saturating_sub(chosen().count()) as f64 / total.max(f64::EPSILON);

    let mut owed = 0.5;
    let counts = chosen().map(|(index, &score)| {
        owed += weight(score) * unit;
        let extra = owed.floor();
        owed -= extra;
        std::iter::repeat_n(index, 1 + extra as usize)
    });
    counts.collect::<Vec<_>>().into_iter().flatten()
}
