//! Telling trackers of what torch's CUDA allocator hands out.

use crate::Result;
use crate::ffi::memory::cuda_allocator_listen;
use crate::runtime::external::{self, External, Memory, Origin};

/// Call it once, after CUDA has started: an earlier listener is accepted and never called.
///
/// # Errors
/// If the allocator is not torch's own caching one.
pub fn track_devices() -> Result<()> {
    let notify = |device, address, nbytes| match nbytes {
        0 => external::removed(address),
        _ => {
            let memory = Memory { origin: Origin::Allocated, device };
            external::added(External { key: address, memory, address, nbytes });
        }
    };
    Ok(cuda_allocator_listen(notify)?)
}
