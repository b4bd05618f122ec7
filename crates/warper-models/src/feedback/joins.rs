//! The part of a formula that comes from equi-joins.

use warper_core::{Query, RelationSet};

use super::domains::{Domain, key_name};
use super::formula::Term;
use super::history::TableState;
use super::name::Name;
use super::vocabulary::Vocabulary;

/// All the equalities between two relations, as one of them sees them.
pub(super) struct Link {
    pub from: usize,
    pub to: usize,
    /// The keys of `from`.
    pub keys: Name,
    /// The keys of both.
    pub name: Name,
    /// Whether a row of `from` meets at most one of `to`, so that the join barely weighs rows.
    pub is_lookup: bool,
    is_composite: bool,
}

struct Key {
    relation: usize,
    name: Name,
    domain: Option<Domain>,
}

impl Key {
    fn is_unique(&self) -> bool {
        (self.domain).is_some_and(|domain| domain.unique_key == Some(self.name))
    }
}

pub(super) struct Joins {
    /// The table of each relation.
    pub tables: Vec<Name>,
    /// Both directions of each, sorted.
    pub links: Vec<Link>,
    /// Those of the largest domains come first.
    classes: Vec<Vec<Key>>,
}

impl Joins {
    pub fn new(query: &Query, states: Option<&[TableState]>, vocabulary: &Vocabulary) -> Self {
        let tables: Vec<_> = query.relations.iter().map(|r| Name::of(&r.table)).collect();
        let as_it_was = |mut domain: Domain| {
            if let Some(states) = states
                && let Some(owner) = tables.iter().position(|&t| Some(t) == domain.owner)
            {
                domain.log_values = vocabulary.tables[&tables[owner]].log_rows_at(&states[owner]);
            }
            domain
        };
        let classes = query.classes.iter().map(|class| {
            let keys = class.iter().map(|&column| {
                let name = key_name(query, column);
                Key {
                    relation: column.relation,
                    name,
                    domain: vocabulary.domains.get(&name).copied().map(as_it_was),
                }
            });
            keys.collect::<Vec<_>>()
        });
        let mut classes: Vec<_> = classes.collect();
        classes.sort_by_cached_key(|class| {
            let domain = vocabulary.domains.get(&class.first()?.name)?;
            Some((-domain.log_values.round() as i64, domain.name))
        });
        Self {
            links: links(&classes),
            tables,
            classes,
        }
    }

    pub fn link(&self, from: usize, to: usize) -> Option<&Link> {
        let found = (self.links).binary_search_by_key(&(from, to), |link| (link.from, link.to));
        found.ok().map(|at| &self.links[at])
    }

    pub fn graph(&self, relations: RelationSet) -> Name {
        let links = self.links.iter();
        let inside =
            links.filter(|link| relations.contains(link.from) && relations.contains(link.to));
        let tables = relations.map(|relation| self.tables[relation]);
        (tables.chain(inside.map(|link| link.name))).fold(Name::default(), Name::and)
    }

    /// The log selectivity of a sub-plan's joins if keys were uniform, or `None` if one is
    /// unknown. The terms that correct it go to `emit`, from the general to the particular.
    pub fn log_selectivity(
        &self,
        relations: RelationSet,
        mut emit: impl FnMut(Term),
    ) -> Option<f64> {
        let mut log_selectivity = 0.0;
        let mut joined_with = [RelationSet::EMPTY; RelationSet::CAPACITY];
        relations.for_each(|relation| joined_with[relation] = RelationSet::of(relation));
        let mut graph = Name::default();
        for class in &self.classes {
            let keys = class.iter().filter(|key| relations.contains(key.relation));
            let members: RelationSet = keys.clone().map(|key| key.relation).collect();
            if members.len() < 2 {
                continue;
            }
            let domain = keys.clone().next()?.domain?;
            let repeating = keys.clone().filter(|key| !key.is_unique()).count() as f32;
            let (mut joined, mut joins, mut name) = (RelationSet::EMPTY, -1.0, Name::default());
            for (index, key) in keys.clone().enumerate() {
                key.domain.filter(|own| own.name == domain.name)?;
                // The later columns of a composite key join nothing new, and are not independent.
                joins += f32::from(!joined.contains(key.relation));
                joined |= joined_with[key.relation];
                if key.is_unique() {
                    emit(Term::new(key.name, 0.1_f32));
                    continue;
                }
                name = name.and(key.name);
                emit(Term::new(key.name, 1.4_f32));
                for other in keys.clone().take(index).filter(|key| !key.is_unique()) {
                    let pair = key.name.and(other.name);
                    emit(Term::new(pair.numbered(0), 0.7_f32));
                    emit(Term::new(pair.numbered(1), 0.175_f32 * 2.0 / repeating));
                    emit(Term::new(domain.name.numbered(7), 1.0_f32));
                    emit(Term::new(
                        domain.name.numbered(8),
                        2.0_f32 * 2.0 / repeating,
                    ));
                }
            }
            joined.for_each(|relation| joined_with[relation] = joined);
            log_selectivity -= f64::from(joins) * domain.log_values;
            let doubt = if domain.unique_key.is_some() {
                0.05_f32
            } else {
                1.5
            };
            emit(Term::new(domain.name.numbered(2), doubt * joins));
            emit(Term::new(name.numbered(3), 0.4_f32));
            graph = graph.and(name.numbered(3));
        }
        let is_inside = |link: &&Link| relations.contains(link.from) && relations.contains(link.to);
        for from_one in self.links.chunk_by(|a, b| a.from == b.from) {
            let links = from_one.iter().filter(is_inside);
            for (index, link) in links.clone().enumerate() {
                if link.is_composite {
                    emit(Term::new(link.name.numbered(4), 3.0));
                }
                // Rows with many partners on one key may have many on another.
                for other in links
                    .clone()
                    .take(index)
                    .filter(|other| other.keys != link.keys)
                {
                    let doubt = if link.is_lookup || other.is_lookup {
                        0.1_f32
                    } else {
                        0.3_f32
                    };
                    emit(Term::new(link.name.and(other.name).numbered(5), doubt));
                }
            }
        }
        if relations.len() > 2 {
            emit(Term::new(graph.numbered(6), 0.1_f32));
        }
        Some(log_selectivity)
    }
}

fn links(classes: &[Vec<Key>]) -> Vec<Link> {
    let pairs = classes.iter().flat_map(|class| {
        (class.iter()).flat_map(move |own| class.iter().map(move |other| (own, other)))
    });
    let across = pairs.filter(|(own, other)| own.relation != other.relation);
    let mut links: Vec<_> = across
        .map(|(own, other)| Link {
            from: own.relation,
            to: other.relation,
            keys: own.name,
            name: own.name.with(other.name),
            is_lookup: other.is_unique(),
            is_composite: false,
        })
        .collect();
    links.sort_unstable_by_key(|link| (link.from, link.to));
    links.dedup_by(|next, kept| {
        let is_same = (next.from, next.to) == (kept.from, kept.to);
        if is_same {
            kept.keys = kept.keys.and(next.keys);
            kept.name = kept.name.and(next.name);
            kept.is_lookup |= next.is_lookup;
            kept.is_composite = true;
        }
        is_same
    });
    links
}
