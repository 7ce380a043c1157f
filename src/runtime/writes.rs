//! Having torch's operators ask the borrow table before they write.
//!
//! The kernels are in `cpp/hooks/writes.h` and `collectives.h`. Only guards make them refuse: a copy
//! and an `Op::call` borrow the very elements that they then have torch write.

use std::ops::Range;

use rtorchptr_types::{Access, DType, Dims, GeometryRef};

use super::{dispatcher, table};
use crate::ffi::hooks as ffi;
use crate::ffi::stream::Stream;

/// Whether torch's operators obey guards yet. If so, its changes are seen too.
#[inline]
pub(crate) fn is_hooked() -> bool {
    table::get().hooks.writes.is_in()
}

/// Has torch's operators obey guards from now on, and leave a tensor its old shape when they fail.
/// The caller holds no lock.
#[inline]
pub(crate) fn ensure_hooked() {
    table::get().hooks.writes.ensure();
}

/// What [`ensure_hooked`] calls in the first copy of the crate.
pub(crate) extern "C" fn hook() {
    let hooks = &table::get().hooks;
    hooks.changes.ensure();
    dispatcher::install(&hooks.writes, ffi::hook_writes);
}

/// Has `queued` told of each `non_blocking` copy. `cpp/hooks/copies.h` describes it. Call it once.
pub(crate) fn hook_copies(queued: fn(usize, usize, bool, Stream)) -> Result<(), cxx::Exception> {
    table::get().hooks.changes.ensure();
    dispatcher::locked(|| ffi::hook_copies(queued))
}

/// These are few and slow, so they come with the first handle, and cover every wrapped tensor.
pub(super) fn hook_collectives() -> Result<(), cxx::Exception> {
    ffi::hook_collectives(has_guard, describe)
}

fn has_guard(start: usize, end: usize) -> bool {
    table::lock().guard_within(start..end).is_some()
}

/// Says which kind of guard has which of a tensor's elements. It is empty if none has any.
fn describe(first: usize, width: usize, shape: &[i64], strides: &[i64]) -> String {
    let [shape, strides] = [shape, strides].map(bytemuck::must_cast_slice::<_, usize>);
    let dtype = DType::ALL.iter().copied().find(|dtype| dtype.size() == width);
    let Some(all) = dtype.and_then(|dtype| GeometryRef::new(dtype, shape, strides)) else {
        return "this memory may be borrowed by a guard".into();
    };
    let guard = table::lock().guard_on(first, &all);
    let guard = match guard {
        None => return String::new(),
        Some(Access::Read) => "ReadGuard",
        Some(Access::Write) => "WriteGuard",
    };
    let ranges = (0..shape.len()).map(|dim| guarded_along(first, &all, dim));
    let ranges = Vec::from_iter(ranges.map(|Range { start, end }| format!("{start}:{end}")));
    format!(
        "this memory is borrowed by a {guard}, within elements [{}] of a tensor of shape {shape:?}",
        ranges.join(", ")
    )
}

/// The shortest range of indices along `dim` that has all the guarded elements.
fn guarded_along(first: usize, all: &GeometryRef<'_>, dim: usize) -> Range<usize> {
    let is_free = |part: Range<usize>| {
        let mut shape = Dims::from(all.shape());
        shape[dim] = part.len();
        let first = first + part.start * all.strides()[dim] * all.width();
        let part = all.dtype().and_then(|dtype| GeometryRef::new(dtype, &shape, all.strides()));
        part.is_none_or(|part| table::lock().guard_on(first, &part).is_none())
    };
    let size = all.shape()[dim];
    count_while(size, |index| is_free(0..index + 1))..count_while(size, |index| {
        !is_free(index..size)
    })
}

/// The first index below `len` at which `test` fails, by bisection. It must fail from there on.
fn count_while(len: usize, test: impl Fn(usize) -> bool) -> usize {
    let mut unknown = 0..len;
    while !unknown.is_empty() {
        let middle = unknown.start.midpoint(unknown.end);
        unknown = if test(middle) { middle + 1..unknown.end } else { unknown.start..middle };
    }
    unknown.start
}
