use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

macro_rules! tables {
    ($($table:ident = $name:literal, $rows:literal, $columns:literal;)*) => {
        /// One of the 21 tables.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Table {
            $(#[doc = concat!("`", $name, "`")] $table,)*
        }

        impl Table {
            /// Every table, in order of name.
            pub const ALL: [Self; 21] = [$(Self::$table),*];

            /// The table's name in SQL.
            pub fn name(self) -> &'static str {
                match self { $(Self::$table => $name,)* }
            }

            /// The table's rows in the benchmark's snapshot of May 2013.
            pub fn real_rows(self) -> usize {
                match self { $(Self::$table => $rows,)* }
            }

            /// The names of the columns that follow `id`.
            fn columns(self) -> &'static str {
                match self { $(Self::$table => $columns,)* }
            }
        }
    };
}

tables! {
    AkaName = "aka_name", 901_343, "person_id name imdb_index name_pcode_cf \
        name_pcode_nf surname_pcode md5sum";
    AkaTitle = "aka_title", 361_472, "movie_id title imdb_index kind_id production_year \
        phonetic_code episode_of_id season_nr episode_nr \
        note md5sum";
    CastInfo = "cast_info", 36_244_344, "person_id movie_id person_role_id note nr_order \
        role_id";
    CharName = "char_name", 3_140_339, "name imdb_index imdb_id name_pcode_nf surname_pcode \
        md5sum";
    CompCastType = "comp_cast_type", 4, "kind";
    CompanyName = "company_name", 234_997, "name country_code imdb_id name_pcode_nf \
        name_pcode_sf md5sum";
    CompanyType = "company_type", 4, "kind";
    CompleteCast = "complete_cast", 135_086, "movie_id subject_id status_id";
    InfoType = "info_type", 113, "info";
    Keyword = "keyword", 134_170, "keyword phonetic_code";
    KindType = "kind_type", 7, "kind";
    LinkType = "link_type", 18, "link";
    MovieCompanies = "movie_companies", 2_609_129, "movie_id company_id company_type_id note";
    MovieInfo = "movie_info", 14_835_720, "movie_id info_type_id info note";
    MovieInfoIdx = "movie_info_idx", 1_380_035, "movie_id info_type_id info note";
    MovieKeyword = "movie_keyword", 4_523_930, "movie_id keyword_id";
    MovieLink = "movie_link", 29_997, "movie_id linked_movie_id link_type_id";
    Name = "name", 4_167_491, "name imdb_index imdb_id gender name_pcode_cf \
        name_pcode_nf surname_pcode md5sum";
    PersonInfo = "person_info", 2_963_664, "person_id info_type_id info note";
    RoleType = "role_type", 12, "role";
    Title = "title", 2_528_312, "title imdb_index kind_id production_year imdb_id \
        phonetic_code episode_of_id season_nr episode_nr \
        series_years md5sum";
}

impl Table {
    /// The table of this name, in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|t| t.name().eq_ignore_ascii_case(name))
    }

    /// The table's columns. The first is the key `id`, and any other may be NULL.
    pub fn schema(self) -> SchemaRef {
        let field = |name: &str| {
            let counts = ["production_year", "nr_order", "season_nr", "episode_nr"];
            if name.ends_with("_id") || counts.contains(&name) {
                Field::new(name, DataType::Int32, true)
            } else {
                Field::new(name, DataType::Utf8View, true)
            }
        };
        let id = Field::new("id", DataType::Int32, false);
        let fields = std::iter::once(id).chain(self.columns().split(' ').map(field));
        Arc::new(Schema::new(Vec::from_iter(fields)))
    }

    /// The integer and category columns on which a generated workload may filter.
    pub fn filter_columns(self) -> &'static [&'static str] {
        match self {
            Self::Title => &["kind_id", "production_year", "season_nr", "episode_nr"],
            Self::AkaTitle => &["kind_id", "production_year"],
            Self::CastInfo => &["role_id", "nr_order", "person_id"],
            Self::CompanyName => &["country_code"],
            Self::CompleteCast => &["subject_id", "status_id"],
            Self::MovieCompanies => &["company_id", "company_type_id"],
            Self::MovieInfo | Self::MovieInfoIdx | Self::PersonInfo => &["info_type_id"],
            Self::MovieKeyword => &["keyword_id"],
            Self::MovieLink => &["link_type_id"],
            Self::Name => &["gender"],
            _ => &[],
        }
    }
}

/// A column that holds the `id` of another table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ForeignKey {
    /// The table that has the column.
    pub table: Table,
    /// The column's name.
    pub column: &'static str,
    /// The table whose `id` it holds.
    pub references: Table,
}

const fn key(table: Table, column: &'static str, references: Table) -> ForeignKey {
    ForeignKey {
        table,
        column,
        references,
    }
}

/// The edges of the schema's key graph.
pub const FOREIGN_KEYS: &[ForeignKey] = &[
    key(Table::AkaName, "person_id", Table::Name),
    key(Table::AkaTitle, "movie_id", Table::Title),
    key(Table::AkaTitle, "kind_id", Table::KindType),
    key(Table::CastInfo, "person_id", Table::Name),
    key(Table::CastInfo, "movie_id", Table::Title),
    key(Table::CastInfo, "person_role_id", Table::CharName),
    key(Table::CastInfo, "role_id", Table::RoleType),
    key(Table::CompleteCast, "movie_id", Table::Title),
    key(Table::CompleteCast, "subject_id", Table::CompCastType),
    key(Table::CompleteCast, "status_id", Table::CompCastType),
    key(Table::MovieCompanies, "movie_id", Table::Title),
    key(Table::MovieCompanies, "company_id", Table::CompanyName),
    key(Table::MovieCompanies, "company_type_id", Table::CompanyType),
    key(Table::MovieInfo, "movie_id", Table::Title),
    key(Table::MovieInfo, "info_type_id", Table::InfoType),
    key(Table::MovieInfoIdx, "movie_id", Table::Title),
    key(Table::MovieInfoIdx, "info_type_id", Table::InfoType),
    key(Table::MovieKeyword, "movie_id", Table::Title),
    key(Table::MovieKeyword, "keyword_id", Table::Keyword),
    key(Table::MovieLink, "movie_id", Table::Title),
    key(Table::MovieLink, "linked_movie_id", Table::Title),
    key(Table::MovieLink, "link_type_id", Table::LinkType),
    key(Table::PersonInfo, "person_id", Table::Name),
    key(Table::PersonInfo, "info_type_id", Table::InfoType),
    key(Table::Title, "kind_id", Table::KindType),
];
