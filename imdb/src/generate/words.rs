//! The vocabulary. In a list, words are separated by `|`, and the common ones come first.

use super::draw::Draw;

pub struct Country {
    pub code: &'static str,
    pub name: &'static str,
    pub language: &'static str,
}

const fn share(
    code: &'static str,
    name: &'static str,
    language: &'static str,
    share: u32,
) -> (Country, u32) {
    (
        Country {
            code,
            name,
            language,
        },
        share,
    )
}

pub static COUNTRIES: [(Country, u32); 20] = [
    share("[us]", "USA", "English", 400),
    share("[gb]", "UK", "English", 100),
    share("[de]", "Germany", "German", 65),
    share("[fr]", "France", "French", 60),
    share("[jp]", "Japan", "Japanese", 50),
    share("[ca]", "Canada", "English", 45),
    share("[es]", "Spain", "Spanish", 40),
    share("[it]", "Italy", "Italian", 40),
    share("[in]", "India", "Hindi", 35),
    share("[au]", "Australia", "English", 25),
    share("[mx]", "Mexico", "Spanish", 22),
    share("[nl]", "Netherlands", "Dutch", 20),
    share("[br]", "Brazil", "Portuguese", 20),
    share("[se]", "Sweden", "Swedish", 18),
    share("[dk]", "Denmark", "Danish", 15),
    share("[ru]", "Russia", "Russian", 14),
    share("[fi]", "Finland", "Finnish", 11),
    share("[pl]", "Poland", "Polish", 9),
    share("[no]", "Norway", "Norwegian", 7),
    share("[bg]", "Bulgaria", "Bulgarian", 4),
];

pub const NUMERALS: &str = "I|II|III|IV|V|VI|VII";

pub const GENRES: &str = "Short|Drama|Comedy|Documentary|Romance|Animation|Family|Action|Music|\
    Crime|Thriller|Adventure|Horror|Fantasy|Mystery|Sci-Fi|Biography|History|Sport|Western|War";

pub const POPULAR_GENRES: &str = "Drama|Comedy|Action|Thriller|Romance|Crime|Horror|Adventure|\
    Family|Sci-Fi|Fantasy|Mystery|Animation|War|Western|Documentary";

pub const STUDIOS: &str = "Columbia Broadcasting System (CBS)|Warner Bros|Universal Pictures|\
    Warner Home Video|Paramount Pictures|Twentieth Century Fox Film Corporation|\
    Metro-Goldwyn-Mayer (MGM)|20th Century Fox Television|Walt Disney Pictures|Lionsgate|\
    Home Box Office (HBO)|YouTube|DreamWorks Animation";

pub const TRADES: &str = "Productions|Films|Entertainment|Pictures|Film|Media|Studios|Television|\
    Video|Filmproduktion|Distribution";

pub const KEYWORDS: &str = "murder|independent-film|love|female-nudity|death|violence|blood|\
    friendship|police|revenge|hospital|sequel|fight|marriage|dog|gore|martial-arts|hero|tv-special|\
    superhero|based-on-comic|second-part|computer-animation|hand-to-hand-combat|murder-in-title|\
    surrealism|time-travel|marvel-comics|nerd|loner|alienation|laser|road-movie|heist|dignity|\
    computer-animated-movie|magnet|web|claw|marvel-cinematic-universe";

pub const NOUNS: &str = "Love|Night|Man|Day|Story|Life|World|House|Time|Girl|Home|Show|Movie|Death|\
    City|War|Heart|Dream|King|Murder|Money|Game|Road|Secret|Family|Island|Dragon|Shadow|River|\
    Champion|Vampire|Stranger|Promise|Winter|Loser|Garden|Journey|Mord|Witness|Harbour";

const ADJECTIVES: &str = "Last|Big|Little|Great|Lost|Black|New|First|Dark|Wild|Golden|Silent|\
    Broken|Perfect|Hidden|Final|Red|Long|Strange|Happy";

pub const CHARACTERS: &str = "Himself|Herself|Narrator|Doctor|Host|Policeman|Nurse|Mother|Man|\
    Woman|Father|Reporter|Dancer|Waiter|Queen|Detective|Sherlock Holmes|Batman|Captain|\
    Tony Stark|Iron Man|Soldier|Teacher|Salesman";

pub const MEN: &str = "John|Michael|David|Robert|James|Paul|Peter|Tim|Mark|Carlos|Daniel|Jason|\
    Andrew|Hans|Pierre|Tony|Angel|Hiroshi|Bert|Ivan|Yuji|Raj|Luca|Lars|Freddy|Xavier|Yoshio|Omar";

pub const WOMEN: &str = "Mary|Anna|Maria|Sarah|Laura|Angela|Jennifer|Julia|Anne|Emma|Yoko|Sophie|\
    Barbara|Elena|Yuki|Priya|Ingrid|Carmen|Bertha|Angelina|Olga|Zoe|Fatima|Mei";

const SURNAMES: &str = "Smith|Johnson|Brown|Lee|Garcia|Miller|Davis|Anderson|Martin|Young|Baker|\
    Tanaka|Schmidt|Rossi|Dubois|Khan|Zhang|Nielsen|Silva|Ivanov|Downey|Xu|Yamamoto|Evans";

const SYLLABLES: &str = "an|ber|ca|son|de|ma|ri|ton|la|vi|sel|ko|har|mon|li|gra|fe|to|wen|po|za|\
    ni|do|bo|el|shi|ul|jo|ya|qui|ost|ix";

const MONTHS: &str =
    "October|September|November|March|January|May|April|February|June|December|August|July";

pub const PRODUCER_NOTES: &str = "(co-production)|(in association with)|(presents)|(for)";

pub const VOICE_NOTES: &str =
    "(voice)|(voice: English version)|(voice) (uncredited)|(voice: Japanese version)";

pub const ACTOR_NOTES: &str = "(uncredited)|(archive footage)|(credit only)|(singing voice)";

pub const PRODUCER_ROLES: &str =
    "(producer)|(executive producer)|(associate producer)|(co-producer)|(line producer)";

pub const WRITER_NOTES: &str =
    "(writer)|(written by)|(creator)|(screenplay)|(story)|(head writer)|(novel)|(story editor)";

pub const CREW_NOTES: &str =
    "(production assistant)|(uncredited)|(script supervisor)|(researcher)|(assistant)";

pub fn country(draw: &mut Draw) -> &'static Country {
    let shares: [_; 20] = std::array::from_fn(|i| (&COUNTRIES[i].0, COUNTRIES[i].1));
    draw.weighted(&shares)
}

/// A made-up word with a capital letter.
pub fn coined(draw: &mut Draw) -> String {
    let mut word: String = (0..draw.between(2, 4))
        .map(|_| draw.word(SYLLABLES))
        .collect();
    word[..1].make_ascii_uppercase();
    word
}

pub fn surname(draw: &mut Draw) -> String {
    if draw.chance(0.2) {
        draw.word(SURNAMES).to_owned()
    } else {
        coined(draw)
    }
}

pub fn title(draw: &mut Draw) -> String {
    match draw.between(0, 9) {
        0 => format!("The {} {}", draw.word(ADJECTIVES), draw.word(NOUNS)),
        1 | 2 => format!("{} of {}", draw.word(NOUNS), coined(draw)),
        3 => format!("{} and {}", draw.word(MEN), coined(draw)),
        4 => format!("{} {}", coined(draw), draw.between(2, 4)),
        5 | 6 => format!("{} {}", draw.word(ADJECTIVES), coined(draw)),
        _ => format!("{} {}", coined(draw), coined(draw)),
    }
}

pub fn sentence(draw: &mut Draw) -> String {
    let (first, second) = (draw.word(NOUNS), draw.word(NOUNS));
    format!(
        "A {} {first} meets the {second} of {}.",
        draw.word(ADJECTIVES),
        coined(draw)
    )
}

pub fn date(year: i32, draw: &mut Draw) -> String {
    format!("{} {} {year}", draw.between(1, 28), draw.word(MONTHS))
}

/// The first letter, and up to four digits for the consonants that follow.
pub fn soundex(text: &str) -> String {
    const DIGITS: &[u8; 26] = b"01230120022455012623010202";
    let mut letters = text
        .bytes()
        .filter(u8::is_ascii_alphabetic)
        .map(|b| b.to_ascii_uppercase());
    let mut code = Vec::from_iter(letters.next());
    code.extend(
        letters
            .map(|b| DIGITS[usize::from(b - b'A')])
            .filter(|&digit| digit != b'0'),
    );
    code.dedup();
    code.into_iter().take(5).map(char::from).collect()
}
