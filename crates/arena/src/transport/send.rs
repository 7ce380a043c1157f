//! Getting space for an item, and adding it to a fifo.

use std::os::fd::AsFd;

use super::convoy::Leader;
use super::outgoing::Outgoing;
use super::route::Route;
use super::socket;
use crate::process::alloc::{Attempt, Shortage};
use crate::process::arena::Locked;
use crate::process::block::{Block, InFlight};
use crate::process::raw_block::RawBlocks;
use crate::process::standalone;
use crate::process::waiter::{Need, Reservation};
use crate::shared::layout::MAX_CAPACITY;
use crate::shared::ledger::{HeldBy, footprint};
use crate::wait::Wait;
use crate::{Error, Result, SharedBytes, Storage, Tensor, Ticket};

/// What came of looking for space.
enum Found {
    Space(RawBlocks),
    /// It would not fit even in an empty queue, and might with other strides.
    TooLoose,
    /// The queue grows, and its arena is full.
    Overflow,
}

impl Route<'_> {
    pub(crate) fn send(
        &self,
        tensors: &[Tensor<impl Storage>],
        data: &[u8],
        wait: Wait,
    ) -> Result<()> {
        self.arena.mapping.prefetch(self.side);
        let mut item = Outgoing::empty(tensors, data, self.convoy);
        item.plan(self.arena, wait)?;
        let mut reservation =
            Reservation::new(self.arena, Need { side: self.side, nbytes: 0, slots: 1 });
        let mut may_spill = self.arena.mapping.kind.grows();
        let mut in_flight = loop {
            reservation.need.nbytes = item.footprint();
            if !may_spill && !item.has_gaps() {
                self.arena
                    .check_size(reservation.need.nbytes.saturating_add(item.in_place(self.side)))?;
            }
            match self.arena.with_space(wait, &mut reservation, |locked, reservation| {
                self.find_space(locked, reservation, &item, may_spill)
            })? {
                Found::Space(raw_blocks) => break InFlight::new(self.arena, raw_blocks),
                Found::TooLoose => item.pack(true),
                Found::Overflow => {
                    item.spill(wait)?;
                    may_spill = false;
                }
            }
        };
        wait.copying(item.footprint(), || item.write(self.arena, &in_flight.raw_blocks))?;
        let mut is_retry = false;
        let leader = self.arena.with_space(wait, &mut reservation, |locked, reservation| {
            if std::mem::replace(&mut is_retry, true) {
                self.check_peer()?;
            }
            Ok(self.publish(locked, &item, &mut in_flight)?.map(|()| {
                reservation.end(&locked.ledger);
                (item.tickets.len() == 1).then(|| Leader::last_of(locked.ledger.side(self.side)))?
            }))
        })?;
        if let Some(leader) = leader {
            self.convoy.extend(item.tickets.remove(0), leader);
        }
        Ok(())
    }

    fn find_space(
        &self,
        locked: &mut Locked<'_>,
        reservation: &mut Reservation<'_>,
        item: &Outgoing<'_, impl Storage>,
        may_spill: bool,
    ) -> Attempt<Found> {
        self.check_peer()?;
        let nbytes = reservation.need.nbytes;
        if locked.ledger.is_backlogged(nbytes) {
            return Ok(Err(Shortage::Backlog));
        }
        let overflows = may_spill && locked.ledger.overflows(nbytes, item.sizes.len());
        if item.has_gaps() && (overflows || nbytes > locked.ledger.unkept_bytes(self.side)) {
            // Free what dead processes hold before changing the strides to save space.
            return match locked.ledger.reap()? {
                true => self.find_space(locked, reservation, item, may_spill),
                false => Ok(Ok(Found::TooLoose)),
            };
        } else if overflows {
            return Ok(Ok(Found::Overflow));
        }
        Ok(match locked.allocate(&item.sizes, reservation, HeldBy::Call)? {
            Err(Shortage::Fragmented) if may_spill => Ok(Found::Overflow),
            attempt => attempt.map(Found::Space),
        })
    }

    /// The tickets and the doorbell go first. A sender that dies then leaves a packet too many, which is
    /// skipped, and never an item without its packet.
    fn publish(
        &self,
        locked: &Locked<'_>,
        item: &Outgoing<'_, impl Storage>,
        in_flight: &mut InFlight<'_>,
    ) -> Attempt<()> {
        let (ledger, fifo) = (&locked.ledger, locked.ledger.side(self.side));
        if !in_flight.is_ours() {
            return Err(Error::Invalid("this item is being sent by the parent process".into()));
        } else if !ledger.has_slots(self.side, 1) {
            return Ok(Err(Shortage::Slots));
        } else if item.shares() > ledger.spare_holds() {
            return Ok(Err(Shortage::Holds));
        }
        let mut stamp = item.leader.and_then(|leader| leader.stamp_in(fifo)).unwrap_or(0);
        if stamp == 0 && !item.tickets.is_empty() {
            stamp = fifo.stamp_sent.add(1);
            let files: Vec<_> = item.tickets.iter().map(Ticket::as_fd).collect();
            if !socket::send(self.ticket_socket.as_fd(), &stamp.to_ne_bytes(), &files)? {
                return Ok(Err(Shortage::SocketBuffer));
            }
        }
        if let Some(doorbell) = self.doorbell.filter(|_| fifo.is_rung.get() == 0) {
            socket::send(doorbell.socket.as_fd(), &[0], &[])?;
            fifo.is_rung.set(1);
        }
        let fresh = std::mem::take(&mut in_flight.raw_blocks);
        let holds = item.holds(&fresh, |start| locked.hold_on(start));
        ledger.push(self.side, holds, stamp, item.spilled).map(Ok)
    }

    /// Bytes that [`send`](Self::send) will not copy.
    pub(crate) fn allocate(&self, nbytes: usize, wait: Wait) -> Result<SharedBytes> {
        SharedBytes::allocated(nbytes, || {
            let size = if nbytes > MAX_CAPACITY { nbytes } else { footprint(nbytes) };
            let grows = self.arena.mapping.kind.grows();
            if !grows {
                self.arena.check_size(size)?;
            }
            let mut reservation =
                Reservation::new(self.arena, Need { side: self.side, nbytes: size, slots: 0 });
            let raw = self.arena.with_space(wait, &mut reservation, |locked, reservation| {
                if locked.ledger.overflows(size, 1) {
                    return Ok(Ok(None));
                }
                match locked.allocate(&[nbytes], reservation, HeldBy::User)? {
                    Ok(raw_blocks) => Ok(Ok(Some(locked.keep(raw_blocks[0])?))),
                    Err(_) if grows => Ok(Ok(None)),
                    Err(shortage) => self.check_peer().map(|()| Err(shortage)),
                }
            })?;
            let block = raw.map(|raw| Block::new(self.arena.clone(), raw));
            block.map_or_else(|| standalone::allocate(nbytes, wait), Ok)
        })
    }
}
