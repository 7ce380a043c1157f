//! The references between tensors, storages and autograd nodes. Every call needs the GIL.

pub use bridge::*;

use super::device::Device;

/// What a part is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
#[allow(missing_docs, reason = "their names say it")]
pub enum PartKind {
    Tensor,
    Storage,
    Node,
}

/// What `Parts::describe` writes.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Facts {
    /// The same for every node of one C++ class.
    pub class: usize,
    /// The Python object of a tensor or a storage, borrowed, or null.
    pub object: *mut super::Void,
    /// Of a node, or of the bytes that a storage or a oneDNN tensor owns. Otherwise 0.
    pub address: usize,
    /// The size of those bytes, or of a tensor's elements.
    pub nbytes: usize,
    /// Where those bytes are.
    pub device: Device,
    /// What it is.
    pub kind: PartKind,
    /// Whether a tensor has a `grad_fn`.
    pub has_history: bool,
    /// Whether the bytes are pinned.
    pub is_pinned: bool,
    /// Whether they are from a GPU's allocator.
    pub is_from_device_allocator: bool,
}

#[cxx::bridge(namespace = "rtorchptr")]
// For `build.rs`, which reads every file here.
#[cfg(feature = "python")]
#[allow(missing_debug_implementations, missing_docs)]
mod bridge {
    unsafe extern "C++" {
        include!("rtorchptr/cpp/parts.h");

        #[namespace = "c10"]
        type TensorImpl = crate::ffi::tensor::TensorImpl;
        #[namespace = "c10"]
        type StorageImpl = crate::ffi::storage::StorageImpl;
        type Void = crate::ffi::Void;

        /// It numbers each part that it meets, from 0, and holds one reference to it. A method that is
        /// given a `part` is unsafe unless that is such a number.
        type Parts;
        fn parts_new() -> UniquePtr<Parts>;

        fn add_tensor(self: Pin<&mut Parts>, tensor: &TensorImpl) -> usize;
        fn add_storage(self: Pin<&mut Parts>, storage: &StorageImpl) -> usize;
        /// Takes the address of a smart pointer to a node.
        unsafe fn add_node(self: Pin<&mut Parts>, pointer: *const Void) -> usize;
        /// Writes [`Facts`](super::Facts).
        unsafe fn describe(self: &Parts, part: usize, out: *mut Void) -> Result<()>;
        /// With ours.
        unsafe fn use_count(self: &Parts, part: usize) -> usize;

        /// What it refers to, but for a gradient and a node's saved tensors, as pairs: how, and the part.
        /// How is 0 for a tensor's own storage, and then base, grad, grad_fn, next node and variable. With 6
        /// comes a borrowed Python object in place of a part, and from 7 on the parts of a sparse tensor.
        unsafe fn open(self: Pin<&mut Parts>, part: usize) -> &[usize];
        /// The same of a tensor's gradient. If that may be dangling, it is given only if it is a part already.
        unsafe fn open_grad(self: Pin<&mut Parts>, part: usize, may_dangle: bool) -> &[usize];
        /// The same of a `SavedVariable`.
        unsafe fn open_saved(
            self: Pin<&mut Parts>,
            variable: *const Void,
            may_dangle: bool,
        ) -> &[usize];

        /// While a node is locked, a backward pass cannot free what it has saved.
        unsafe fn try_lock(self: &Parts, node: usize) -> bool;
        unsafe fn unlock(self: &Parts, node: usize);
        /// A new reference to its Python object, or null with an exception set.
        unsafe fn wrap_node(self: &Parts, node: usize) -> Result<*mut Void>;
    }
}
