//! Between an arena's items and torch's tensors.

#![expect(unsafe_code)]

use std::collections::BTreeMap;

use rtorchptr_arena::{self as arena, SharedBytes, Storage, Transfer};

use super::storage::{data_ptr, shared_bytes};
use crate::access::keep_alive::KeepAlive;
use crate::access::region::Dense;
use crate::ffi::variable::{tensor_is_leaf, tensor_set_requires_grad};
use crate::runtime::copy_lock::CopyLock;
use crate::{Error, Result, StoragePtr, TensorImpl, TensorPtr};
use rtorchptr_types::Access;

/// What a [`Queue`](super::Queue) or a [`Connection`](super::Connection) delivers.
#[derive(Debug)]
#[non_exhaustive]
pub struct Message {
    /// In the order of sending. They lie in shared memory, which they keep for as long as they live.
    pub tensors: Vec<TensorPtr>,
    /// The bytes that were sent with them.
    pub data: Vec<u8>,
}

impl Message {
    pub(super) fn new(received: arena::Message) -> Result<Self> {
        let mut storages = BTreeMap::new();
        let tensor = |arena::Tensor::<SharedBytes> { storage, geometry, requires_grad, .. }| {
            let known = storages.entry(storage.identity());
            let storage = known.or_insert_with(|| StoragePtr::from_data_ptr(data_ptr(storage)));
            let tensor = TensorPtr::from_storage(storage.clone(), &geometry)
                .map_err(|error| Error::BadPeer(format!("a tensor cannot be received: {error}")))?;
            if requires_grad {
                // SAFETY: nobody else has it. The public call would refuse in inference mode.
                unsafe { tensor_set_requires_grad(&tensor, true) }?;
            }
            Ok(tensor)
        };
        let tensors = received.tensors.into_iter().map(tensor).collect::<Result<_>>()?;
        Ok(Self { tensors, data: received.data })
    }
}

/// A storage that is being sent.
pub(super) struct Outbound {
    storage: StoragePtr,
    bytes: KeepAlive,
}

impl Outbound {
    pub(super) fn of(tensor: &TensorImpl) -> Result<arena::Tensor<Self>> {
        let Dense { geometry, storage } = Dense::of(tensor)?;
        let bytes = KeepAlive::new(&storage, Access::Read)?;
        storage.part(geometry.byte_range())?;
        Ok(arena::Tensor::new(Self { storage, bytes }, geometry))
    }
}

pub(super) fn outbound(tensors: &[TensorPtr]) -> Result<Vec<arena::Tensor<Outbound>>> {
    let describe = |tensor: &TensorPtr| {
        let mut described = Outbound::of(tensor)?;
        check_is_leaf(tensor)?;
        described.requires_grad = tensor.requires_grad();
        Ok(described)
    };
    tensors.iter().map(describe).collect()
}

/// # Errors
/// If `tensor`, which is about to be sent, is in the middle of an autograd graph.
pub fn check_is_leaf(tensor: &TensorImpl) -> Result<()> {
    if !tensor.requires_grad() || tensor_is_leaf(tensor)? {
        return Ok(());
    }
    Err(Error::Torch(
        "a tensor from the middle of an autograd graph cannot be sent, since its gradient would not come \
         back. Call detach() on it first"
            .into(),
    ))
}

impl Storage for Outbound {
    fn identity(&self) -> [usize; 2] {
        [self.storage.address(), self.bytes.address]
    }

    fn nbytes(&self) -> usize {
        self.bytes.nbytes
    }

    fn shared(&self) -> Option<SharedBytes> {
        let KeepAlive { address, nbytes, read_only, .. } = self.bytes;
        shared_bytes(address, nbytes, read_only)
    }

    fn copy(&self, transfer: Transfer<'_>) -> arena::Result<()> {
        let lock = CopyLock::new([(transfer.source(), self.bytes.address, Access::Read)]);
        let _lock = lock.map_err(|error| arena::Error::Interrupted(Box::new(error)))?;
        // SAFETY: the keep-alive has those bytes.
        unsafe { transfer.run_raw(self.bytes.data, self.bytes.nbytes) }
    }
}
