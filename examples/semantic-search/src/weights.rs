//! A safetensors file as tensors over one map of it.

use std::collections::HashMap;
use std::fs::File;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use memmap2::Mmap;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use rtorchptr_ext::{DType, TensorPtr};
use safetensors::{Dtype, SafeTensors};

/// The bytes that have had to be copied.
pub static MISALIGNED: AtomicU64 = AtomicU64::new(0);

/// Every tensor in the file, by name. The map is closed when the last of them dies.
///
/// A header of an odd length, as GPT-2's has, leaves them misaligned, and those are copied.
#[pyfunction]
pub fn map_weights(path: PathBuf) -> PyResult<HashMap<String, TensorPtr>> {
    let invalid = |why: String| PyValueError::new_err(format!("{}: {why}", path.display()));
    // SAFETY: as with any map, nobody may change the file while the model is in use.
    let file = Bytes::from_owner(unsafe { Mmap::map(&File::open(&path)?) }?);
    let views = SafeTensors::deserialize(&file).map_err(|error| invalid(error.to_string()))?;

    let mut weights = HashMap::new();
    for (name, view) in views.iter() {
        let dtype = match view.dtype() {
            Dtype::F64 => DType::F64,
            Dtype::F32 => DType::F32,
            Dtype::F16 => DType::F16,
            Dtype::BF16 => DType::BF16,
            Dtype::I64 => DType::I64,
            Dtype::I32 => DType::I32,
            Dtype::U8 => DType::U8,
            Dtype::BOOL => DType::Bool,
            other => return Err(invalid(format!("{name} holds {other}, which is not supported"))),
        };
        if !view.data().as_ptr().addr().is_multiple_of(dtype.size()) {
            MISALIGNED.fetch_add(view.data().len() as u64, Relaxed);
        }
        // Each weight gets its own slice as owner, so writing to one would copy only that one.
        let weight =
            TensorPtr::from_shared_or_copy(file.slice_ref(view.data()), dtype, view.shape());
        weights.insert(name.into(), weight.map_err(|error| invalid(format!("{name}: {error}")))?);
    }
    Ok(weights)
}
