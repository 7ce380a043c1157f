//! `IValue`.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt, PyList, PyString, PyTuple};
use rtorchptr::{DType, Device, IValue, TensorPtr};
use rtorchptr_types::python::expected;

use crate::arguments::{AnyTensor, is_tensor};
use crate::classes::PyTensorPtr;

/// A value as operators take it: `None`, a bool, a number, a string, a device, a dtype, a tensor, or
/// a list of integers or of tensors.
///
/// >>> value = rp.IValue(torch.ones(2))
/// >>> value.tag, value.value(), value.tensor_ptr().shape
/// ('Tensor', tensor([1., 1.]), (2,))
#[pyclass(name = "IValue", module = "rtorchptr", frozen)]
pub(super) struct PyIValue(pub(super) IValue);

#[pymethods]
impl PyIValue {
    #[new]
    #[pyo3(signature = (value=None, /))]
    fn new(value: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        let Some(value) = value else { return Ok(Self(IValue::default())) };
        Ok(Self(if let Ok(flag) = value.cast::<PyBool>() {
            flag.is_true().into()
        } else if value.is_instance_of::<PyInt>() {
            value.extract::<i64>()?.into()
        } else if let Ok(number) = value.cast::<PyFloat>() {
            number.value().into()
        } else if let Ok(text) = value.cast::<PyString>() {
            text.to_str()?.into()
        } else if is_tensor(value.as_borrowed())? {
            value.extract::<AnyTensor>()?.0.into()
        } else if value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>() {
            list(value)?
        } else {
            let dtype = value.extract::<DType>().map(IValue::from);
            let known = dtype.or_else(|_| value.extract::<Device>().map(IValue::from));
            known.map_err(|_| {
                expected(
                    "a number, a string, a device, a dtype, a tensor or a list",
                    value.as_borrowed(),
                )
            })?
        }))
    }

    /// A tensor that is c10's undefined one. That is how operators spell a missing tensor.
    #[staticmethod]
    fn undefined_tensor() -> Self {
        Self(IValue::undefined_tensor())
    }

    /// c10's name for its kind: `None`, `Tensor`, `Int`, `Double`, `GenericList` and so on.
    #[getter]
    fn tag(&self) -> String {
        self.0.tag()
    }

    /// The Python value. A dtype is its number, and the undefined tensor is `None`.
    fn value(&self) -> IValue {
        self.0.clone()
    }

    /// A handle to the tensor, or `None` for the undefined one.
    fn tensor_ptr(&self) -> PyResult<Option<PyTensorPtr>> {
        match self.0.tag() {
            tag if tag == "Tensor" => Ok(self.0.to_tensor().map(Into::into)),
            tag => Err(PyTypeError::new_err(format!("this IValue holds {tag}, not a tensor"))),
        }
    }

    fn __repr__(&self) -> String {
        format!("<IValue {}>", self.0.tag())
    }
}

fn list(items: &Bound<'_, PyAny>) -> PyResult<IValue> {
    if items.len()? > 0 && is_tensor(items.get_item(0)?.as_borrowed())? {
        let tensors: Vec<TensorPtr> =
            items.extract::<Vec<AnyTensor>>()?.into_iter().map(|it| it.0).collect();
        return Ok(tensors[..].into());
    }
    Ok(items.extract::<Vec<i64>>()?[..].into())
}
