//! One borrow. What is public here is plain C, so that it can pass between extensions.

use rtorchptr_types::Access;

use super::pattern::Pattern;

/// Who has a borrow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Borrower(usize);

impl Borrower {
    /// A `ReadGuard` or a `WriteGuard`.
    pub const GUARD: Self = Self(0);
    /// A kernel, for the arguments that it must not write to.
    pub const KERNEL: Self = Self(1);
    /// A copy that we make. It never needs the GIL, so later copies wait for it instead of failing.
    pub const COPY: Self = Self(2);
    /// A copy that torch makes for us. It may need the GIL, so other copies neither wait nor fail.
    pub const TORCH_COPY: Self = Self(3);

    /// An `Op::call` on this `pthread_t`. It may read and write the same elements.
    pub const fn call_on(thread: usize) -> Self {
        Self(thread)
    }

    /// Whether the two may overlap even if one of them writes.
    #[inline]
    fn cooperates_with(self, other: Self) -> bool {
        match (self, other) {
            (Self::GUARD | Self::KERNEL, _) => false,
            (Self::COPY | Self::TORCH_COPY, Self::COPY | Self::TORCH_COPY) => true,
            _ => self == other,
        }
    }
}

/// What a borrow is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Kind {
    /// Whether it writes.
    pub access: Access,
    /// Who has it.
    pub borrower: Borrower,
}

impl Kind {
    /// Whether the two may not overlap.
    #[inline]
    pub(super) fn excludes(self, other: Self) -> bool {
        let writes = self.access == Access::Write || other.access == Access::Write;
        writes && !self.borrower.cooperates_with(other.borrower)
    }
}

/// Names a borrow. They are ordered by address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
pub struct BorrowId {
    pub(super) start: usize,
    pub(super) serial: u64,
}

impl BorrowId {
    /// That of no borrow.
    pub const NONE: Self = Self { start: 0, serial: 0 };
}

#[derive(Debug)]
pub(super) struct Entry {
    pub(super) pattern: Pattern,
    pub(super) serial: u64,
    pub(super) kind: Kind,
}

impl Entry {
    pub(super) fn id(&self) -> BorrowId {
        BorrowId { start: self.pattern.start, serial: self.serial }
    }
}
