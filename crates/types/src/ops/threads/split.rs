//! Sharing out a parallel iterator among torch's threads, if it is worth that.
//!
//! Only the clock can tell: a short row may take a nanosecond, or a millisecond of grammar matching. So
//! the calling thread does the first items alone, and judges the rest by those. The clock decides only who
//! runs each piece. The pieces are always the same, so a sum of floats is too.

use std::iter::{successors, zip};
use std::marker::PhantomData;
use std::panic::Location;
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rayon::iter::plumbing::{
    Consumer, Folder, Producer, ProducerCallback, Reducer, UnindexedConsumer,
};
use rayon::prelude::*;
use smallvec::SmallVec;

use super::team;
use crate::ops::interface::Interface;
use crate::unpoisoned;

/// How long the first items are timed for.
const SAMPLE: Duration = Duration::from_micros(1);
/// Less work than this is done sooner by one thread.
const WORTH_SHARING: Duration = Duration::from_micros(10);
/// With several, a thread that is done early can take over some of another's.
const PIECES_A_THREAD: usize = 4;

/// See each crate's `on_torch_threads`.
#[derive(Debug)]
pub struct OnTorchThreads<I, P> {
    items: P,
    site: Site,
    interface: PhantomData<fn() -> I>,
}

impl<I, P> OnTorchThreads<I, P> {
    /// For the loop on this line of the program.
    pub fn new(items: P, line: &'static Location<'static>) -> Self {
        Self { items, site: Site::of(line), interface: PhantomData }
    }
}

impl<I: Interface, P: IndexedParallelIterator> ParallelIterator for OnTorchThreads<I, P> {
    type Item = P::Item;

    fn drive_unindexed<C: UnindexedConsumer<P::Item>>(self, consumer: C) -> C::Result {
        let (len, Self { items, site, interface }) = (self.items.len(), self);
        items.with_producer(Driver { len, consumer, site, interface })
    }

    fn opt_len(&self) -> Option<usize> {
        Some(self.items.len())
    }
}

/// Whether one item was worth sharing the last time that a line ran. If so nothing is timed first,
/// which would take half of the time of two items. Lines may share a flag, and it only costs time.
#[derive(Clone, Copy, Debug)]
struct Site(&'static AtomicBool);

impl Site {
    fn of(line: &'static Location<'static>) -> Self {
        static FLAGS: [AtomicBool; 251] = [const { AtomicBool::new(false) }; _];
        Self(&FLAGS[ptr::from_ref(line).addr() % FLAGS.len()])
    }

    fn has_slow_items(self) -> bool {
        self.0.load(Relaxed)
    }

    /// Whether the items that are `left` are worth sharing, once enough have been timed.
    fn judge(self, done: usize, left: usize, took: Duration) -> Option<bool> {
        (took >= SAMPLE).then(|| {
            self.note(done, took);
            took.as_nanos() * left as u128 >= WORTH_SHARING.as_nanos() * done as u128
        })
    }

    fn note(self, items: usize, took: Duration) {
        self.0.store(took.as_nanos() >= WORTH_SHARING.as_nanos() * items as u128, Relaxed);
    }
}

struct Driver<I, C> {
    len: usize,
    consumer: C,
    site: Site,
    interface: PhantomData<fn() -> I>,
}

impl<I: Interface, T, C: Consumer<T>> ProducerCallback<T> for Driver<I, C> {
    type Output = C::Result;

    fn callback<P: Producer<Item = T>>(self, producer: P) -> C::Result {
        let Self { len, consumer, site, .. } = self;
        let all = Piece { len, producer, consumer };
        let least = all.producer.min_len().max(1);
        if len / 2 < least {
            return all.run();
        }
        // Where torch cannot be reached, it has no threads to lend.
        let threads = team::size::<I>().unwrap_or(1);
        if threads == 1 {
            return all.run();
        }

        let (mut rest, mut lengths) = (all, lengths(len, least, threads * PIECES_A_THREAD));
        let (mut results, mut reducers) = (SmallVec::<[_; 16]>::new(), SmallVec::<[_; 16]>::new());
        let (start, mut is_shared) = (Instant::now(), site.has_slow_items().then_some(true));
        while let Some(next) = (is_shared != Some(true)).then(|| lengths.next()).flatten() {
            let head;
            (head, rest) = rest.split_at(next, &mut reducers);
            results.push(head.run());
            is_shared = is_shared.or_else(|| site.judge(len - rest.len, rest.len, start.elapsed()));
        }
        let mut pieces = Vec::new();
        for next in lengths {
            let head;
            (head, rest) = rest.split_at(next, &mut reducers);
            pieces.push(head);
        }
        if pieces.is_empty() {
            results.push(rest.run());
        } else {
            pieces.push(rest);
            results.extend(share::<I, _, _>(pieces, threads, site));
        }
        let last = results.pop().expect("there are several");
        zip(results, reducers).rev().fold(last, |rest, (head, reducer)| reducer.reduce(head, rest))
    }
}

/// Some consecutive items, and where they go.
struct Piece<P, C> {
    len: usize,
    producer: P,
    consumer: C,
}

impl<P: Producer, C: Consumer<P::Item>> Piece<P, C> {
    fn split_at(self, at: usize, reducers: &mut SmallVec<[C::Reducer; 16]>) -> (Self, Self) {
        let (producers, consumers) = (self.producer.split_at(at), self.consumer.split_at(at));
        reducers.push(consumers.2);
        let head = Self { len: at, producer: producers.0, consumer: consumers.0 };
        (head, Self { len: self.len - at, producer: producers.1, consumer: consumers.1 })
    }

    /// The kernel's loop is inlined here, and so is compiled once.
    #[inline(never)]
    fn run(self) -> C::Result {
        let folder = self.consumer.into_folder();
        if folder.full() { folder } else { self.producer.fold_with(folder) }.complete()
    }
}

/// The length of each piece but the last: a few that grow, to be timed, and then `count` equal ones. None
/// is shorter than `least`, which is what `with_min_len` has asked for.
fn lengths(len: usize, least: usize, count: usize) -> impl Iterator<Item = usize> {
    let growing = successors(Some(least), |it| it.checked_mul(8));
    let growing = growing.take_while(move |&it| it < len / count / 4);
    let left = len - growing.clone().sum::<usize>();
    let count = count.min(left / least);
    growing.chain((1..count).map(move |piece| left / count + usize::from(piece <= left % count)))
}

fn share<I: Interface, P: Producer, C: Consumer<P::Item>>(
    pieces: Vec<Piece<P, C>>,
    threads: usize,
    site: Site,
) -> impl Iterator<Item = C::Result> {
    let (count, threads) = (pieces.len(), threads.min(pieces.len()));
    let slots = Vec::from_iter(pieces.into_iter().map(|piece| Mutex::new((Some(piece), None))));
    // Each thread starts on the part that torch's own loops would give it. Then it takes what the others
    // have left, from the ends of theirs.
    team::run::<I>(threads, &|index| {
        let own = index * count / threads..(index + 1) * count / threads;
        for place in own.clone().chain((own.end..count).chain(0..own.start).rev()) {
            let Ok(mut slot) = slots[place].try_lock() else { continue };
            let Some(piece) = slot.0.take() else { continue };
            let timed = (place == 0).then(|| (piece.len, Instant::now()));
            slot.1 = Some(piece.run());
            timed.inspect(|(len, start)| site.note(*len, start.elapsed()));
        }
    });
    slots.into_iter().map(|slot| unpoisoned(slot.into_inner()).1.expect("each has run"))
}
