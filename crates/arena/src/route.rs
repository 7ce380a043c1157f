//! Sending and receiving through one fifo, for queues and connections alike.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::net::RecvFlags;

use crate::arena::{Arena, Locked};
use crate::block::Block;
use crate::error::damaged;
use crate::layout::check_version;
use crate::ledger::Span;
use crate::outgoing::Outgoing;
use crate::room::{Attempt, Lack};
use crate::ticket::Ticket;
use crate::wait::Wait;
use crate::{Error, Result, Storage, Tensor};
use crate::{Message, registry, socket};

/// How many packets to read past in one go. Only a peer that is flooding us sends more.
const MAX_SKIPPED: usize = 4096;

/// Waking an idle core can take ten times as long as passing an item. So a receiver whose last wait
/// was shorter than this stays awake for this much of its next.
const BRISK: Duration = Duration::from_micros(250);

pub(crate) struct Route<'a> {
    pub(crate) arena: &'a Arc<Arena>,
    pub(crate) fifo: usize,
    /// Carries an item's tickets, as one parcel with a stamp. Parcels are posted and collected under
    /// the lock, so they keep the order of their items.
    pub(crate) post: BorrowedFd<'a>,
    /// A connection's socket. It has a packet to read whenever the fifo has an item.
    pub(crate) bell: Option<BorrowedFd<'a>>,
}

impl Route<'_> {
    pub(crate) fn send(
        &self,
        tensors: &[Tensor<impl Storage>],
        data: &[u8],
        wait: Wait,
    ) -> Result<()> {
        let item = Outgoing::new(self.arena, tensors, data, wait)?;
        let sizes = item.sizes();
        let fresh = self.arena.with_room(wait, |locked| match self.has_place(locked)? {
            true => locked.allocate(&sizes),
            false => Ok(Err(Lack::Places)),
        })?;
        let blocks = item.write(Block::all(self.arena, fresh), wait)?;
        self.arena.with_room(wait, |locked| self.publish(locked, &blocks, &item.tickets))
    }

    /// Fails if this is a connection whose other end has gone.
    pub(crate) fn check_peer(&self) -> Result<()> {
        match self.bell.filter(|&bell| socket::ready(bell, PollFlags::empty(), Duration::ZERO)) {
            Some(bell) => silence(bell).and(Err(Error::Disconnected)),
            None => Ok(()),
        }
    }

    fn has_place(&self, locked: &Locked<'_>) -> Result<bool> {
        self.check_peer()?;
        let maxsize = locked.ledger.header().maxsize.get();
        Ok(maxsize == 0 || locked.ledger.fifo(self.fifo).len() < maxsize)
    }

    /// The parcel and the bell go first. A death then leaves one too many of them, never one too few.
    fn publish(&self, locked: &Locked<'_>, blocks: &[Block], tickets: &[Ticket]) -> Attempt<()> {
        let line = locked.ledger.fifo(self.fifo);
        if !self.has_place(locked)? {
            return Ok(Err(Lack::Places));
        }
        if !locked.ledger.has_holds(blocks.len()) {
            return Ok(Err(Lack::Holds));
        }
        let mut stamp = 0;
        if !tickets.is_empty() {
            line.posted.add(1);
            stamp = line.posted.get();
            let files: Vec<_> = tickets.iter().map(Ticket::as_fd).collect();
            if !socket::send(self.post, &stamp.to_ne_bytes(), &files)? {
                return Ok(Err(Lack::Postage));
            }
        }
        if let Some(bell) = self.bell.filter(|_| line.len() == 0) {
            socket::send(bell, &[0], &[])?;
        }
        let holds = blocks.iter().map(|block| locked.hold_on(block.span));
        locked.ledger.push(self.fifo, holds, stamp).map(Ok)
    }

    pub(crate) fn receive(&self, wait: Wait) -> Result<Message> {
        let mut waiting_since = None::<Instant>;
        let (mut opened_for, mut _guests) = (0, Vec::new());
        loop {
            let mut locked = self.arena.lock(wait)?;
            if let Some(stamp @ 1..) = locked.ledger.peek(self.fifo)?
                && stamp != opened_for
            {
                let tickets = self.peek_parcel(stamp)?;
                drop(locked);
                (opened_for, _guests) = (stamp, open_guests(&tickets)?);
                continue;
            }
            let taken = self.take(&mut locked)?;
            let is_open = self.tidy(&locked);
            if let Some(since) = waiting_since {
                locked.local.is_brisk = since.elapsed() < BRISK;
            }
            if let Some((spans, tickets)) = taken {
                drop(locked);
                return Message::read(&Block::all(self.arena, spans), &tickets, wait);
            }
            is_open?;
            if wait.is_over() {
                return Err(Error::TimedOut("nothing has arrived".into()));
            }
            let since = *waiting_since.get_or_insert_with(Instant::now);
            if locked.local.is_brisk {
                drop(locked);
                wait.nap(|_| self.watch(since))?;
            } else if let Some(bell) = self.bell {
                drop(locked);
                wait.nap(|limit| _ = socket::ready(bell, PollFlags::IN, limit))?;
            } else {
                let sleep = self.arena.mapping.header().events[self.fifo].arm();
                drop(locked);
                wait.nap(sleep)?;
            }
        }
    }

    /// Waits for an item without going to sleep, for as long as the wait still counts as brisk.
    fn watch(&self, since: Instant) {
        let line = &self.arena.mapping.header().fifos[self.fifo];
        while line.len() == 0 && since.elapsed() < BRISK {
            thread::yield_now();
        }
    }

    fn take(&self, locked: &mut Locked<'_>) -> Result<Option<(Vec<Span>, Vec<OwnedFd>)>> {
        let Some(stamp) = locked.ledger.peek(self.fifo)? else { return Ok(None) };
        let tickets = if stamp == 0 { Vec::new() } else { self.peek_parcel(stamp)? };
        let holds = locked.ledger.pop(self.fifo, locked.us())?;
        if stamp != 0 {
            socket::receive(self.post, RecvFlags::empty()).ok();
        }
        let spans = holds.into_iter().map(|hold| locked.keep(hold)).collect::<Result<_>>()?;
        Ok(Some((spans, tickets)))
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
    fn tidy(&self, locked: &Locked<'_>) -> Result<()> {
        let line = locked.ledger.fifo(self.fifo);
        if line.len() > 0 {
            return Ok(());
        }
        if line.cleared.get() != line.posted.get() {
            let next = || socket::receive(self.post, RecvFlags::empty()).ok()?;
            std::iter::from_fn(next).take(MAX_SKIPPED).for_each(drop);
            line.cleared.set(line.posted.get());
        }
        self.bell.map_or(Ok(()), silence)
    }
}

/// Opens the arenas of an item that is still queued, so that it stays there if we lack descriptors.
/// A bad ticket is passed over: its item must be taken out to be refused.
fn open_guests(tickets: &[OwnedFd]) -> Result<Vec<Arc<Arena>>> {
    let opened = tickets.iter().map(|ticket| registry::open(ticket.as_fd()));
    opened.filter(|arena| !matches!(arena, Err(Error::BadPeer(_)))).collect()
}

/// Reads every ring. A longer packet is the greeting of a listener that has refused us, and is left.
fn silence(bell: BorrowedFd<'_>) -> Result<()> {
    for _ in 0..MAX_SKIPPED {
        let Some(packet) = socket::receive(bell, RecvFlags::PEEK)? else { break };
        if packet.len > 1 {
            check_version(packet.words[0], u64::from_le_bytes(packet.words[1]))?;
        }
        socket::receive(bell, RecvFlags::empty())?;
    }
    Ok(())
}
