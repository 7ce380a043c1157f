//! Devices.

#![expect(unsafe_code)]

use std::fmt;
use std::str::FromStr;

use pyo3::prelude::*;
use rtorchptr_types::abi::Device as Record;
use rtorchptr_types::python::device_name;

use crate::{Error, Result, table};

/// Where memory lives. It prints and parses as in torch: `cpu`, `cuda:1`, `meta`.
///
/// # Invariants
/// The package made the record, or it is one of the table's constants.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Device(pub(crate) Record);

impl Device {
    /// Host memory.
    pub const CPU: Self = Self(Record::CPU);
    /// The current CUDA device.
    pub const CUDA: Self = Self(Record::CUDA);

    /// Whether this is host memory.
    pub fn is_cpu(self) -> bool {
        self.0.kind == Record::CPU.kind
    }

    /// Whether this is a CUDA device.
    pub fn is_cuda(self) -> bool {
        self.0.kind == Record::CUDA.kind
    }

    /// Whether this is the device of tensors that have no bytes.
    pub fn is_meta(self) -> bool {
        self.0.kind == Record::META.kind
    }

    /// Whether this is PrivateUse1, the device that torch leaves to extensions.
    pub fn is_private_use(self) -> bool {
        self.0.kind == Record::PRIVATE_USE.kind
    }

    /// Which device of its kind this is, where that was stated.
    pub fn index(self) -> Option<usize> {
        self.0.index.try_into().ok()
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::CPU => f.pad("cpu"),
            Self::CUDA => f.pad("cuda"),
            _ => {
                // SAFETY: the invariant. Any other device came from the table.
                let name =
                    |sink| unsafe { table::outcome((table::found().device_name)(self.0, sink)) };
                let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
                f.pad(&table::collect(text, name).map_err(|_| fmt::Error)?)
            }
        }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let parse = table::get()?.parse_device;
        // SAFETY: the pointer and the length are those of a string.
        unsafe { table::give(|out| parse(name.as_ptr(), name.len(), out)) }.map(Self)
    }
}

/// From a `torch.device` or its name.
impl<'py> FromPyObject<'_, 'py> for Device {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        table::load(object.py())?;
        Ok(device_name(object)?.parse()?)
    }
}

impl<'py> IntoPyObject<'py> for Device {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        py.import("torch")?.call_method1("device", (self.to_string(),))
    }
}
