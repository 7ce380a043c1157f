//! The allocator with no Python. It changes the process, so these tests have one of their own.

use std::sync::{Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use rtorchptr::memory::{self, Cache};
use rtorchptr::{AllocatorRef, DType, Device, Error, Geometry, Result, StoragePtr, TensorPtr};

const MIB: usize = 1 << 20;

/// Makes the tests take turns, each starting with nothing installed.
fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    memory::uninstall();
    turn
}

fn storage(nbytes: usize) -> Result<StoragePtr> {
    StoragePtr::allocate(nbytes, AllocatorRef::of(Device::CPU)?, true)
}

fn bytes_of(storage: StoragePtr, count: usize) -> Result<TensorPtr> {
    TensorPtr::from_storage(storage, &Geometry::strided(DType::U8, &[count], &[1])?)
}

#[test]
fn memory_from_before_during_and_after_is_known_as_torchs() -> Result<()> {
    let _turn = turn();
    let before = storage(MIB)?;
    memory::install()?;
    let during = storage(MIB)?;
    memory::uninstall();
    let after = storage(MIB)?;
    assert_eq!(memory::stats()?.live_bytes, MIB);
    for storage in [before, during, after] {
        let refusal = bytes_of(storage, MIB)?.try_into_unique::<u8>().unwrap_err();
        assert!(matches!(refusal.error, Error::MaybeUninitialised));
    }
    let stats = memory::stats()?;
    assert_eq!((stats.live_bytes, stats.cached_bytes), (0, 0));
    Ok(())
}

#[test]
fn the_cache_is_reused_trimmed_and_given_back_when_idle() -> Result<()> {
    let _turn = turn();
    let mut cache = Cache::default();
    cache.idle = Duration::MAX;
    memory::install_with(cache)?;
    let address = storage(4 * MIB)?.data_ptr()?.address;
    assert_eq!(storage(MIB)?.data_ptr()?.address, address);
    assert_eq!((memory::trim(), memory::trim()), (4 * MIB, 0));
    storage(MIB)?;
    cache.idle = Duration::ZERO;
    memory::install_with(cache)?;
    while memory::stats()?.cached_bytes > 0 {
        thread::yield_now();
    }
    Ok(())
}

#[test]
fn limits_end_in_any_order() -> Result<()> {
    let _turn = turn();
    let fits = |nbytes| !matches!(storage(nbytes), Err(Error::OutOfMemory { .. }));
    let (tight, loose) = (memory::limit(MIB)?, memory::limit(2 * MIB)?);
    assert!(fits(MIB) && !fits(MIB + 1));
    drop(tight);
    assert!(fits(2 * MIB) && !fits(2 * MIB + 1));
    drop(loose);
    let resident = memory::limit_resident(1)?;
    assert!(!fits(1));
    drop(resident);
    memory::set_limit(Some(0), None)?;
    assert!(!fits(1) && fits(0));
    memory::set_limit(None, None)?;
    assert!(fits(3 * MIB));
    Ok(())
}

#[test]
fn busy_threads_never_share_a_block_while_it_is_swapped_and_trimmed() -> Result<()> {
    let _turn = turn();
    let churn = |label: u8| {
        for round in 1..200 {
            let storage = storage(round * 997).unwrap();
            storage.fill(.., label).unwrap();
            thread::yield_now();
            assert!(storage.to_vec().unwrap() == vec![label; round * 997]);
        }
    };
    thread::scope(|scope| {
        let threads = [1, 2, 3].map(|label| scope.spawn(move || churn(label)));
        while !threads.iter().all(|thread| thread.is_finished()) {
            memory::uninstall();
            memory::install().unwrap();
            memory::trim();
            thread::yield_now();
        }
    });
    assert_eq!(memory::stats()?.live_count, 0);
    Ok(())
}

#[test]
fn a_tracker_follows_each_threads_marks() -> Result<()> {
    let _turn = turn();
    let tracker = memory::track()?;
    let (_mark, outer) = (memory::mark(), line!());
    let inner = {
        let (_mark, inner) = (memory::mark(), line!());
        storage(5000)?;
        inner
    };
    let (marked, _unmarked) = (storage(300)?, thread::spawn(|| storage(20)).join().unwrap()?);
    let report = tracker.report();
    let live = report.live.iter().map(|it| (it.nbytes, it.line.as_ref().map(|line| line.number)));
    assert_eq!(live.collect::<Vec<_>>(), [(300, Some(outer)), (20, None)]);
    assert!(report.to_string().contains(&format!("4.88 KiB  tests/memory.rs:{inner}")));
    drop(marked);
    assert!(!report.live[0].is_alive() && report.live[1].is_alive());
    Ok(())
}

#[test]
fn holders_counts_the_other_users_of_a_storage() -> Result<()> {
    let _turn = turn();
    let whole = storage(64 * MIB)?;
    let view = bytes_of(whole.clone(), 16)?;
    let _others = [view.clone(), view.clone()];
    assert_eq!(
        memory::holders(&view)?.to_string(),
        "16 bytes of 64 MiB in use; other references: 2 to the tensor, 1 to its storage"
    );
    Ok(())
}
