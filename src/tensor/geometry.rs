//! How elements lie in a storage.

use rtorchptr_types as types;

use crate::{Dims, Error, Result};

types::own_geometry! {
    /// A dtype, a shape, strides and an offset. As in torch, the last two count elements.
    ///
    /// ```
    /// use rtorchptr::{DType, Geometry, StoragePtr, TensorPtr};
    ///
    /// let storage = StoragePtr::from_owner(vec![0i32, 1, 2, 3, 4, 5]);
    /// let odd = Geometry::strided(DType::I32, &[3], &[2])?.with_offset(1)?;
    /// assert_eq!(TensorPtr::from_storage(storage, &odd)?.to_vec::<i32>()?, [1, 3, 5]);
    /// # Ok::<(), rtorchptr::Error>(())
    /// ```
    Geometry
}

impl Geometry {
    #[inline]
    pub(crate) fn check_fits(&self, address: usize, nbytes: usize) -> Result<()> {
        Ok(self.0.check_fits(address, nbytes)?)
    }

    pub(crate) fn check_contiguous(&self) -> Result<()> {
        Ok(self.0.by_ref().check_contiguous()?)
    }
}

/// From that of `rtorchptr-arena`.
impl From<types::Geometry> for Geometry {
    #[inline]
    fn from(geometry: types::Geometry) -> Self {
        Self(geometry)
    }
}

impl From<Geometry> for types::Geometry {
    #[inline]
    fn from(geometry: Geometry) -> Self {
        geometry.0
    }
}

#[inline]
pub(crate) fn unsigned_dims(values: &[i64]) -> Result<Dims> {
    match values.iter().find(|value| **value < 0) {
        Some(&negative) => Err(negative_error(negative)),
        None => Ok(Dims::from(bytemuck::must_cast_slice(values))),
    }
}

#[inline]
pub(crate) fn unsigned(value: i64) -> Result<usize> {
    value.try_into().map_err(|_| negative_error(value))
}

#[cold]
fn negative_error(value: i64) -> Error {
    Error::Torch(format!("the tensor reports a negative size, stride or offset: {value}"))
}
