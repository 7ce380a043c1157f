//! If the consumer is receiving, and the bytes that are held leave room, every `put` completes.

mod support;

use std::collections::VecDeque;
use std::sync::Barrier;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use rtorchptr_arena::{Error, Queue, Result, Storage, Tensor, Transfer, connect, listen};
use support::{NOW, PATIENCE, check, check_all, put, whole};

const CAPACITY: usize = 4 << 20;
/// More than an envelope, or the rounding of a block, ever takes here.
const OVERHEAD: usize = 512;

/// Each order of magnitude is as likely as another.
fn size(random: &mut Rng, most: usize) -> usize {
    let order = most >> random.u32(..most.ilog2());
    random.usize(order / 2..=order)
}

fn weight(sizes: impl IntoIterator<Item = usize>) -> usize {
    sizes.into_iter().map(|size| size + OVERHEAD).sum()
}

/// The model knows only sizes. Where the blocks lie, and in what order they went, must not matter.
#[test]
fn only_the_number_of_bytes_decides_whether_there_is_room() -> Result<()> {
    let (mut accepted, mut refused) = (0, 0);
    for seed in 0..40 {
        let (mut random, queue) = (Rng::with_seed(seed), Queue::new(0, CAPACITY)?);
        let (mut queued, mut held) = (VecDeque::<Vec<usize>>::new(), Vec::<(Tensor, u8)>::new());
        for value in (0..=255).cycle().take(500) {
            let lens =
                || held.iter().map(|it| it.0.storage.len()).chain(queued.iter().flatten().copied());
            let (most, least) = (weight(lens()), lens().sum::<usize>());
            let mut sizes =
                Vec::from_iter((0..random.usize(1..4)).map(|_| size(&mut random, CAPACITY / 3)));
            let outcome = match random.u8(..10) {
                0..4 => {
                    put(&queue, &sizes, &[value], NOW).map(|()| queued.push_back(sizes.clone()))
                }
                4 => {
                    // All that is free, in one piece.
                    sizes = vec![CAPACITY.saturating_sub(most + OVERHEAD).max(1)];
                    queue.allocate(sizes[0], NOW).map(drop)
                }
                5..9 if queued.pop_front().is_some() => {
                    let message = queue.get(NOW)?;
                    check_all(&message);
                    // Small ones are kept most, as labels are.
                    let keeps = |it: &Tensor| size(&mut random, CAPACITY) > it.storage.len();
                    held.extend(
                        message.tensors.into_iter().filter(keeps).map(|it| (it, message.data[0])),
                    );
                    continue;
                }
                _ => {
                    held.retain(|(tensor, value)| {
                        random.u8(..8) > 0 || (check(tensor, *value), false).1
                    });
                    continue;
                }
            };
            match outcome {
                Ok(()) => {
                    assert!(least + sizes.iter().sum::<usize>() <= CAPACITY + 8192, "seed {seed}");
                    accepted += 1;
                }
                Err(Error::TimedOut(why)) => {
                    assert!(most + weight(sizes) > CAPACITY, "seed {seed}: {why}");
                    refused += 1;
                }
                Err(error) => return Err(error),
            }
        }
    }
    assert!(accepted > 5000 && refused > 100, "{accepted} accepted, {refused} refused");
    Ok(())
}

/// Two senders flood the queue with small items until two others have sent theirs, of any size.
#[test]
fn no_sender_starves() -> Result<()> {
    for (seed, maxsize) in [0, 0, 0, 1, 3, 8].into_iter().enumerate() {
        let (queue, is_done) = (&Queue::new(maxsize, CAPACITY)?, &AtomicBool::new(false));
        let random = move |role: usize| Rng::with_seed((seed * 10 + role) as u64);
        let flood = move |role| {
            let mut random = random(role);
            while !is_done.load(Relaxed) {
                put(queue, &[size(&mut random, CAPACITY / 16)], &[1], PATIENCE).unwrap();
            }
        };
        let send = move |role| {
            let mut random = random(role);
            let mut large = || random.usize(1..CAPACITY * 3 / 4 - 2 * OVERHEAD);
            (0..20).try_for_each(|_| put(queue, &[large()], &[2], PATIENCE))
        };
        thread::scope(|scope| {
            let flooders = [0, 1].map(|role| scope.spawn(move || flood(role)));
            let senders = [2, 3].map(|role| scope.spawn(move || send(role)));
            let (mut random, mut held) = (random(4), Vec::<Tensor>::new());
            while !flooders.iter().all(|it| it.is_finished()) {
                is_done.store(senders.iter().all(|it| it.is_finished()), Relaxed);
                if let Ok(message) = queue.get(Some(Duration::from_millis(10))) {
                    check_all(&message);
                    held.extend(message.tensors);
                }
                while weight(held.iter().map(|it| it.storage.len())) > CAPACITY / 4 {
                    held.swap_remove(random.usize(..held.len()));
                }
            }
            senders.into_iter().try_for_each(|sender| sender.join().unwrap())
        })?;
    }
    Ok(())
}

/// Returns once a small item is refused for the sake of an earlier one.
fn await_a_waiter(queue: &Queue) {
    while let Ok(_room) = queue.allocate(1, NOW) {
        thread::yield_now();
    }
    assert!(queue.allocate(1, NOW).unwrap_err().to_string().contains("earlier senders"));
}

#[test]
fn a_waiter_goes_first_only_while_draining_would_make_it_fit() -> Result<()> {
    let queue = Queue::new(0, CAPACITY)?;
    put(&queue, &[CAPACITY / 2], &[1], NOW)?;
    thread::scope(|scope| {
        let waiter = scope.spawn(|| put(&queue, &[CAPACITY * 3 / 4], &[2], PATIENCE));
        await_a_waiter(&queue);
        let kept = scope.spawn(|| queue.get(NOW)).join().unwrap()?;
        put(&queue, &[1], &[3], NOW)?;
        drop(kept);
        waiter.join().unwrap()
    })?;
    assert_eq!([queue.get(NOW)?.data, queue.get(NOW)?.data], [[3], [2]]);
    Ok(())
}

#[test]
fn a_consumer_that_also_sends_is_not_kept_behind_one_who_waits_for_it() -> Result<()> {
    let queue = Queue::new(0, CAPACITY)?;
    (0..3).try_for_each(|_| put(&queue, &[CAPACITY / 4], &[1], NOW))?;
    thread::scope(|scope| {
        let waiter = scope.spawn(|| put(&queue, &[CAPACITY * 7 / 8], &[2], PATIENCE));
        await_a_waiter(&queue);
        while queue.get(PATIENCE)?.data != [2] {
            if queue.len() == 2 && !waiter.is_finished() && queue.allocate(1, NOW).is_err() {
                put(&queue, &[1], &[3], PATIENCE)?;
            }
        }
        waiter.join().unwrap()
    })
}

#[test]
fn each_direction_has_the_full_capacity() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let listener = listen(folder.path().join("socket"))?;
    let ends = [connect(folder.path().join("socket"), CAPACITY, None)?, listener.accept(NOW)?];
    let full = vec![7; CAPACITY];
    for end in &ends {
        end.send(&[whole(&full[..], CAPACITY)], &[7], NOW)?;
        assert!(matches!(end.allocate(CAPACITY / 2, NOW), Err(Error::TimedOut(_))));
    }
    ends.iter().try_for_each(|end| end.recv(NOW).map(|message| check_all(&message)))
}

/// Its copy waits for the barrier twice.
struct Stopped<'a>(&'a Barrier);

impl Storage for Stopped<'_> {
    fn identity(&self) -> [usize; 2] {
        [0; 2]
    }

    fn nbytes(&self) -> usize {
        CAPACITY
    }

    fn copy(&self, _: Transfer<'_>) -> Result<()> {
        self.0.wait();
        self.0.wait();
        Ok(())
    }
}

#[test]
fn one_who_waits_for_a_stopped_sender_lets_the_others_by() -> Result<()> {
    let (queue, barrier) = (Queue::new(0, CAPACITY)?, Barrier::new(2));
    thread::scope(|scope| {
        scope.spawn(|| queue.put(&[whole(Stopped(&barrier), CAPACITY * 3 / 4)], &[], NOW).unwrap());
        barrier.wait();
        let waiter = scope.spawn(|| put(&queue, &[CAPACITY / 2], &[2], PATIENCE));
        await_a_waiter(&queue);
        let passed = put(&queue, &[1], &[3], PATIENCE);
        let refusal = queue.allocate(CAPACITY, NOW).unwrap_err().to_string();
        barrier.wait();
        assert!(refusal.contains("3 MiB is being sent"), "{refusal}");
        (0..3)
            .try_for_each(|_| queue.get(PATIENCE).map(drop))
            .and(passed)
            .and(waiter.join().unwrap())
    })
}
