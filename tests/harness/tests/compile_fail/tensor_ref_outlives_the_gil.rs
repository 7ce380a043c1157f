use pyo3::prelude::*;
use rtorchptr::TensorRef;

fn keep(object: &Py<PyAny>) -> TensorRef<'_> {
    Python::attach(|py| object.bind_borrowed(py).extract().unwrap())
}

fn main() {}
