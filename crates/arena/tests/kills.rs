//! Kills senders and receivers at random moments. Its argument is how many times.
//!
//! Nothing may be torn, repeated or leaked, and no item lost but one in a killed receiver's hands.

mod support;

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicUsize};
use std::time::{Duration, Instant};
use std::{env, process, ptr, thread};

use fastrand::Rng;
use rtorchptr_arena::{Message, Queue, Result, SharedBytes};
use support::{NOW, PATIENCE, check_all, put, whole};

const CAPACITY: usize = 1 << 18;
const MAX_ITEMS: usize = 1 << 32;

/// What has been done, in memory that outlives those who did it.
struct Notes {
    items: AtomicUsize,
    receptions: AtomicUsize,
    /// For each item: 1 once it has been sent, and 2 more each time that it is received.
    fates: [AtomicU8; MAX_ITEMS],
}

impl Notes {
    fn new() -> &'static Self {
        let (flags, anyhow) =
            (libc::MAP_SHARED | libc::MAP_ANONYMOUS, libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: a new mapping is zeros, which are valid atomics, and it is never unmapped.
        unsafe {
            let notes = libc::mmap(
                ptr::null_mut(),
                size_of::<Self>(),
                anyhow,
                flags | libc::MAP_NORESERVE,
                -1,
                0,
            );
            assert_ne!(notes, libc::MAP_FAILED);
            &*notes.cast()
        }
    }

    fn receive(&self, message: &Message) {
        check_all(message);
        self.fates[usize::from_le_bytes(message.data[..8].try_into().unwrap())]
            .fetch_add(2, Relaxed);
        self.receptions.fetch_add(1, Relaxed);
    }
}

fn send(queue: &Queue, notes: &Notes, random: &mut Rng) -> Result<()> {
    loop {
        let number = notes.items.fetch_add(1, Relaxed);
        let mut data = number.to_le_bytes().to_vec();
        data.resize([8, 8, 8, 3000][random.usize(..4)], 0);
        let len = random.usize(1..300);
        let shared = match random.u8(..16) {
            0..3 => Some(queue.allocate(len, PATIENCE)?),
            3 => Some(SharedBytes::new(len, PATIENCE)?),
            _ => None,
        };
        if let Some(bytes) = shared {
            bytes.write(0, &vec![data[0]; len])?;
            queue.put(&[whole(bytes, len)], &data, PATIENCE)?;
        } else {
            let sizes = [&[len][..], &[len; 20], &[len, 50_000]];
            put(queue, sizes[random.usize(..3)], &data, PATIENCE)?;
        }
        notes.fates[number].fetch_add(1, Relaxed);
    }
}

fn receive(queue: &Queue, notes: &Notes, _: &mut Rng) -> Result<()> {
    // The oldest would show a block that was reused while we held it.
    let mut kept = VecDeque::new();
    loop {
        kept.push_back(queue.get(PATIENCE)?);
        notes.receive(&kept[kept.len() - 1]);
        if kept.len() == 2 {
            check_all(&kept.pop_front().unwrap());
        }
    }
}

struct Child(libc::pid_t);

impl Child {
    fn start(work: impl FnOnce() -> Result<()>) -> Self {
        // SAFETY: the only other thread is the arena's, which is ready for a fork.
        let pid = unsafe { libc::fork() };
        assert!(pid >= 0);
        if pid == 0 {
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
            eprintln!("a child has ended by itself: {outcome:?}");
            process::exit(1);
        }
        Self(pid)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let mut status = 0;
        // SAFETY: it is our child, and has not been waited for.
        unsafe {
            libc::kill(self.0, libc::SIGKILL);
            libc::waitpid(self.0, &raw mut status, 0);
        }
        assert!(libc::WIFSIGNALED(status) && libc::WTERMSIG(status) == libc::SIGKILL);
    }
}

fn main() -> Result<()> {
    let kills = env::args().find_map(|argument| argument.parse().ok()).unwrap_or(300);
    let (queue, notes, mut random) = (Queue::new(16, CAPACITY)?, Notes::new(), Rng::with_seed(0));
    let start = |role: usize, mut random: Rng| {
        Some(Child::start(|| [send, receive][role % 2](&queue, notes, &mut random)))
    };
    let (mut children, mut receivers) = ([0, 1, 2, 3].map(|role| start(role, random.fork())), 2);
    for _ in 0..kills {
        let (before, since) = (notes.receptions.load(Relaxed), Instant::now());
        while notes.receptions.load(Relaxed) == before {
            assert!(Some(since.elapsed()) < PATIENCE, "the queue has stalled");
            thread::sleep(Duration::from_micros(random.u64(..1000)));
        }
        let victim = random.usize(..4);
        children[victim] = None;
        children[victim] = start(victim, random.fork());
        receivers += victim % 2;
    }
    drop(children);
    while let Ok(message) = queue.get(NOW) {
        notes.receive(&message);
    }
    let fates = || notes.fates[..notes.items.load(Relaxed)].iter().map(|fate| fate.load(Relaxed));
    assert!(fates().all(|fate| fate < 4), "an item has been received twice");
    let lost = fates().filter(|&fate| fate == 1).count();
    assert!(lost <= receivers, "{lost} items were lost with {receivers} receivers");
    queue.allocate(CAPACITY + 4096, NOW)?;
    println!("{kills} kills, {} items, {lost} lost with a receiver", fates().count());
    Ok(())
}
