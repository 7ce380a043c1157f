//! Allocating, and waiting until that can be done.

use std::time::Instant;

use rtorchptr_types::Size;

use crate::arena::{Arena, Locked};
use crate::ledger::{ROOM, Span, footprint};
use crate::repair::counted;
use crate::wait::{TICK, Wait};
use crate::{Error, Result};

/// What an attempt was short of.
#[derive(Clone, Copy)]
pub(crate) enum Lack {
    Bytes(usize),
    Holds,
    Places,
    Postage,
}

pub(crate) type Attempt<T> = Result<Result<T, Lack>>;

impl Arena {
    /// Repeats `attempt` whenever something may have come free, until it lacks nothing.
    pub(crate) fn with_room<T>(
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
                    self.attend();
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
    pub(crate) fn check_size(&self, sizes: impl Iterator<Item = usize>) -> Result<()> {
        let nbytes = sizes.map(footprint).fold(0, usize::saturating_add);
        match nbytes <= self.mapping.heap_len() {
            true => Ok(()),
            false => Err(Error::TooLarge { nbytes, capacity: self.mapping.capacity }),
        }
    }
}

impl Locked<'_> {
    /// A new block of each size, with one user.
    pub(crate) fn allocate(&mut self, sizes: &[usize]) -> Attempt<Vec<Span>> {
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
            ledger.report(self.local.member.id)?
        ))
    }
}
