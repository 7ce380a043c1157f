//! Typed buffers and their pool.

/// Defines `Buffer` and `Pool` with these docs, over the `Error` and `Result` that are in scope. They
/// are each crate's own types, so that it can give them its own `into_tensor`.
#[doc(hidden)]
#[macro_export]
macro_rules! buffers {
    ($(#[$buffer:meta])* Buffer; $(#[$pool:meta])* Pool;) => {
        $(#[$buffer])*
        pub struct Buffer<T: $crate::ElementOrBool>(pub(crate) $crate::Typed<T>);

        impl<T: $crate::ElementOrBool> Buffer<T> {
            /// `len` zeros.
            ///
            /// # Errors
            /// If they cannot be allocated.
            pub fn zeroed(len: usize) -> Result<Self> {
                Ok(Self($crate::Typed::zeroed(len)?))
            }

            /// The values of an iterator. A `Vec` that is too large to be allocated aborts
            /// the process, and this does not.
            ///
            /// # Errors
            /// If they cannot be allocated.
            #[inline(always)]
            pub fn collect(values: impl IntoIterator<Item = T>) -> Result<Self> {
                Ok(Self($crate::Typed::collect(values.into_iter())?))
            }

            /// Keeps the first `len` elements, if there are more. A pool still gets all of them back.
            pub fn truncate(&mut self, len: usize) {
                self.0.truncate(len);
            }
        }

        impl<T: $crate::ElementOrBool> std::ops::Deref for Buffer<T> {
            type Target = [T];

            #[inline]
            fn deref(&self) -> &[T] {
                &self.0
            }
        }

        impl<T: $crate::ElementOrBool> std::ops::DerefMut for Buffer<T> {
            #[inline]
            fn deref_mut(&mut self) -> &mut [T] {
                &mut self.0
            }
        }

        impl<T: $crate::ElementOrBool> AsRef<[T]> for Buffer<T> {
            fn as_ref(&self) -> &[T] {
                self
            }
        }

        impl<T: $crate::ElementOrBool> AsMut<[T]> for Buffer<T> {
            fn as_mut(&mut self) -> &mut [T] {
                self
            }
        }

        impl<T: $crate::ElementOrBool> std::fmt::Debug for Buffer<T> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct("Buffer").field("dtype", &T::TENSOR_DTYPE).field("len", &self.len()).finish()
            }
        }

        $(#[$pool])*
        #[derive(Clone)]
        pub struct Pool<T: $crate::Element> {
            bytes: $crate::BytePool,
            len: usize,
            element: std::marker::PhantomData<T>,
        }

        impl<T: $crate::Element> Pool<T> {
            /// A pool of buffers of `len` elements. It keeps up to `max_idle` of them, and at most 4096.
            pub fn new(len: usize, max_idle: usize) -> Self {
                let bytes = $crate::BytePool::new(len.saturating_mul(size_of::<T>()), max_idle);
                Self { bytes, len, element: std::marker::PhantomData }
            }

            /// A buffer of zeros.
            ///
            /// # Errors
            /// If none is idle and a new one cannot be allocated.
            pub fn take(&self) -> Result<Buffer<T>> {
                self.take_len(self.len)
            }

            /// As [`take`](Self::take), for a batch of only `len` elements.
            ///
            /// # Errors
            /// As for [`take`](Self::take), and if the pool's buffers are shorter.
            pub fn take_len(&self, len: usize) -> Result<Buffer<T>> {
                if len > self.len {
                    let most = self.len;
                    let message = format!("the pool's buffers have {most} elements, not {len}");
                    return Err(Error::Invalid(message));
                }
                self.take_with(len, $crate::bytemuck::fill_zeroes)
            }

            /// A buffer that may still hold what its last user left, for one who will overwrite it all.
            ///
            /// # Errors
            /// As for [`take`](Self::take).
            pub fn take_dirty(&self) -> Result<Buffer<T>> {
                self.take_with(self.len, |_| ())
            }

            fn take_with(&self, len: usize, clean: impl FnOnce(&mut [u8])) -> Result<Buffer<T>> {
                let bytes = self.bytes.take(len.saturating_mul(size_of::<T>()), clean)?;
                Ok(Buffer(bytes.into()))
            }

            /// How many buffers are waiting to be reused.
            pub fn idle(&self) -> usize {
                self.bytes.idle()
            }
        }

        impl<T: $crate::Element> std::fmt::Debug for Pool<T> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct("Pool")
                    .field("dtype", &T::DTYPE)
                    .field("len", &self.len)
                    .field("idle", &self.idle())
                    .finish()
            }
        }
    };
}
