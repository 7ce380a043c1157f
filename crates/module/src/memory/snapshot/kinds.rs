//! What the walk must know of a Python object, which its class tells.

#![expect(unsafe_code)]

use std::mem;

use pyo3::prelude::*;
use pyo3::types::{PyString, PyType};
use pyo3::{PyTypeInfo, ffi};
use rustc_hash::FxHashMap;

use crate::classes::{PyDataPtr, PyMaybeOwned, PyStoragePtr, PyTensorPtr};
use crate::view::View;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// It refers to nothing, as a string does.
    Leaf,
    /// A class or a module. No path leads through one, and its attributes are variables.
    Scope,
    /// The dictionary of one of those.
    Namespace,
    List,
    Tuple,
    /// A dictionary or a cell, which a path passes through without a step of its own.
    Inner,
    Module,
    Optimiser,
    /// A function, a method, a frame or a traceback.
    Code,
    Other,
    Tensor,
    Parameter,
    Storage,
    /// One of the package's, to a tensor or a storage.
    Handle,
    Array,
    /// It owns bytes that a storage may be over, and has the buffer protocol.
    Buffer,
    DataPtr,
    /// The Python object of one of torch's autograd nodes.
    NodeObject,
    /// The `ctx` of an `autograd.Function`.
    Context,
    /// A `SavedVariable` on its own, as a checkpoint keeps its inputs in.
    Saved,
    /// An autograd node itself.
    Node,
    /// Bytes that one storage or several are over.
    Block,
}

impl Kind {
    pub(super) fn is_autograd(self) -> bool {
        matches!(self, Self::NodeObject | Self::Context | Self::Node)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Class {
    pub(super) kind: Kind,
    pub(super) traverse: Option<ffi::traverseproc>,
}

pub(super) struct Classes<'py> {
    /// The first that a class derives from gives its kind.
    bases: Vec<(Bound<'py, PyType>, Kind)>,
    /// The one that all of torch's own nodes' classes have. They have no base in common.
    node_dealloc: *mut std::ffi::c_void,
    known: FxHashMap<*mut ffi::PyTypeObject, Class>,
}

impl<'py> Classes<'py> {
    pub(super) fn new(py: Python<'py>) -> PyResult<Self> {
        use Kind::*;
        let find = |path: &str| -> PyResult<Bound<'py, PyType>> {
            let (module, name) = path.rsplit_once('.').expect("it has a module");
            Ok(py.import(module)?.getattr(name)?.cast_into()?)
        };
        let named = [
            ("builtins.type", Scope),
            ("types.ModuleType", Scope),
            ("builtins.dict", Inner),
            ("types.CellType", Inner),
            ("types.FunctionType", Code),
            ("types.MethodType", Code),
            ("types.FrameType", Code),
            ("types.TracebackType", Code),
            ("torch.nn.Module", Module),
            ("torch.optim.Optimizer", Optimiser),
            ("torch.nn.Parameter", Parameter),
            ("torch._C.TensorBase", Tensor),
            ("torch._C.StorageBase", Storage),
            ("torch._C._FunctionBase", Context),
            ("torch.autograd.SavedTensor", Saved),
            ("numpy.ndarray", Array),
            ("builtins.bytearray", Buffer),
            ("mmap.mmap", Buffer),
        ];
        let mut bases: Vec<_> =
            named.iter().map(|&(path, kind)| Ok((find(path)?, kind))).collect::<PyResult<_>>()?;
        bases.extend([
            (PyTensorPtr::type_object(py), Handle),
            (PyStoragePtr::type_object(py), Handle),
            (PyMaybeOwned::type_object(py), Handle),
            (PyDataPtr::type_object(py), DataPtr),
            (View::type_object(py), Buffer),
        ]);
        let node =
            py.import("torch")?.getattr("_C")?.getattr("_functions")?.getattr("AddBackward0")?;
        // SAFETY: it is a class, and this thread has the GIL.
        let node_dealloc = unsafe {
            ffi::PyType_GetSlot(node.cast::<PyType>()?.as_type_ptr(), ffi::Py_tp_dealloc)
        };
        Ok(Self { bases, node_dealloc, known: FxHashMap::default() })
    }

    /// # Safety
    /// `class` is alive for as long as `self` is in use.
    #[inline]
    pub(super) unsafe fn of(&mut self, class: *mut ffi::PyTypeObject) -> Class {
        // SAFETY: the caller's promise.
        self.known.get(&class).copied().unwrap_or_else(|| unsafe { self.learn(class) })
    }

    /// # Safety
    /// As for `of`.
    #[cold]
    unsafe fn learn(&mut self, class: *mut ffi::PyTypeObject) -> Class {
        // SAFETY: the class is alive and we have the GIL. None of these calls runs Python code, and the
        // slot for traversing is null or such a function.
        let learnt = unsafe {
            let slot = |which| ffi::PyType_GetSlot(class, which);
            let is_collected = ffi::PyType_GetFlags(class) & ffi::Py_TPFLAGS_HAVE_GC != 0;
            let traverse: Option<ffi::traverseproc> = mem::transmute(slot(ffi::Py_tp_traverse));
            let is_base =
                |base: &Bound<'_, PyType>| ffi::PyType_IsSubtype(class, base.as_type_ptr()) != 0;
            let kind = match self.bases.iter().find(|(base, _)| is_base(base)) {
                Some(&(_, kind)) => kind,
                None if class == &raw mut ffi::PyList_Type => Kind::List,
                None if class == &raw mut ffi::PyTuple_Type => Kind::Tuple,
                None if slot(ffi::Py_tp_dealloc) == self.node_dealloc => Kind::NodeObject,
                None if is_collected => Kind::Other,
                None => Kind::Leaf,
            };
            Class { kind, traverse: traverse.filter(|_| is_collected) }
        };
        self.known.insert(class, learnt);
        learnt
    }
}

/// Where the nodes of one C++ class keep what they save. Only their Python objects can tell. Asking one
/// for all spares the others an object each, which torch would keep for good.
pub(super) struct Layout<'py> {
    /// The class of those objects.
    pub(super) class: Bound<'py, PyAny>,
    /// Whether each node has a `ctx`.
    pub(super) is_python: bool,
    /// The number of each name, and the `SavedVariable`'s offset in the node.
    pub(super) fields: Vec<(u32, usize)>,
    /// The attributes that give a list, which lies outside the node.
    pub(super) lists: Vec<(u32, Bound<'py, PyString>)>,
}
