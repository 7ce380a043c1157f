//! Turning tensors and bytes into blocks.
//!
//! An item's first block is its envelope: the number of words that follow, those words, and then
//! the item's bytes. The words are two lists, each after its length, and a last word.
//!
//! | Part | WireReader |
//! |---|---|
//! | A storage with no bytes | `EMPTY` |
//! | One in the item's blocks | `IN_ITEM`, index after the envelope, offset, bytes |
//! | One in another arena | `BY_TICKET`, ticket, member, hold, offset, bytes |
//! | A tensor | As [`wire`](super::wire) has it |
//! | The last | 0, or 1 more than the storage that has the item's bytes in the envelope's place |

#![expect(unsafe_code)]

use std::collections::BTreeMap;
use std::ptr;
use std::sync::Arc;

use smallvec::SmallVec;

use super::convoy::{Convoy, Leader};
use super::packing::{Move, Packing, Placement};
use super::socket::MAX_FILES;
use super::tensor::{Target, by_storage};
use super::wire::describe;
use crate::process::arena::Arena;
use crate::process::block::copy;
use crate::process::raw_block::RawBlock;
use crate::shared::fifo::Contribution;
use crate::shared::layout::Kind;
use crate::shared::ledger::footprint;
use crate::{Error, Result, SharedBytes, Storage, Tensor, Ticket, Wait};

pub(crate) const EMPTY: usize = 0;
pub(crate) const IN_ITEM: usize = 1;
pub(crate) const BY_TICKET: usize = 2;

/// An item that has been checked and described, and not yet copied.
pub(crate) struct Outgoing<'a, S> {
    tensors: &'a [Tensor<S>],
    data: &'a [u8],
    storages: SmallVec<[OutgoingStorage; 2]>,
    /// Which of those has `data`, if the envelope does not.
    data_storage: Option<usize>,
    words: SmallVec<[usize; 32]>,
    /// Those of the new blocks that it needs. The first is the envelope's.
    pub(crate) sizes: SmallVec<[usize; 4]>,
    pub(crate) tickets: Vec<Ticket>,
    /// The bytes that it has [spilled](Self::spill).
    pub(crate) spilled: usize,
    convoy: &'a Convoy,
    /// If it has one ticket, which an earlier item has too.
    pub(crate) leader: Option<Leader>,
}

/// One storage.
struct OutgoingStorage {
    /// The indices of the tensors over it.
    views: SmallVec<[usize; 2]>,
    /// Its placements are empty unless it is copied.
    packing: Packing,
    way: Way,
}

enum Way {
    Empty,
    Copied,
    InPlace(SharedBytes),
    /// A ticket, and a stub of it.
    ByTicket(usize, [usize; 4]),
}

impl<'a, S: Storage> Outgoing<'a, S> {
    pub(crate) fn empty(tensors: &'a [Tensor<S>], data: &'a [u8], convoy: &'a Convoy) -> Self {
        let (storages, words, sizes, tickets) = Default::default();
        Self {
            tensors,
            data,
            storages,
            data_storage: None,
            words,
            sizes,
            tickets,
            spilled: 0,
            convoy,
            leader: None,
        }
    }

    /// Decides how each storage travels.
    pub(crate) fn plan(&mut self, arena: &Arc<Arena>, wait: Wait) -> Result<()> {
        let tensors = self.tensors;
        for views in by_storage(tensors.len(), |index| &tensors[index].storage) {
            let (storage, mut all) =
                (&tensors[views[0]].storage, views.iter().map(|&view| &tensors[view].geometry));
            all.clone().try_for_each(|geometry| geometry.check_fits(0, storage.nbytes()))?;
            let shared = storage.shared().filter(|bytes| bytes.len() == storage.nbytes());
            let way = match shared.as_ref().and_then(SharedBytes::place).zip(shared.as_ref()) {
                _ if all.all(|geometry| geometry.numel() == 0) => Way::Empty,
                Some(((block, _), bytes)) if Arc::ptr_eq(&block.arena, arena) => {
                    Way::InPlace(bytes.clone())
                }
                Some(((block, _), bytes)) if block.arena.mapping.kind == Kind::Standalone => {
                    self.add_to_ticket(bytes, wait)?
                }
                _ => Way::Copied,
            };
            self.storages.push(OutgoingStorage { views, packing: Packing::default(), way });
        }
        self.pack(false);
        // With no capacity to stop them, kept columns would each take the memory of their table.
        if arena.mapping.kind.grows() && self.copied().any(|storage| storage.packing.is_wasteful) {
            self.pack(true);
        }
        Ok(())
    }

    fn add_to_ticket(&mut self, bytes: &SharedBytes, wait: Wait) -> Result<Way> {
        let known = self.tickets.iter().position(|ticket| ticket.admits(bytes));
        let ticket = known.unwrap_or(self.tickets.len());
        if ticket == MAX_FILES {
            return Err(Error::Invalid(format!(
                "an item may have tensors that shm.empty made in {MAX_FILES} processes, and no \
                 more. Send it in parts"
            )));
        } else if known.is_none() {
            let (shared, leader) = (ticket == 0).then(|| self.convoy.join(bytes)).flatten().unzip();
            self.leader = leader;
            self.tickets.push(shared.map_or_else(|| Ticket::for_arena_of(bytes), Ok)?);
        }
        Ok(Way::ByTicket(ticket, self.tickets[ticket].add(bytes, wait)?))
    }

    fn copied(&self) -> impl Iterator<Item = &OutgoingStorage> {
        self.storages.iter().filter(|storage| matches!(storage.way, Way::Copied))
    }

    /// Whether [packing](Self::pack) it tightly might make it smaller.
    pub(crate) fn has_gaps(&self) -> bool {
        self.copied().any(|storage| storage.packing.has_gaps)
    }

    pub(crate) fn pack(&mut self, is_tight: bool) {
        for storage in self.storages.iter_mut().filter(|storage| matches!(storage.way, Way::Copied))
        {
            let views: SmallVec<[_; 4]> =
                storage.views.iter().map(|&view| &self.tensors[view].geometry).collect();
            storage.packing.arrange(&views, is_tight);
        }
        self.describe();
    }

    /// Copies it into our own arenas now, so that it needs only a small envelope in the queue's.
    pub(crate) fn spill(&mut self, wait: Wait) -> Result<()> {
        for index in 0..self.storages.len() {
            let storage = &self.storages[index];
            if let Way::Copied = storage.way {
                let bytes = SharedBytes::new(storage.packing.nbytes, wait)?;
                let (block, _) = bytes.place().expect("what is copied has bytes");
                wait.copying(bytes.len(), || self.fill(storage, &block.arena, &block.raw))?;
                self.storages[index].way = self.add_to_ticket(&bytes, wait)?;
                self.spilled += bytes.len();
            }
        }
        if self.data.len() > 4096 {
            let bytes = SharedBytes::new(self.data.len(), wait)?;
            wait.copying(bytes.len(), || bytes.write(0, self.data))?;
            let way = self.add_to_ticket(&bytes, wait)?;
            self.spilled += bytes.len();
            (self.data, self.data_storage) = (&[], Some(self.storages.len()));
            self.storages.push(OutgoingStorage {
                views: SmallVec::new(),
                packing: Packing::default(),
                way,
            });
        }
        self.describe();
        Ok(())
    }

    /// Works out the words and the sizes.
    fn describe(&mut self) {
        let Self { words, sizes, storages, tensors, .. } = self;
        let mut places =
            SmallVec::<[(usize, Option<&Placement>); 4]>::from_elem((0, None), tensors.len());
        let mut blocks = 0..;
        words.clear();
        words.extend([0, storages.len()]);
        sizes.clear();
        sizes.push(0);
        for (index, OutgoingStorage { views, packing, way }) in storages.iter().enumerate() {
            let mut home = |offset, nbytes| [IN_ITEM, blocks.next().unwrap_or(0), offset, nbytes];
            match way {
                Way::Empty => words.push(EMPTY),
                Way::Copied => {
                    words.extend(home(0, packing.nbytes));
                    sizes.push(packing.nbytes);
                }
                Way::InPlace(bytes) => {
                    words.extend(home(bytes.place().map_or(0, |(_, offset)| offset), bytes.len()));
                }
                Way::ByTicket(ticket, stub) => {
                    words.extend([BY_TICKET, *ticket].into_iter().chain(*stub))
                }
            }
            for (rank, &view) in views.iter().enumerate() {
                places[view] = (index, packing.placements.get(rank));
            }
        }
        words.push(tensors.len());
        for (tensor, &(index, placement)) in tensors.iter().zip(&places) {
            describe(words, tensor, index, placement);
        }
        words.push(self.data_storage.map_or(0, |index| index + 1));
        words[0] = words.len() - 1;
        sizes[0] = size_of_val(&words[..]) + self.data.len();
    }

    /// What its new blocks take of the capacity.
    pub(crate) fn footprint(&self) -> usize {
        self.sizes.iter().copied().map(footprint).fold(0, usize::saturating_add)
    }

    /// What it has already of a side's capacity.
    pub(crate) fn in_place(&self, side: usize) -> usize {
        if self.shares() == 0 {
            return 0;
        }
        let mut blocks = BTreeMap::new();
        for storage in &self.storages {
            if let Way::InPlace(bytes) = &storage.way
                && let Some((block, _)) = bytes.place().filter(|it| it.0.raw.span.side == side)
            {
                blocks.insert(block.raw.span.start, block.raw.span.extent().len());
            }
        }
        blocks.into_values().sum()
    }

    /// Fills `fresh`, which have [those sizes](Self::sizes).
    pub(crate) fn write(&self, arena: &Arena, fresh: &[RawBlock]) -> Result<()> {
        let (envelope, words) = (&fresh[0], bytemuck::must_cast_slice::<_, u8>(&self.words));
        arena.populate(envelope, 0, envelope.span.nbytes);
        for (offset, bytes) in [(0, words), (words.len(), self.data)] {
            // SAFETY: `part` checks the range.
            unsafe { copy(envelope.part(offset, bytes.len())?, bytes.as_ptr(), bytes.len()) };
        }
        self.copied().zip(&fresh[1..]).try_for_each(|(storage, raw)| self.fill(storage, arena, raw))
    }

    fn fill(
        &self,
        OutgoingStorage { views, packing, .. }: &OutgoingStorage,
        arena: &Arena,
        block: &RawBlock,
    ) -> Result<()> {
        for step in &packing.moves {
            if let Move::Run(range, offset) = step {
                arena.populate(block, *offset, range.len());
            }
        }
        let target = Target::Memory(ptr::slice_from_raw_parts_mut(block.data, block.span.nbytes));
        packing.fill(
            &self.tensors[views[0]].storage,
            |rank| &self.tensors[views[rank]].geometry,
            target,
        )
    }

    /// How many holds it needs beside those on its new blocks.
    pub(crate) fn shares(&self) -> usize {
        self.storages.iter().filter(|storage| matches!(storage.way, Way::InPlace(_))).count()
    }

    /// The item's holds in order. `hold_on` gives ours on the block at an offset.
    pub(crate) fn holds(
        &self,
        fresh: &[RawBlock],
        hold_on: impl Fn(usize) -> usize,
    ) -> impl Iterator<Item = Contribution> {
        let mut given = fresh.iter().map(|raw| Contribution::Given(raw.hold));
        given.next().into_iter().chain(self.storages.iter().filter_map(move |storage| {
            match &storage.way {
                Way::Copied => given.next(),
                Way::InPlace(bytes) => {
                    Some(Contribution::Shared(hold_on(bytes.place()?.0.raw.span.start)))
                }
                Way::Empty | Way::ByTicket(..) => None,
            }
        }))
    }
}
