//! The other ways to some memory, beside the best.

use std::cmp::Reverse;

use rustc_hash::FxHashSet;

use super::graph::{Edge, EdgeId, ROOT, Vertex, Via};
use super::paths::Paths;

impl Paths {
    /// The edges by which other ways to `ends` leave the best ones. Without them, only those are left.
    pub(super) fn partings(&self, ends: &[Vertex]) -> Vec<EdgeId> {
        let mut on_paths = FxHashSet::from_iter([ROOT]);
        for mut vertex in ends.iter().copied() {
            while on_paths.insert(vertex) {
                vertex = self.graph.edge(self.last[vertex as usize]).from;
            }
        }
        // A way that leaves a path and rejoins it further up is only a cycle. One that is of no use to the
        // far end is of none nearer the root either, so from there each vertex is searched once.
        let distance = |vertex: Vertex| self.distances[vertex as usize];
        let mut joins = Vec::from_iter(on_paths.iter().copied());
        joins.sort_unstable_by_key(|&it| (Reverse(distance(it)), it));
        let (mut found, mut seen, mut stack) = (Vec::new(), FxHashSet::default(), Vec::new());
        for join in joins {
            stack.extend(self.graph.entering(join).filter(|it| it.0 != self.last[join as usize]));
            while let Some((id, Edge { from, .. })) = stack.pop() {
                if on_paths.contains(&from) {
                    found.extend((distance(from) < distance(join)).then_some(id));
                } else if seen.insert(from) {
                    stack.extend(self.graph.entering(from));
                }
            }
        }
        found
    }

    /// All that these edges lead to.
    pub(super) fn reached(&self, edges: &[EdgeId]) -> FxHashSet<Vertex> {
        let mut stack = Vec::from_iter(edges.iter().map(|&it| self.graph.edge(it).to));
        let mut seen = FxHashSet::default();
        while let Some(vertex) = stack.pop() {
            if seen.insert(vertex) {
                stack.extend(self.graph.leaving(vertex).map(|(_, edge)| edge.to));
            }
        }
        seen
    }

    /// The edges to `target`, and to the tensors, arrays and handles that are over its bytes, nearest first.
    /// Those from what only they keep alive are left out.
    pub(super) fn references(&self, target: Vertex) -> Vec<EdgeId> {
        let (mut owners, mut is_owner) = (vec![target], vec![false; self.graph.len]);
        let mut edges = Vec::new();
        while let Some(owner) = owners.pop() {
            if !std::mem::replace(&mut is_owner[owner as usize], true) {
                for (id, edge) in self.graph.entering(owner) {
                    match edge.via {
                        Via::Bytes | Via::Base => owners.push(edge.from),
                        _ => edges.push((id, edge.from as usize)),
                    }
                }
            }
        }
        let mut seen = is_owner.clone();
        self.graph.search(ROOT, &mut seen, |_| ());
        edges.retain(|&(_, from)| seen[from] && !is_owner[from]);
        edges.sort_unstable_by_key(|&(id, from)| (self.distances[from], id));
        edges.into_iter().map(|(id, _)| id).collect()
    }
}
