//! A copy's turn at some bytes. Copies wait for one another, and fail on a guard.

use rtorchptr_types::borrows::Kind;
use rtorchptr_types::{Access, Geometry};
use smallvec::SmallVec;

use crate::Result;
use crate::runtime::borrow_table::Borrow;
use crate::runtime::range_lock::{RangeLock, Request};

#[must_use]
pub(crate) struct Turn {
    // Dropped first, since a fork waits only for the lock.
    borrows: SmallVec<[Borrow; 2]>,
    _lock: RangeLock,
}

impl Turn {
    /// Each part is a geometry, in a storage that has its bytes at an address.
    pub(crate) fn new<const N: usize>(parts: [(&Geometry, usize, Access); N]) -> Result<Self> {
        let lock = RangeLock::new(&parts.map(|(geometry, address, access)| {
            let bytes = geometry.byte_range();
            Request::new(address + bytes.start..address + bytes.end, access)
        }));
        let borrow = |(geometry, address, access): (&Geometry, usize, _)| {
            let first = address + geometry.byte_range().start;
            Borrow::new(first, &geometry.by_ref(), Kind { access, group: Kind::COPIES })
        };
        Ok(Self { borrows: parts.into_iter().map(borrow).collect::<Result<_>>()?, _lock: lock })
    }

    /// Lets other copies in, and goes on keeping guards out.
    pub(crate) fn into_borrows(self) -> SmallVec<[Borrow; 2]> {
        self.borrows
    }
}
