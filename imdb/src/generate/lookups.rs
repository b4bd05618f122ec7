//! The small tables, which do not grow with the scale. Their ids are the real ones.

use crate::rows::{Rows, Sink, push};
use crate::{Result, Table};

const KINDS: &str = "movie|tv series|tv movie|video movie|tv mini series|video game|episode";

const COMPANY_TYPES: &str =
    "distributors|production companies|special effects companies|miscellaneous companies";

const CAST_TYPES: &str = "cast|crew|complete|complete+verified";

const ROLES: &str = "actor|actress|producer|writer|cinematographer|composer|costume designer|\
    director|editor|miscellaneous crew|production designer|guest";

const LINKS: &str = "follows|followed by|remake of|remade as|references|referenced in|spoofs|\
    spoofed in|features|featured in|spin off from|spin off|version of|similar to|edited into|\
    edited from|alternate language version of|unknown link";

/// `info_type` 1 to 39.
const FIRST_INFO: &str = "runtimes|color info|genres|languages|certificates|sound mix|tech info|\
    countries|taglines|keywords|alternate versions|crazy credits|goofs|soundtrack|quotes|\
    release dates|trivia|locations|mini biography|birth notes|birth date|height|death date|spouse|\
    other works|birth name|salary history|nick names|books|agent address|biographical movies|\
    portrayed in|where now|trade mark|interviews|article|magazine cover photo|pictorial|\
    death notes";

/// `info_type` 97 to 113. No generated row has a type between the two lists.
const LAST_INFO: &str = "mpaa|plot|votes distribution|votes|rating|production dates|\
    copyright holder|filming dates|budget|weekend gross|gross|opening weekend|rentals|admissions|\
    studios|top 250 rank|bottom 10 rank";

pub fn generate(table: Table, sink: Sink<'_>) -> Result<()> {
    let info;
    let values = match table {
        Table::KindType => KINDS,
        Table::CompanyType => COMPANY_TYPES,
        Table::CompCastType => CAST_TYPES,
        Table::RoleType => ROLES,
        Table::LinkType => LINKS,
        _ => {
            let unused: Vec<_> = (40..97).map(|id| format!("other {id}")).collect();
            info = [FIRST_INFO, &unused.join("|"), LAST_INFO].join("|");
            &info
        }
    };
    let mut rows = Rows::new(table, sink);
    for value in values.split('|') {
        push!(rows, value)?;
    }
    rows.finish()
}
