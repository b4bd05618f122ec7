//! Makes new join shapes by adding and dropping tables. A few arrivals show few of a workload's
//! join shapes, but most of the edges of its join graph.

use rand::RngExt;
use rand::seq::{IndexedRandom, IteratorRandom};

use crate::{ColumnRef, Query, Random, Relation, RelationSet, TableId};

/// The chance of each further change to a shape, so that half stay as they arrived. Arbitrary.
const CHANGE_CHANCE: f64 = 0.5;

/// How many draws are made to find an edge to a table that a query lacks. Arbitrary.
const DRAWS: usize = 16;

/// A join that arrived, seen from one of its sides.
struct Edge<'a> {
    from: (&'a TableId, usize),
    to: (&'a Relation, usize),
}

/// Makes join shapes that are near those of some queries.
pub struct JoinShapes<'a> {
    edges: Vec<Edge<'a>>,
    most_tables: usize,
}

impl<'a> JoinShapes<'a> {
    pub fn of(arrivals: &[&'a Query]) -> Self {
        let mut edges = Vec::new();
        for query in arrivals {
            let pairs = |class: &'a Vec<ColumnRef>| {
                (class.iter()).flat_map(move |from| class.iter().map(move |to| (from, to)))
            };
            for (from, to) in query.classes.iter().flat_map(pairs) {
                // Skip composite keys: a join on only one of their columns is not in the workload.
                let both = RelationSet::of(from.relation) | RelationSet::of(to.relation);
                if both.len() == 2 && query.links().filter(|link| link.covers(both)).count() == 1 {
                    edges.push(Edge {
                        from: (&query.relations[from.relation].table, from.column),
                        to: (&query.relations[to.relation], to.column),
                    });
                }
            }
        }
        let sizes = arrivals.iter().map(|query| query.relations.len());
        Self {
            most_tables: sizes.max().unwrap_or(0),
            edges,
        }
    }

    /// `query`, or a connected join with some tables dropped, and others added with their filters.
    pub fn near(&self, query: &Query, random: &mut Random) -> Query {
        let mut query = query.clone();
        while self.most_tables > 1 && random.random_bool(CHANGE_CHANCE) {
            if random.random() {
                drop_table(&mut query, random);
            } else {
                self.add_table(&mut query, random);
            }
        }
        query
    }

    fn add_table(&self, query: &mut Query, random: &mut Random) -> Option<()> {
        let position = |table: &TableId| query.relations.iter().position(|r| r.table == *table);
        let draws = (0..DRAWS).filter_map(|_| self.edges.choose(random));
        let outward = draws.filter(|edge| position(&edge.to.0.table).is_none());
        let mut joinable = outward.filter_map(|edge| Some((position(edge.from.0)?, edge)));
        let added = query.relations.len();
        let (relation, edge) = joinable.next()?;
        if added >= self.most_tables {
            return None;
        }
        query.relations.push(edge.to.0.clone());
        let [from, to] = [(relation, edge.from.1), (added, edge.to.1)]
            .map(|(relation, column)| ColumnRef { relation, column });
        query.equate(from, to);
        Some(())
    }
}

fn drop_table(query: &mut Query, random: &mut Random) {
    let others = query.all().map(|r| query.all() - RelationSet::of(r));
    let connected = others.filter(|others| is_connected(query, *others));
    if let Some(kept) = connected.choose(random) {
        *query = query.restrict(kept);
    }
}

fn is_connected(query: &Query, relations: RelationSet) -> bool {
    let part = query.restrict(relations);
    let mut reached = RelationSet::of(0);
    while let Some(link) = part
        .links()
        .find(|l| l.overlaps(reached) && !reached.covers(*l))
    {
        reached |= link;
    }
    reached == part.all()
}
