//! Allocating, and waiting until that can be done.

use std::sync::Arc;
use std::time::Instant;

use super::arena::{Arena, Locked};
use super::block::Block;
use super::ledger::{ROOM, Span, footprint};
use super::repair::counted;
use super::sweep;
use super::wait::{TICK, Wait};
use crate::{DType, DataPtr, Error, Geometry, Result, Size, TensorPtr};

/// What an attempt was short of.
#[derive(Clone, Copy)]
pub(super) enum Lack {
    Bytes(usize),
    Holds,
    Places,
    Postage,
}

pub(super) type Attempt<T> = Result<Result<T, Lack>>;

impl Arena {
    /// Repeats `attempt` whenever something may have come free, until it lacks nothing.
    pub(super) fn with_room<T>(
        &self,
        wait: Wait,
        mut attempt: impl FnMut(&mut Locked<'_>) -> Attempt<T>,
    ) -> Result<T> {
        let mut reaped = None;
        loop {
            let mut locked = self.lock(wait)?;
            let lack = match attempt(&mut locked)? {
                Ok(done) => {
                    drop(locked);
                    sweep::attend(self);
                    return Ok(done);
                }
                Err(lack) => lack,
            };
            let is_over = wait.is_over();
            let reaped = reaped.get_or_insert_with(Instant::now);
            if matches!(lack, Lack::Bytes(_) | Lack::Holds) && (is_over || reaped.elapsed() >= TICK)
            {
                *reaped = Instant::now();
                if locked.ledger.reap()? {
                    continue;
                }
            }
            if is_over {
                return Err(Error::TimedOut(locked.explain(lack)?));
            }
            let sleep = self.mapping.header().events[ROOM].arm();
            drop(locked);
            wait.nap(sleep)?;
        }
    }

    /// Refuses blocks that could never be in this arena together.
    pub(super) fn check_size(&self, sizes: impl Iterator<Item = usize>) -> Result<()> {
        let nbytes = sizes.map(footprint).fold(0, usize::saturating_add);
        match nbytes <= self.mapping.heap_len() {
            true => Ok(()),
            false => Err(Error::TooLarge { nbytes, capacity: self.mapping.capacity }),
        }
    }

    /// `check` can end the wait for room, by failing.
    pub(super) fn empty_tensor(
        self: &Arc<Self>,
        shape: &[usize],
        dtype: DType,
        wait: Wait,
        check: impl Fn() -> Result<()>,
    ) -> Result<TensorPtr> {
        let geometry = Geometry::contiguous(dtype, shape)?;
        let nbytes = geometry.byte_range().end;
        if nbytes == 0 {
            return TensorPtr::from_data_ptr(DataPtr::default(), &geometry);
        }
        self.check_size([nbytes].into_iter())?;
        let spans = self.with_room(wait, |locked| match locked.allocate(&[nbytes])? {
            Err(lack) => check().map(|()| Err(lack)),
            done => Ok(done),
        })?;
        TensorPtr::from_data_ptr(Block::new(self, spans[0]).lend(0, nbytes)?, &geometry)
    }
}

impl Locked<'_> {
    /// A new block of each size, with one user.
    pub(super) fn allocate(&mut self, sizes: &[usize]) -> Attempt<Vec<Span>> {
        if !self.ledger.has_holds(sizes.len()) {
            return Ok(Err(Lack::Holds));
        }
        let Some(spans) = self.ledger.carve_all(sizes)? else {
            return Ok(Err(Lack::Bytes(sizes.iter().sum())));
        };
        for &span in &spans {
            self.keep(self.ledger.record(span, self.us())?)?;
        }
        Ok(Ok(spans))
    }

    fn explain(&self, lack: Lack) -> Result<String> {
        let ledger = &self.ledger;
        let wanted = match lack {
            Lack::Bytes(nbytes) => Size(nbytes).to_string(),
            Lack::Holds => format!("more than {} references to blocks", ledger.holds().len()),
            Lack::Places => {
                let maxsize = counted(ledger.header().maxsize.get(), "item");
                return Ok(format!("the queue has its maxsize of {maxsize}"));
            }
            Lack::Postage => {
                return Ok(
                    "the kernel will carry no more items with tensors from shm.empty until \
                           some are received. Those from empty_tensor have no such limit"
                        .into(),
                );
            }
        };
        Ok(format!(
            "the arena of {} has no room for {wanted}: {}. Receive the items, drop or clone the \
             tensors, or raise the capacity",
            Size(ledger.capacity),
            ledger.report(self.local.holder.id)?
        ))
    }
}
