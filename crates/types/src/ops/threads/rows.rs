//! Filling new memory row by row, on torch's threads.

#![expect(unsafe_code)]

use std::mem::MaybeUninit;
use std::panic::Location;
use std::ptr;

use rayon::prelude::*;

use super::split::OnTorchThreads;
use crate::ops::interface::Interface;
use crate::{ElementOrBool, Result, Typed};

/// See each crate's `Buffer::from_rows`.
///
/// # Errors
/// If the rows cannot be allocated.
#[track_caller]
pub fn from_rows<I: Interface, T: ElementOrBool, P: IndexedParallelIterator>(
    items: P,
    width: usize,
    fill: impl Fn(&mut [T], P::Item) + Sync,
) -> Result<Typed<T>> {
    let (len, line) = (items.len().saturating_mul(width), Location::caller());
    let write = |slots: &mut [MaybeUninit<T>]| {
        let rows = OnTorchThreads::<I, _>::new(slots.par_chunks_mut(width.max(1)).zip(items), line);
        let write_row = |(row, item): (&mut [MaybeUninit<T>], _)| {
            // Just before its use, so that it is brought into the cache only once.
            row.fill(MaybeUninit::zeroed());
            // SAFETY: each slot is zero now, which is a valid `T`.
            fill(unsafe { &mut *(ptr::from_mut(row) as *mut [T]) }, item);
            row.len()
        };
        assert_eq!(rows.map(write_row).sum::<usize>(), len, "the iterator has the wrong length");
    };
    // SAFETY: `write` has each row once at most, and panics unless it has had all of the slots.
    unsafe { Typed::written(len, write) }
}
