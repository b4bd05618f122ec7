use rand::RngExt;
use rand::seq::{IndexedRandom, IteratorRandom, SliceRandom};
use warper_core::{ColumnRef, Query, Random, Relation, RelationSet, TableId};

/// The share of draws that are a part of a larger join. Arbitrary.
const SUBPLAN_SHARE: f64 = 0.5;

/// Which tables a workload's queries join.
#[derive(Clone, Debug)]
pub enum Joins {
    /// Those of this query.
    Always(Query),
    /// A random tree of a key graph.
    Tree {
        edges: Vec<[(TableId, usize); 2]>,
        /// The fewest and most tables.
        tables: [usize; 2],
        /// Whether it is written in random order, not in the order it grew.
        shuffled: bool,
    },
}

impl Joins {
    /// The joins that stay among `tables`. Empty allows all.
    pub fn among(&self, tables: &[TableId]) -> Self {
        let mut joins = self.clone();
        if let Self::Tree { edges, .. } = &mut joins {
            edges.retain(|edge| {
                tables.is_empty() || edge.iter().all(|(table, _)| tables.contains(table))
            });
        }
        joins
    }

    /// A query with no filters. It has no tables either if the graph has no edge.
    pub fn draw(&self, random: &mut Random) -> Query {
        let (edges, [fewest, most], shuffled) = match self {
            Self::Always(query) => return query.clone(),
            Self::Tree {
                edges,
                tables,
                shuffled,
            } => (edges, *tables, *shuffled),
        };
        let relation = |table: &TableId| Relation {
            table: table.clone(),
            filters: Vec::new(),
        };
        let mut query = Query::default();
        query.relations.extend(
            edges
                .as_flattened()
                .choose(random)
                .map(|(table, _)| relation(table)),
        );
        for _ in 1..random.random_range(most.min(fewest)..=most) {
            let position = |table: &TableId| query.relations.iter().position(|r| r.table == *table);
            let directed = edges.iter().flat_map(|[a, b]| [(a, b), (b, a)]);
            let outward = directed.filter(|(_, to)| position(&to.0).is_none());
            let frontier: Vec<_> = outward
                .filter_map(|(from, to)| Some((position(&from.0)?, from.1, to)))
                .collect();
            let Some(&(from, column, to)) = frontier.choose(random) else {
                break;
            };
            let added = ColumnRef {
                relation: query.relations.len(),
                column: to.1,
            };
            query.relations.push(relation(&to.0));
            query.equate(
                ColumnRef {
                    relation: from,
                    column,
                },
                added,
            );
        }
        if shuffled {
            query = in_random_order(&query, random);
        }
        subplan(&query, random).unwrap_or(query)
    }
}

fn in_random_order(query: &Query, random: &mut Random) -> Query {
    let mut places = Vec::from_iter(0..query.relations.len());
    places.shuffle(random);
    let mut shuffled = Query {
        classes: Vec::new(),
        ..query.clone()
    };
    for (relation, place) in query.relations.iter().zip(&places) {
        shuffled.relations[*place] = relation.clone();
    }
    let moved = |column: ColumnRef| ColumnRef {
        relation: places[column.relation],
        ..column
    };
    for [left, right] in query.classes.iter().flat_map(|class| class.array_windows()) {
        shuffled.equate(moved(*left), moved(*right));
    }
    shuffled
}

/// Now and then, a connected part of `query`. Planners ask about such parts, which can join two
/// foreign keys without their parent, and running a query counts some of them.
pub fn subplan(query: &Query, random: &mut Random) -> Option<Query> {
    let count = query.relations.len();
    if count < 2 || !random.random_bool(SUBPLAN_SHARE) {
        return None;
    }
    let mut chosen = RelationSet::of(random.random_range(0..count));
    for _ in 1..random.random_range(1..count) {
        let classes = query
            .classes
            .iter()
            .map(|class| class.iter().map(|c| c.relation).collect());
        let touching = classes.filter(|class: &RelationSet| class.overlaps(chosen));
        let next = touching.flat_map(|class| class - chosen).choose(random);
        chosen |= next.into_iter().collect();
    }
    Some(query.restrict(chosen))
}
