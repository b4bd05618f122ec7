//! Bushy dynamic programming over connected sets of leaves. Join ordering and early grouping both
//! use it.

use warper_core::RelationSet;

use super::graph::{JoinGraph, Link};

/// The best results for two sets of leaves, and how the sets can be joined. An attached leaf is
/// always the second.
pub(in crate::rewrite) type Split<'a, T> = ([&'a T; 2], Link);

/// Finds the best result for the join of all `parts`.
///
/// `best` is called for each connected set of parts, after all its subsets. It gets the set's
/// leaves and each way to split the set in two, and gives the result to keep for the set. If it
/// gives `None`, the search fails. If it gives `Some(None)`, that set is never joined.
pub(in crate::rewrite) fn enumerate<T>(
    graph: &JoinGraph,
    parts: Vec<(RelationSet, T)>,
    mut best: impl FnMut(RelationSet, &[Split<T>]) -> Option<Option<T>>,
) -> Option<T> {
    let sets = 1_usize << parts.len();
    let (mut table, mut parts) = (Vec::with_capacity(sets), parts.into_iter());
    table.push(None);
    for set in 1..sets {
        if set.is_power_of_two() {
            table.push(parts.next());
            continue;
        }
        let (mut leaves, mut joinable) = (RelationSet::EMPTY, Vec::new());
        for (left, right) in splits(set) {
            if let (Some((lefts, left)), Some((rights, right))) = (&table[left], &table[right])
                && let Some(link) = graph.link(*lefts, *rights)
            {
                leaves = *lefts | *rights;
                let is_mirrored = graph.is_attached(*lefts);
                joinable.push((
                    if is_mirrored {
                        [right, left]
                    } else {
                        [left, right]
                    },
                    link,
                ));
            }
        }
        let kept = if joinable.is_empty() {
            None
        } else {
            best(leaves, &joinable)?
        };
        table.push(kept.map(|kept| (leaves, kept)));
    }
    Some(table.pop()??.1)
}

/// Each way to split the bits of `set` in two. The highest bit stays on the right, so that no split
/// comes twice.
fn splits(set: usize) -> impl Iterator<Item = (usize, usize)> {
    let others = set ^ (1 << set.ilog2());
    let lefts = std::iter::successors(Some(others), move |&left| {
        Some(left.wrapping_sub(1) & others)
    });
    lefts
        .take_while(|&left| left != 0)
        .map(move |left| (left, set ^ left))
}
