//! A pool of rayon's that lasts for one call, and whose workers are torch's threads.

#![expect(unsafe_code)]

use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Mutex;

use rayon::ThreadPoolBuilder;

use super::team;
use crate::ops::interface::Interface;
use crate::unpoisoned;

/// See each crate's `parallel`.
pub fn parallel<I: Interface, R: Send>(f: impl FnOnce() -> R + Send) -> Result<R, I::Error> {
    if rayon::current_thread_index().is_some() {
        return Ok(I::detached(f));
    }
    let threads = team::size::<I>()?.min(rayon::max_num_threads());
    let (f, outcome) = (Mutex::new(Some(f)), Mutex::new(None));
    let run = || {
        let f = unpoisoned(f.lock()).take().expect("it runs once");
        *unpoisoned(outcome.lock()) = Some(catch_unwind(AssertUnwindSafe(f)));
    };
    in_new_pool::<I>(threads, &run);
    let outcome = unpoisoned(outcome.into_inner()).expect("the pool has run it");
    Ok(outcome.unwrap_or_else(|panic| resume_unwind(panic)))
}

/// Calls `f` on this thread, as the first worker.
fn in_new_pool<I: Interface>(threads: usize, f: &(dyn Fn() + Sync)) {
    let mut workers = Vec::with_capacity(threads);
    let builder = ThreadPoolBuilder::new().num_threads(threads).spawn_handler(|worker| {
        workers.push(Mutex::new(Some(worker)));
        Ok(())
    });
    let pool = builder.build().expect("it fails only if the handler does");
    // SAFETY: only the first worker calls it, and that runs on this thread, inside `team::run`.
    let f = unsafe { mem::transmute::<&(dyn Fn() + Sync), &'static (dyn Fn() + Sync)>(f) };
    pool.spawn_broadcast(move |worker| {
        if worker.index() == 0 {
            f();
        }
    });
    // The workers leave when the pool is gone and its jobs are done.
    drop(pool);
    team::run::<I>(threads, &|index| {
        let worker = unpoisoned(workers[index].lock()).take();
        worker.expect("each runs once").run();
    });
}
