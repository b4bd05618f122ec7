use serde::{Deserialize, Serialize};
use warper_core::{ColumnRef, Query, RelationSet, TableId};

/// The columns by which a table joins another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JoinKey {
    /// The table.
    pub table: TableId,
    /// Positions in its schema.
    pub columns: Vec<usize>,
}

/// All the equalities between two relations, seen from one of them.
#[derive(Debug)]
pub(crate) struct Link {
    /// This relation's key. The link back holds the other's, in matching order.
    pub columns: Vec<usize>,
    /// Positions in [`Query::classes`].
    classes: Vec<usize>,
}

/// The equi-join keys between each pair of a query's relations.
pub(crate) struct JoinGraph<'a> {
    query: &'a Query,
    links: Vec<Option<Link>>,
    neighbours: Vec<RelationSet>,
}

/// A spanning tree of connected relations.
pub(crate) struct JoinTree {
    /// `(child, parent)`, parents before their children.
    pub edges: Vec<(usize, usize)>,
    /// The relations that the root reaches, and the root.
    pub relations: RelationSet,
}

impl<'a> JoinGraph<'a> {
    pub fn new(query: &'a Query) -> Self {
        let count = query.relations.len();
        let mut graph = Self {
            query,
            links: (0..count * count).map(|_| None).collect(),
            neighbours: vec![RelationSet::EMPTY; count],
        };
        for a in 0..count {
            for b in 0..a {
                graph.add_links(a, b);
            }
        }
        graph
    }

    fn add_links(&mut self, a: usize, b: usize) {
        let relations = &self.query.relations;
        // The same pair of tables must give the same key, whichever comes first in the query.
        let (a, b) = if relations[a].table <= relations[b].table {
            (a, b)
        } else {
            (b, a)
        };
        let column_of = |class: &[ColumnRef], relation| {
            let member = class.iter().find(|c| c.relation == relation);
            member.map(|c| c.column)
        };
        let classes = self.query.classes.iter().enumerate();
        let mut shared: Vec<_> = classes
            .filter_map(|(at, class)| Some(([column_of(class, a)?, column_of(class, b)?], at)))
            .collect();
        if shared.is_empty() {
            return;
        }
        shared.sort_unstable();
        for (side, from, to) in [(0, a, b), (1, b, a)] {
            self.neighbours[from] |= RelationSet::of(to);
            self.links[from * relations.len() + to] = Some(Link {
                columns: shared.iter().map(|(columns, _)| columns[side]).collect(),
                classes: shared.iter().map(|&(_, class)| class).collect(),
            });
        }
    }

    pub fn neighbours(&self, relation: usize) -> RelationSet {
        self.neighbours[relation]
    }

    /// The link between two neighbours.
    pub fn link(&self, from: usize, to: usize) -> &Link {
        let link = &self.links[from * self.neighbours.len() + to];
        link.as_ref().expect("the relations are neighbours")
    }

    /// The key by which `from` joins its neighbour `to`.
    pub fn key(&self, from: usize, to: usize) -> JoinKey {
        JoinKey {
            table: self.query.relations[from].table.clone(),
            columns: self.link(from, to).columns.clone(),
        }
    }

    /// Grows a tree from `root`, widest keys first (Prim). If the join is acyclic, such a tree
    /// enforces every equality (Bernstein and Goodman, 1981).
    pub fn tree(&self, root: usize, within: RelationSet) -> JoinTree {
        let mut edges = Vec::with_capacity(within.len());
        let mut relations = RelationSet::of(root);
        let mut best = [(0u8, 0u8); RelationSet::CAPACITY];
        let mut newest = root;
        loop {
            for child in self.neighbours[newest] & (within - relations) {
                let width = self.link(child, newest).classes.len().min(255) as u8;
                if width > best[child].0 {
                    best[child] = (width, newest as u8);
                }
            }
            let reachable = (within - relations).filter(|&child| best[child].0 > 0);
            let Some(child) = reachable.min_by_key(|&child| u8::MAX - best[child].0) else {
                return JoinTree { edges, relations };
            };
            edges.push((child, best[child].1.into()));
            relations |= RelationSet::of(child);
            newest = child;
        }
    }

    /// The classes with equalities that `tree` does not enforce, and how many.
    pub fn unenforced(&self, tree: &JoinTree) -> impl Iterator<Item = (usize, usize)> {
        let classes = self.query.classes.iter().enumerate();
        classes.filter_map(|(at, class)| {
            let members = class.iter().map(|c| c.relation);
            let members = members.filter(|&relation| tree.relations.contains(relation));
            if members.clone().collect::<RelationSet>().len() < 2 {
                return None;
            }
            let links = tree.edges.iter().map(|&(a, b)| self.link(a, b));
            let enforced = links.filter(|link| link.classes.contains(&at)).count();
            let missing = members.count() - 1 - enforced;
            (missing > 0).then_some((at, missing))
        })
    }
}
