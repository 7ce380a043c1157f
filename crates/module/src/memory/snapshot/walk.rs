//! Every reference in the heap, from Python's objects down to the storages.
//!
//! Nothing here runs Python code or lets go of the GIL, and the caller has turned the collector off. So
//! no object changes or dies meanwhile. Each is held all the same, by exactly one reference.

#![expect(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ops::Range;

use numpy::npyffi::_PyArray_GET_ITEM_DATA;
use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::buffer::PyUntypedBuffer;
use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};
use rtorchptr::__private::{Facts, OwnedParts, parts_new};
use rustc_hash::FxHashMap;

use super::graph::{Edge, NONE, ROOT, Vertex, Via};
use super::kinds::{Classes, Kind, Layout};
use super::threads::Threads;

/// How many references are looked up together.
const BATCH: usize = 256;

/// A Python object, a part of torch's, or a part together with its object.
pub(super) struct Thing<'py> {
    pub(super) kind: Kind,
    pub(super) object: Option<Bound<'py, PyAny>>,
    /// Its number in `parts`, or `NONE`.
    pub(super) part: u32,
    /// How many references to the object have been seen.
    pub(super) seen: u32,
}

impl Thing<'_> {
    /// Whether its object has references that have not been seen, which any running code may have.
    pub(super) fn has_unseen_object(&self) -> bool {
        // Ours is one. A part holds its object, and the object its part.
        let expected = self.seen as usize + 1 + usize::from(self.part != NONE);
        // SAFETY: we hold the object, and have the GIL.
        let count = |object: &Bound<'_, PyAny>| unsafe { ffi::Py_REFCNT(object.as_ptr()) } as usize;
        self.kind != Kind::NodeObject && self.object.as_ref().is_some_and(|it| count(it) > expected)
    }
}

pub(super) struct Part {
    pub(super) facts: Facts,
    pub(super) vertex: Vertex,
    /// How many references to the part itself have been seen, beside its object's.
    pub(super) seen: usize,
}

pub(super) struct Walk<'py> {
    pub(super) py: Python<'py>,
    pub(super) things: Vec<Thing<'py>>,
    pub(super) edges: Vec<Edge>,
    /// By the address of an object.
    pub(super) vertices: FxHashMap<usize, Vertex>,
    pub(super) native: OwnedParts,
    pub(super) parts: Vec<Part>,
    /// Each namespace, and its class or module.
    pub(super) scopes: Vec<(Vertex, Vertex)>,
    /// The bytes of each array and buffer that owns some.
    pub(super) spans: Vec<(Vertex, Range<usize>)>,
    /// The size of each array's elements.
    pub(super) array_sizes: FxHashMap<Vertex, usize>,
    pub(super) layouts: FxHashMap<usize, Layout<'py>>,
    pub(super) saved_names: Vec<String>,
    /// Dropping one could let go of the GIL, so that waits until the end.
    pub(super) temporaries: Vec<Bound<'py, PyAny>>,
    pub(super) threads: Threads,
    classes: Classes<'py>,
    /// The address of an object to be followed to, whatever it is.
    target: usize,
    referents: Vec<*mut PyObject>,
    /// References that are not yet edges. Each is to an object that is alive.
    pending: Vec<(Vertex, *mut PyObject, Via)>,
}

impl<'py> Walk<'py> {
    pub(super) fn new(
        py: Python<'py>,
        target: usize,
        in_other_threads: Vec<usize>,
    ) -> PyResult<Self> {
        let root = Thing { kind: Kind::Leaf, object: None, part: NONE, seen: 0 };
        Ok(Self {
            py,
            things: vec![root],
            edges: Vec::new(),
            vertices: FxHashMap::default(),
            native: parts_new(),
            parts: Vec::new(),
            scopes: Vec::new(),
            spans: Vec::new(),
            array_sizes: FxHashMap::default(),
            layouts: FxHashMap::default(),
            saved_names: Vec::new(),
            temporaries: Vec::new(),
            classes: Classes::new(py)?,
            // Last, since an import may let go of the GIL.
            threads: Threads::now(py, in_other_threads)?,
            target,
            referents: Vec::new(),
            pending: Vec::new(),
        })
    }

    /// Adds the items, with no reference to them. torch keeps a node's object for as long as the node, so
    /// one of those is no holder unless something refers to it.
    pub(super) fn seed(&mut self, all: Bound<'py, PyList>) {
        self.vertices.reserve(all.len() * 5 / 4);
        self.things.reserve(all.len() * 5 / 4);
        self.edges.reserve(all.len() * 2);
        let (mut items, mut batch) = (all.iter(), Vec::new());
        while items.len() > 0 {
            batch.extend(items.by_ref().take(BATCH));
            for object in batch.drain(..) {
                let kind = self.kind_of(&object);
                if !matches!(kind, Kind::NodeObject | Kind::Leaf)
                    && !self.vertices.contains_key(&object.as_ptr().addr())
                {
                    self.add_object(object, kind);
                }
            }
        }
    }

    /// Has a list count as if it referred to nothing.
    pub(super) fn pass_over(&mut self, list: &Bound<'py, PyList>) {
        self.push(Kind::Leaf, Some(list.clone().into_any()), NONE);
    }

    /// Adds `object`, and says that so many references to it are known.
    pub(super) fn count(&mut self, object: &Bound<'py, PyAny>, references: u32) -> Option<Vertex> {
        // SAFETY: `object` is alive.
        let vertex = unsafe { self.vertex_of(object.as_ptr()) }?;
        self.things[vertex as usize].seen += references;
        Some(vertex)
    }

    /// Follows the references of everything that has been added, and of all that those lead to.
    /// `namespaces` are such even where no module has them.
    pub(super) fn finish_with(&mut self, namespaces: &Bound<'py, PyList>) {
        let namespaces = Vec::from_iter(namespaces.iter().filter_map(|it| self.count(&it, 0)));
        let (mut vertex, mut with_grads) = (1, 0);
        while let Some(&Thing { kind, ref object, part, .. }) = self.things.get(vertex as usize) {
            if let Some(object) = object.as_ref().map(Bound::as_ptr) {
                // SAFETY: the thing holds the object, and has its kind.
                unsafe { self.open_object(vertex, kind, object) };
            }
            if part != NONE {
                self.open_part(vertex, part as usize);
            }
            vertex += 1;
            if self.pending.len() >= BATCH || vertex as usize == self.things.len() {
                self.add_pending();
            }
            while vertex as usize == self.things.len() && with_grads < self.parts.len() {
                self.open_grad(with_grads);
                with_grads += 1;
            }
        }
        namespaces.into_iter().for_each(|it| self.add_namespace(it, ROOT));
    }

    /// `None` for an object that cannot lead to memory.
    ///
    /// # Safety
    /// `object` is alive.
    #[inline]
    pub(super) unsafe fn vertex_of(&mut self, object: *mut PyObject) -> Option<Vertex> {
        // SAFETY: an object keeps its class alive, and no class dies during the walk.
        let kind = unsafe { self.classes.of((*object).ob_type) }.kind;
        if kind == Kind::Leaf && object.addr() != self.target {
            return None;
        }
        // SAFETY: the caller's promise, and we have the GIL.
        let new = || unsafe { Bound::from_borrowed_ptr(self.py, object) };
        match self.vertices.get(&object.addr()) {
            Some(&known) => Some(known),
            None => Some(self.add_object(new(), kind)),
        }
    }

    fn add_object(&mut self, object: Bound<'py, PyAny>, kind: Kind) -> Vertex {
        if matches!(kind, Kind::Tensor | Kind::Parameter | Kind::Storage)
            && let Some(part) = self.part_in(&object, kind)
            && self.parts[part].facts.object.addr() == object.as_ptr().addr()
        {
            return self.parts[part].vertex;
        }
        self.push(kind, Some(object), NONE)
    }

    pub(super) fn push(
        &mut self,
        kind: Kind,
        object: Option<Bound<'py, PyAny>>,
        part: u32,
    ) -> Vertex {
        let vertex = self.things.len() as Vertex;
        self.vertices.extend(object.as_ref().map(|it| (it.as_ptr().addr(), vertex)));
        self.things.push(Thing { kind, object, part, seen: 0 });
        vertex
    }

    pub(super) fn kind_of(&mut self, object: &Bound<'py, PyAny>) -> Kind {
        // SAFETY: no class dies during the walk.
        unsafe { self.classes.of(object.get_type_ptr()) }.kind
    }

    /// # Safety
    /// `to` is null, or stays alive during the walk.
    #[inline]
    pub(super) unsafe fn refer(&mut self, from: Vertex, to: *mut PyObject, via: Via) {
        if !to.is_null() {
            self.pending.push((from, to, via));
        }
    }

    /// Nearly all of a walk's time is in waiting for memory. Each of these passes has one load for each
    /// reference that depends on no other, so the processor makes many at once.
    fn add_pending(&mut self) {
        let mut pending = std::mem::take(&mut self.pending);
        // SAFETY: each is alive, and so is its class.
        let classes = Vec::from_iter(pending.iter().map(|it| unsafe { (*it.1).ob_type }));
        let mut classes = classes.into_iter();
        pending.retain(|it| {
            // SAFETY: as above.
            let kind = classes.next().map(|class| unsafe { self.classes.of(class) }.kind);
            kind != Some(Kind::Leaf) || it.1.addr() == self.target
        });
        let known =
            Vec::from_iter(pending.iter().map(|it| self.vertices.get(&it.1.addr()).copied()));
        for ((from, object, via), known) in pending.drain(..).zip(known) {
            // SAFETY: it is alive.
            let Some(to) = known.or_else(|| unsafe { self.vertex_of(object) }) else { continue };
            let thing = &mut self.things[to as usize];
            thing.seen += 1;
            if !matches!(thing.kind, Kind::Scope | Kind::Namespace) || object.addr() == self.target
            {
                self.edges.push(Edge { from, to, via });
            }
        }
        self.pending = pending;
    }

    /// # Safety
    /// `object` is alive, and of this kind.
    unsafe fn open_object(&mut self, vertex: Vertex, kind: Kind, object: *mut PyObject) {
        // SAFETY: the caller's promise. An index is within its sequence, where an item is null if that is
        // still being built.
        unsafe {
            let bound = || Bound::from_borrowed_ptr(self.py, object);
            match kind {
                Kind::Leaf => return,
                Kind::List | Kind::Tuple => {
                    let get =
                        if kind == Kind::List { ffi::PyList_GetItem } else { ffi::PyTuple_GetItem };
                    for index in 0..ffi::Py_SIZE(object) {
                        self.refer(vertex, get(object, index), Via::Index(index as u32));
                    }
                    return;
                }
                // Its own `tp_traverse` would give the same tensor again.
                Kind::Handle => return self.open_handle(vertex, &bound()),
                Kind::Array => self.open_array(vertex, bound().cast_unchecked()),
                Kind::Buffer | Kind::DataPtr => {
                    let span = span_of(&bound(), kind);
                    self.spans.extend(span.ok().map(|span| (vertex, span)));
                }
                Kind::NodeObject | Kind::Context => self.open_node_object(vertex, &bound(), kind),
                Kind::Saved => self.open_saved_object(vertex, &bound()),
                _ => {}
            }
            self.traverse(vertex, kind, object);
        }
    }

    /// Follows what the collector would.
    ///
    /// # Safety
    /// `object` is alive, and of this kind.
    unsafe fn traverse(&mut self, vertex: Vertex, kind: Kind, object: *mut PyObject) {
        /// # Safety
        /// `all` is a vector of objects.
        unsafe extern "C" fn visit(referent: *mut PyObject, all: *mut c_void) -> c_int {
            // SAFETY: `traverse` passes its `referents`, which it does not use meanwhile.
            unsafe { &mut *all.cast::<Vec<*mut PyObject>>() }.push(referent);
            0
        }
        let mut referents = std::mem::take(&mut self.referents);
        // SAFETY: the object is alive, and so is all that it refers to. Any object of a class that the
        // collector knows may be traversed, but for a class that is not on the heap.
        unsafe {
            let is_static_class = ffi::PyType_Check(object) != 0
                && ffi::PyType_GetFlags(object.cast()) & ffi::Py_TPFLAGS_HEAPTYPE == 0;
            if let Some(traverse) =
                self.classes.of((*object).ob_type).traverse.filter(|_| !is_static_class)
            {
                traverse(object, visit, (&raw mut referents).cast());
            }
            for referent in referents.drain(..) {
                match kind {
                    Kind::Scope => {
                        self.refer_from_scope(vertex, &Bound::from_borrowed_ptr(self.py, referent))
                    }
                    // A tensor lets the collector see its node's object, to which we have a better way.
                    Kind::Tensor | Kind::Parameter
                        if self.classes.of((*referent).ob_type).kind.is_autograd() => {}
                    _ => self.refer(vertex, referent, Via::Reference),
                }
            }
        }
        self.referents = referents;
    }

    fn refer_from_scope(&mut self, scope: Vertex, referent: &Bound<'py, PyAny>) {
        if let Some(vertex) =
            self.count(referent, 1).filter(|_| referent.is_exact_instance_of::<PyDict>())
        {
            self.add_namespace(vertex, scope);
        }
    }

    fn add_namespace(&mut self, namespace: Vertex, scope: Vertex) {
        let kind = std::mem::replace(&mut self.things[namespace as usize].kind, Kind::Namespace);
        self.scopes.extend((kind != Kind::Namespace).then_some((namespace, scope)));
    }

    /// The collector knows nothing of an array's references.
    fn open_array(&mut self, vertex: Vertex, array: &Bound<'py, PyUntypedArray>) {
        let nbytes = array.len() * array.dtype().itemsize();
        self.array_sizes.insert(vertex, nbytes);
        // SAFETY: it is an array, so it has these fields. The base is null or an object. The elements of a contiguous array of objects are too,
        // and are its own references if it has no base.
        unsafe {
            let fields = &*_PyArray_GET_ITEM_DATA(array.as_array_ptr());
            self.refer(vertex, fields.base, Via::Base);
            if array.dtype().kind() == b'O' && array.is_contiguous() && fields.base.is_null() {
                for index in 0..array.len() {
                    let item = fields.data.cast::<*mut PyObject>().add(index).read();
                    self.refer(vertex, item, Via::Index(index as u32));
                }
            }
            let base = fields.base.as_ref().map(|base| self.classes.of(base.ob_type).kind);
            if matches!(base, None | Some(Kind::Leaf)) {
                self.spans.push((vertex, fields.data.addr()..fields.data.addr() + nbytes));
            }
        }
    }
}

/// It fails for one that has been closed.
fn span_of(object: &Bound<'_, PyAny>, kind: Kind) -> PyResult<Range<usize>> {
    let (address, nbytes) = if kind == Kind::DataPtr {
        (object.getattr("address")?.extract()?, object.getattr("nbytes")?.extract()?)
    } else {
        let buffer = PyUntypedBuffer::get(object)?;
        (buffer.buf_ptr().addr(), buffer.len_bytes())
    };
    Ok(address..address + nbytes)
}
