//! Why a tensor's memory is alive, as far as libtorch's counts can tell.

use std::fmt;

use crate::access::keep_alive;
use crate::{Result, Size, TensorPtr};

/// What [`holders`] returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holders {
    /// The size of the tensor's elements, or that of its storage if they repeat.
    pub used_bytes: usize,
    /// The size of the storage, all of which the tensor keeps alive.
    pub storage_bytes: usize,
    /// The other references to the tensor: handles, views, autograd or its Python object.
    pub tensor_references: usize,
    /// The other references to the storage: tensors, handles or its Python object.
    pub storage_references: usize,
    /// Whether one of our views, such as an array from `to_numpy`, has a share of the bytes.
    pub viewed: bool,
}

/// What else keeps the memory of `tensor` alive, and how much of it `tensor` uses.
///
/// # Errors
/// If it has no storage in host memory.
pub fn holders(tensor: &TensorPtr) -> Result<Holders> {
    let storage = tensor.storage()?;
    let storage_bytes = storage.nbytes()?;
    Ok(Holders {
        used_bytes: tensor.numel()?.saturating_mul(tensor.dtype()?.size()).min(storage_bytes),
        storage_bytes,
        tensor_references: tensor.use_count().saturating_sub(1),
        storage_references: storage.use_count().saturating_sub(2),
        viewed: matches!(keep_alive::exclusivity(&storage)?, keep_alive::Exclusivity::Shared),
    })
}

impl fmt::Display for Holders {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} of {} in use; other references: {} to the tensor, {} to its storage{}",
            Size(self.used_bytes),
            Size(self.storage_bytes),
            self.tensor_references,
            self.storage_references,
            if self.viewed { ", and a view of its bytes" } else { "" }
        )
    }
}
