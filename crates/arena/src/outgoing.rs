//! Turning tensors and bytes into blocks.
//!
//! An item's first block is its envelope: the number of words that follow, those words, and then
//! the item's bytes. The words are three lists, each after its length.
//!
//! | List | An entry |
//! |---|---|
//! | Blocks of other arenas | ticket, member, hold |
//! | Storages | kind of place, index there, offset, bytes |
//! | Tensors | storage, dtype, requires grad, offset, dimensions, shape, strides |

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::arena::Arena;
use crate::block::Block;
use crate::layout::ALIGN;
use crate::socket::MAX_FILES;
use crate::ticket::Ticket;
use crate::{Error, Result, SharedBytes, Storage, Tensor, Wait};

/// Where a storage is: nowhere, in one of the item's blocks, or in a block of another arena.
pub(crate) const EMPTY: usize = 0;
pub(crate) const HOME: usize = 1;
pub(crate) const GUEST: usize = 2;

/// An item that has been checked and described, and not yet copied.
pub(crate) struct Outgoing<'a, S> {
    words: Vec<usize>,
    data: &'a [u8],
    /// The blocks after the envelope, in order.
    parts: Vec<Part<'a, S>>,
    pub(crate) tickets: Vec<Ticket>,
}

enum Part<'a, S> {
    ToCopy(&'a S, Range<usize>),
    InPlace(Block),
}

impl<'a, S: Storage> Outgoing<'a, S> {
    pub(crate) fn new(
        arena: &Arc<Arena>,
        tensors: &'a [Tensor<S>],
        data: &'a [u8],
        wait: Wait,
    ) -> Result<Self> {
        let mut storages = Vec::<(&S, Range<usize>)>::new();
        let mut indices = BTreeMap::new();
        for Tensor { storage, geometry, .. } in tensors {
            geometry.check_fits(0, storage.nbytes())?;
            let index = *indices.entry(storage.identity()).or_insert_with(|| {
                storages.push((storage, 0..0));
                storages.len() - 1
            });
            storages[index].1 = hull(storages[index].1.clone(), geometry.byte_range());
        }

        let mut new = Self { words: Vec::new(), data, parts: Vec::new(), tickets: Vec::new() };
        let (mut guests, mut words) = (Vec::new(), vec![storages.len()]);
        for (storage, used) in &mut storages {
            words.extend(new.place(arena, storage, used, &mut guests, wait)?);
        }
        words.push(tensors.len());
        for Tensor { storage, geometry, requires_grad } in tensors {
            let (index, dtype) = (indices[&storage.identity()], geometry.dtype());
            let offset = geometry.offset().saturating_sub(storages[index].1.start / dtype.size());
            let requires_grad = usize::from(*requires_grad);
            words.extend([index, dtype as usize, requires_grad, offset, geometry.shape().len()]);
            words.extend(geometry.shape().iter().chain(geometry.strides()));
        }
        let count = 1 + guests.as_flattened().len() + words.len();
        new.words = [&[count, guests.len()], guests.as_flattened(), &words].concat();

        let in_place = new.parts.iter().filter_map(|part| match part {
            Part::InPlace(block) => Some((block.span.start, block.span.nbytes)),
            Part::ToCopy(..) => None,
        });
        let in_place: BTreeMap<_, _> = in_place.collect();
        arena.check_size(new.sizes().into_iter().chain(in_place.into_values()))?;
        Ok(new)
    }

    /// Decides how a storage travels, and gives its entry. `used` comes as the bytes that the tensors
    /// span, and is left as those that travel.
    fn place(
        &mut self,
        arena: &Arc<Arena>,
        storage: &'a S,
        used: &mut Range<usize>,
        guests: &mut Vec<[usize; 3]>,
        wait: Wait,
    ) -> Result<[usize; 4]> {
        used.start -= used.start % ALIGN;
        if used.end == used.start {
            return Ok([EMPTY, 0, 0, 0]);
        }
        let (shared, nbytes) = (storage.shared(), storage.nbytes());
        match shared.as_ref().and_then(SharedBytes::place) {
            Some((block, offset)) if Arc::ptr_eq(&block.arena, arena) => {
                *used = 0..nbytes;
                self.parts.push(Part::InPlace(block.clone()));
                Ok([HOME, self.parts.len(), offset, nbytes])
            }
            Some((block, offset)) if block.arena.mapping.header().roams.get() == 1 => {
                *used = 0..nbytes;
                let ticket = self.ticket_for(&block.arena)?;
                let [member, hold] = self.tickets[ticket].add(block, wait)?;
                guests.push([ticket, member, hold]);
                Ok([GUEST, guests.len() - 1, offset, nbytes])
            }
            _ => {
                self.parts.push(Part::ToCopy(storage, used.clone()));
                Ok([HOME, self.parts.len(), 0, used.len()])
            }
        }
    }

    fn ticket_for(&mut self, arena: &Arc<Arena>) -> Result<usize> {
        if let Some(known) = self.tickets.iter().position(|it| Arc::ptr_eq(&it.arena, arena)) {
            return Ok(known);
        }
        if self.tickets.len() == MAX_FILES {
            return Err(Error::Invalid(format!(
                "an item may have tensors that shm.empty made in {MAX_FILES} processes, and no \
                 more. Send it in parts"
            )));
        }
        self.tickets.push(Ticket::new(arena)?);
        Ok(self.tickets.len() - 1)
    }

    fn to_copy(&self) -> impl Iterator<Item = (&S, &Range<usize>)> {
        self.parts.iter().filter_map(|part| match part {
            Part::ToCopy(storage, range) => Some((*storage, range)),
            Part::InPlace(_) => None,
        })
    }

    /// Those of the new blocks that it needs.
    pub(crate) fn sizes(&self) -> Vec<usize> {
        let envelope = size_of_val(&*self.words) + self.data.len();
        [envelope].into_iter().chain(self.to_copy().map(|(_, range)| range.len())).collect()
    }

    /// Fills `fresh`, which have [those sizes](Self::sizes), and gives all the item's blocks.
    pub(crate) fn write(&self, fresh: Vec<Block>, wait: Wait) -> Result<Vec<Block>> {
        wait.copying(fresh.iter().map(|block| block.span.nbytes).sum(), || {
            fresh[0].write(0, bytemuck::must_cast_slice(&self.words))?;
            fresh[0].write(size_of_val(&*self.words), self.data)?;
            self.to_copy().zip(&fresh[1..]).try_for_each(|((storage, range), block)| {
                storage.copy_to(range.start, &SharedBytes::within(block.clone(), 0, range.len())?)
            })
        })?;
        let mut fresh = fresh.into_iter();
        let mut blocks = Vec::from_iter(fresh.next());
        blocks.extend(self.parts.iter().filter_map(|part| match part {
            Part::ToCopy(..) => fresh.next(),
            Part::InPlace(block) => Some(block.clone()),
        }));
        Ok(blocks)
    }
}

fn hull(a: Range<usize>, b: Range<usize>) -> Range<usize> {
    match (a.is_empty(), b.is_empty()) {
        (true, _) => b,
        (_, true) => a,
        _ => a.start.min(b.start)..a.end.max(b.end),
    }
}
