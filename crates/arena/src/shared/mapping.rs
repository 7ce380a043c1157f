//! How an arena's file is made, checked and mapped.

#![expect(unsafe_code)]

use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::slice;
use std::sync::OnceLock;

use rtorchptr_types::Size;
use rustix::fs::{self, FallocateFlags, MemfdFlags, Mode, OFlags, SealFlags};
use rustix::io::Errno;

use super::layout::{
    CHUNK, Chunk, Gap, Header, Hold, HoldGroup, Kind, MAGIC, MAX_CAPACITY, MAX_SEGMENTS, Plan,
    VERSION, Waiter, check_version,
};
use crate::descriptor::{Descriptor, path_of};
use crate::error::{damaged, os};
use crate::mmap::{Mmap, prefetch};
use crate::{Error, Result, limits};

const MIN_RECORDS: usize = 4096;

/// An arena's file, mapped. It is sparse: only what is in use takes memory.
///
/// # Invariants
/// `file` has `plan.len()` bytes and cannot shrink. `base` has them up to the end of the first
/// segment for large blocks, and `later` has each segment after that, once it has been needed. No
/// lock is ever taken through `file`, since the windows and every child would keep it alive.
#[derive(Debug)]
pub(crate) struct Mapping {
    file: Descriptor,
    base: Mmap,
    later: OnceLock<Box<[OnceLock<Mmap>; MAX_SEGMENTS]>>,
    pub(crate) plan: Plan,
    pub(crate) kind: Kind,
}

impl Mapping {
    pub(crate) fn create(capacity: usize, kind: Kind) -> Result<Self> {
        if !(1..=MAX_CAPACITY).contains(&capacity) {
            let (most, found) = (Size(MAX_CAPACITY), Size(capacity));
            return Err(Error::Invalid(format!("capacity must be 1 B to {most}, not {found}")));
        }
        let affordable = limits::file_size().min(limits::address_space()) / 128 / Plan::PER_RECORD;
        // There can always be another of a process's own.
        let least = if kind == Kind::Standalone { 0 } else { 1 << 20 };
        let records = (capacity / 256).max(least).min(affordable).clamp(MIN_RECORDS, 1 << 31);
        let plan = Plan::new(capacity, records).within(limits::file_size());
        let plan = plan.ok_or_else(|| os("fit an arena within ulimit -f")(Errno::FBIG))?;

        let file = fs::memfd_create("rtorchptr", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)
            .map_err(os("make an arena"))?;
        fs::ftruncate(&file, plan.len() as u64).map_err(os("size an arena"))?;
        fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)
            .map_err(os("seal an arena"))?;
        let new = Self::map(file, plan, kind)?;
        let header = new.header();
        header.magic.set(usize::from_ne_bytes(MAGIC));
        header.version.set(VERSION as usize);
        header.capacity.set(capacity);
        header.kind.set(kind as usize);
        header.records.set(records);
        header.last_segment.set(1);
        new.free_everything().map(|()| new)
    }

    /// Maps what another process says is an arena.
    pub(crate) fn open(file: BorrowedFd<'_>) -> Result<Self> {
        if !fs::fcntl_get_seals(file).is_ok_and(|seals| seals.contains(SealFlags::SHRINK)) {
            return Err(damaged("the file is not sealed against shrinking"));
        }
        let file = reopen(file)?;
        let mut words = [0u64; 5];
        rustix::io::pread(&file, bytemuck::bytes_of_mut(&mut words), 0)
            .map_err(os("read an arena"))?;
        let [magic, version, capacity, _, halves] = words;
        check_version(magic.to_ne_bytes(), version)?;
        let [kind, records] = bytemuck::must_cast::<_, [u32; 2]>(halves).map(|half| half as usize);
        let (capacity, len) = (capacity as usize, identify(file.as_fd())?.st_size as usize);
        let plan = (capacity <= MAX_CAPACITY && records >= MIN_RECORDS)
            .then(|| Plan::new(capacity, records).within(len));
        let plan = plan.flatten().filter(|plan| plan.len() == len);
        let plan =
            plan.ok_or_else(|| damaged("the size of the file does not match its capacity"))?;
        let kind =
            [Kind::Bounded, Kind::Growing, Kind::Standalone, Kind::Elastic].get(kind).copied();
        Self::map(file, plan, kind.ok_or_else(|| damaged("it is of no known kind"))?)
    }

    fn map(file: OwnedFd, plan: Plan, kind: Kind) -> Result<Self> {
        let base = Mmap::shared(file.as_fd(), 0..plan.heap + plan.small + plan.stride);
        Ok(Self {
            base: base.map_err(os("map an arena"))?,
            file: file.into(),
            later: OnceLock::new(),
            plan,
            kind,
        })
    }

    /// # Safety
    /// The plan has `len` values of `T` at `offset`, and `T` consists of atomics.
    unsafe fn table<T>(&self, offset: usize, len: usize) -> &[T] {
        // SAFETY: by the invariant they are mapped, and atomics may have any value at any time.
        unsafe { slice::from_raw_parts(self.base.start().add(offset).cast(), len) }
    }

    pub(crate) fn header(&self) -> &Header {
        // SAFETY: `Plan::new` starts the file with the header, inside `base`, which outlives `self`.
        unsafe { &self.table(0, 1)[0] }
    }

    pub(crate) fn waiters(&self) -> &[Waiter] {
        // SAFETY: `Plan::new` puts the waiters there, inside `base`, which outlives `self`.
        unsafe { self.table(Plan::WAITERS, Plan::MAX_WAITERS) }
    }

    pub(crate) fn holds(&self) -> &[Hold] {
        // SAFETY: `Plan::new` puts this many holds there, inside `base`, which outlives `self`.
        unsafe { self.table(Plan::HOLDS, self.plan.records) }
    }

    pub(crate) fn groups(&self) -> &[HoldGroup] {
        // SAFETY: `Plan::new` puts this many groups there, inside `base`, which outlives `self`.
        unsafe { self.table(self.plan.groups, self.plan.records / 16) }
    }

    pub(crate) fn gaps(&self) -> &[Gap] {
        // SAFETY: `Plan::new` puts this many gaps there, inside `base`, which outlives `self`.
        unsafe { self.table(self.plan.gaps, self.plan.records + Plan::EXTRA_GAPS) }
    }

    pub(crate) fn chunks(&self) -> &[Chunk] {
        // SAFETY: `Plan::new` puts a chunk's state there for each of the heap's, inside `base`, which outlives `self`.
        unsafe { self.table(self.plan.chunks, self.plan.heap_len() / CHUNK) }
    }

    /// Starts fetching what a call on `side` is about to change. Another core has usually had all of
    /// it last, and under the lock each cache line would be awaited in turn.
    #[inline]
    pub(crate) fn prefetch(&self, side: usize) {
        prefetch(self.header());
        prefetch(&self.header().sides[side]);
        prefetch(&self.gaps()[0]);
        // Spare holds are used again newest first, so a short queue keeps to these.
        self.holds()[1..=4].iter().for_each(|hold| prefetch(hold));
    }

    /// Where this offset of the heap is. The rest of its segment is valid while this lives.
    ///
    /// The caller has the arena's local lock, so that no fork finds a window half made.
    pub(crate) fn address(&self, offset: usize) -> Result<*mut u8> {
        let Self { plan, file, .. } = self;
        assert!(offset < plan.heap_len());
        let Some(later) = plan.segment_of(offset).checked_sub(2) else {
            return Ok(self.base.start().wrapping_add(plan.heap + offset));
        };
        let (window, start) =
            (&self.later.get_or_init(Box::default)[later], plan.segment(later + 2).start);
        let window = match window.get() {
            Some(window) => window,
            None => {
                let new =
                    Mmap::shared(file.as_fd(), plan.heap + start..plan.heap + start + plan.stride);
                let new = new.map_err(os("map more of an arena"))?;
                window.get_or_init(|| new)
            }
        };
        Ok(window.start().wrapping_add(offset - start))
    }

    /// The offset of the heap that is at `address`.
    pub(crate) fn offset_of(&self, address: usize) -> Option<usize> {
        if let Some(offset) = self.base.offset_of(address) {
            return offset.checked_sub(self.plan.heap);
        }
        self.later.get()?.iter().zip(2..).find_map(|(window, number)| {
            Some(window.get()?.offset_of(address)? + self.plan.segment(number).start)
        })
    }

    /// Gives the whole pages in this part of the heap back to the system.
    pub(crate) fn discard(&self, range: Range<usize>) {
        self.punch(self.plan.heap + range.start..self.plan.heap + range.end);
    }

    /// Gives the pages of the tables back, once the arena has no block and its gaps have been made afresh.
    pub(crate) fn discard_records(&self) {
        self.punch(Plan::HOLDS..self.plan.gaps);
        self.punch(self.plan.gaps + Plan::EXTRA_GAPS * size_of::<Gap>()..self.plan.chunks);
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
    fs::open(path_of(&file), OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())
        .map_err(os("open an arena through /proc/self/fd"))
}

pub(crate) fn identify(file: BorrowedFd<'_>) -> Result<fs::Stat> {
    fs::fstat(file).map_err(os("examine an arena"))
}
