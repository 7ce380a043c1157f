//! Sharing out a parallel iterator among torch's threads, if it is worth that.
//!
//! Only the clock can tell: a short row may take a nanosecond, or a millisecond of grammar matching. So
//! the calling thread does the first items alone, and judges the rest by those.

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
        match all.least() {
            least if len / 2 < least => all.run(),
            _ if site.has_slow_items() => all.share::<I>(site),
            least => all.sample::<I>(site, least, 0, Instant::now()),
        }
    }
}

/// Some consecutive items, and where they go.
struct Piece<P, C> {
    len: usize,
    producer: P,
    consumer: C,
}

impl<P: Producer, C: Consumer<P::Item>> Piece<P, C> {
    /// What `with_min_len` has asked for.
    fn least(&self) -> usize {
        self.producer.min_len().max(1)
    }

    fn split_at(self, at: usize) -> (Self, Self, C::Reducer) {
        let (producers, consumers) = (self.producer.split_at(at), self.consumer.split_at(at));
        let head = Self { len: at, producer: producers.0, consumer: consumers.0 };
        let rest = Self { len: self.len - at, producer: producers.1, consumer: consumers.1 };
        (head, rest, consumers.2)
    }

    /// The kernel's loop is inlined here, and so is compiled once.
    #[inline(never)]
    fn run(self) -> C::Result {
        let folder = self.consumer.into_folder();
        if folder.full() { folder } else { self.producer.fold_with(folder) }.complete()
    }

    /// Runs `next` more items, after the `done` since `start`, and decides about the rest if it can.
    fn sample<I: Interface>(
        self,
        site: Site,
        next: usize,
        done: usize,
        start: Instant,
    ) -> C::Result {
        if self.len / 2 < next {
            return self.run();
        }
        let (head, rest, reducer) = self.split_at(next);
        let (head, done, took) = (head.run(), done + next, start.elapsed());
        let rest = if took < SAMPLE {
            rest.sample::<I>(site, next.saturating_mul(4), done, start)
        } else if took.as_nanos() * (rest.len as u128) < WORTH_SHARING.as_nanos() * done as u128 {
            rest.run()
        } else {
            site.note(done, took);
            rest.share::<I>(site)
        };
        reducer.reduce(head, rest)
    }

    fn share<I: Interface>(mut self, site: Site) -> C::Result {
        let most = self.len / self.least();
        // Where torch cannot be reached, it has no threads to lend.
        let threads = team::size::<I>().map_or(1, |threads| threads.min(most));
        if threads <= 1 {
            return self.run();
        }
        let count = most.min(threads * PIECES_A_THREAD);
        let (mut slots, mut reducers) = (Vec::with_capacity(count), Vec::with_capacity(count));
        for left in (2..=count).rev() {
            let len = self.len / left;
            let (head, rest, reducer) = self.split_at(len);
            slots.push(Mutex::new((Some(head), None)));
            reducers.push(reducer);
            self = rest;
        }
        slots.push(Mutex::new((Some(self), None)));

        // Each thread starts on the part that torch's own loops would give it. Then it takes what the
        // others have left, from the ends of theirs.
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
        let mut results = slots.into_iter().rev().filter_map(|it| unpoisoned(it.into_inner()).1);
        let last = results.next().expect("there are several");
        results.zip(reducers.into_iter().rev()).fold(last, |rest, (head, it)| it.reduce(head, rest))
    }
}
