//! Turning tensors and bytes into blocks.
//!
//! An item's first block is its envelope: the number of words that follow, those words, and then
//! the item's bytes. The words are three lists, each after its length.
//!
//! | List | An entry |
//! |---|---|
//! | Blocks of other arenas | ticket, holder, hold |
//! | Storages | kind of place, index there, offset, bytes |
//! | Tensors | storage, dtype, requires grad, offset, dimensions, shape, strides |

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::arena::Arena;
use super::block::Block;
use super::layout::ALIGN;
use super::socket::MAX_FILES;
use super::ticket::Ticket;
use super::wait::Wait;
use super::{moving, registry};
use crate::ffi::data_ptr::copy_items;
use crate::ptr::claim::{Access, Claim};
use crate::tensor::region::{Dense, Region};
use crate::{Error, Result, StoragePtr, TensorPtr};

/// Where a storage is: nowhere, in one of the item's blocks, or in a block of another arena.
pub(super) const EMPTY: usize = 0;
pub(super) const HOME: usize = 1;
pub(super) const GUEST: usize = 2;

/// An item that has been checked and described, and not yet copied.
pub(super) struct Outgoing<'a> {
    words: Vec<usize>,
    data: &'a [u8],
    /// The blocks after the envelope, in order.
    parts: Vec<Part>,
    pub(super) tickets: Vec<Ticket>,
}

enum Part {
    ToCopy(Region),
    InPlace(Block),
}

impl<'a> Outgoing<'a> {
    pub(super) fn new(
        arena: &Arc<Arena>,
        tensors: &[TensorPtr],
        data: &'a [u8],
        wait: Wait,
    ) -> Result<Self> {
        let dense: Vec<_> =
            tensors.iter().map(|tensor| Dense::of(tensor)).collect::<Result<_>>()?;
        let mut storages = Vec::<(&StoragePtr, Range<usize>)>::new();
        let mut indices = BTreeMap::new();
        for Dense { geometry, storage } in &dense {
            let index = *indices.entry(storage.address()).or_insert_with(|| {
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
        for (tensor, Dense { geometry, storage }) in tensors.iter().zip(&dense) {
            let (index, dtype) = (indices[&storage.address()], geometry.dtype());
            let offset = geometry.offset().saturating_sub(storages[index].1.start / dtype.size());
            let requires_grad = tensor.requires_grad().into();
            words.extend([index, dtype as usize, requires_grad, offset, geometry.shape().len()]);
            words.extend(geometry.shape().iter().chain(geometry.strides()));
        }
        let count = 1 + guests.as_flattened().len() + words.len();
        new.words = [&[count, guests.len()], guests.as_flattened(), &words].concat();

        let in_place = new.parts.iter().filter_map(|part| match part {
            Part::InPlace(block) => Some((block.span.start, block.span.nbytes)),
            Part::ToCopy(_) => None,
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
        storage: &StoragePtr,
        used: &mut Range<usize>,
        guests: &mut Vec<[usize; 3]>,
        wait: Wait,
    ) -> Result<[usize; 4]> {
        let bytes = storage.data_ptr()?;
        if !bytes.device.is_cpu() {
            return Err(Error::NotOnHost { device: bytes.device });
        }
        used.start -= used.start % ALIGN;
        let needed = storage.part(used.clone())?;
        if needed.geometry.numel() == 0 {
            return Ok([EMPTY, 0, 0, 0]);
        }
        match registry::find(&bytes) {
            Some((block, offset)) if Arc::ptr_eq(&block.arena, arena) => {
                *used = 0..bytes.nbytes;
                self.parts.push(Part::InPlace(block));
                Ok([HOME, self.parts.len(), offset, bytes.nbytes])
            }
            Some((block, offset)) if block.arena.mapping.header().roams.get() == 1 => {
                *used = 0..bytes.nbytes;
                let ticket = self.ticket_for(&block.arena)?;
                let [holder, hold] = self.tickets[ticket].add(&block, wait)?;
                guests.push([ticket, holder, hold]);
                Ok([GUEST, guests.len() - 1, offset, bytes.nbytes])
            }
            _ => {
                self.parts.push(Part::ToCopy(needed.lease(Access::Read)?));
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

    fn to_copy(&self) -> impl Iterator<Item = &Region> {
        self.parts.iter().filter_map(|part| match part {
            Part::ToCopy(region) => Some(region),
            Part::InPlace(_) => None,
        })
    }

    /// Those of the new blocks that it needs.
    pub(super) fn sizes(&self) -> Vec<usize> {
        let envelope = size_of_val(&*self.words) + self.data.len();
        [envelope].into_iter().chain(self.to_copy().map(|it| it.geometry.numel())).collect()
    }

    /// Fills `fresh`, which have [those sizes](Self::sizes), and gives all the item's blocks.
    pub(super) fn write(&self, fresh: Vec<Block>) -> Result<Vec<Block>> {
        moving(fresh.iter().map(|block| block.span.nbytes).sum(), || {
            fresh[0].write(0, bytemuck::must_cast_slice(&self.words))?;
            fresh[0].write(size_of_val(&*self.words), self.data)?;
            self.to_copy().zip(&fresh[1..]).try_for_each(|(region, block)| {
                let nbytes = region.geometry.numel();
                let to = block.part(0, nbytes)?;
                let _claim = Claim::new(&[region.request(Access::Read)]);
                // SAFETY: the region is a run of that many bytes, and so is the part.
                unsafe { copy_items(to, 1, region.first(), 1, nbytes, 1) };
                Ok::<_, Error>(())
            })
        })?;
        let mut fresh = fresh.into_iter();
        let mut blocks = Vec::from_iter(fresh.next());
        blocks.extend(self.parts.iter().filter_map(|part| match part {
            Part::ToCopy(_) => fresh.next(),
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
