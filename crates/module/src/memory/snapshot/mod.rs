//! A snapshot of the heap: one graph of Python objects, tensors, autograd nodes and storages.
//!
//! Few objects lead to a tensor. So the graph is walked and pruned here, with no names, and Python names
//! only the edges that it shows.

mod graph;
mod kinds;
mod nodes;
mod paths;
mod prune;
mod sharing;
mod threads;
mod walk;

use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyString};
use rustc_hash::{FxHashMap, FxHashSet};

use self::graph::{EdgeId, NONE, ROOT, SPARSE_PARTS, Vertex, Via};
use self::kinds::Kind;
use self::paths::Paths;
use self::prune::{Block, Kept, Pruned};
use self::walk::Walk;

/// The part of the heap that leads to memory. It keeps those objects alive.
#[pyclass(module = "rtorchptr.memory._native", frozen)]
pub(super) struct Heap {
    kept: Vec<Kept>,
    blocks: Vec<Block>,
    saved_names: Vec<String>,
    paths: Paths,
    /// That of the object that was asked about.
    #[pyo3(get)]
    target: Option<Vertex>,
}

/// Its vertex and anchor; its device, address, size and the size in use; and its flags.
type BlockRow<'py> = (Vertex, Vertex, Bound<'py, PyString>, usize, usize, usize, u8);

/// `census.py` has the same.
mod flag {
    pub(super) const PARAMETER: u8 = 1;
    pub(super) const GRADIENT: u8 = 2;
    pub(super) const ACTIVATION: u8 = 4;
    pub(super) const PINNED: u8 = 8;
    pub(super) const FROM_DEVICE_ALLOCATOR: u8 = 16;

    pub(super) fn when(is_set: bool, flag: u8) -> u8 {
        if is_set { flag } else { 0 }
    }
}

#[pymethods]
impl Heap {
    /// The collector must be off.
    ///
    /// `values` are those of running code's variables, and `ours` of the caller's own, which hold nothing.
    /// `in_other_threads` has the addresses of those values that are another thread's.
    /// `namespaces` are running code's too, and frames that count as running. `roots` is given each namespace that leads to memory, with its
    /// class or module, and gives the address and the rank of the value of every variable.
    #[new]
    fn new<'py>(
        values: &Bound<'py, PyList>,
        ours: &Bound<'py, PyList>,
        in_other_threads: Vec<usize>,
        namespaces: &Bound<'py, PyList>,
        target: usize,
        roots: &Bound<'_, PyAny>,
    ) -> PyResult<Self> {
        let py = values.py();
        let (gc, modules) = (py.import("gc")?, py.import("sys")?.getattr("modules")?);
        let mut walk = Walk::new(py, target, in_other_threads)?;
        // Frozen objects are not among these, and are reached from the modules.
        let all = gc.call_method0("get_objects")?.cast_into::<PyList>()?;
        [values, ours, namespaces].into_iter().for_each(|it| walk.pass_over(it));
        all.append(modules)?;
        walk.seed(all);
        // Each is in its variable and in the list.
        values.iter().chain(ours).for_each(|it| _ = walk.count(&it, 2));
        walk.finish_with(namespaces);

        let Pruned { kept, edges, blocks, vertices, namespaces, saved_names } = walk.prune(target);
        let variables: Vec<(usize, u64)> = roots.call1((namespaces,))?.extract()?;
        let vertex_of = |address| vertices.get(&address).copied();
        let variables = Vec::from_iter(
            variables.into_iter().map(|(it, rank)| (vertex_of(it).unwrap_or(NONE), rank)),
        );
        let paths = Paths::new(&kept, edges, &variables);
        Ok(Self { kept, blocks, saved_names, paths, target: vertex_of(target) })
    }

    /// In the order of their addresses.
    fn blocks<'py>(&self, py: Python<'py>) -> Vec<BlockRow<'py>> {
        let mut names = FxHashMap::default();
        let row = |(block, (used, flags)): (&Block, (usize, u8))| {
            let Block { vertex, device, address, nbytes, .. } = *block;
            let device =
                names.entry(device).or_insert_with(|| PyString::new(py, &device.to_string()));
            let flags = flags
                | flag::when(block.is_pinned, flag::PINNED)
                | flag::when(block.is_from_device_allocator, flag::FROM_DEVICE_ALLOCATOR);
            let anchor = self.paths.anchors[vertex as usize];
            (vertex, anchor, device.clone(), address, nbytes, used.min(nbytes), flags)
        };
        self.blocks.iter().zip(self.uses()).map(row).collect()
    }

    /// The first node of each graph, and how many nodes are reached through it.
    fn graphs(&self) -> FxHashMap<Vertex, usize> {
        let mut sizes = FxHashMap::default();
        let nodes =
            self.kept.iter().zip(&self.paths.anchors).filter(|(it, _)| it.kind == Kind::Node);
        nodes.for_each(|(_, &anchor)| *sizes.entry(anchor).or_default() += 1);
        sizes
    }

    /// What kind of thing a vertex is, its object's id, and that object. A node has its class in place of one.
    fn thing(&self, vertex: Vertex) -> PyResult<(&'static str, usize, Option<&Py<PyAny>>)> {
        let Kept { kind, object, address, .. } = self.get(vertex)?;
        let name = match kind {
            Kind::List => "list",
            Kind::Tuple => "tuple",
            Kind::Tensor | Kind::Parameter => "tensor",
            Kind::Storage | Kind::Block => "bytes",
            Kind::Module => "module",
            Kind::Optimiser => "optimiser",
            Kind::Array | Kind::Buffer => "buffer",
            Kind::Node => "node",
            Kind::NodeObject | Kind::Context => "node object",
            _ => "object",
        };
        Ok((name, *address, object.as_ref()))
    }

    /// The ids of all the objects.
    fn addresses(&self) -> FxHashSet<usize> {
        self.kept.iter().map(|it| it.address).collect()
    }

    /// The size of a tensor's or an array's elements.
    fn nbytes(&self, vertex: Vertex) -> PyResult<usize> {
        Ok(self.get(vertex)?.nbytes)
    }

    /// The last edge of the best path to a vertex.
    fn last(&self, vertex: Vertex) -> PyResult<EdgeId> {
        self.get(vertex).map(|_| self.paths.last[vertex as usize])
    }

    /// Where an edge is from and to, and how: a word, with a number or a name.
    fn edge(&self, id: usize) -> PyResult<(Vertex, Vertex, &'static str, u32, &str)> {
        let edge =
            self.paths.graph.edges.get(id).ok_or_else(|| PyIndexError::new_err("no such edge"))?;
        let (how, number) = match edge.via {
            Via::Reference => ("reference", 0),
            Via::Index(index) => ("index", index),
            Via::Bytes => ("bytes", 0),
            Via::Base => ("base", 0),
            Via::Grad => (".grad", 0),
            Via::GradFn => (".grad_fn", 0),
            Via::Next => ("next", 0),
            Via::Variable => (".variable", 0),
            Via::Sparse(part) => (SPARSE_PARTS[part as usize], 0),
            Via::Saved(name) => {
                return Ok((edge.from, edge.to, "saved", 0, &self.saved_names[name as usize]));
            }
            Via::Named(number) => ("variable", number),
            Via::Native => ("native", 0),
            Via::Cycle => ("cycle", 0),
        };
        Ok((edge.from, edge.to, how, number, ""))
    }

    /// The last vertex on the best path to this one that has a name of its own.
    fn anchor(&self, vertex: Vertex) -> PyResult<Vertex> {
        self.get(vertex).map(|_| self.paths.anchors[vertex as usize])
    }

    /// The edges by which other ways to some blocks leave the best ones, where those edges have names.
    fn partings(&self, blocks: Vec<Vertex>) -> PyResult<Vec<EdgeId>> {
        blocks.iter().try_for_each(|&it| self.get(it).map(drop))?;
        let mut edges = self.paths.partings(&blocks);
        edges.retain(|&it| {
            let from = self.paths.graph.edge(it).from;
            !self.kept[self.paths.anchors[from as usize] as usize].kind.is_autograd()
        });
        Ok(edges)
    }

    /// Which of some blocks these edges lead to.
    fn reached(&self, edges: Vec<EdgeId>, blocks: Vec<Vertex>) -> PyResult<Vec<bool>> {
        edges.iter().try_for_each(|&it| self.edge(it as usize).map(drop))?;
        let reached = self.paths.reached(&edges);
        Ok(blocks.iter().map(|it| reached.contains(it)).collect())
    }

    /// The edges that keep an object or a block alive. Of those from one autograd graph, only the first.
    fn references(&self, target: Vertex) -> PyResult<Vec<EdgeId>> {
        self.get(target)?;
        let (mut edges, mut graphs) = (self.paths.references(target), FxHashSet::default());
        edges.retain(|&it| {
            let anchor = self.paths.anchors[self.paths.graph.edge(it).from as usize];
            !self.kept[anchor as usize].kind.is_autograd() || graphs.insert(anchor)
        });
        Ok(edges)
    }

    /// The vertex that this one is a view of, or has the bytes of.
    fn beneath(&self, vertex: Vertex) -> PyResult<Option<Vertex>> {
        self.get(vertex).map(|_| self.towards_bytes(vertex))
    }

    /// The edges of a shortest way from a vertex back to itself.
    fn cycle(&self, vertex: Vertex) -> PyResult<Vec<EdgeId>> {
        self.get(vertex).map(|_| self.paths.cycle(vertex))
    }
}

impl Heap {
    fn get(&self, vertex: Vertex) -> PyResult<&Kept> {
        let kept = self.kept.get(vertex as usize).filter(|_| vertex != ROOT);
        kept.ok_or_else(|| PyIndexError::new_err("no such vertex"))
    }

    fn towards_bytes(&self, from: Vertex) -> Option<Vertex> {
        let next = |via| self.paths.graph.leaving(from).find(|(_, edge)| edge.via == via);
        next(Via::Bytes).or_else(|| next(Via::Base)).map(|(_, edge)| edge.to)
    }

    /// For each block, how many of its bytes are in use, and what for.
    fn uses(&self) -> impl Iterator<Item = (usize, u8)> {
        let (graph, mut uses) = (&self.paths.graph, vec![(0, 0); self.kept.len()]);
        for (vertex, kept) in (0..).zip(&self.kept).skip(1) {
            // What is only a view's base, or only another's storage, is not in use itself.
            let vias = || {
                graph
                    .entering(vertex)
                    .map(|(_, edge)| (edge.via, self.kept[edge.from as usize].kind))
            };
            let is_used = vias()
                .any(|(via, from)| from == Kind::Handle || !matches!(via, Via::Base | Via::Bytes));
            let is_grad = vias().any(|(via, _)| via == Via::Grad);
            let is_saved = vias().any(|(via, _)| matches!(via, Via::Saved(_)));
            let flags = flag::when(kept.kind == Kind::Parameter, flag::PARAMETER)
                | flag::when(is_grad, flag::GRADIENT)
                | flag::when(is_saved || kept.has_history, flag::ACTIVATION);
            let nbytes = match kept.kind {
                Kind::Buffer | Kind::DataPtr => usize::MAX,
                _ => kept.nbytes,
            };
            if is_used && nbytes > 0 {
                let end = std::iter::successors(Some(vertex), |&it| self.towards_bytes(it))
                    .take(64)
                    .last();
                let (used, all_flags): &mut (usize, u8) = &mut uses[end.unwrap_or(vertex) as usize];
                (*used, *all_flags) = (used.saturating_add(nbytes), *all_flags | flags);
            }
        }
        self.blocks.iter().map(move |it| uses[it.vertex as usize])
    }
}
