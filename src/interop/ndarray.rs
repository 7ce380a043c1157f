//! Tensors as ndarray views.

#![expect(unsafe_code)]

use rtorchptr_types::guard::array_shape;
use rtorchptr_types::ndarray::{ArrayViewD, ArrayViewMutD, IxDyn};

use crate::{Element, Result, TensorImpl, UniqueTensor};
use rtorchptr_types::Access;

impl TensorImpl {
    /// The elements where they lie, with any strides.
    ///
    /// # Errors
    /// Unless this is a dense tensor of `T` in host memory that fits its storage.
    ///
    /// # Safety
    /// As for [`as_slice`](Self::as_slice).
    pub unsafe fn as_array<T: Element>(&self) -> Result<ArrayViewD<'_, T>> {
        let (first, geometry) = self.in_place(Access::Read, |_| Ok(()))?;
        // SAFETY: the checks put every element in one allocation, and the caller promises the rest.
        Ok(unsafe { ArrayViewD::from_shape_ptr(array_shape(&geometry.by_ref()), first) })
    }

    /// As [`as_array`](Self::as_array), for writing.
    ///
    /// # Errors
    /// As for [`as_array`](Self::as_array), and if the tensor overlaps itself.
    ///
    /// # Safety
    /// As for [`as_mut_slice`](Self::as_mut_slice).
    pub unsafe fn as_array_mut<T: Element>(&self) -> Result<ArrayViewMutD<'_, T>> {
        let (first, geometry) = self.in_place(Access::Write, |_| Ok(()))?;
        // SAFETY: as in `as_array`, and the checks for writing rule out overlap.
        Ok(unsafe { ArrayViewMutD::from_shape_ptr(array_shape(&geometry.by_ref()), first) })
    }
}

impl<T: Element> UniqueTensor<T> {
    /// The elements, with their shape.
    pub fn as_array(&self) -> ArrayViewD<'_, T> {
        ArrayViewD::from_shape(self.shape(), self).expect("the shape has this many elements")
    }

    /// As [`as_array`](Self::as_array), for writing.
    pub fn as_array_mut(&mut self) -> ArrayViewMutD<'_, T> {
        let shape = IxDyn(self.shape());
        ArrayViewMutD::from_shape(shape, self).expect("the shape has this many elements")
    }
}
