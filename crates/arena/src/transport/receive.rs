//! Waiting for an item, and taking it from a fifo.

#![expect(unsafe_code)]

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{hint, io, slice, thread};

use rustix::event::PollFlags;
use rustix::net::RecvFlags;
use smallvec::{SmallVec, smallvec};

use super::message::Envelope;
use super::route::{MAX_SKIPPED, Route};
use super::socket;
use crate::error::{damaged, os};
use crate::process::arena::{Arena, Locked, STALL};
use crate::process::block::{Block, InFlight, copy};
use crate::process::raw_block::{RawBlock, RawBlocks};
use crate::process::registry;
use crate::shared::layout::Side;
use crate::shared::ledger::HeldBy;
use crate::wait::Wait;
use crate::{Error, Message, Result};

/// Waking an idle core can take ten times as long as passing an item. So a receiver whose last wait
/// was shorter than this spins for up to this long before it sleeps.
const MAX_SPIN: Duration = Duration::from_micros(250);
/// After this much of the spinning, it lets other threads run between looks.
const YIELD_AFTER: Duration = Duration::from_micros(5);
/// An envelope no larger is copied out and freed at once, which spares taking the lock again.
const SHORT_ENVELOPE: usize = 2048;

impl Route<'_> {
    fn fifo(&self) -> &Side {
        &self.arena.mapping.header().sides[self.side]
    }

    pub(crate) fn receive(&self, wait: Wait) -> Result<Message> {
        let should_spin = &self.arena.should_spin;
        let (mut waiting_since, mut opened_for, mut _arenas) = (None, 0, Vec::new());
        self.arena.note_receiver(self.side);
        loop {
            if self.fifo().len() == 0 && !wait.is_over() {
                let since = *waiting_since.get_or_insert_with(Instant::now);
                if should_spin.load(Relaxed) {
                    wait.sleep(|_| should_spin.store(self.watch(since), Relaxed))?;
                }
            }
            self.arena.mapping.prefetch(self.side);
            let locked = self.arena.lock(wait)?;
            match locked.ledger.first_stamp(self.side)? {
                Some(stamp @ 1..) if stamp != opened_for => {
                    let tickets = self.peek_tickets(stamp)?;
                    drop(locked);
                    (opened_for, _arenas) = (stamp, open_arenas(&tickets)?);
                }
                Some(stamp) => {
                    if let Some(since) = waiting_since.filter(|_| !should_spin.load(Relaxed)) {
                        should_spin.store(since.elapsed() < MAX_SPIN, Relaxed);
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

    /// Waits for an item without going to sleep. Returns whether one came within `MAX_SPIN`.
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
                waited if waited >= MAX_SPIN => return false,
                waited if waited >= YIELD_AFTER => thread::yield_now(),
                _ => {}
            }
        }
    }

    fn sleep(&self, locked: Locked<'_>, wait: Wait) -> Result<()> {
        let futex = self.doorbell.is_none().then(|| self.fifo().arrival.arm());
        drop(locked);
        wait.sleep(|limit| match (futex, self.doorbell) {
            (Some(sleep), _) => sleep(limit),
            (None, doorbell) => {
                _ = doorbell
                    .map(|doorbell| socket::ready(doorbell.socket.as_fd(), PollFlags::IN, limit))
            }
        })
    }

    /// Whatever can fail for lack of a resource comes first, so that the item then stays queued.
    fn take(&self, mut locked: Locked<'_>, stamp: usize, wait: Wait) -> Result<Message> {
        let tickets = if stamp == 0 { Vec::new() } else { self.peek_tickets(stamp)? };
        let crowded = || io::Error::other("its arena has too many processes and exports");
        let group = locked.own_group().ok_or_else(|| os("receive an item")(crowded()))?;
        let (holds, next) = locked.ledger.first_item(self.side)?;
        let mut raw_blocks = RawBlocks::new();
        for hold in holds {
            let span = locked.ledger.span(locked.ledger.hold(hold)?)?;
            raw_blocks.push(RawBlock { hold, span, data: locked.ledger.address(span.start)? });
        }
        locked.ledger.pop(self.side, next);
        let (first, rest) =
            raw_blocks.split_first_mut().ok_or_else(|| damaged("an item is empty"))?;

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
            None => _ = locked.ledger.pass(locked.ledger.hold(first.hold)?, HeldBy::Call(group))?,
        }
        for raw in &mut *rest {
            locked.ledger.pass(locked.ledger.hold(raw.hold)?, HeldBy::User(group))?;
            *raw = locked.keep(*raw)?;
        }
        // An end that has gone is reported once nothing is left.
        self.tidy(&locked, false).ok();
        drop(locked);

        let in_place = || Envelope::InPlace(InFlight::new(self.arena, smallvec![*first]));
        let envelope = copied.map_or_else(in_place, Envelope::Copied);
        let mut blocks: SmallVec<[_; 2]> =
            rest.iter().map(|&raw| Some(Block::new(self.arena.clone(), raw))).collect();
        Message::read(&envelope, &mut blocks, &tickets, wait)
    }

    /// Leaves the packet in the socket, so that the item is still whole if we die now. Any ahead of
    /// it are of earlier items, or were left by dead processes.
    fn peek_tickets(&self, stamp: usize) -> Result<Vec<OwnedFd>> {
        for _ in 0..MAX_SKIPPED {
            let Some(packet) = socket::receive(self.ticket_socket.as_fd(), RecvFlags::PEEK)? else {
                break;
            };
            if packet.words[0] == stamp.to_ne_bytes() {
                return packet.into_files();
            }
            socket::receive(self.ticket_socket.as_fd(), RecvFlags::empty())?;
        }
        Err(damaged("the descriptors of an item are missing"))
    }

    /// Empties the sockets if the fifo is empty. Fails if nothing more can come.
    fn tidy(&self, _: &Locked<'_>, is_idle: bool) -> Result<()> {
        let fifo = self.fifo();
        if fifo.len() > 0 {
            return Ok(());
        }
        if fifo.stamp_cleared.get() != fifo.stamp_sent.get() {
            let next = || socket::receive(self.ticket_socket.as_fd(), RecvFlags::empty()).ok()?;
            std::iter::from_fn(next).take(MAX_SKIPPED).for_each(drop);
            fifo.stamp_cleared.set(fifo.stamp_sent.get());
        }
        let Some(doorbell) =
            self.doorbell.filter(|doorbell| is_idle || doorbell.is_polled.load(Relaxed))
        else {
            return Ok(());
        };
        fifo.is_rung.set(0);
        doorbell.silence()
    }

    /// Reads a doorbell's packet that stands for no item. If that fails, the next `recv` does it.
    pub(crate) fn clear_doorbell(&self) {
        if let Ok(Some(locked)) = self.arena.try_lock(STALL) {
            self.tidy(&locked, true).ok();
        }
    }
}

/// Opens the arenas of an item that is still queued, so that it stays there if we lack descriptors.
/// A bad ticket is passed over: its item must be taken out to be refused.
fn open_arenas(tickets: &[OwnedFd]) -> Result<Vec<Arc<Arena>>> {
    let opened = tickets.iter().map(|ticket| registry::open(ticket.as_fd()));
    opened.filter(|arena| !matches!(arena, Err(Error::BadPeer(_)))).collect()
}
