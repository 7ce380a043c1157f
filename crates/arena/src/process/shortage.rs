//! Saying why there is no space. It costs the same however many items and blocks there are.

use std::collections::BTreeMap;

use rtorchptr_types::Size;

use super::alloc::Shortage;
use super::arena::Locked;
use super::waiter::Need;
use crate::shared::layout::MOST_QUEUED;
use crate::shared::member::FOREVER;

const NAMED: usize = 5;

impl Locked<'_> {
    #[cold]
    pub(crate) fn explain(&self, shortage: Shortage, need: Need) -> String {
        let (ledger, size) = (&self.ledger, Size(need.nbytes));
        let wanted = match shortage {
            Shortage::Bytes => size.to_string(),
            Shortage::EarlierSenders => {
                format!("{size} beside what earlier senders are waiting to send")
            }
            Shortage::Fragmented => format!("{size} in one stretch, within ulimit -v and -f"),
            Shortage::Holds => format!("more than {} references to blocks", ledger.holds().len()),
            Shortage::HoldGroups => {
                format!("more than {} processes and exports", ledger.groups().len())
            }
            Shortage::Slots => {
                let maxsize = counted(ledger.header().maxsize.get(), "item");
                return format!(
                    "the queue has its maxsize of {maxsize}: {}",
                    self.report(need.side)
                );
            }
            Shortage::Backlog => {
                let (most, report) = (Size(MOST_QUEUED), self.report(need.side));
                return format!(
                    "{size} more would pass the {most} that may be queued: {report}. Receive the items, or give a capacity"
                );
            }
            Shortage::SocketBuffer => {
                return "the kernel will carry no more items with tensors from shm.empty until some \
                        are received. Those from empty_tensor have no such limit"
                    .into();
            }
        };
        format!(
            "the arena of {} has no room for {wanted}: {}. Receive the items, drop or clone the \
             tensors, or raise the capacity",
            Size(ledger.plan.capacity),
            self.report(need.side)
        )
    }

    /// "3 MiB is in 3 queued items, process 71 (this one) holds 1 MiB in 2 blocks, and ..."
    fn report(&self, side: usize) -> String {
        let ledger = &self.ledger;
        let mut sums = BTreeMap::<_, (usize, usize)>::new();
        for group in ledger.all_groups().iter().filter(|group| group.blocks.get() > 0) {
            let lifetime = group.lifetime();
            let (nbytes, blocks) =
                sums.entry((lifetime.member, lifetime.until == FOREVER)).or_default();
            *nbytes = nbytes.saturating_add(group.nbytes.get());
            *blocks += group.blocks.get();
        }
        let mut largest = Vec::from_iter(sums.into_iter().map(|(whose, sum)| (sum, Some(whose))));
        let account = ledger.side(side);
        let in_flight = account.in_flight.get();
        let queued =
            account.used.get().saturating_sub(account.kept.get()).saturating_sub(in_flight);
        // What has been sent back in place is still counted on the side that it came from.
        let items = if account.len() == 0 && queued > 0 {
            ledger.side(1 - side).len()
        } else {
            account.len()
        };
        if items > 0 {
            largest.push(((queued.saturating_add(ledger.spilled_bytes(side)), items), None));
        }
        largest.sort_unstable_by(|a, b| b.cmp(a));

        let part = |&((nbytes, count), whose): &(_, Option<(u32, bool)>)| {
            let Some((id, is_own)) = whose else {
                return format!("{} is in {}", Size(nbytes), counted(count, "queued item"));
            };
            let this = if id == self.local.member.id { " (this one)" } else { "" };
            let (name, size, blocks) = (ledger.name(id), Size(nbytes), counted(count, "block"));
            match is_own && ledger.is_alive(id) {
                true => format!("{name}{this} holds {size} in {blocks}"),
                false => format!("the forked children of {name}{this} hold {size} in {blocks}"),
            }
        };
        let mut parts = Vec::from_iter(largest.iter().take(NAMED).map(part));
        if largest.len() > NAMED {
            parts.push(format!("less is with {}", counted(largest.len() - NAMED, "other holder")));
        }
        if in_flight > 0 {
            parts.push(format!("{} is being sent", Size(in_flight)));
        }
        let (free, and) = (ledger.free_bytes(side), if parts.is_empty() { "" } else { "and " });
        parts.push(format!("{and}{} is free", Size(free)));
        parts.join(", ")
    }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
