use std::sync::Barrier;
use std::thread;

use rtorchptr::{DType, TensorPtr};

use crate::support::{Drops, view};

const THREADS: usize = 4;

fn at_once(work: impl Fn(usize) + Sync) {
    let (barrier, work) = (&Barrier::new(THREADS), &work);
    thread::scope(|scope| {
        for index in 0..THREADS {
            scope.spawn(move || {
                barrier.wait();
                work(index);
            });
        }
    });
}

#[test]
fn an_upgrade_that_races_with_the_last_drop_never_sees_freed_bytes() {
    for _ in 0..200 {
        let drops = Drops::default();
        let tensor = drops.tensor();
        let (weak, last) = (tensor.downgrade(), std::sync::Mutex::new(Some(tensor)));
        at_once(|index| {
            for round in 0..10 {
                if round == index {
                    drop(last.lock().unwrap().take());
                }
                if let Some(tensor) = weak.upgrade() {
                    assert_eq!((tensor.to_vec::<f32>().unwrap()[5], drops.count()), (5., 0));
                }
            }
        });
        assert_eq!(drops.count(), 1);
    }
}

#[test]
fn a_copy_never_sees_half_of_another() {
    const LEN: usize = 1 << 15;
    let tensor = TensorPtr::from_owner(vec![0f32; 2 * LEN], &[2 * LEN]).unwrap();
    at_once(|index| {
        let own = view(&tensor, &[LEN], &[2], 0);
        for _ in 0..30 {
            own.copy_from(&vec![index as f32; LEN]).unwrap();
            let seen = own.to_vec::<f32>().unwrap();
            assert!(seen.iter().all(|value| *value == seen[0]));
        }
    });
}

#[test]
fn threads_that_first_write_to_read_only_memory_at_once_lose_nothing() {
    for _ in 0..100 {
        let drops = Drops::default();
        let source = drops.owner(vec![0; THREADS << 12]);
        let tensor = TensorPtr::from_shared(source, DType::F32, &[THREADS << 10]).unwrap();
        at_once(|index| view(&tensor, &[], &[], index).copy_from(&[1f32]).unwrap());
        assert_eq!(tensor.to_vec::<f32>().unwrap()[..THREADS], [1.; THREADS]);
        drop(tensor);
        assert_eq!(drops.count(), 1);
    }
}
