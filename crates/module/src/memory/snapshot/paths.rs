//! The best path to each vertex: the one by which its user would think of it.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use rustc_hash::FxHashMap;

use super::graph::{Edge, EdgeId, Graph, NONE, ROOT, Vertex, Via};
use super::kinds::Kind;
use super::prune::Kept;

/// A variable of the next rank is worse than any likely path from one of this.
const RANK: u64 = 1 << 12;

pub(super) struct Paths {
    /// With an edge from the root to each variable's value, and to what no variable leads to.
    pub(super) graph: Graph,
    /// The last edge of each vertex's path.
    pub(super) last: Vec<EdgeId>,
    /// What each vertex's path costs.
    pub(super) distances: Vec<u64>,
    /// The last vertex on each path that has a name of its own. A graph has that of its first node, and
    /// bytes that of the tensor or the view that leads to them.
    pub(super) anchors: Vec<Vertex>,
}

/// A model's structure costs least, so that a parameter belongs to its model and not to the optimiser or
/// a graph, however deep it lies. Bytes belong to a tensor sooner than to the buffer that it is over.
fn cost(edge: Edge, kept: &[Kept]) -> u64 {
    let weight = match (edge.via, kept[edge.to as usize].kind) {
        (Via::Next, _) => return 0,
        (Via::Variable, _) => 4 * RANK,
        (Via::GradFn, _) => 8,
        (Via::Bytes, _) if matches!(kept[edge.from as usize].kind, Kind::Array | Kind::Buffer) => 4,
        (Via::Bytes | Via::Grad, _) | (_, Kind::Inner | Kind::Module | Kind::Parameter) => 0,
        (_, Kind::Optimiser) => 4,
        (_, Kind::Code) => 3,
        _ => 1,
    };
    1 + 32 * weight
}

impl Paths {
    /// `variables` has the value and the rank of each, or `NONE` for one that leads nowhere.
    pub(super) fn new(kept: &[Kept], mut edges: Vec<Edge>, variables: &[(Vertex, u64)]) -> Self {
        let from_root = |to, via| Edge { from: ROOT, to, via };
        let named = variables.iter().zip(0..).filter(|(it, _)| it.0 != NONE);
        edges.extend(named.map(|(&(to, _), number)| from_root(to, Via::Named(number))));
        let graph = Graph::new(kept.len(), edges);
        let unnamed =
            Vec::from_iter(unnamed_starts(&graph, kept).map(|(to, via)| from_root(to, via)));
        let graph = Graph::new(kept.len(), [graph.edges, unnamed].concat());

        let (mut last, mut anchors) =
            (vec![NONE; graph.len], Vec::from_iter(0..graph.len as Vertex));
        let mut distances = vec![0; graph.len];
        let step = |so_far: u64, (id, edge): (EdgeId, Edge)| {
            let start = match edge.via {
                Via::Named(number) => variables[number as usize].1 * RANK,
                Via::Cycle => 1 << 40,
                Via::Native => 2 << 40,
                _ => 0,
            };
            Reverse((so_far + start + cost(edge, kept), id))
        };
        let mut queue = BinaryHeap::from_iter(graph.leaving(ROOT).map(|it| step(0, it)));
        while let Some(Reverse((so_far, id))) = queue.pop() {
            let Edge { from, to, via } = graph.edge(id);
            if last[to as usize] == NONE {
                (last[to as usize], distances[to as usize]) = (id, so_far);
                let anchor = anchors[from as usize];
                let is_nameless = kept[anchor as usize].kind.is_autograd()
                    || matches!(via, Via::Bytes | Via::Base);
                anchors[to as usize] = if is_nameless { anchor } else { to };
                let open = graph.leaving(to).filter(|(_, edge)| last[edge.to as usize] == NONE);
                queue.extend(open.map(|it| step(so_far, it)));
            }
        }
        Self { graph, last, distances, anchors }
    }

    /// The edges of a shortest way from `start` back to itself, if there is one.
    pub(super) fn cycle(&self, start: Vertex) -> Vec<EdgeId> {
        let (mut reached, mut queue) = (FxHashMap::default(), VecDeque::from([start]));
        while let Some(vertex) = queue.pop_front().filter(|_| !reached.contains_key(&start)) {
            for (id, edge) in self.graph.leaving(vertex) {
                reached.entry(edge.to).or_insert_with(|| (id, queue.push_back(edge.to)).0);
            }
        }
        let before = |&id: &EdgeId| {
            Some(self.graph.edge(id).from).filter(|&it| it != start).map(|it| reached[&it])
        };
        let mut cycle = Vec::from_iter(std::iter::successors(reached.get(&start).copied(), before));
        cycle.reverse();
        cycle
    }
}

/// What native code holds, and one member of each cycle that nothing else leads to.
fn unnamed_starts(graph: &Graph, kept: &[Kept]) -> impl Iterator<Item = (Vertex, Via)> {
    let (mut seen, all) = (vec![false; graph.len], 1..graph.len as Vertex);
    graph.search(ROOT, &mut seen, |_| ());
    let is_native = |&vertex: &Vertex| {
        let it = &kept[vertex as usize];
        it.has_unseen_part || it.has_unseen_object && !seen[vertex as usize]
    };
    let mut starts = Vec::from_iter(all.clone().filter(is_native).map(|it| (it, Via::Native)));
    starts.iter().for_each(|&(it, _)| graph.search(it, &mut seen, |_| ()));

    // Of a depth-first search's last vertex to finish, nothing outside its own cycle leads to it. That
    // is also the first of its cycle to be tried, so instances are tried before their dictionaries.
    let mut rest = Vec::from_iter(all.filter(|&it| !seen[it as usize]));
    rest.sort_by_key(|&it| match kept[it as usize].kind {
        Kind::Module | Kind::Optimiser => 0,
        Kind::Other | Kind::Node | Kind::Context => 1,
        Kind::Tensor | Kind::Parameter | Kind::Code => 2,
        _ => 3,
    });
    let (mut finished, mut tried) = (Vec::new(), seen.clone());
    for vertex in rest {
        if !tried[vertex as usize] {
            graph.search(vertex, &mut tried, |it| finished.push(it));
        }
    }
    for vertex in finished.into_iter().rev() {
        if !seen[vertex as usize] {
            graph.search(vertex, &mut seen, |_| ());
            // One with no referrer is held only by the caller's own variables.
            let is_cycle = graph.entering(vertex).next().is_some();
            starts.push((vertex, if is_cycle { Via::Cycle } else { Via::Native }));
        }
    }
    starts.into_iter()
}
