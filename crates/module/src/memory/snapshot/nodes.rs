//! The walk inside torch: tensors, storages, autograd nodes and what those have saved.

#![expect(unsafe_code)]

use std::mem::MaybeUninit;
use std::ptr;

use pyo3::ffi::PyObject;
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};
use rtorchptr::__private::{Facts, PartKind, Void};
use rtorchptr::{StoragePtr, TensorPtr};
use smallvec::SmallVec;

use super::graph::{Edge, Vertex, Via};
use super::kinds::{Kind, Layout};
use super::walk::{Part, Walk};
use crate::arguments::{AnyStorage, AnyTensor, is_handle};

/// By the numbers that `Parts::open` gives. The next stands for a Python object, and the rest for sparse parts.
const VIAS: [Via; 6] = [Via::Bytes, Via::Base, Via::Grad, Via::GradFn, Via::Next, Via::Variable];
const SAVED_PREFIX: &str = "_raw_saved_";
/// No node is larger.
const NODE_SIZE: usize = 1 << 14;

/// The first field of a Python object. For a node's that is the pointer to the node, and for one of
/// pybind11's the pointer to its value.
fn first_field(object: &Bound<'_, PyAny>) -> *const *const Void {
    object.as_ptr().wrapping_add(1).cast_const().cast()
}

impl<'py> Walk<'py> {
    /// The part that a tensor's or a storage's object has, unless the collector has cleared it.
    pub(super) fn part_in(&mut self, object: &Bound<'py, PyAny>, kind: Kind) -> Option<usize> {
        let part = if kind == Kind::Storage {
            self.native.pin_mut().add_storage(&*object.extract::<StoragePtr>().ok()?)
        } else {
            self.native.pin_mut().add_tensor(&*object.extract::<TensorPtr>().ok()?)
        };
        self.admit(part);
        Some(part)
    }

    /// Gives a vertex to each part up to this one.
    fn admit(&mut self, last: usize) {
        for part in self.parts.len()..=last {
            let mut facts = MaybeUninit::<Facts>::zeroed();
            // SAFETY: `native` has given this number or a later one. Zeros are valid facts, for a tensor
            // that cannot be described. A part's object is null or alive, since we hold the part.
            let (facts, object) = unsafe {
                _ = self.native.describe(part, facts.as_mut_ptr().cast());
                let facts = facts.assume_init();
                (facts, Bound::from_borrowed_ptr_or_opt(self.py, facts.object.cast()))
            };
            let kind = match (facts.kind, &object) {
                (PartKind::Node, _) => Kind::Node,
                (PartKind::Storage, _) => Kind::Storage,
                (PartKind::Tensor, Some(object)) => self.kind_of(object),
                (PartKind::Tensor, None) => Kind::Tensor,
            };
            let vertex = self.push(kind, object, part as u32);
            self.parts.push(Part { facts, vertex, seen: 0 });
        }
    }

    fn link(&mut self, from: Vertex, part: usize, via: Via) {
        self.admit(part);
        self.parts[part].seen += 1;
        self.edges.push(Edge { from, to: self.parts[part].vertex, via });
    }

    pub(super) fn open_handle(&mut self, vertex: Vertex, handle: &Bound<'py, PyAny>) {
        let native = self.native.pin_mut();
        let part = if is_handle(handle.as_borrowed()) {
            handle.extract::<AnyTensor>().map(|it| native.add_tensor(&it.0))
        } else {
            handle.extract::<AnyStorage>().map(|it| native.add_storage(&it.0))
        };
        // It may have been closed.
        if let Ok(part) = part {
            self.link(vertex, part, Via::Bytes);
        }
    }

    pub(super) fn open_part(&mut self, vertex: Vertex, part: usize) {
        // SAFETY: `native` has given this number.
        let links =
            SmallVec::<[usize; 16]>::from_slice(unsafe { self.native.pin_mut().open(part) });
        for &[via, to] in links.as_chunks().0 {
            match via.checked_sub(VIAS.len()) {
                None => self.link(vertex, to, VIAS[via]),
                Some(0) => {
                    let (hooks, name) =
                        (ptr::with_exposed_provenance_mut(to), self.saved_name("hooks"));
                    // SAFETY: the node holds it, and lets go of it only with the GIL.
                    unsafe { self.refer(vertex, hooks, Via::Saved(name)) };
                }
                Some(next) => self.link(vertex, to, Via::Sparse(next as u32 - 1)),
            }
        }
        // SAFETY: it is a node, and is unlocked again. One that is running has its lock.
        unsafe {
            if self.parts[part].facts.kind == PartKind::Node && self.native.try_lock(part) {
                _ = self.open_locked_node(vertex, part);
                self.native.unlock(part);
            }
        }
    }

    /// `tensor.grad = None` frees the gradient and waits for the GIL before it clears the field. The tensor
    /// is then in a variable of that thread's, or on its stack, where the walk cannot see. So call this once
    /// it has seen all else.
    pub(super) fn open_grad(&mut self, part: usize) {
        let Part { facts, vertex, .. } = self.parts[part];
        let may_dangle = self.things[vertex as usize].has_unseen_object()
            || self.threads.being_set.contains(&facts.object.addr());
        // SAFETY: `native` has given this number, and the field dangles only in that case.
        if let &[_, grad] = unsafe { self.native.pin_mut().open_grad(part, may_dangle) } {
            self.link(vertex, grad, Via::Grad);
        }
    }

    fn open_locked_node(&mut self, vertex: Vertex, part: usize) -> PyResult<()> {
        let Facts { class, address, .. } = self.parts[part].facts;
        let layout = match self.layouts.remove(&class) {
            Some(known) => known,
            None => self.learn(part)?,
        };
        for &(name, offset) in &layout.fields {
            // SAFETY: every node of this class has one there, and this node is locked.
            unsafe {
                self.open_saved(vertex, name, ptr::with_exposed_provenance(address + offset))
            };
        }
        if let Some(object) = (layout.is_python || !layout.lists.is_empty())
            .then(|| self.object_of(part).ok())
            .flatten()
        {
            if let Some(context) = layout.is_python.then(|| self.count(&object, 1)).flatten() {
                self.edges.push(Edge { from: vertex, to: context, via: Via::Next });
                self.edges.push(Edge { from: context, to: vertex, via: Via::Next });
            } else {
                layout
                    .lists
                    .iter()
                    .for_each(|(name, list)| self.open_list(vertex, *name, &object, list));
                self.temporaries.push(object);
            }
        }
        self.layouts.insert(class, layout);
        Ok(())
    }

    fn object_of(&self, node: usize) -> PyResult<Bound<'py, PyAny>> {
        // SAFETY: it is a node, and the result is a new reference or null.
        unsafe {
            let object = self.native.wrap_node(node).map_err(rtorchptr::Error::from)?;
            Bound::from_owned_ptr_or_err(self.py, object.cast())
        }
    }

    fn learn(&mut self, node: usize) -> PyResult<Layout<'py>> {
        let object = self.object_of(node)?;
        let (class, is_python) =
            (object.get_type().into_any(), self.kind_of(&object) == Kind::Context);
        let mut layout = Layout { class, is_python, fields: Vec::new(), lists: Vec::new() };
        if is_python {
            return Ok(layout);
        }
        for attribute in layout.class.dir()? {
            let attribute = attribute.cast_into::<PyString>()?;
            let Some(name) = attribute.to_str()?.strip_prefix(SAVED_PREFIX) else { continue };
            let name = self.saved_name(name);
            match object.getattr(&attribute).ok().filter(|it| !it.is_instance_of::<PyTuple>()) {
                Some(saved) => {
                    // SAFETY: such an attribute gives one of pybind11's objects.
                    let address = unsafe { first_field(&saved).read() }.addr();
                    let offset = address.wrapping_sub(self.parts[node].facts.address);
                    layout.fields.extend((offset < NODE_SIZE).then_some((name, offset)));
                }
                None => layout.lists.push((name, attribute)),
            }
        }
        self.temporaries.push(object);
        Ok(layout)
    }

    fn saved_name(&mut self, name: &str) -> u32 {
        let known = self.saved_names.iter().position(|it| it == name);
        known.unwrap_or_else(|| (self.saved_names.len(), self.saved_names.push(name.into())).0)
            as u32
    }

    /// The attribute raises once a backward pass has freed the list.
    fn open_list(
        &mut self,
        vertex: Vertex,
        name: u32,
        object: &Bound<'py, PyAny>,
        attribute: &Bound<'py, PyString>,
    ) {
        // A `ctx` may have a `__getattribute__` of its own.
        // SAFETY: both are objects, and the result is a new reference or null.
        let list = unsafe {
            let list = pyo3::ffi::PyObject_GenericGetAttr(object.as_ptr(), attribute.as_ptr());
            Bound::from_owned_ptr_or_err(self.py, list)
        };
        let Ok(Ok(list)) = list.map(Bound::cast_into::<PyTuple>) else { return };
        for saved in list.iter().filter(|it| !it.is_none()) {
            // SAFETY: it is one of pybind11's objects, for a `SavedVariable` of the node. A backward pass
            // frees that under the node's lock, which we have. A `ctx` has no lock.
            unsafe { self.open_saved(vertex, name, first_field(&saved).read()) };
        }
    }

    /// # Safety
    /// `variable` is a `SavedVariable` of `vertex`, which is a locked node, a `ctx` or its owner.
    unsafe fn open_saved(&mut self, vertex: Vertex, name: u32, variable: *const Void) {
        // A backward pass may let go of the GIL while it destroys those of a `ctx`, one by one.
        let may_dangle =
            self.threads.is_any_in_backward && self.things[vertex as usize].kind == Kind::Context;
        // SAFETY: by the caller's promise nothing else is changing it.
        let links = unsafe { self.native.pin_mut().open_saved(variable, may_dangle) };
        let links = SmallVec::<[usize; 8]>::from_slice(links);
        for &[via, to] in links.as_chunks().0 {
            match VIAS.get(via) {
                Some(Via::Next) => self.link(vertex, to, Via::Next),
                Some(_) => self.link(vertex, to, Via::Saved(name)),
                // SAFETY: the variable's hooks hold it, and let go of it only with the GIL.
                None => unsafe {
                    self.refer(
                        vertex,
                        ptr::with_exposed_provenance_mut::<PyObject>(to),
                        Via::Saved(name),
                    )
                },
            }
        }
    }

    /// One that does not own its variable points into a node, which may have been freed.
    pub(super) fn open_saved_object(&mut self, vertex: Vertex, object: &Bound<'py, PyAny>) {
        let name = self.saved_name("tensor");
        // SAFETY: it is one of pybind11's objects. Those have three words for the value and its holder and
        // one for weak references, and then flags, of which the first says that the value is its own.
        unsafe {
            let (variable, flags) =
                (first_field(object).read(), first_field(object).add(4).cast::<u8>().read());
            if flags & 1 == 1 && !variable.is_null() {
                self.open_saved(vertex, name, variable);
            }
        }
    }

    pub(super) fn open_node_object(
        &mut self,
        vertex: Vertex,
        object: &Bound<'py, PyAny>,
        kind: Kind,
    ) {
        if kind == Kind::Context {
            let (name, attribute) =
                (self.saved_name("tensors"), PyString::intern(self.py, "_raw_saved_tensors"));
            return self.open_list(vertex, name, object, &attribute);
        }
        // SAFETY: a node's object starts with a smart pointer to it, and that with a plain one, which is
        // null once the collector has cleared it.
        unsafe {
            if !first_field(object).read().is_null() {
                let part = self.native.pin_mut().add_node(first_field(object).cast());
                self.link(vertex, part, Via::Next);
            }
        }
    }
}
