//! Each crate's own `Geometry`.

/// Defines `Geometry` with these docs, as a thin type whose methods give the `Result` that is in scope.
#[doc(hidden)]
#[macro_export]
macro_rules! own_geometry {
    ($(#[$doc:meta])* Geometry) => {
        $(#[$doc])*
        #[derive(Clone, PartialEq, Eq)]
        pub struct Geometry(pub(crate) $crate::Geometry);

        impl Geometry {
            /// Row-major, with no gaps.
            ///
            /// # Errors
            /// If there are too many dimensions or the size overflows.
            #[inline]
            pub fn contiguous(dtype: $crate::DType, shape: &[usize]) -> Result<Self> {
                Ok(Self($crate::Geometry::contiguous(dtype, shape)?))
            }

            /// With any strides.
            ///
            /// # Errors
            /// As for [`contiguous`](Self::contiguous), and if the two slices differ in length.
            #[inline]
            pub fn strided(dtype: $crate::DType, shape: &[usize], strides: &[usize]) -> Result<Self> {
                Ok(Self($crate::Geometry::strided(dtype, shape, strides)?))
            }

            /// Starting `offset` elements into the storage.
            ///
            /// # Errors
            /// If that overflows.
            #[inline]
            pub fn with_offset(self, offset: usize) -> Result<Self> {
                Ok(Self(self.0.with_offset(offset)?))
            }

            /// The type of the elements.
            #[inline]
            pub fn dtype(&self) -> $crate::DType {
                self.0.dtype()
            }

            /// The size of each dimension.
            #[inline]
            pub fn shape(&self) -> &[usize] {
                self.0.shape()
            }

            /// The step along each dimension.
            #[inline]
            pub fn strides(&self) -> &[usize] {
                self.0.strides()
            }

            /// Where the first element is.
            #[inline]
            pub fn offset(&self) -> usize {
                self.0.offset()
            }

            /// The number of elements.
            #[inline]
            pub fn numel(&self) -> usize {
                self.0.numel()
            }

            /// The bytes of a storage from the first element to the end of the last.
            #[inline]
            pub fn byte_range(&self) -> std::ops::Range<usize> {
                self.0.byte_range()
            }

            /// Whether it is row-major, with no gaps.
            #[inline]
            pub fn is_contiguous(&self) -> bool {
                self.0.is_contiguous()
            }
        }

        impl std::fmt::Debug for Geometry {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}
