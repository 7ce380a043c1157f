//! Memory to fill in Rust and hand to torch, and a pool that takes it back.

#![expect(unsafe_code)]

use crate::{DataPtr, ElementOrBool, Error, Result, TensorPtr};

rtorchptr_types::buffers! {
    /// Elements that start zeroed and are aligned to 64 bytes. Fill it as a slice, then hand it over.
    ///
    /// ```
    /// use rtorchptr::Buffer;
    ///
    /// let mut buffer = Buffer::<f32>::zeroed(6)?;
    /// buffer[4] = 1.;
    /// let tensor = buffer.into_tensor(&[2, 3])?;
    /// assert_eq!(tensor.to_vec::<f32>()?, [0., 0., 0., 0., 1., 0.]);
    /// # Ok::<(), rtorchptr::Error>(())
    /// ```
    Buffer;

    /// Buffers of one length, each of which comes back for reuse when it or its tensor dies.
    ///
    /// It never blocks: with none idle it allocates, and with no room it frees. Clones share the pool.
    ///
    /// ```
    /// use rtorchptr::Pool;
    ///
    /// let pool = Pool::<f32>::new(6, 4);
    /// let batch = pool.take()?.into_tensor(&[2, 3])?;
    /// assert_eq!(pool.idle(), 0);
    /// drop(batch);
    /// assert_eq!(pool.idle(), 1);
    /// # Ok::<(), rtorchptr::Error>(())
    /// ```
    Pool;
}

impl<T: ElementOrBool> Buffer<T> {
    /// As [`TensorPtr::from_owner`]. If Python never sees the tensor, its last user frees the buffer
    /// on the spot, with or without the GIL.
    ///
    /// # Errors
    /// If `shape` does not take exactly this many elements.
    pub fn into_tensor(self, shape: &[usize]) -> Result<TensorPtr> {
        // SAFETY: dropping a buffer only frees it, or hands it to its pool.
        let bytes = unsafe { DataPtr::from_owner(self.0.into_bytes()).needing_no_gil() };
        TensorPtr::filling(bytes, T::TENSOR_DTYPE, shape)
    }
}
