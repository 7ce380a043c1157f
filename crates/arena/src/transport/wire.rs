//! Numbers and tensors as words, which is how envelopes and manifests describe them.
//!
//! A tensor is its storage's index, its dtype, whether it requires grad, its offset, the number of
//! its dimensions, its shape and its strides.

use rtorchptr_types::{DType, Dims, Geometry, MAX_DIMS};

use super::packing::Placement;
use crate::{Error, Result, Storage, Tensor};

pub(crate) const WORD: usize = size_of::<usize>();

/// Describes `tensor` as it will lie in storage `index`. With no placement, that is as it does now.
#[inline]
pub(crate) fn describe<S>(
    words: &mut impl Extend<usize>,
    Tensor { geometry, requires_grad, .. }: &Tensor<S>,
    index: usize,
    placement: Option<&Placement>,
) {
    let offset = placement.map_or(geometry.offset(), |placement| placement.offset);
    let strides = placement.map_or(geometry.strides(), |placement| placement.strides(geometry));
    let (dtype, shape) = (geometry.dtype() as usize, geometry.shape());
    words.extend([index, dtype, usize::from(*requires_grad), offset, shape.len()]);
    words.extend(shape.iter().copied());
    words.extend(strides.iter().copied());
}

/// A copy of what another process has written.
pub(crate) struct WireReader<'a>(pub(crate) &'a [u8]);

#[cold]
pub(crate) fn faulty(fault: impl std::fmt::Display) -> Error {
    Error::BadPeer(format!("another process has sent something damaged: {fault}"))
}

pub(crate) fn cut_short() -> Error {
    faulty("its description ends too soon")
}

pub(crate) fn missing() -> Error {
    faulty("it refers to a part that it does not have")
}

impl<'a> WireReader<'a> {
    /// These are followed by padding, up to a whole word.
    pub(crate) fn bytes(&mut self, len: usize) -> Result<&'a [u8]> {
        let padded = len.checked_next_multiple_of(WORD).and_then(|it| self.0.split_off(..it));
        Ok(&padded.ok_or_else(cut_short)?[..len])
    }

    pub(crate) fn next(&mut self) -> Result<usize> {
        let (word, rest) = self.0.split_first_chunk().ok_or_else(cut_short)?;
        self.0 = rest;
        Ok(usize::from_ne_bytes(*word))
    }

    fn dims(&mut self, count: usize) -> Result<Dims> {
        let words = self.bytes(count * WORD)?.as_chunks().0;
        Ok(words.iter().copied().map(usize::from_ne_bytes).collect())
    }

    /// One that fits its storage, which starts at the `address` of that.
    #[inline]
    pub(crate) fn tensor<S: Storage + Clone>(
        &mut self,
        storages: &[S],
        address: fn(&S) -> *mut u8,
    ) -> Result<Tensor<S>> {
        let storage = storages.get(self.next()?).ok_or_else(missing)?.clone();
        let dtype = i8::try_from(self.next()?).ok().and_then(DType::from_code);
        let dtype = dtype.ok_or_else(|| faulty("a tensor is of no known dtype"))?;
        let (requires_grad, offset, dims) = (self.next()? != 0, self.next()?, self.next()?);
        if dims > MAX_DIMS || requires_grad && !dtype.has_gradients() {
            return Err(faulty("a tensor is of no possible kind"));
        }
        let geometry = Geometry::new(dtype, self.dims(dims)?, self.dims(dims)?);
        let geometry =
            geometry.and_then(|geometry| geometry.with_offset(offset)).map_err(faulty)?;
        geometry.check_fits(address(&storage).addr(), storage.nbytes()).map_err(faulty)?;
        Ok(Tensor { storage, geometry, requires_grad })
    }
}
