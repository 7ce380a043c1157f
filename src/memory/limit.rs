//! Caps on live and on resident memory.

use super::calls;
use super::machine;
use crate::Result;
use crate::runtime::table::heap::{Id, LASTING, Limits};
use crate::runtime::writes;

/// A limit, which holds on every thread until this is dropped. Of several the smallest holds.
#[derive(Debug)]
#[must_use = "the limit ends when this is dropped"]
pub struct Limit(Id);

impl Limit {
    fn new(live: Option<usize>, resident: Option<usize>) -> Result<Self> {
        let id = (calls::hooked()?.new_id)();
        set(id, live, resident).map(|()| Self(id))
    }
}

impl Drop for Limit {
    fn drop(&mut self) {
        (calls::get().set_limits)(self.0, Limits::NONE);
    }
}

fn set(id: Id, live: Option<usize>, resident: Option<usize>) -> Result<()> {
    if resident.is_some() {
        machine::resident_bytes()?;
    }
    let table = if live.or(resident).is_some() {
        // An `out=` that is refused memory must get its old shape back.
        writes::ensure_hooked();
        calls::hooked()?
    } else {
        calls::get()
    };
    let [live, resident] = [live, resident].map(|limit| limit.unwrap_or(usize::MAX));
    (table.set_limits)(id, Limits { live, resident });
    Ok(())
}

/// Caps [`Stats::live_bytes`](super::Stats::live_bytes). An allocation past the limit empties the
/// cache, and fails with `c10::OutOfMemoryError`.
///
/// The allocator is in use meanwhile, whether or not it is installed.
///
/// # Errors
/// As for [`install`](super::install).
#[doc(alias = "maxBytes")]
pub fn limit(nbytes: usize) -> Result<Limit> {
    Limit::new(Some(nbytes), None)
}

/// As [`limit`], for all that the process has resident. Only torch's allocations are refused.
///
/// # Errors
/// As for [`install`](super::install), and if `/proc` cannot be read.
#[doc(alias = "maxPhysicalBytes")]
pub fn limit_resident(nbytes: usize) -> Result<Limit> {
    Limit::new(None, Some(nbytes))
}

/// Sets limits that last until the next call, which replaces both.
///
/// # Errors
/// As for [`limit_resident`].
pub fn set_limit(live: Option<usize>, resident: Option<usize>) -> Result<()> {
    set(LASTING, live, resident)
}
