//! The functions of `rtorchptr.interpreter`.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyString, PyTuple};
use rtorchptr::__private::{Argument, Entry, call_table};
use rtorchptr::interpreter::{self as table, MemoryFormat, SymInt};
use rtorchptr::{Device, Dims, Layout, TensorPtr};
use rtorchptr_types::python::expected;

use crate::arguments::{AnyTensor, is_tensor};
use crate::ivalue::PyIValue;

/// What the interpreter calls itself.
#[pyfunction]
pub(super) fn name() -> PyResult<String> {
    Ok(table::name()?)
}

/// Calls `callback` with the name of a dispatch key, as the dispatcher does for a missing kernel.
#[pyfunction]
pub(super) fn report_error_callback(callback: &Bound<'_, PyAny>, key: Key) -> PyResult<()> {
    Ok(table::report_error_callback(callback, &key.0)?)
}

macro_rules! queries {
    ($($(#[$doc:meta])* fn $name:ident -> $result:ty $(, via $convert:ident)?;)*) => {$(
        $(#[$doc])*
        #[pyfunction]
        #[pyo3(signature = (tensor, /))]
        pub(super) fn $name(tensor: AnyTensor) -> PyResult<$result> {
            Ok(table::$name(&tensor.0)$(.map($convert))??)
        }
    )*};
}

queries! {
    /// Removes the hooks that `register_hook` has put on any tensor.
    fn reset_backward_hooks -> ();
    /// The subclass's answer to `aten.detach`.
    fn detach -> TensorPtr;
    /// Whether the subclass says that its elements fill a run of memory, in some order.
    fn is_non_overlapping_and_dense -> bool;
    /// The device that the subclass reports.
    fn device -> Device;
    /// The number of dimensions that the subclass reports.
    fn dim -> usize;
    /// The sizes that the subclass reports.
    fn sizes -> Dims;
    /// The strides that the subclass reports.
    fn strides -> Dims;
    /// The layout that the subclass reports.
    fn layout -> Layout;
    /// As `sizes`, where each may be a `torch.SymInt`.
    fn sym_sizes -> SymInts, via SymInts;
    /// As `strides`, where each may be a `torch.SymInt`.
    fn sym_strides -> SymInts, via SymInts;
    /// The number of elements that the subclass reports, which may be a `torch.SymInt`.
    fn sym_numel -> SymInt;
    /// The storage offset that the subclass reports, which may be a `torch.SymInt`.
    fn sym_storage_offset -> SymInt;
}

pub(super) struct SymInts(Vec<SymInt>);

impl<'py> IntoPyObject<'py> for SymInts {
    type Target = PyTuple;
    type Output = Bound<'py, PyTuple>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        PyTuple::new(py, self.0)
    }
}

/// Whether the subclass calls itself contiguous in `memory_format`, by default the row-major one.
#[pyfunction]
#[pyo3(signature = (tensor, /, memory_format=None))]
pub(super) fn is_contiguous(tensor: AnyTensor, memory_format: Option<Format>) -> PyResult<bool> {
    Ok(table::is_contiguous(&tensor.0, memory_format.map(|format| format.0).unwrap_or_default())?)
}

/// Whether the subclass says that its strides are in the order of `memory_format`.
#[pyfunction]
#[pyo3(signature = (tensor, /, memory_format))]
pub(super) fn is_strides_like(tensor: AnyTensor, memory_format: Format) -> PyResult<bool> {
    Ok(table::is_strides_like(&tensor.0, memory_format.0)?)
}

pub(super) struct Format(MemoryFormat);

impl<'py> FromPyObject<'_, 'py> for Format {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let torch = object.py().import("torch")?;
        for (name, format) in [
            ("contiguous_format", MemoryFormat::Contiguous),
            ("channels_last", MemoryFormat::ChannelsLast),
            ("channels_last_3d", MemoryFormat::ChannelsLast3d),
        ] {
            if object.is(torch.getattr(name)?) {
                return Ok(Self(format));
            }
        }
        Err(match object.is(torch.getattr("preserve_format")?) {
            true => PyValueError::new_err("no tensor is in preserve_format: name an actual order"),
            false => expected("a torch.memory_format", object),
        })
    }
}

/// The name of a dispatch key, or a `torch.DispatchKey`.
pub(super) struct Key(String);

/// The name of an operator, or one overload from `torch.ops`.
pub(super) struct Operator(String);

impl<'py> FromPyObject<'_, 'py> for Key {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let name = if object.is_instance_of::<PyString>() {
            Some(object.to_owned())
        } else {
            object.getattr_opt("name")?
        };
        name.and_then(|name| name.extract().ok())
            .map(Self)
            .ok_or_else(|| expected("a dispatch key or its name", object))
    }
}

impl<'py> FromPyObject<'_, 'py> for Operator {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let overload = object.py().import("torch._ops")?.getattr("OpOverload")?;
        if !object.is_instance_of::<PyString>() && !object.is_instance(&overload)? {
            return Err(expected(
                "an operator's name, or an overload such as aten.add.Tensor",
                object,
            ));
        }
        Ok(Self(object.str()?.to_str()?.into()))
    }
}

fn call<'py>(
    op: Operator,
    stack: &Bound<'py, PyAny>,
    entry: Entry<'_>,
) -> PyResult<Bound<'py, PyList>> {
    // Anything else that iterates, such as a tensor, is surely an argument given in place of the list.
    if !stack.is_instance_of::<PyList>() && !stack.is_instance_of::<PyTuple>() {
        return Err(expected("a list of arguments", stack.as_borrowed()));
    }
    let argument = |value: Bound<'py, PyAny>| {
        Ok(if let Ok(value) = value.cast::<PyIValue>() {
            Argument::Value(value.get().0.clone())
        } else if is_tensor(value.as_borrowed())? {
            Argument::Object(value.extract::<AnyTensor>()?.0.into_pyobject(value.py())?)
        } else {
            Argument::Object(value)
        })
    };
    let arguments = stack.try_iter()?.map(|value| argument(value?));
    let results = call_table(entry, &op.0, &arguments.collect::<PyResult<Vec<_>>>()?)?;
    PyList::new(stack.py(), results)
}

/// Gives `op` to the `__torch_dispatch__` of the active mode or of a subclass in `stack`.
///
/// `stack` lists the arguments in the order of the schema, keyword-only ones included. Those at the
/// end that have defaults may be left out. The result lists what `op` returns.
#[pyfunction]
pub(super) fn dispatch<'py>(
    op: Operator,
    stack: &Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyList>> {
    call(op, stack, Entry::Dispatch)
}

/// Runs `op` through the Python dispatcher, which prefers kernels registered with `py_impl`.
///
/// >>> rp.interpreter.python_dispatcher("aten::add.Tensor", [torch.ones(2), torch.ones(2), 2])
/// [tensor([3., 3.])]
#[pyfunction]
pub(super) fn python_dispatcher<'py>(
    op: Operator,
    stack: &Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyList>> {
    call(op, stack, Entry::PythonDispatcher)
}

/// Calls the kernel that `torch.library` has registered for `op` and `key`.
#[pyfunction]
#[pyo3(signature = (op, key, stack, *, with_keyset=false, with_op=false))]
pub(super) fn python_op_registration_trampoline<'py>(
    op: Operator,
    key: Key,
    stack: &Bound<'py, PyAny>,
    with_keyset: bool,
    with_op: bool,
) -> PyResult<Bound<'py, PyList>> {
    call(op, stack, Entry::Trampoline { key: &key.0, with_keyset, with_op })
}

macro_rules! events {
    ($($name:ident($($handle:ident),*);)*) => {$(
        /// Calls the GPU trace's callbacks for this event. torch logs their exceptions.
        #[pyfunction]
        pub(super) fn $name(device: Device $(, $handle: usize)*) -> PyResult<()> {
            Ok(table::$name(device $(, $handle)*)?)
        }
    )*};
}

events! {
    trace_gpu_event_creation(event);
    trace_gpu_event_deletion(event);
    trace_gpu_event_record(event, stream);
    trace_gpu_event_wait(event, stream);
    trace_gpu_event_synchronization(event);
    trace_gpu_memory_allocation(address);
    trace_gpu_memory_deallocation(address);
    trace_gpu_stream_creation(stream);
    trace_gpu_stream_synchronization(stream);
    trace_gpu_device_synchronization();
}
