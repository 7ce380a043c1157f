//! Turning tensors and bytes into blocks.
//!
//! An item's first block is its envelope: the number of words that follow, those words, and then
//! the item's bytes. The words are two lists, each after its length, and a last word.
//!
//! | Part | Words |
//! |---|---|
//! | A storage with no bytes | `EMPTY` |
//! | One in the item's blocks | `HOME`, index after the envelope, offset, bytes |
//! | One in another arena | `GUEST`, ticket, member, hold, offset, bytes |
//! | A tensor | As [`words`](crate::words) has it |
//! | The last | 0, or 1 more than the storage that has the item's bytes in the envelope's place |

use std::collections::BTreeMap;
use std::ptr;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::arena::Arena;
use crate::block::copy;
use crate::fifo::Contribution;
use crate::grip::Grip;
use crate::layout::Kind;
use crate::ledger::footprint;
use crate::packing::{Move, Packing, Placement};
use crate::socket::MAX_FILES;
use crate::tensor::{Target, by_storage};
use crate::words::describe;
use crate::{Error, Result, SharedBytes, Storage, Tensor, Ticket, Wait};

pub(crate) const EMPTY: usize = 0;
pub(crate) const HOME: usize = 1;
pub(crate) const GUEST: usize = 2;

/// An item that has been checked and described, and not yet copied.
pub(crate) struct Outgoing<'a, S> {
    tensors: &'a [Tensor<S>],
    data: &'a [u8],
    sources: SmallVec<[Source; 2]>,
    /// Which of those has `data`, if the envelope does not.
    data_source: Option<usize>,
    words: SmallVec<[usize; 32]>,
    /// Those of the new blocks that it needs. The first is the envelope's.
    pub(crate) sizes: SmallVec<[usize; 4]>,
    pub(crate) tickets: Vec<Ticket>,
}

/// One storage.
struct Source {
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
    Guest(usize, [usize; 4]),
}

impl<'a, S: Storage> Outgoing<'a, S> {
    pub(crate) fn empty(tensors: &'a [Tensor<S>], data: &'a [u8]) -> Self {
        let (sources, words, sizes) = Default::default();
        Self { tensors, data, sources, data_source: None, words, sizes, tickets: Vec::new() }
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
                Some(((block, _), bytes)) if block.arena.mapping.kind == Kind::Own => {
                    self.invite(bytes, wait)?
                }
                _ => Way::Copied,
            };
            self.sources.push(Source { views, packing: Packing::default(), way });
        }
        self.pack(false);
        Ok(())
    }

    fn invite(&mut self, bytes: &SharedBytes, wait: Wait) -> Result<Way> {
        let known = self.tickets.iter().position(|ticket| ticket.admits(bytes));
        let ticket = known.unwrap_or(self.tickets.len());
        if ticket == MAX_FILES {
            return Err(Error::Invalid(format!(
                "an item may have tensors that shm.empty made in {MAX_FILES} processes, and no \
                 more. Send it in parts"
            )));
        } else if known.is_none() {
            self.tickets.push(Ticket::for_arena_of(bytes)?);
        }
        Ok(Way::Guest(ticket, self.tickets[ticket].add(bytes, wait)?))
    }

    fn copied(&self) -> impl Iterator<Item = &Source> {
        self.sources.iter().filter(|source| matches!(source.way, Way::Copied))
    }

    /// Whether [packing](Self::pack) it tightly might make it smaller.
    pub(crate) fn has_gaps(&self) -> bool {
        self.copied().any(|source| source.packing.has_gaps)
    }

    pub(crate) fn pack(&mut self, is_tight: bool) {
        for source in self.sources.iter_mut().filter(|source| matches!(source.way, Way::Copied)) {
            let views: SmallVec<[_; 4]> =
                source.views.iter().map(|&view| &self.tensors[view].geometry).collect();
            source.packing.arrange(&views, is_tight);
        }
        self.describe();
    }

    /// Copies it into our own arenas now, so that it needs only a small envelope in the queue's.
    pub(crate) fn spill(&mut self, wait: Wait) -> Result<()> {
        for index in 0..self.sources.len() {
            let source = &self.sources[index];
            if let Way::Copied = source.way {
                let bytes = SharedBytes::new(source.packing.nbytes, wait)?;
                let (block, _) = bytes.place().expect("what is copied has bytes");
                wait.copying(bytes.len(), || self.fill(source, &block.arena, &block.grip))?;
                self.sources[index].way = self.invite(&bytes, wait)?;
            }
        }
        if self.data.len() > 4096 {
            let bytes = SharedBytes::new(self.data.len(), wait)?;
            wait.copying(bytes.len(), || bytes.write(0, self.data))?;
            let way = self.invite(&bytes, wait)?;
            (self.data, self.data_source) = (&[], Some(self.sources.len()));
            self.sources.push(Source { views: SmallVec::new(), packing: Packing::default(), way });
        }
        self.describe();
        Ok(())
    }

    /// Works out the words and the sizes.
    fn describe(&mut self) {
        let Self { words, sizes, sources, tensors, .. } = self;
        let mut places =
            SmallVec::<[(usize, Option<&Placement>); 4]>::from_elem((0, None), tensors.len());
        let mut blocks = 0..;
        words.clear();
        words.extend([0, sources.len()]);
        sizes.clear();
        sizes.push(0);
        for (index, Source { views, packing, way }) in sources.iter().enumerate() {
            let mut home = |offset, nbytes| [HOME, blocks.next().unwrap_or(0), offset, nbytes];
            match way {
                Way::Empty => words.push(EMPTY),
                Way::Copied => {
                    words.extend(home(0, packing.nbytes));
                    sizes.push(packing.nbytes);
                }
                Way::InPlace(bytes) => {
                    words.extend(home(bytes.place().map_or(0, |(_, offset)| offset), bytes.len()));
                }
                Way::Guest(ticket, stub) => words.extend([GUEST, *ticket].into_iter().chain(*stub)),
            }
            for (rank, &view) in views.iter().enumerate() {
                places[view] = (index, packing.placements.get(rank));
            }
        }
        words.push(tensors.len());
        for (tensor, &(index, placement)) in tensors.iter().zip(&places) {
            describe(words, tensor, index, placement);
        }
        words.push(self.data_source.map_or(0, |index| index + 1));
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
        for source in &self.sources {
            if let Way::InPlace(bytes) = &source.way
                && let Some((block, _)) = bytes.place().filter(|it| it.0.grip.span.side == side)
            {
                blocks.insert(block.grip.span.start, block.grip.span.extent().len());
            }
        }
        blocks.into_values().sum()
    }

    /// Fills `fresh`, which have [those sizes](Self::sizes).
    pub(crate) fn write(&self, arena: &Arena, fresh: &[Grip]) -> Result<()> {
        let (envelope, words) = (&fresh[0], bytemuck::must_cast_slice::<_, u8>(&self.words));
        arena.populate(envelope, 0, envelope.span.nbytes);
        for (offset, bytes) in [(0, words), (words.len(), self.data)] {
            // SAFETY: `part` checks the range.
            unsafe { copy(envelope.part(offset, bytes.len())?, bytes.as_ptr(), bytes.len()) };
        }
        self.copied().zip(&fresh[1..]).try_for_each(|(source, grip)| self.fill(source, arena, grip))
    }

    fn fill(
        &self,
        Source { views, packing, .. }: &Source,
        arena: &Arena,
        block: &Grip,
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
        self.sources.iter().filter(|source| matches!(source.way, Way::InPlace(_))).count()
    }

    /// The item's holds in order. `hold_on` gives ours on the block at an offset.
    pub(crate) fn holds(
        &self,
        fresh: &[Grip],
        hold_on: impl Fn(usize) -> usize,
    ) -> impl Iterator<Item = Contribution> {
        let mut given = fresh.iter().map(|grip| Contribution::Given(grip.hold));
        given.next().into_iter().chain(self.sources.iter().filter_map(move |source| {
            match &source.way {
                Way::Copied => given.next(),
                Way::InPlace(bytes) => {
                    Some(Contribution::Shared(hold_on(bytes.place()?.0.grip.span.start)))
                }
                Way::Empty | Way::Guest(..) => None,
            }
        }))
    }
}
