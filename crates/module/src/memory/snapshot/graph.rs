//! A directed graph whose edges can be listed from either end.

pub(super) type Vertex = u32;
/// The position of an edge.
pub(super) type EdgeId = u32;

/// No vertex, or no edge.
pub(super) const NONE: u32 = u32::MAX;
/// Every path starts here.
pub(super) const ROOT: Vertex = 0;

pub(super) const SPARSE_PARTS: [&str; 6] = [
    ".values()",
    ".indices()",
    ".crow_indices()",
    ".col_indices()",
    ".ccol_indices()",
    ".row_indices()",
];

/// How one thing refers to another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Via {
    /// In a way that only Python code can name.
    Reference,
    /// As an item of a list or a tuple.
    Index(u32),
    /// A tensor to its storage, and whatever owns some bytes to their block.
    Bytes,
    /// A view to what it is a view of.
    Base,
    Grad,
    GradFn,
    /// A node to another, or between a node and its Python object.
    Next,
    /// A leaf's node to the leaf.
    Variable,
    /// A sparse tensor to the part that has this number in [`SPARSE_PARTS`].
    Sparse(u32),
    /// A node to what it has saved, under the name with this number.
    Saved(u32),
    /// From the root, as the variable with this number.
    Named(u32),
    /// From the root, for references that come from no object that we can see.
    Native,
    /// From the root, to one member of a cycle that nothing else leads to.
    Cycle,
}

#[derive(Clone, Copy)]
pub(super) struct Edge {
    pub(super) from: Vertex,
    pub(super) to: Vertex,
    pub(super) via: Via,
}

/// Some numbers for each vertex, in one allocation.
pub(super) struct Lists {
    starts: Vec<u32>,
    items: Vec<u32>,
}

impl Lists {
    /// From pairs of a vertex and one of its numbers. Those keep their order.
    pub(super) fn new(len: usize, pairs: impl Iterator<Item = (Vertex, u32)> + Clone) -> Self {
        let mut starts = vec![0; len + 2];
        pairs.clone().for_each(|(vertex, _)| starts[vertex as usize + 2] += 1);
        (2..starts.len()).for_each(|at| starts[at] += starts[at - 1]);
        let mut items = vec![0; starts[len + 1] as usize];
        for (vertex, item) in pairs {
            let next = &mut starts[vertex as usize + 1];
            items[*next as usize] = item;
            *next += 1;
        }
        Self { starts, items }
    }

    pub(super) fn of(&self, vertex: Vertex) -> &[u32] {
        let vertex = vertex as usize;
        &self.items[self.starts[vertex] as usize..self.starts[vertex + 1] as usize]
    }
}

pub(super) struct Graph {
    pub(super) len: usize,
    pub(super) edges: Vec<Edge>,
    leaving: Lists,
    entering: Lists,
}

impl Graph {
    pub(super) fn new(len: usize, edges: Vec<Edge>) -> Self {
        let by = |end: fn(&Edge) -> Vertex| Lists::new(len, edges.iter().map(end).zip(0..));
        Self { len, leaving: by(|it| it.from), entering: by(|it| it.to), edges }
    }

    pub(super) fn edge(&self, id: EdgeId) -> Edge {
        self.edges[id as usize]
    }

    pub(super) fn leaving(&self, from: Vertex) -> impl Iterator<Item = (EdgeId, Edge)> + '_ {
        self.leaving.of(from).iter().map(|&id| (id, self.edge(id)))
    }

    pub(super) fn entering(&self, to: Vertex) -> impl Iterator<Item = (EdgeId, Edge)> + '_ {
        self.entering.of(to).iter().map(|&id| (id, self.edge(id)))
    }

    /// Goes depth first from `start` through what is not yet `seen`. `leave` gets each vertex when all
    /// after it have been seen.
    pub(super) fn search(&self, start: Vertex, seen: &mut [bool], mut leave: impl FnMut(Vertex)) {
        seen[start as usize] = true;
        let mut stack = vec![(start, self.leaving(start))];
        while let Some((vertex, edges)) = stack.last_mut() {
            match edges.find(|(_, edge)| !seen[edge.to as usize]) {
                Some((_, Edge { to, .. })) => {
                    seen[to as usize] = true;
                    stack.push((to, self.leaving(to)));
                }
                None => {
                    leave(*vertex);
                    stack.pop();
                }
            }
        }
    }
}
