//! The C table. `rtorchptr_types::abi` has its rules.

mod access;
mod cuda;
mod failure;
mod handles;
mod making;
mod metadata;
mod ops;
mod threads;
mod values;

use std::ptr::NonNull;

use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use rtorchptr_types::abi::{ATTRIBUTE, CAPSULE, Table, VERSION};

static TABLE: Table = Table {
    size: size_of::<Table>(),
    version: VERSION,
    free_failure: failure::free,
    check_tensor: handles::check_tensor,
    retain: handles::retain,
    release: handles::release,
    into_python: handles::into_python,
    retain_weak: handles::retain_weak,
    release_weak: handles::release_weak,
    upgrade: handles::upgrade,
    counts: handles::counts,
    number: metadata::number,
    numbers: metadata::numbers,
    device: metadata::device,
    device_name: metadata::device_name,
    parse_device: metadata::parse_device,
    lend: access::lend,
    lend_object: access::lend_object,
    end_loan: access::end_loan,
    copy: access::copy,
    into_bytes: access::into_bytes,
    from_memory: making::from_memory,
    allocate: making::allocate,
    attach: threads::attach,
    enter_mode: threads::enter_mode,
    leave_mode: threads::leave_mode,
    flush: threads::flush,
    counters: threads::counters,
    device_ptr: cuda::device_ptr,
    current_stream: cuda::current_stream,
    stream_of_object: cuda::stream_of_object,
    stream_from_raw: cuda::stream_from_raw,
    stream_as_raw: cuda::stream_as_raw,
    stream_synchronize: cuda::stream_synchronize,
    stream_wait_for: cuda::stream_wait_for,
    record_stream: cuda::record_stream,
    define_op: ops::define_op,
    find_op: ops::find_op,
    release_op: ops::release_op,
    call_op: ops::call_op,
    num_threads: ops::num_threads,
    holds_gil: threads::holds_gil,
    define_op_with: ops::define_op_with,
    fan_out: ops::fan_out,
    size_of_dim: metadata::size_of_dim,
    lend_on_device: access::lend_on_device,
};

#[expect(unsafe_code)]
pub(super) fn publish(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let table = NonNull::from(&TABLE).cast();
    // SAFETY: the pointer is to a static, and Python never unloads an extension.
    module.setattr(ATTRIBUTE, unsafe { PyCapsule::new_with_pointer(module.py(), table, CAPSULE) }?)
}
