//! The small part of the heap that leads to memory.

#![expect(unsafe_code)]

use pyo3::prelude::*;
use pyo3::types::PyDict;
use rtorchptr::__private::{Facts, PartKind};
use rtorchptr::Device;
use rustc_hash::FxHashMap;

use super::graph::{Edge, Lists, NONE, ROOT, Vertex, Via};
use super::kinds::Kind;
use super::walk::{Thing, Walk};

/// Bytes that count once, however many storages are over them.
pub(super) struct Block {
    pub(super) vertex: Vertex,
    pub(super) device: Device,
    pub(super) address: usize,
    pub(super) nbytes: usize,
    pub(super) is_pinned: bool,
    pub(super) is_from_device_allocator: bool,
}

/// What is kept of a vertex.
pub(super) struct Kept {
    pub(super) kind: Kind,
    /// For a node, the class of its object. A list or a tuple is not kept: another thread may be building
    /// it, and could not finish while we had it.
    pub(super) object: Option<Py<PyAny>>,
    /// That of its object, or 0.
    pub(super) address: usize,
    /// The size of a tensor's or an array's elements.
    pub(super) nbytes: usize,
    pub(super) has_history: bool,
    /// Whether its object has references that we have not seen, which any running code may have.
    pub(super) has_unseen_object: bool,
    /// Whether C++ or Rust has references to its tensor or its storage that we have not seen.
    pub(super) has_unseen_part: bool,
}

#[derive(Default)]
pub(super) struct Pruned {
    pub(super) kept: Vec<Kept>,
    pub(super) edges: Vec<Edge>,
    pub(super) blocks: Vec<Block>,
    /// By the address of an object.
    pub(super) vertices: FxHashMap<usize, Vertex>,
    /// A copy of each namespace that leads here, and its class or module if it has one.
    pub(super) namespaces: Vec<(Py<PyAny>, Option<Py<PyAny>>)>,
    pub(super) saved_names: Vec<String>,
}

impl Walk<'_> {
    /// Keeps what leads to a block, to an autograd node or to the object at `target`.
    pub(super) fn prune(mut self, target: usize) -> Pruned {
        let mut blocks = self.add_blocks();
        let is_passed = |vertex: Vertex| self.things[vertex as usize].kind != Kind::Namespace;
        let referrers = Lists::new(self.things.len(), self.edges.iter().map(|it| (it.to, it.from)));
        let nodes =
            self.parts.iter().filter(|it| it.facts.kind == PartKind::Node).map(|it| it.vertex);
        let ends = blocks
            .iter()
            .map(|it| it.vertex)
            .chain(nodes)
            .chain(self.vertices.get(&target).copied());

        let (mut found, mut numbers) = (vec![ROOT], vec![NONE; self.things.len()]);
        let mut is_wanted = vec![false; self.things.len()];
        let mut stack = Vec::from_iter(ends);
        while let Some(vertex) = stack.pop() {
            if !std::mem::replace(&mut is_wanted[vertex as usize], true) && is_passed(vertex) {
                stack.extend(referrers.of(vertex));
            }
        }
        // In the order of the walk, so that of equally good paths the earlier wins.
        for vertex in
            (1..self.things.len() as Vertex).filter(|&it| is_wanted[it as usize] && is_passed(it))
        {
            numbers[vertex as usize] = found.len() as Vertex;
            found.push(vertex);
        }
        let number = |vertex: Vertex| Some(numbers[vertex as usize]).filter(|&it| it != NONE);
        let renumbered =
            |it: &Edge| Some(Edge { from: number(it.from)?, to: number(it.to)?, via: it.via });
        blocks.iter_mut().for_each(|it| it.vertex = numbers[it.vertex as usize]);

        // First, since it counts references.
        let kept = found.iter().map(|&vertex| self.keep(vertex)).collect();
        let object = |vertex: Vertex| self.things[vertex as usize].object.as_ref();
        let owned = |vertex| object(vertex).map(|it| it.clone().unbind());
        // As it is now, before any other thread runs.
        let copied = |vertex| {
            Some(object(vertex)?.cast_exact::<PyDict>().ok()?.copy().ok()?.into_any().unbind())
        };
        let scopes = self.scopes.iter().filter(|it| is_wanted[it.0 as usize]);
        Pruned {
            kept,
            edges: self.edges.iter().filter_map(renumbered).collect(),
            blocks,
            vertices: found
                .iter()
                .filter_map(|&it| Some((object(it)?.as_ptr().addr(), number(it)?)))
                .collect(),
            namespaces: scopes
                .filter_map(|&(names, scope)| Some((copied(names)?, owned(scope))))
                .collect(),
            saved_names: std::mem::take(&mut self.saved_names),
        }
    }

    /// Adds a vertex for each run of bytes, and an edge to it from all that own some of them.
    fn add_blocks(&mut self) -> Vec<Block> {
        let owners = self.parts.iter().map(|it| (it.facts, it.vertex));
        let has_bytes = |it: &Facts| it.kind != PartKind::Node && it.address != 0 && it.nbytes != 0;
        let mut owners = Vec::from_iter(owners.filter(|(facts, _)| has_bytes(facts)));
        owners.sort_unstable_by_key(|(facts, _)| facts.address);
        let mut blocks = Vec::<Block>::new();
        for (Facts { device, address, nbytes, is_pinned, is_from_device_allocator, .. }, from) in
            owners
        {
            match blocks
                .last_mut()
                .filter(|it| it.device == device && address < it.address + it.nbytes)
            {
                Some(block) => {
                    block.nbytes = block.nbytes.max(address + nbytes - block.address);
                    block.is_from_device_allocator |= is_from_device_allocator;
                }
                None => {
                    let vertex = self.push(Kind::Block, None, NONE);
                    blocks.push(Block {
                        vertex,
                        device,
                        address,
                        nbytes,
                        is_pinned,
                        is_from_device_allocator,
                    });
                }
            }
            self.edges.push(Edge { from, to: self.things.len() as Vertex - 1, via: Via::Bytes });
        }
        for &(from, ref span) in self.spans.iter().filter(|(_, span)| !span.is_empty()) {
            let first = blocks.partition_point(|it| it.address + it.nbytes <= span.start);
            let within = blocks[first..].iter().take_while(|it| it.address < span.end);
            self.edges.extend(within.map(|it| Edge { from, to: it.vertex, via: Via::Bytes }));
        }
        blocks
    }

    fn keep(&self, vertex: Vertex) -> Kept {
        let Thing { kind, ref object, part, .. } = self.things[vertex as usize];
        let facts = self.parts.get(part as usize).map(|it| it.facts);
        // Before we take another reference.
        let has_unseen_object = self.things[vertex as usize].has_unseen_object();
        let has_unseen_part = self.parts.get(part as usize).is_some_and(|it| {
            // SAFETY: `native` has given this number.
            let count = unsafe { self.native.use_count(part as usize) };
            kind != Kind::Node && count > it.seen + 1 + usize::from(object.is_some())
        });
        let address = object.as_ref().map_or(0, |it| it.as_ptr().addr());
        let object = match (kind, facts) {
            (Kind::List | Kind::Tuple, _) => None,
            (Kind::Node, Some(facts)) => self.layouts.get(&facts.class).map(|it| &it.class),
            _ => object.as_ref(),
        };
        Kept {
            kind,
            object: object.map(|it| it.clone().unbind()),
            address,
            nbytes: facts
                .map(|it| it.nbytes)
                .or(self.array_sizes.get(&vertex).copied())
                .unwrap_or(0),
            has_history: facts.is_some_and(|it| it.has_history),
            has_unseen_object,
            has_unseen_part,
        }
    }
}
