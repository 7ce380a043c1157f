//! Items that share one ticket, since a socket has room for only a few hundred descriptors.

use crate::fork::{ForkProof, generation};
use crate::shared::layout::Side;
use crate::{SharedBytes, Ticket};

/// In a shorter fifo each item has its own ticket, so that a sender keeps no arena open.
const LONG: usize = 32;

/// The ticket of a sender's last item that had one.
#[derive(Debug)]
pub(crate) struct Convoy(ForkProof<Option<(Ticket, Leader)>>);

/// Where a ticket is in the socket.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Leader {
    stamp: usize,
    /// The fifo's, just after its last item.
    tail: usize,
    generation: usize,
}

impl Leader {
    pub(crate) fn last_of(fifo: &Side) -> Option<Self> {
        let (stamp, tail) = (fifo.stamp_sent.get(), fifo.tail.get());
        (fifo.len() >= LONG).then(|| Self { stamp, tail, generation: generation() })
    }

    /// Its stamp, if its packet is the last in the socket, and a queued item keeps it there.
    pub(crate) fn stamp_in(self, fifo: &Side) -> Option<usize> {
        (fifo.stamp_sent.get() == self.stamp && fifo.head.get() < self.tail).then_some(self.stamp)
    }
}

impl Convoy {
    pub(crate) fn new() -> Self {
        Self(ForkProof::new(None))
    }

    /// Takes the ticket out, so that the holds of an item that is not sent go with the last that was.
    pub(crate) fn join(&self, bytes: &SharedBytes) -> Option<(Ticket, Leader)> {
        let last = self.0.with(Option::take);
        last.filter(|(ticket, leader)| leader.generation == generation() && ticket.admits(bytes))
    }

    pub(crate) fn extend(&self, ticket: Ticket, leader: Leader) {
        let _other_threads = self.0.with(|last| last.replace((ticket, leader)));
    }
}
