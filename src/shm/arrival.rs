//! A version on its way into a Python model.

#![expect(unsafe_code)]

use std::sync::{Arc, Weak};

use rtorchptr_arena::{Storage, Tensor, Version, VersionBytes};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::storage::private_data_ptr;
use super::weights::{Subscriber, Weights};
use crate::ffi::tensor as ffi;
use crate::{Result, StoragePtr, TensorPtr};

/// Tells one version from another, and keeps neither alive.
#[derive(Clone, Debug)]
pub struct VersionId(Weak<Version>);

impl VersionId {
    /// Whether `subscriber` has nothing newer, and no error.
    pub fn is_newest(&self, subscriber: &Subscriber) -> bool {
        subscriber.0.is_up_to_date(&self.0)
    }
}

/// The newest version, in a mapping of its own.
#[derive(Debug)]
pub struct Arrival {
    version: Arc<Version>,
    /// Which one it is.
    pub id: VersionId,
}

impl Arrival {
    /// As [`Subscriber::latest`], but it makes no tensors yet.
    ///
    /// # Errors
    /// As for that.
    pub fn at(subscriber: &Subscriber) -> Result<Option<Self>> {
        Ok(subscriber.0.latest_apart()?.map(|(version, id)| Self { version, id: VersionId(id) }))
    }

    /// What its publisher calls it.
    pub fn number(&self) -> u64 {
        self.version.number
    }

    /// Its tensors.
    ///
    /// # Errors
    /// If torch refuses one.
    pub fn weights(&self) -> Result<Weights> {
        Weights::new((self.version.clone(), self.id.0.clone()))
    }

    /// Has a model's tensors use these bytes, if only the bytes would change: each is a plain CPU tensor with
    /// the same name, dtype, shape and strides, in the same order. That is far quicker than making new ones.
    ///
    /// It gives the storage that each had.
    ///
    /// # Safety
    /// No other thread may be changing those tensors. An operator that is reading one needs its old storage.
    pub unsafe fn give_to(&self, model: &[(&str, TensorPtr)]) -> Option<Vec<Option<StoragePtr>>> {
        let pairs = || model.iter().zip(&self.version.tensors);
        // A tensor with two names can have only one place.
        let mut places = FxHashMap::with_capacity_and_hasher(model.len(), FxBuildHasher);
        let fits = |((name, old), (new_name, new)): (
            &(&str, TensorPtr),
            &(String, Tensor<VersionBytes>),
        )| {
            let (geometry, place) =
                (&new.geometry, (new.storage.identity(), new.geometry.offset()));
            name == new_name
                && ffi::tensor_is_laid_out_as(
                    old,
                    geometry.dtype() as i8,
                    geometry.shape(),
                    geometry.strides(),
                )
                && *places.entry(old.address()).or_insert(place) == place
        };
        if model.len() != self.version.tensors.len() || !pairs().all(fits) {
            return None;
        }
        let mut storages = FxHashMap::with_capacity_and_hasher(model.len(), FxBuildHasher);
        let replaced = pairs().map(|((_, old), (_, new))| {
            let make = || StoragePtr::from_data_ptr(private_data_ptr(new.storage.clone()));
            let storage = storages.entry(new.storage.identity()).or_insert_with(make);
            // SAFETY: the subscriber has checked that the geometry fits its storage, and the tensor has that
            // geometry. By the caller's promise nothing else changes it. The result is ours, or null.
            unsafe {
                StoragePtr::from_raw(ffi::tensor_repoint(old, storage, new.geometry.offset()))
            }
        });
        Some(replaced.collect())
    }
}
