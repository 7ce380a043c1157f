//! Getting room for an item, and adding it to a fifo.

use std::os::fd::AsFd;

use crate::arena::Locked;
use crate::block::{Block, Cargo};
use crate::grip::Grips;
use crate::layout::{Kind, MAX_CAPACITY};
use crate::ledger::{HeldBy, footprint};
use crate::outgoing::Outgoing;
use crate::room::{Attempt, Lack};
use crate::route::Route;
use crate::wait::Wait;
use crate::waiter::{Need, Turn};
use crate::{Error, Result, SharedBytes, Storage, Tensor, Ticket, own, socket};

/// What came of looking for room.
enum Found {
    Room(Grips),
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
        let mut item = Outgoing::empty(tensors, data);
        item.plan(self.arena, wait)?;
        let mut turn = Turn::new(self.arena, Need { side: self.side, nbytes: 0, places: 1 });
        let mut may_spill = self.arena.mapping.kind == Kind::Growing;
        let mut cargo = loop {
            turn.need.nbytes = item.footprint();
            if !may_spill && !item.has_gaps() {
                self.arena.check_size(turn.need.nbytes.saturating_add(item.in_place(self.side)))?;
            }
            match self.arena.with_room(wait, &mut turn, |locked, turn| {
                self.find_room(locked, turn, &item, may_spill)
            })? {
                Found::Room(grips) => break Cargo::new(self.arena, grips),
                Found::TooLoose => item.pack(true),
                Found::Overflow => {
                    item.spill(wait)?;
                    may_spill = false;
                }
            }
        };
        wait.copying(item.footprint(), || item.write(self.arena, &cargo.grips))?;
        let mut is_retry = false;
        self.arena.with_room(wait, &mut turn, |locked, turn| {
            if std::mem::replace(&mut is_retry, true) {
                self.check_peer()?;
            }
            Ok(self.publish(locked, &item, &mut cargo)?.map(|()| turn.end(&locked.ledger)))
        })
    }

    fn find_room(
        &self,
        locked: &mut Locked<'_>,
        turn: &mut Turn<'_>,
        item: &Outgoing<'_, impl Storage>,
        may_spill: bool,
    ) -> Attempt<Found> {
        self.check_peer()?;
        let nbytes = turn.need.nbytes;
        let overflows = may_spill && locked.ledger.overflows(nbytes, item.sizes.len());
        if item.has_gaps() && (overflows || nbytes > locked.ledger.unkept_bytes(self.side)) {
            // What the dead hold is no reason to change the strides.
            return match locked.ledger.reap()? {
                true => self.find_room(locked, turn, item, may_spill),
                false => Ok(Ok(Found::TooLoose)),
            };
        } else if overflows {
            return Ok(Ok(Found::Overflow));
        }
        Ok(match locked.allocate(&item.sizes, turn, HeldBy::Carrier)? {
            Err(Lack::Stretch) if may_spill => Ok(Found::Overflow),
            attempt => attempt.map(Found::Room),
        })
    }

    /// The parcel and the bell go first. A death then leaves one too many of them, never one too few.
    fn publish(
        &self,
        locked: &Locked<'_>,
        item: &Outgoing<'_, impl Storage>,
        cargo: &mut Cargo<'_>,
    ) -> Attempt<()> {
        let (ledger, fifo) = (&locked.ledger, locked.ledger.side(self.side));
        if !cargo.is_ours() {
            return Err(Error::Invalid("this item is being sent by the parent process".into()));
        } else if !ledger.has_places(self.side, 1) {
            return Ok(Err(Lack::Places));
        } else if item.shares() > ledger.spare_holds() {
            return Ok(Err(Lack::Holds));
        }
        let mut stamp = 0;
        if !item.tickets.is_empty() {
            stamp = fifo.posted.add(1);
            let files: Vec<_> = item.tickets.iter().map(Ticket::as_fd).collect();
            if !socket::send(self.post, &stamp.to_ne_bytes(), &files)? {
                return Ok(Err(Lack::Postage));
            }
        }
        if let Some(bell) = self.bell.filter(|_| fifo.is_rung.get() == 0) {
            socket::send(bell.socket, &[0], &[])?;
            fifo.is_rung.set(1);
        }
        let fresh = std::mem::take(&mut cargo.grips);
        ledger.push(self.side, item.holds(&fresh, |start| locked.hold_on(start)), stamp).map(Ok)
    }

    /// Bytes that [`send`](Self::send) will not copy.
    pub(crate) fn allocate(&self, nbytes: usize, wait: Wait) -> Result<SharedBytes> {
        SharedBytes::allocated(nbytes, || {
            let size = if nbytes > MAX_CAPACITY { nbytes } else { footprint(nbytes) };
            let grows = self.arena.mapping.kind == Kind::Growing;
            if !grows {
                self.arena.check_size(size)?;
            }
            let mut turn = Turn::new(self.arena, Need { side: self.side, nbytes: size, places: 0 });
            let grip = self.arena.with_room(wait, &mut turn, |locked, turn| {
                if locked.ledger.overflows(size, 1) {
                    return Ok(Ok(None));
                }
                match locked.allocate(&[nbytes], turn, HeldBy::Keeper)? {
                    Ok(grips) => Ok(Ok(Some(locked.keep(grips[0])?))),
                    Err(_) if grows => Ok(Ok(None)),
                    Err(lack) => self.check_peer().map(|()| Err(lack)),
                }
            })?;
            let block = grip.map(|grip| Block::new(self.arena.clone(), grip));
            block.map_or_else(|| own::allocate(nbytes, wait), Ok)
        })
    }
}
