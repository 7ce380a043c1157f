//! What an arena's file contains, and where.
//!
//! Other processes write to all of it, so every field is an atomic, and no value read from it is
//! used as an index or an offset before it has been checked.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use super::futex::{Event, Lock};
use crate::{Error, Result};

pub(crate) const MAGIC: [u8; 8] = *b"rtorchpt";
/// Of this layout, of envelopes and of what sockets carry. Any change to them needs a new one.
pub(crate) const VERSION: u64 = 4;

/// Every block starts at a multiple of this, as torch's own allocations do.
pub(crate) const ALIGN: usize = 64;
/// Memory ages, and goes back to the system, in pieces of this size. It is that of a huge page
/// where pages have 4 KiB, and a multiple of a page everywhere.
pub(crate) const CHUNK: usize = 2 << 20;
pub(crate) const MAX_CAPACITY: usize = 1 << 43;
pub(crate) const MAX_SEGMENTS: usize = 32;

macro_rules! numbers {
    ($($name:ident($atomic:ident),)*) => {$(
        /// A number in shared memory. Stores take effect in program order, so a process that is
        /// killed has made some first part of them.
        #[repr(transparent)]
        pub(crate) struct $name($atomic);

        impl $name {
            pub(crate) fn get(&self) -> usize {
                self.0.load(Acquire) as usize
            }

            pub(crate) fn set(&self, value: usize) {
                self.0.store(value as _, Release);
            }

            /// Gives the new value. Only for whoever has the lock.
            pub(crate) fn add(&self, step: isize) -> usize {
                let sum = self.get().wrapping_add_signed(step);
                self.set(sum);
                sum
            }
        }
    )*};
}

numbers! {
    Word(AtomicU64),
    Half(AtomicU32),
}

/// What changes with every item shares a cache line with the lock, or with the rest of its side.
#[repr(C)]
pub(crate) struct Header {
    pub(crate) magic: Word,
    pub(crate) version: Word,
    pub(crate) capacity: Word,
    /// How many items a fifo may have, or 0 for any number.
    pub(crate) maxsize: Word,
    pub(crate) kind: Half,
    pub(crate) records: Half,
    pub(crate) lock: Lock,
    /// Counts out the members' ids.
    pub(crate) members: AtomicU32,
    /// The first of the unused holds up to `last_hold`.
    pub(crate) spare_hold: Half,
    pub(crate) live_holds: Half,
    /// The last entry of the table of gaps that has been used.
    pub(crate) gaps: Half,
    pub(crate) waiters: Half,

    pub(crate) sides: [Side; 2],

    /// For anything that a sender may be waiting for.
    pub(crate) space: Event,
    /// The last hold that has ever been used. Holds count from 1, and 0 stands for none.
    pub(crate) last_hold: Half,
    pub(crate) groups: Half,
    /// The last segment whose free parts are among the gaps. No later one has a block.
    pub(crate) last_segment: Half,
    /// How far into each zone there may be pages.
    pub(crate) reach: [Word; 2],
    /// In milliseconds of the monotonic clock.
    pub(crate) swept_at: Word,
    /// Counts out the waiters' positions in line.
    pub(crate) positions: Word,
}

/// What an arena is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    /// A queue or a connection, whose senders wait for room.
    Bounded,
    /// A queue whose senders go on in their own arenas when it is full.
    Growing,
    /// For a process's tensors outside any queue. Its blocks travel by reference through the queues of other arenas.
    Standalone,
    /// As `Growing`, but its senders wait while [`MOST_QUEUED`] has not been received.
    Elastic,
}

pub(crate) const MOST_QUEUED: usize = 1 << 30;

impl Kind {
    pub(crate) fn grows(self) -> bool {
        matches!(self, Self::Growing | Self::Elastic)
    }
}

/// One direction: its share of the capacity, and its fifo.
#[repr(C, align(64))]
pub(crate) struct Side {
    /// The bytes of the blocks that were allocated on this side.
    pub(crate) used: Word,
    /// Those of them that receiving every item would not free.
    pub(crate) kept: Word,
    /// Those of them that a call is in the middle of sending or receiving.
    pub(crate) in_flight: Word,
    /// The items numbered from `head` up to `tail` are in the fifo.
    pub(crate) head: Word,
    /// The stamp of the last packet of tickets that was sent, and of the last known to be gone.
    pub(crate) stamp_sent: Word,
    pub(crate) stamp_cleared: Word,
    /// The ends of the chain of the items' holds.
    pub(crate) first: Half,
    pub(crate) last: Half,
    /// Whether a connection's socket has a packet that nobody has read.
    pub(crate) is_rung: Half,
    pub(crate) arrival: Event,
    /// A receiver watches this, so it starts the next cache line.
    pub(crate) tail: Word,
    /// The bytes that all items so far have had copied to their senders' own arenas.
    pub(crate) spilled: Word,
}

/// Somebody's reference to a block. It exists from the moment that `held_by` is stored.
#[repr(C, align(64))]
pub(crate) struct Hold {
    pub(crate) held_by: Word,
    pub(crate) start: Word,
    pub(crate) nbytes: Word,
    /// The stamp of its item's packet, or 0.
    pub(crate) stamp: Word,
    /// What its side had [spilled](Side::spilled) before its item.
    pub(crate) spilled_before: Word,
    pub(crate) side: Half,
    /// Its place in its item.
    pub(crate) rank: Half,
    /// The next hold in its fifo, or the next spare one.
    pub(crate) link: Half,
    /// The record that counts the block's holds. That one stays in use until the block is free.
    pub(crate) root: Half,
    /// In a root: the block's holds, and how many of them are kept.
    pub(crate) holds: Half,
    pub(crate) kept: Half,
}

/// The holds that have one lifetime, summed. It is unused while it has none.
#[repr(C, align(64))]
pub(crate) struct HoldGroup {
    /// Its [`Lifetime`](super::member::Lifetime).
    pub(crate) member: Half,
    pub(crate) first_fork: Half,
    pub(crate) until: Half,
    pub(crate) holds: Half,
    /// Of the holds that are kept.
    pub(crate) blocks: Half,
    pub(crate) nbytes: Word,
}

/// A sender that is waiting for room.
#[repr(C)]
pub(crate) struct Waiter {
    pub(crate) position: Word,
    pub(crate) nbytes: Word,
    /// When it last looked for room, in milliseconds of the monotonic clock.
    pub(crate) seen_at: Word,
    pub(crate) member: Half,
    pub(crate) side: Half,
    pub(crate) slots: Half,
}

/// A free part of the heap. See `gap_tree.rs`.
#[repr(C)]
pub(crate) struct Gap {
    pub(crate) start: Word,
    pub(crate) end: Word,
    /// The length of the longest, of this one and all below it.
    pub(crate) longest: Word,
    /// The trees of those before it and after it, or 0.
    pub(crate) children: [Half; 2],
}

/// The state of some pages of the heap.
#[repr(C)]
pub(crate) struct Chunk {
    /// The sweeps left until its free pages go back, or 0 once they have.
    pub(crate) age: AtomicU8,
    /// Whether a huge page has been asked for since then.
    pub(crate) is_populated: AtomicU8,
}

/// Where each part of the file starts.
///
/// The heap has two zones: a segment for small blocks, and then segments that could each take the
/// whole capacity. The later ones are used only when kept blocks have cut up the earlier.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Plan {
    pub(crate) capacity: usize,
    /// The capacity with a little over, so that a tensor of that size fits beside its envelope.
    pub(crate) limit: usize,
    pub(crate) records: usize,
    pub(crate) groups: usize,
    pub(crate) gaps: usize,
    pub(crate) chunks: usize,
    pub(crate) heap: usize,
    pub(crate) small: usize,
    pub(crate) stride: usize,
    /// After the one for small blocks.
    pub(crate) segments: usize,
}

impl Plan {
    pub(crate) const WAITERS: usize = 1024;
    pub(crate) const MAX_WAITERS: usize = 384;
    pub(crate) const HOLDS: usize = 16 << 10;
    /// The bytes of the tables, at most, for each record.
    pub(crate) const PER_RECORD: usize = 104;
    /// Beyond one for each record: the head of the table, and one for each segment.
    pub(crate) const EXTRA_GAPS: usize = MAX_SEGMENTS + 2;

    /// With one segment. `capacity` is at most [`MAX_CAPACITY`], and `records` fits a [`Half`].
    pub(crate) fn new(capacity: usize, records: usize) -> Self {
        const {
            assert!(size_of::<Header>() <= Self::WAITERS);
            assert!(Self::WAITERS + Self::MAX_WAITERS * size_of::<Waiter>() <= Self::HOLDS);
        }
        let limit = (capacity + capacity / 1024 + 4096).next_multiple_of(ALIGN);
        let small = (capacity / 32).max(1).next_multiple_of(CHUNK);
        let stride = (limit + ALIGN).next_multiple_of(CHUNK);
        let groups = Self::HOLDS + records * size_of::<Hold>();
        let gaps = groups + records / 16 * size_of::<HoldGroup>();
        let chunks = gaps + (records + Self::EXTRA_GAPS) * size_of::<Gap>();
        let most_chunks = (small + MAX_SEGMENTS * stride) / CHUNK;
        let heap = (chunks + most_chunks * size_of::<Chunk>()).next_multiple_of(CHUNK);
        Self { capacity, limit, records, groups, gaps, chunks, heap, small, stride, segments: 1 }
    }

    /// With as many segments as a file of `len` bytes has room for, if that is any.
    pub(crate) fn within(self, len: usize) -> Option<Self> {
        let segments = (len.checked_sub(self.heap + self.small)? / self.stride).min(MAX_SEGMENTS);
        (segments > 0).then_some(Self { segments, ..self })
    }

    pub(crate) fn heap_len(&self) -> usize {
        self.small + self.segments * self.stride
    }

    pub(crate) fn len(&self) -> usize {
        self.heap + self.heap_len()
    }

    pub(crate) fn zones(&self) -> [Range<usize>; 2] {
        [0..self.small, self.small..self.heap_len()]
    }

    /// The number of the segment that has this offset of the heap. That for small blocks is 0.
    pub(crate) fn segment_of(&self, offset: usize) -> usize {
        match offset.checked_sub(self.small) {
            None => 0,
            Some(rest) if rest < self.stride => 1,
            Some(rest) => 1 + rest / self.stride,
        }
    }

    /// Where a segment's blocks may lie. It stops short of the next, so that no gap spans both.
    pub(crate) fn segment(&self, number: usize) -> Range<usize> {
        let end = self.small + number * self.stride;
        (if number == 0 { 0 } else { end - self.stride })..end - ALIGN
    }
}

pub(crate) fn check_version(magic: [u8; 8], version: u64) -> Result<()> {
    let older = if version < VERSION { "the other process" } else { "this one" };
    match (magic, version) {
        (MAGIC, VERSION) => Ok(()),
        (MAGIC, _) => Err(Error::BadPeer(format!(
            "the other process has version {version} of the shared layout, and this one has \
             {VERSION}: upgrade rtorchptr in {older}"
        ))),
        _ => Err(Error::BadPeer("the other process is not using rtorchptr".into())),
    }
}
