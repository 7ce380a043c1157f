//! Threads for rayon, as many as torch has.

#![expect(unsafe_code)]

use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::{Arc, Mutex};
use std::{process, ptr};

use rayon::{ThreadPool, ThreadPoolBuilder};

use super::interface::Interface;
use crate::{Error, unpoisoned};

/// Each of torch's threads has a number of its own, so a few pools are kept.
const KEPT: usize = 4;

/// A forked child has none of its parent's threads, and may have its lock taken. So it starts afresh.
struct Pools {
    process: u32,
    /// The last used is last.
    recent: Mutex<Vec<Arc<ThreadPool>>>,
}

fn pools() -> &'static Pools {
    static POOLS: AtomicPtr<Pools> = AtomicPtr::new(ptr::null_mut());
    loop {
        let (known, process) = (POOLS.load(Acquire), process::id());
        // SAFETY: what is stored there is never freed.
        if let Some(ours) = unsafe { known.as_ref() }.filter(|it| it.process == process) {
            return ours;
        }
        let new = Box::into_raw(Box::new(Pools { process, recent: Mutex::default() }));
        _ = POOLS.compare_exchange(known, new, AcqRel, Acquire);
    }
}

fn pool(threads: usize) -> Result<Arc<ThreadPool>, Error> {
    let mut recent = unpoisoned(pools().recent.lock());
    let pool = match recent.iter().position(|pool| pool.current_num_threads() == threads) {
        Some(place) => recent.remove(place),
        None => {
            let builder = ThreadPoolBuilder::new().num_threads(threads);
            let pool = builder.thread_name(|index| format!("rtorchptr-{index}")).build();
            Arc::new(pool.map_err(|cause| Error::NoThreads { threads, cause: cause.to_string() })?)
        }
    };
    if recent.len() == KEPT {
        recent.remove(0);
    }
    recent.push(pool.clone());
    Ok(pool)
}

/// See each crate's `parallel`.
pub fn parallel<I: Interface, R: Send>(f: impl FnOnce() -> R + Send) -> Result<R, I::Error> {
    if rayon::current_thread_index().is_some() {
        return Ok(I::detached(f));
    }
    let pool = pool(I::num_threads()?.clamp(1, rayon::max_num_threads()))?;
    Ok(I::detached(|| pool.install(f)))
}
