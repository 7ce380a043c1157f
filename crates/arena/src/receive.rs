//! Waiting for an item, and taking it from a fifo.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{hint, io, slice, thread};

use rustix::event::PollFlags;
use rustix::net::RecvFlags;
use smallvec::{SmallVec, smallvec};

use crate::arena::{Arena, Locked, STALL};
use crate::block::{Block, Cargo, copy};
use crate::error::{damaged, os};
use crate::grip::{Grip, Grips};
use crate::layout::Side;
use crate::ledger::HeldBy;
use crate::message::Envelope;
use crate::route::{MAX_SKIPPED, Route};
use crate::wait::Wait;
use crate::{Error, Message, Result, registry, socket};

/// Waking an idle core can take ten times as long as passing an item. So a receiver whose last wait
/// was shorter than this stays awake for this much of its next.
const BRISK: Duration = Duration::from_micros(250);
/// For this much of that it keeps its core, and after that it lets any other thread run.
const EAGER: Duration = Duration::from_micros(5);
/// An envelope no larger is copied out and freed at once, which spares taking the lock again.
const SHORT_ENVELOPE: usize = 2048;

impl Route<'_> {
    fn fifo(&self) -> &Side {
        &self.arena.mapping.header().sides[self.side]
    }

    pub(crate) fn receive(&self, wait: Wait) -> Result<Message> {
        let is_brisk = &self.arena.is_brisk;
        let (mut waiting_since, mut opened_for, mut _guests) = (None, 0, Vec::new());
        self.arena.note_receiver(self.side);
        loop {
            if self.fifo().len() == 0 && !wait.is_over() {
                let since = *waiting_since.get_or_insert_with(Instant::now);
                if is_brisk.load(Relaxed) {
                    wait.nap(|_| is_brisk.store(self.watch(since), Relaxed))?;
                }
            }
            self.arena.mapping.prefetch(self.side);
            let locked = self.arena.lock(wait)?;
            match locked.ledger.first_stamp(self.side)? {
                Some(stamp @ 1..) if stamp != opened_for => {
                    let tickets = self.peek_parcel(stamp)?;
                    drop(locked);
                    (opened_for, _guests) = (stamp, open_guests(&tickets)?);
                }
                Some(stamp) => {
                    if let Some(since) = waiting_since.filter(|_| !is_brisk.load(Relaxed)) {
                        is_brisk.store(since.elapsed() < BRISK, Relaxed);
                    }
                    return self.take(locked, stamp, wait);
                }
                None => {
                    self.tidy(&locked, true)?;
                    if wait.is_over() {
                        return Err(Error::TimedOut("nothing has arrived".into()));
                    }
                    self.sleep(locked, wait)?;
                }
            }
        }
    }

    /// Waits for an item without going to sleep. Returns whether one came while the wait was brisk.
    fn watch(&self, since: Instant) -> bool {
        let (head, tail) = (self.fifo().head.get(), &self.fifo().tail);
        loop {
            for _ in 0..32 {
                if tail.get() != head {
                    return true;
                }
                hint::spin_loop();
            }
            match since.elapsed() {
                waited if waited >= BRISK => return false,
                waited if waited >= EAGER => thread::yield_now(),
                _ => {}
            }
        }
    }

    fn sleep(&self, locked: Locked<'_>, wait: Wait) -> Result<()> {
        let futex = self.bell.is_none().then(|| self.fifo().arrival.arm());
        drop(locked);
        wait.nap(|limit| match (futex, self.bell) {
            (Some(sleep), _) => sleep(limit),
            (None, bell) => _ = bell.map(|bell| socket::ready(bell.socket, PollFlags::IN, limit)),
        })
    }

    /// Whatever can fail for want of something comes first, so that the item then stays queued.
    fn take(&self, mut locked: Locked<'_>, stamp: usize, wait: Wait) -> Result<Message> {
        let tickets = if stamp == 0 { Vec::new() } else { self.peek_parcel(stamp)? };
        let crowded = || io::Error::other("its arena has too many processes and exports");
        let us = locked.us().ok_or_else(|| os("receive an item")(crowded()))?;
        let (holds, next) = locked.ledger.first_item(self.side)?;
        let mut grips = Grips::new();
        for hold in holds {
            let span = locked.ledger.span(locked.ledger.hold(hold)?)?;
            grips.push(Grip { hold, span, data: locked.ledger.address(span.start)? });
        }
        locked.ledger.pop(self.side, next);
        if stamp != 0 {
            socket::receive(self.post, RecvFlags::empty()).ok();
        }
        let (first, rest) = grips.split_first_mut().ok_or_else(|| damaged("an item is empty"))?;

        let mut space = [MaybeUninit::<u8>::uninit(); SHORT_ENVELOPE];
        let copied = space.get_mut(..first.span.nbytes).map(|space| {
            // SAFETY: both have that many bytes, and the copy writes them all.
            unsafe {
                copy(space.as_mut_ptr().cast(), first.data, space.len());
                slice::from_raw_parts(space.as_ptr().cast(), space.len())
            }
        });
        match copied {
            Some(_) => locked.ledger.release(first.hold)?,
            None => _ = locked.ledger.pass(locked.ledger.hold(first.hold)?, HeldBy::Carrier(us))?,
        }
        for grip in &mut *rest {
            locked.ledger.pass(locked.ledger.hold(grip.hold)?, HeldBy::Keeper(us))?;
            *grip = locked.keep(*grip)?;
        }
        // An end that has gone is reported once nothing is left.
        self.tidy(&locked, false).ok();
        drop(locked);

        let in_place = || Envelope::InPlace(Cargo::new(self.arena, smallvec![*first]));
        let envelope = copied.map_or_else(in_place, Envelope::Copied);
        let mut blocks: SmallVec<[_; 2]> =
            rest.iter().map(|&grip| Some(Block::new(self.arena.clone(), grip))).collect();
        Message::read(&envelope, &mut blocks, &tickets, wait)
    }

    /// Leaves the parcel in the socket, so that the item is still whole if we die now. Those ahead of
    /// it were left by the dead.
    fn peek_parcel(&self, stamp: usize) -> Result<Vec<OwnedFd>> {
        for _ in 0..MAX_SKIPPED {
            let Some(parcel) = socket::receive(self.post, RecvFlags::PEEK)? else { break };
            if parcel.words[0] == stamp.to_ne_bytes() {
                return parcel.into_files();
            }
            socket::receive(self.post, RecvFlags::empty())?;
        }
        Err(damaged("the descriptors of an item are missing"))
    }

    /// Empties the sockets if the fifo is empty. Fails if nothing more can come.
    fn tidy(&self, _: &Locked<'_>, is_idle: bool) -> Result<()> {
        let fifo = self.fifo();
        if fifo.len() > 0 {
            return Ok(());
        }
        if fifo.cleared.get() != fifo.posted.get() {
            let next = || socket::receive(self.post, RecvFlags::empty()).ok()?;
            std::iter::from_fn(next).take(MAX_SKIPPED).for_each(drop);
            fifo.cleared.set(fifo.posted.get());
        }
        let Some(bell) = self.bell.filter(|bell| is_idle || bell.is_polled.load(Relaxed)) else {
            return Ok(());
        };
        fifo.is_rung.set(0);
        bell.silence()
    }

    /// Reads a ring that stands for no item. If that fails, the next `recv` does it.
    pub(crate) fn hush(&self) {
        if let Ok(Some(locked)) = self.arena.try_lock(STALL) {
            self.tidy(&locked, true).ok();
        }
    }
}

/// Opens the arenas of an item that is still queued, so that it stays there if we lack descriptors.
/// A bad ticket is passed over: its item must be taken out to be refused.
fn open_guests(tickets: &[OwnedFd]) -> Result<Vec<Arc<Arena>>> {
    let opened = tickets.iter().map(|ticket| registry::open(ticket.as_fd()));
    opened.filter(|arena| !matches!(arena, Err(Error::BadPeer(_)))).collect()
}
