//! The part of a formula that comes from equi-joins.

use warper_core::{Query, RelationSet};

use super::domains::{Domain, key_name};
use super::feature_id::FeatureId;
use super::history::TableState;
use super::parts::Term;
use super::priors;
use super::vocabulary::Vocabulary;

/// All the equalities between two relations, as one of them sees them.
pub(super) struct Link {
    pub from: usize,
    pub to: usize,
    /// The keys of `from`.
    pub keys: FeatureId,
    /// The keys of both.
    pub name: FeatureId,
    /// Whether a row of `from` matches at most one of `to`, so that the join barely reweights rows.
    pub is_lookup: bool,
    is_composite: bool,
}

/// Tells apart the weights that the same keys have.
#[derive(Clone, Copy)]
enum TermKind {
    Key,
    Domain,
    Skew,
    FadingSkew,
    Class,
    Composite,
    Path,
    Graph,
}

impl TermKind {
    fn term(self, name: FeatureId, factor: f32) -> Term {
        Term::new(name.numbered(self as u64), factor)
    }
}

struct Key {
    relation: usize,
    name: FeatureId,
    domain: Option<Domain>,
}

impl Key {
    fn is_unique(&self) -> bool {
        (self.domain).is_some_and(|domain| domain.unique_key == Some(self.name))
    }
}

pub(super) struct Joins {
    /// The table of each relation.
    pub tables: Vec<FeatureId>,
    /// Both directions of each link, sorted.
    pub links: Vec<Link>,
    /// Those of the largest domains come first.
    classes: Vec<Vec<Key>>,
}

impl Joins {
    pub fn new(query: &Query, states: Option<&[TableState]>, vocabulary: &Vocabulary) -> Self {
        let tables: Vec<_> = query
            .relations
            .iter()
            .map(|r| FeatureId::of(&r.table))
            .collect();
        let at_count_time = |mut domain: Domain| {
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
                    domain: vocabulary.domains.get(&name).copied().map(at_count_time),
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

    /// An id for a sub-plan's tables and joins.
    pub fn graph(&self, relations: RelationSet) -> FeatureId {
        let links = self.links.iter();
        let inside =
            links.filter(|link| relations.contains(link.from) && relations.contains(link.to));
        let tables = relations.map(|relation| self.tables[relation]);
        (tables.chain(inside.map(|link| link.name))).fold(FeatureId::default(), FeatureId::and)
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
        let mut classes = FeatureId::default();
        for class in &self.classes {
            let keys = class.iter().filter(|key| relations.contains(key.relation));
            if keys
                .clone()
                .map(|key| key.relation)
                .collect::<RelationSet>()
                .len()
                < 2
            {
                continue;
            }
            let domain = keys.clone().next()?.domain?;
            let (mut joined, mut joins) = (RelationSet::EMPTY, -1.0);
            for key in keys.clone() {
                key.domain.filter(|own| own.name == domain.name)?;
                // The later columns of a composite key join nothing new, and are not independent.
                joins += f32::from(!joined.contains(key.relation));
                joined |= joined_with[key.relation];
            }
            joined.for_each(|relation| joined_with[relation] = joined);
            log_selectivity -= f64::from(joins) * domain.log_values;
            let prior = match domain.unique_key {
                Some(_) => priors::COUNTED_DOMAIN,
                None => priors::GUESSED_DOMAIN,
            };
            emit(TermKind::Domain.term(domain.name, prior * joins));
            classes = classes.and(emit_class(keys, domain.name, &mut emit));
        }
        self.emit_links(relations, &mut emit);
        if relations.len() > 2 {
            emit(TermKind::Graph.term(classes, priors::GRAPH));
        }
        Some(log_selectivity)
    }

    fn emit_links(&self, relations: RelationSet, emit: &mut impl FnMut(Term)) {
        let by_relation = self.links.chunk_by(|a, b| a.from == b.from);
        for links in by_relation.filter(|links| relations.contains(links[0].from)) {
            let links = links.iter().filter(|link| relations.contains(link.to));
            for (index, link) in links.clone().enumerate() {
                if link.is_composite {
                    emit(TermKind::Composite.term(link.name, priors::COMPOSITE));
                }
                // Rows with many partners on one key may have many on another.
                for other in links
                    .clone()
                    .take(index)
                    .filter(|other| other.keys != link.keys)
                {
                    let is_lookup = link.is_lookup || other.is_lookup;
                    let prior = if is_lookup {
                        priors::LOOKUP_PATH
                    } else {
                        priors::PATH
                    };
                    emit(TermKind::Path.term(link.name.and(other.name), prior));
                }
            }
        }
    }
}

/// Emits the terms of one class's keys, and returns its name. A unique key adds no skew, so a
/// class shares its weights with the same class without that key.
fn emit_class<'a>(
    keys: impl Iterator<Item = &'a Key> + Clone,
    domain: FeatureId,
    emit: &mut impl FnMut(Term),
) -> FeatureId {
    for key in keys.clone() {
        let prior = if key.is_unique() {
            priors::UNIQUE_KEY
        } else {
            priors::KEY
        };
        emit(TermKind::Key.term(key.name, prior));
    }
    let repeating = keys.filter(|key| !key.is_unique()).map(|key| key.name);
    let count = repeating.clone().count() as f32;
    if count > 1.0 {
        let pairs = count * (count - 1.0) / 2.0;
        emit(TermKind::Skew.term(domain, priors::DOMAIN_SKEW * pairs));
        emit(TermKind::FadingSkew.term(domain, priors::DOMAIN_FADING_SKEW * (count - 1.0)));
    }
    for (index, key) in repeating.clone().enumerate() {
        for pair in repeating.clone().take(index).map(|other| key.and(other)) {
            emit(TermKind::Skew.term(pair, priors::PAIR_SKEW));
            emit(TermKind::FadingSkew.term(pair, priors::PAIR_FADING_SKEW * 2.0 / count));
        }
    }
    let class = TermKind::Class.term(
        repeating.fold(FeatureId::default(), FeatureId::and),
        priors::CLASS,
    );
    emit(class);
    class.name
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
