//! Tensors in a program that has no Python: a worker fills pooled buffers, and the main thread reads
//! them as tensors.

use std::sync::mpsc;
use std::thread;

use rtorchptr::{Pool, Result};

const BATCHES: u16 = 100;

fn main() -> Result<()> {
    let pool = Pool::<f32>::new(6, 4);
    let (sender, receiver) = mpsc::sync_channel(2);
    let total = thread::scope(|scope| {
        let pool = &pool;
        scope.spawn(move || {
            (0..BATCHES).try_for_each(|step| {
                let batch = pool.take_dirty().and_then(|mut buffer| {
                    buffer.fill(step.into());
                    buffer.into_tensor(&[2, 3])
                });
                sender.send(batch).ok()
            })
        });
        let sums =
            receiver.into_iter().map(|batch| Ok(batch?.to_vec::<f32>()?.iter().sum::<f32>()));
        sums.sum::<Result<f32>>()
    })?;

    let counters = rtorchptr::counters();
    println!("{BATCHES} batches, summing to {total}, went through {} buffers", pool.idle());
    assert_eq!(total, f32::from(6 * (0..BATCHES).sum::<u16>()));
    assert_eq!(counters.owners_released, u64::from(BATCHES));
    Ok(())
}
