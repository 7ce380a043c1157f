//! Calling any operator, with values that Python gives.

use std::collections::HashMap;
use std::thread;

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyComplex, PyFloat, PyInt, PyList, PyString, PyTuple};
use rtorchptr::num_complex::Complex64;
use rtorchptr::ops::{MemoryFormat, Value};
use rtorchptr::{Layout, Op, Result, TensorPtr};

#[pyclass(frozen)]
#[derive(Debug)]
pub struct Operator(Op);

type Keywords<'py> = Option<HashMap<String, Bound<'py, PyAny>>>;

#[pymethods]
impl Operator {
    #[new]
    fn find(name: &str) -> Result<Self> {
        Op::find(name).map(Self)
    }

    #[pyo3(signature = (*arguments, **keywords))]
    fn __call__<'py>(
        &self,
        arguments: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, pyo3::types::PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let values = values(arguments, keywords.map(|it| it.extract()).transpose()?)?;
        object(arguments.py(), self.0.call(&*values)?)
    }

    fn unchecked<'py>(
        &self,
        arguments: &Bound<'py, PyTuple>,
        keywords: Keywords<'py>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let values = values(arguments, keywords)?;
        // SAFETY: the tests pass what torch's own samples do, and read nothing that is uninitialised.
        object(arguments.py(), unsafe { self.0.call_unchecked(&*values) }?)
    }

    /// The sum of what each of so many threads gets from so many calls.
    fn on_threads(
        &self,
        py: Python<'_>,
        x: TensorPtr,
        threads: usize,
        calls: usize,
    ) -> Result<f64> {
        let (op, item) = (&self.0, Op::find("aten::item")?);
        let one = |_| item.call::<f64>((op.call::<TensorPtr>((&x,))?,));
        let work = || (0..calls).map(one).sum::<Result<f64>>();
        py.detach(|| {
            thread::scope(|scope| {
                let all = Vec::from_iter((0..threads).map(|_| scope.spawn(work)));
                all.into_iter().map(|thread| thread.join().expect("no panic")).sum()
            })
        })
    }
}

fn values(arguments: &Bound<'_, PyTuple>, keywords: Keywords<'_>) -> PyResult<Vec<Value>> {
    let named = |(name, it)| Ok(Value::Named(name, Box::new(value(it)?)));
    arguments.iter().map(value).chain(keywords.into_iter().flatten().map(named)).collect()
}

fn value(object: Bound<'_, PyAny>) -> PyResult<Value> {
    Ok(if object.is_none() {
        Value::None
    } else if object.is_instance_of::<PyBool>() {
        Value::Bool(object.extract()?)
    } else if object.is_instance_of::<PyInt>() {
        Value::Int(object.extract()?)
    } else if object.is_instance_of::<PyFloat>() {
        Value::Float(object.extract()?)
    } else if let Ok(number) = object.cast::<PyComplex>() {
        Value::Complex(Complex64::new(number.real(), number.imag()))
    } else if object.is_instance_of::<PyString>() {
        Value::Str(object.extract()?)
    } else if object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>() {
        Value::List(object.try_iter()?.map(|item| value(item?)).collect::<PyResult<_>>()?)
    } else if let Ok(tensor) = object.extract() {
        Value::Tensor(tensor)
    } else if let Ok(dtype) = object.extract() {
        Value::DType(dtype)
    } else if let Ok(device) = object.extract() {
        Value::Device(device)
    } else {
        match object.to_string().as_str() {
            "torch.strided" => Value::Layout(Layout::Strided),
            "torch.sparse_coo" => Value::Layout(Layout::SparseCoo),
            "torch.sparse_csr" => Value::Layout(Layout::SparseCsr),
            "torch.contiguous_format" => Value::MemoryFormat(MemoryFormat::Contiguous),
            "torch.preserve_format" => Value::MemoryFormat(MemoryFormat::Preserve),
            "torch.channels_last" => Value::MemoryFormat(MemoryFormat::ChannelsLast),
            "torch.channels_last_3d" => Value::MemoryFormat(MemoryFormat::ChannelsLast3d),
            other => return Err(PyTypeError::new_err(format!("no Value for {other}"))),
        }
    })
}

fn object(py: Python<'_>, value: Value) -> PyResult<Bound<'_, PyAny>> {
    match value {
        Value::None => Ok(py.None().into_bound(py)),
        Value::Bool(it) => it.into_bound_py_any(py),
        Value::Int(it) => it.into_bound_py_any(py),
        Value::Float(it) => it.into_bound_py_any(py),
        Value::Complex(it) => Ok(PyComplex::from_doubles(py, it.re, it.im).into_any()),
        Value::Str(it) => it.into_bound_py_any(py),
        Value::DType(it) => it.into_bound_py_any(py),
        Value::Layout(it) => it.into_bound_py_any(py),
        Value::Device(it) => it.into_bound_py_any(py),
        Value::Tensor(it) => it.into_bound_py_any(py),
        Value::List(items) => {
            let items = items.into_iter().map(|item| object(py, item));
            items.collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py)
        }
        other => Err(PyTypeError::new_err(format!("no object for {other:?}"))),
    }
}
