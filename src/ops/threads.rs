//! torch's threads, lent to a kernel.

#![expect(unsafe_code)]

use std::ops::Range;
use std::thread::{self, Builder};

use crate::Result;
use crate::ffi::{Void, op_call as ffi};
use crate::runtime::fork;

/// What `torch.get_num_threads()` gives on this thread.
pub fn num_threads() -> Result<usize> {
    Ok(ffi::num_threads()?)
}

/// The table's `fan_out`. `task` does not panic.
pub fn fan_out(count: usize, task: &(dyn Fn(usize) + Sync)) {
    type Task<'a> = &'a (dyn Fn(usize) + Sync);
    // OpenMP would wait for ever for the threads that it had in the parent.
    if count <= 1 || fork::made_this_thread() {
        return side_by_side(0..count, task);
    }
    let run = |task: *const Void, start, end| {
        // SAFETY: it is the address of our `task`, and C++ calls this only before it returns.
        side_by_side(start..end, unsafe { *task.cast::<Task<'_>>() });
    };
    // SAFETY: the context is what `run` takes it for.
    unsafe { ffi::parallel_for(count, (&raw const task).cast(), run) }
}

/// A thread has more than one index only where OpenMP has too few. The rest then get new threads.
fn side_by_side(mut indices: Range<usize>, task: &(dyn Fn(usize) + Sync)) {
    if indices.len() <= 1 {
        return indices.for_each(task);
    }
    thread::scope(|scope| {
        let first = indices.next();
        let has_no_thread =
            |&index: &usize| Builder::new().spawn_scoped(scope, move || task(index)).is_err();
        let left = Vec::from_iter(indices.filter(has_no_thread));
        first.into_iter().chain(left).for_each(task);
    });
}
