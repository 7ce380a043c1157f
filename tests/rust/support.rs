use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use proptest::test_runner::{Config, RngSeed};
use rtorchptr::{DType, Geometry, StoragePtr, TensorPtr};

/// Counts the drops of the owners that it makes.
#[derive(Clone, Default)]
pub struct Drops(Arc<AtomicUsize>);

impl Drops {
    pub fn count(&self) -> usize {
        self.0.load(SeqCst)
    }

    pub fn owner<T>(&self, values: Vec<T>) -> Owner<T> {
        Owner(values, self.clone())
    }

    pub fn tensor(&self) -> TensorPtr {
        TensorPtr::from_owner(self.owner(vec![0f32, 1., 2., 3., 4., 5.]), &[2, 3]).unwrap()
    }

    pub fn storage(&self) -> StoragePtr {
        StoragePtr::from_owner(self.owner(vec![0u8; 8]))
    }
}

pub struct Owner<T>(Vec<T>, Drops);

impl<T> AsMut<[T]> for Owner<T> {
    fn as_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}

impl<T> AsRef<[T]> for Owner<T> {
    fn as_ref(&self) -> &[T] {
        &self.0
    }
}

impl<T> Drop for Owner<T> {
    fn drop(&mut self) {
        self.1.0.fetch_add(1, SeqCst);
    }
}

/// A view of the floats of `tensor`.
pub fn view(tensor: &TensorPtr, shape: &[usize], strides: &[usize], offset: usize) -> TensorPtr {
    let geometry = Geometry::strided(DType::F32, shape, strides).unwrap().with_offset(offset);
    TensorPtr::from_storage(tensor.storage().unwrap(), &geometry.unwrap()).unwrap()
}

pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Asserts that `result` is an error whose message has `cause` in it.
#[track_caller]
pub fn assert_fails<T>(result: Result<T, impl ToString>, cause: &str) {
    let message = result.err().expect("it should have failed").to_string();
    assert!(message.contains(cause), "{message:?} does not mention {cause:?}");
}
