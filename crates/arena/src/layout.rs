//! What an arena's file contains, and how it is made, checked and mapped.
//!
//! Other processes write to all of it, so every field is an atomic, and no value read from it is
//! used as an index or an offset before it has been checked.

use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::slice;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use memmap2::{Advice, MmapOptions, MmapRaw};
use rtorchptr_types::Size;
use rustix::fs::{self, FallocateFlags, MemfdFlags, Mode, OFlags, SealFlags};

use crate::error::{damaged, os};
use crate::futex::{Event, Lock};
use crate::{Error, Result};

pub(crate) const MAGIC: [u8; 8] = *b"rtorchpt";
/// Of this layout, of envelopes and of what sockets carry. Any change to them needs a new one.
pub(crate) const VERSION: u64 = 1;

/// Every block starts at a multiple of this, as torch's own allocations do.
pub(crate) const ALIGN: usize = 64;
/// Free memory ages, and goes back to the system, in pieces of this size.
pub(crate) const CHUNK: usize = 1 << 20;
pub(crate) const MAX_CAPACITY: usize = 1 << 43;

/// A number in shared memory. Stores take effect in program order, so a process that is killed has
/// made some first part of them.
#[repr(transparent)]
pub(crate) struct Word(AtomicU64);

impl Word {
    pub(crate) fn get(&self) -> usize {
        self.0.load(Acquire) as usize
    }

    pub(crate) fn set(&self, value: usize) {
        self.0.store(value as u64, Release);
    }

    /// Only for whoever has the lock.
    pub(crate) fn add(&self, step: isize) {
        self.set(self.get().wrapping_add_signed(step));
    }
}

#[repr(C)]
pub(crate) struct Header {
    magic: Word,
    version: Word,
    capacity: Word,
    /// How many items a fifo may have, or 0 for any number.
    pub(crate) maxsize: Word,
    /// Whether its blocks travel by reference through the queues of other arenas too.
    pub(crate) roams: Word,
    pub(crate) lock: Lock,
    /// Counts out the members' ids.
    pub(crate) members: AtomicU32,
    /// An arrival in each fifo, and then room for more.
    pub(crate) events: [Event; 3],
    pub(crate) fifos: [Fifo; 2],
    /// The last hold that has ever been used. Holds count from 1, and 0 stands for none.
    pub(crate) last_hold: Word,
    pub(crate) live_holds: Word,
    /// The first of the unused holds up to `last_hold`.
    pub(crate) spare_hold: Word,
    pub(crate) gaps: Word,
    /// From here on the heap has no pages.
    pub(crate) reach: Word,
    /// In milliseconds of the monotonic clock.
    pub(crate) swept_at: Word,
}

/// A line of items. Those numbered from `head` up to `tail` are in it.
#[repr(C)]
pub(crate) struct Fifo {
    pub(crate) head: Word,
    pub(crate) tail: Word,
    /// The ends of the chain of their holds.
    pub(crate) first: Word,
    pub(crate) last: Word,
    /// The stamp of the last parcel of tickets posted, and that of the last known to be gone.
    pub(crate) posted: Word,
    pub(crate) cleared: Word,
}

/// Somebody's reference to a block. It exists from the moment that `held_by` is stored.
#[repr(C)]
pub(crate) struct Hold {
    pub(crate) held_by: Word,
    pub(crate) start: Word,
    pub(crate) nbytes: Word,
    /// Its place in its item.
    pub(crate) rank: Word,
    /// The stamp of its item's parcel, or 0.
    pub(crate) stamp: Word,
    /// The ring of holds on the same block.
    pub(crate) previous: Word,
    pub(crate) next: Word,
    /// The next hold in its fifo, or the next spare one.
    pub(crate) link: Word,
}

/// A free part of the heap.
#[repr(C)]
pub(crate) struct Gap {
    pub(crate) start: Word,
    pub(crate) end: Word,
}

/// Where each part of the file starts, which follows from the capacity alone.
#[derive(Clone, Copy, Debug)]
struct Plan {
    records: usize,
    gaps: usize,
    ages: usize,
    heap: usize,
    heap_len: usize,
}

impl Plan {
    const HOLDS: usize = 4096;

    fn new(capacity: usize) -> Self {
        const { assert!(size_of::<Header>() <= Self::HOLDS) };
        // With a little over, so that a tensor of the full capacity fits beside its envelope.
        let heap_len = (capacity + capacity / 1024 + 4096).next_multiple_of(ALIGN);
        let records = (capacity / 256).max(1 << 20);
        let gaps = Self::HOLDS + records * size_of::<Hold>();
        let ages = gaps + records * size_of::<Gap>();
        let heap = (ages + heap_len.div_ceil(CHUNK)).next_multiple_of(CHUNK);
        Self { records, gaps, ages, heap, heap_len }
    }

    fn len(self) -> usize {
        (self.heap + self.heap_len).next_multiple_of(CHUNK)
    }
}

/// An arena's file, mapped. It is sparse: only what is in use takes memory.
///
/// # Invariants
/// `map` has all `plan.len()` bytes of `file`, which cannot shrink. No lock is ever taken through
/// `file`, since the mapping and every child would keep it alive.
#[derive(Debug)]
pub(crate) struct Mapping {
    file: OwnedFd,
    map: MmapRaw,
    plan: Plan,
    pub(crate) capacity: usize,
}

impl Mapping {
    pub(crate) fn create(capacity: usize) -> Result<Self> {
        if !(1..=MAX_CAPACITY).contains(&capacity) {
            let (most, found) = (Size(MAX_CAPACITY), Size(capacity));
            return Err(Error::Invalid(format!("capacity must be 1 B to {most}, not {found}")));
        }
        let file = fs::memfd_create("rtorchptr", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)
            .map_err(os("make an arena"))?;
        fs::ftruncate(&file, Plan::new(capacity).len() as u64).map_err(os("size an arena"))?;
        fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)
            .map_err(os("seal an arena"))?;
        let new = Self::map(file, capacity)?;
        new.header().magic.set(usize::from_ne_bytes(MAGIC));
        new.header().version.set(VERSION as usize);
        new.header().capacity.set(capacity);
        new.header().gaps.set(1);
        new.gaps()[0].end.set(new.heap_len());
        Ok(new)
    }

    /// Maps what another process says is an arena.
    pub(crate) fn open(file: BorrowedFd<'_>) -> Result<Self> {
        if !fs::fcntl_get_seals(file).is_ok_and(|seals| seals.contains(SealFlags::SHRINK)) {
            return Err(damaged("the file is not sealed against shrinking"));
        }
        let file = reopen(file)?;
        let mut words = [0u64; 3];
        rustix::io::pread(&file, bytemuck::bytes_of_mut(&mut words), 0)
            .map_err(os("read an arena"))?;
        let [magic, version, capacity] = words;
        check_version(magic.to_ne_bytes(), version)?;
        let (capacity, len) = (capacity as usize, identify(file.as_fd())?.st_size as usize);
        if capacity > MAX_CAPACITY || len != Plan::new(capacity).len() {
            return Err(damaged("the size of the file does not match its capacity"));
        }
        Self::map(file, capacity)
    }

    fn map(file: OwnedFd, capacity: usize) -> Result<Self> {
        let plan = Plan::new(capacity);
        let map = MmapOptions::new().len(plan.len()).map_raw(&file).map_err(os("map an arena"))?;
        // A core dump would otherwise fill every hole.
        map.advise(Advice::DontDump).map_err(os("map an arena"))?;
        Ok(Self { file, map, plan, capacity })
    }

    /// # Safety
    /// The plan has `len` values of `T` at `offset`, and `T` consists of atomics.
    unsafe fn table<T>(&self, offset: usize, len: usize) -> &[T] {
        // SAFETY: by the invariant they are mapped, and atomics may have any value at any time.
        unsafe { slice::from_raw_parts(self.map.as_ptr().add(offset).cast(), len) }
    }

    pub(crate) fn header(&self) -> &Header {
        // SAFETY: as planned.
        unsafe { &self.table(0, 1)[0] }
    }

    pub(crate) fn holds(&self) -> &[Hold] {
        // SAFETY: as planned.
        unsafe { self.table(Plan::HOLDS, self.plan.records) }
    }

    pub(crate) fn gaps(&self) -> &[Gap] {
        // SAFETY: as planned.
        unsafe { self.table(self.plan.gaps, self.plan.records) }
    }

    /// For each chunk of the heap, the sweeps left until its free pages go back, or 0 once they have.
    pub(crate) fn ages(&self) -> &[AtomicU8] {
        // SAFETY: as planned.
        unsafe { self.table(self.plan.ages, self.plan.heap_len.div_ceil(CHUNK)) }
    }

    /// Valid for [`heap_len`](Self::heap_len) bytes while this lives.
    pub(crate) fn heap(&self) -> *mut u8 {
        self.map.as_mut_ptr().wrapping_add(self.plan.heap)
    }

    pub(crate) fn heap_len(&self) -> usize {
        self.plan.heap_len
    }

    /// Gives the whole pages in this part of the heap back to the system.
    pub(crate) fn discard(&self, range: Range<usize>) {
        self.punch(self.plan.heap + range.start..self.plan.heap + range.end);
    }

    /// Gives the pages of the holds back, and those of every gap but the first.
    pub(crate) fn discard_records(&self) {
        self.punch(Plan::HOLDS..self.plan.gaps);
        self.punch(self.plan.gaps + size_of::<Gap>()..self.plan.ages);
    }

    fn punch(&self, range: Range<usize>) {
        let page = rustix::param::page_size();
        let (start, end) = (range.start.next_multiple_of(page), range.end / page * page);
        if start < end {
            let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            // If this fails the pages only stay.
            fs::fallocate(&self.file, flags, start as u64, (end - start) as u64).ok();
        }
    }
}

impl AsFd for Mapping {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

/// A new open file description for the same file. `dup` would share the old one, and its locks.
pub(crate) fn reopen(file: BorrowedFd<'_>) -> Result<OwnedFd> {
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    fs::open(path, OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())
        .map_err(os("open an arena through /proc/self/fd"))
}

pub(crate) fn identify(file: BorrowedFd<'_>) -> Result<fs::Stat> {
    fs::fstat(file).map_err(os("examine an arena"))
}

pub(crate) fn check_version(magic: [u8; 8], version: u64) -> Result<()> {
    match (magic, version) {
        (MAGIC, VERSION) => Ok(()),
        (MAGIC, _) => Err(Error::BadPeer(format!(
            "the other process has version {version} of the shared layout, and this one has \
             {VERSION}. Give both the same release of rtorchptr"
        ))),
        _ => Err(Error::BadPeer("the other process is not using rtorchptr".into())),
    }
}
