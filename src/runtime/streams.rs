//! What the lower layers owe to a GPU's streams. `cuda/` does the work, through the table.

use std::sync::atomic::Ordering::Relaxed;

use rtorchptr_types::{Access, GeometryRef};

use super::table;

/// Waits, without the GIL, for each `non_blocking` copy that conflicts with `access` to these elements
/// of memory that we have pinned or wrapped. The caller holds no lock.
#[inline]
pub(crate) fn await_copies(first: usize, geometry: &GeometryRef<'_>, access: Access) {
    let streams = &table::get().streams;
    if streams.flights.load(Relaxed) != 0 {
        (streams.await_copies)(first, first + geometry.extent(), access);
    }
}
