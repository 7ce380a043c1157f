//! Which streams use which of our allocations.
//!
//! They are found by address, since torch may name one through any alias: a slice, a trip through
//! numpy or DLPack, or a storage whose context copy-on-write has replaced. All devices and the host
//! share one address space.

use std::collections::BTreeMap;
use std::ops::Range;

use smallvec::SmallVec;

use super::flights::Flight;
use super::per_thread::Named;

pub(super) type Streams = SmallVec<[Named; 2]>;

/// The same bytes may be wrapped many times, so ranges overlap. Sorting them by their order of size
/// first bounds how far back a search must look.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    /// The range has at most `1 << order` bytes.
    order: u32,
    start: usize,
    serial: u64,
}

/// What uses one allocation.
#[derive(Default)]
pub(super) struct Users {
    pub(super) streams: Streams,
    pub(super) flights: Vec<Flight>,
}

pub(super) struct Ranges {
    ends_and_users: BTreeMap<Key, (usize, Users)>,
    /// A bit for each order that there has been.
    orders: u64,
    serial: u64,
}

impl Ranges {
    pub(super) const fn new() -> Self {
        Self { ends_and_users: BTreeMap::new(), orders: 0, serial: 0 }
    }

    /// An empty range counts as one byte, so that it is still known as ours.
    pub(super) fn insert(&mut self, range: Range<usize>, streams: Streams) -> Key {
        let len = range.len().clamp(1, 1 << 63);
        let order = len.next_power_of_two().ilog2();
        self.orders |= 1 << order;
        self.serial += 1;
        let key = Key { order, start: range.start, serial: self.serial };
        let users = Users { streams, flights: Vec::new() };
        self.ends_and_users.insert(key, (range.start.saturating_add(len), users));
        key
    }

    pub(super) fn remove(&mut self, key: Key) -> Users {
        self.ends_and_users.remove(&key).unwrap_or_default().1
    }

    pub(super) fn extend(&mut self, key: Key, more: Streams) {
        if let Some((_, Users { streams, .. })) = self.ends_and_users.get_mut(&key) {
            more.into_iter().for_each(|stream| add(streams, stream));
        }
    }

    /// Adds `stream` to every range that has `address`. Returns whether there was any.
    pub(super) fn record(&mut self, address: usize, stream: Named) -> bool {
        let mut found = false;
        self.for_each_at(address, |Users { streams, .. }| {
            found = true;
            add(streams, stream);
        });
        found
    }

    /// The streams of every range that has `address`, and `more`.
    pub(super) fn streams_at(&mut self, address: usize, more: Option<Named>) -> Streams {
        let mut all = more.into_iter().collect();
        self.for_each_at(address, |users| users.streams.iter().for_each(|&it| add(&mut all, it)));
        all
    }

    fn for_each_at(&mut self, address: usize, visit: impl FnMut(&mut Users)) {
        self.for_each_within(&(address..address + 1), visit);
    }

    /// Visits each range that has any of `bytes`.
    pub(super) fn for_each_within(
        &mut self,
        bytes: &Range<usize>,
        mut visit: impl FnMut(&mut Users),
    ) {
        for order in (0..u64::BITS).filter(|order| self.orders >> order & 1 == 1) {
            let first = Key { order, start: bytes.start.saturating_sub(1 << order), serial: 0 };
            let beyond = Key { order, start: bytes.end, serial: 0 };
            let near = self.ends_and_users.range_mut(first..beyond).map(|(_, value)| value);
            near.filter(|(end, _)| bytes.start < *end).for_each(|(_, users)| visit(users));
        }
    }
}

fn add(streams: &mut Streams, stream: Named) {
    if !streams.contains(&stream) {
        streams.push(stream);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::Device;
    use crate::cuda::Stream;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..Default::default() })]

        #[test]
        fn a_stream_reaches_exactly_the_ranges_that_have_its_address(
            spans in prop::collection::vec((0..200usize, 1..130usize), 0..20),
            address in 0..300usize,
        ) {
            let (mut ranges, stream) = (Ranges::new(), Stream { device: Device::CUDA, id: 1 }.into());
            let spans: Vec<_> = spans.iter().map(|&(start, len)| start..start + len).collect();
            let keys: Vec<_> =
                spans.iter().map(|span| ranges.insert(span.clone(), Streams::new())).collect();
            ranges.record(address, stream);
            let found = ranges.record(address, stream);
            prop_assert_eq!(found, spans.iter().any(|span| span.contains(&address)));
            for (key, span) in keys.into_iter().zip(spans) {
                prop_assert_eq!(ranges.remove(key).streams.len(), usize::from(span.contains(&address)));
            }
        }
    }
}
