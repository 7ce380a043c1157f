//! Items whose every byte says what it should be.

use std::time::Duration;

use rtorchptr_arena::{DType, Geometry, Message, Queue, Result, Tensor};

pub const NOW: Option<Duration> = Some(Duration::ZERO);
/// Only a failing test waits for all of it.
pub const PATIENCE: Option<Duration> = Some(Duration::from_secs(25));

pub fn whole<S>(storage: S, len: usize) -> Tensor<S> {
    Tensor::new(storage, Geometry::contiguous(DType::U8, &[len]).unwrap())
}

/// A tensor of each size, all full of the first byte of `data`.
pub fn put(queue: &Queue, sizes: &[usize], data: &[u8], timeout: Option<Duration>) -> Result<()> {
    let parts = Vec::from_iter(sizes.iter().map(|&size| vec![data[0]; size]));
    let tensors = Vec::from_iter(parts.iter().map(|part| whole(&part[..], part.len())));
    queue.put(&tensors, data, timeout)
}

pub fn check(tensor: &Tensor, value: u8) {
    let bytes = tensor.storage.read(tensor.geometry.byte_range()).unwrap();
    assert!(bytes == vec![value; bytes.len()], "a block has been overwritten");
}

pub fn check_all(message: &Message) {
    message.tensors.iter().for_each(|tensor| check(tensor, message.data[0]));
}
