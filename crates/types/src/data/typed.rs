//! Aligned bytes that are the elements of one type.

#![expect(unsafe_code)]

use std::iter::zip;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};
use std::slice;

use crate::{AlignedBytes, Element, ElementOrBool, Error, Result};

/// What a `Buffer` holds.
///
/// # Invariants
/// Each whole `T` in the bytes is a valid one.
#[derive(Debug)]
pub struct Typed<T>(AlignedBytes, PhantomData<T>);

impl<T: ElementOrBool> Typed<T> {
    /// `len` zeros.
    ///
    /// # Errors
    /// If they cannot be allocated.
    pub fn zeroed(len: usize) -> Result<Self> {
        Ok(Self(AlignedBytes::zeroed(len.saturating_mul(size_of::<T>()))?, PhantomData))
    }

    /// All the values.
    ///
    /// # Errors
    /// If they cannot be allocated.
    #[inline(always)]
    pub fn collect(values: impl Iterator<Item = T>) -> Result<Self> {
        match values.size_hint() {
            (least, Some(most)) if least == most => Self::first_of(values, least),
            _ => {
                let mut all = Vec::new();
                for value in values {
                    let nbytes = 2 * size_of_val(&all[..]);
                    all.try_reserve(1).map_err(|_| Error::OutOfMemory { nbytes })?;
                    all.push(value);
                }
                Self::first_of(all.iter().copied(), all.len())
            }
        }
    }

    /// Up to `len` values.
    #[inline(always)]
    fn first_of(values: impl Iterator<Item = T>, len: usize) -> Result<Self> {
        let mut written = 0;
        let write = |slots: &mut [MaybeUninit<T>]| {
            for (slot, value) in zip(&mut *slots, values) {
                slot.write(value);
                written += 1;
            }
            slots[written..].fill(MaybeUninit::zeroed());
        };
        // SAFETY: `write` gives each slot a value or zero.
        let mut all = unsafe { Self::written(len, write) }?;
        all.truncate(written);
        Ok(all)
    }

    /// # Safety
    /// `write` initialises all of the `len` slots, or panics.
    #[inline(always)]
    pub(crate) unsafe fn written(
        len: usize,
        write: impl FnOnce(&mut [MaybeUninit<T>]),
    ) -> Result<Self> {
        // SAFETY: the bytes are aligned for any element and have room for `len`, which the caller
        // initialises.
        let bytes = unsafe {
            let write = |first: *mut u8| write(slice::from_raw_parts_mut(first.cast(), len));
            AlignedBytes::written(len.saturating_mul(size_of::<T>()), write)
        };
        Ok(Self(bytes?, PhantomData))
    }

    /// Keeps the first `len`, if there are more.
    pub fn truncate(&mut self, len: usize) {
        self.0.truncate(len.saturating_mul(size_of::<T>()));
    }

    /// For torch, which may write any byte to a `bool`.
    pub fn into_bytes(self) -> AlignedBytes {
        self.0
    }
}

impl<T: Element> From<AlignedBytes> for Typed<T> {
    fn from(bytes: AlignedBytes) -> Self {
        Self(bytes, PhantomData)
    }
}

impl<T: ElementOrBool> Deref for Typed<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the bytes are aligned for any element, and by the invariant are valid ones.
        unsafe { slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / size_of::<T>()) }
    }
}

impl<T: ElementOrBool> DerefMut for Typed<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        let len = self.0.len() / size_of::<T>();
        // SAFETY: as in `deref`. Only a valid `T` can be written, and one has no padding.
        unsafe { slice::from_raw_parts_mut(self.0.as_mut_ptr().cast(), len) }
    }
}
