//! `to_numpy` and `to_memoryview`.

#![expect(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::ptr::null_mut;

use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NPY_TYPES, NpyTypes, PY_ARRAY_API};
use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyMemoryView;
use rtorchptr::__private::{Region, tensor_region};
use rtorchptr::DType;
use smallvec::SmallVec;

use crate::arguments::AnyTensor;

/// A share of a tensor's memory, behind an array or a memoryview.
#[pyclass(module = "rtorchptr._native", frozen)]
pub(super) struct View {
    region: Region,
    /// In bytes.
    strides: SmallVec<[isize; 5]>,
    read_only: bool,
    numpy_type: NPY_TYPES,
    format: &'static CStr,
}

fn spelling(dtype: DType) -> PyResult<(NPY_TYPES, &'static CStr)> {
    use NPY_TYPES::*;
    Ok(match dtype {
        DType::Bool => (NPY_BOOL, c"?"),
        DType::I8 => (NPY_BYTE, c"b"),
        DType::I16 => (NPY_SHORT, c"h"),
        DType::I32 => (NPY_INT, c"i"),
        DType::I64 => (NPY_LONG, c"l"),
        DType::U8 => (NPY_UBYTE, c"B"),
        DType::U16 => (NPY_USHORT, c"H"),
        DType::U32 => (NPY_UINT, c"I"),
        DType::U64 => (NPY_ULONG, c"L"),
        DType::F16 => (NPY_HALF, c"e"),
        DType::F32 => (NPY_FLOAT, c"f"),
        DType::F64 => (NPY_DOUBLE, c"d"),
        DType::Complex64 => (NPY_CFLOAT, c"Zf"),
        DType::Complex128 => (NPY_CDOUBLE, c"Zd"),
        _ => {
            return Err(PyTypeError::new_err(format!(
                "numpy and memoryview have no {dtype}. For its bits, pass t.view(torch.uint{})",
                dtype.size() * 8
            )));
        }
    })
}

impl View {
    fn of<'py>(py: Python<'py>, region: Region, requires_grad: bool) -> PyResult<Bound<'py, Self>> {
        let (numpy_type, format) = spelling(region.geometry().dtype())?;
        let strides = region.geometry().byte_strides().collect();
        // Autograd would not see a write.
        let read_only = requires_grad
            || region.is_read_only()
            || !region.geometry().by_ref().is_free_of_overlap();
        Bound::new(py, Self { region, strides, read_only, numpy_type, format })
    }

    /// By `Geometry`'s invariant each size fits an `isize`.
    fn shape(&self) -> &[isize] {
        bytemuck::must_cast_slice(self.region.geometry().shape())
    }
}

#[pymethods]
impl View {
    /// # Safety
    /// Python calls this, with a `view` to fill.
    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        view: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        let (me, asks) = (this.get(), |flag| flags & flag == flag);
        let itemsize = me.region.geometry().dtype().size();
        // SAFETY: Python gives a `Py_buffer` to fill, which nothing else uses during the call.
        let view = unsafe { &mut *view };
        *view = ffi::Py_buffer::new();
        view.buf = me.region.first().cast();
        view.len = (me.region.geometry().numel() * itemsize) as isize;
        view.itemsize = itemsize as isize;
        view.readonly = me.read_only.into();
        view.ndim = me.shape().len() as c_int;
        view.shape = me.shape().as_ptr().cast_mut();
        view.strides = me.strides.as_ptr().cast_mut();

        if asks(ffi::PyBUF_WRITABLE) && me.read_only {
            return Err(PyBufferError::new_err("this view of a tensor is read-only"));
        }
        let order = match () {
            () if asks(ffi::PyBUF_C_CONTIGUOUS) || !asks(ffi::PyBUF_STRIDES) => Some(b'C'),
            () if asks(ffi::PyBUF_F_CONTIGUOUS) => Some(b'F'),
            () => asks(ffi::PyBUF_ANY_CONTIGUOUS).then_some(b'A'),
        };
        // SAFETY: `view` has been filled in.
        if order.is_some_and(|order| unsafe { ffi::PyBuffer_IsContiguous(view, order as _) } == 0) {
            return Err(PyBufferError::new_err("this tensor is not contiguous"));
        }
        if asks(ffi::PyBUF_FORMAT) {
            view.format = me.format.as_ptr().cast_mut();
        }
        if !asks(ffi::PyBUF_STRIDES) {
            view.strides = null_mut();
        }
        if !asks(ffi::PyBUF_ND) {
            (view.ndim, view.shape) = (1, null_mut());
        }
        view.obj = this.into_ptr();
        Ok(())
    }
}

/// An array over the memory that `tensor` has now. It stays valid whatever happens to `tensor`.
///
/// It is read-only if that memory is, or if the tensor requires grad or overlaps itself. It is never
/// a copy.
///
/// >>> t = torch.arange(3)
/// >>> array = rp.to_numpy(t)
/// >>> _ = t.resize_(1000).share_memory_()
/// >>> array
/// array([0, 1, 2])
#[pyfunction]
#[pyo3(signature = (tensor, /))]
pub(super) fn to_numpy<'py>(py: Python<'py>, tensor: AnyTensor) -> PyResult<Bound<'py, PyAny>> {
    let view = View::of(py, tensor_region(&tensor.0)?, tensor.0.requires_grad())?;
    let me = view.get();
    // SAFETY: the array is described as the region is, and its base keeps the region. numpy copies
    // the shape and the strides, and takes over the descriptor and the base even if it fails.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            npyffi::get_type_object(py, NpyTypes::PyArray_Type),
            PY_ARRAY_API.PyArray_DescrFromType(py, me.numpy_type as c_int),
            me.shape().len() as c_int,
            me.shape().as_ptr().cast_mut(),
            me.strides.as_ptr().cast_mut(),
            me.region.first().cast(),
            if me.read_only { 0 } else { NPY_ARRAY_WRITEABLE },
            null_mut(),
        );
        let array = Bound::from_owned_ptr_or_err(py, array)?;
        match PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), view.into_ptr()) {
            0 => Ok(array),
            _ => Err(PyErr::fetch(py)),
        }
    }
}

/// As `to_numpy`, but a `memoryview`.
///
/// >>> rp.to_memoryview(torch.tensor([1, 2], dtype=torch.uint8)).tobytes()
/// b'\x01\x02'
#[pyfunction]
#[pyo3(signature = (tensor, /))]
pub(super) fn to_memoryview<'py>(
    py: Python<'py>,
    tensor: AnyTensor,
) -> PyResult<Bound<'py, PyMemoryView>> {
    PyMemoryView::from(View::of(py, tensor_region(&tensor.0)?, tensor.0.requires_grad())?.as_any())
}

pub(super) fn memoryview(py: Python<'_>, region: Region) -> PyResult<Bound<'_, PyMemoryView>> {
    PyMemoryView::from(View::of(py, region, false)?.as_any())
}
