//! `shm` with no Python. The other processes are this program again, so no test forks among threads.

use std::io::{BufRead, BufReader};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use rtorchptr::shm::{self, Message, Publisher, Queue, Subscriber, Weights};
use rtorchptr::{DType, Error, Geometry, Result, Size, StoragePtr, TensorPtr};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{FdFlags, fcntl_setfd};

const NOW: Option<Duration> = Some(Duration::ZERO);
const PATIENCE: Option<Duration> = Some(Duration::from_secs(60));
const CAPACITY: Size = Size(1 << 16);

fn filled(len: usize, value: u8) -> TensorPtr {
    TensorPtr::from_owner(vec![value; len], &[len]).unwrap()
}

#[test]
fn views_and_requires_grad_survive() -> Result<()> {
    let (queue, storage) =
        (Queue::new(0, CAPACITY)?, StoragePtr::from_owner(vec![0f32, 1., 2., 3.]));
    let odd = Geometry::strided(DType::F32, &[2], &[2])?.with_offset(1)?;
    let all = TensorPtr::from_storage(storage.clone(), &Geometry::contiguous(DType::F32, &[4])?)?;
    let odd = TensorPtr::from_storage(storage, &odd)?;
    odd.set_requires_grad(true)?;
    queue.put(&[all.clone(), odd], &[], NOW)?;

    let received = queue.get(NOW)?.tensors;
    received[0].copy_from(&[4f32, 5., 6., 7.])?;
    assert_eq!(received[1].to_vec::<f32>()?, [5., 7.]);
    assert_eq!([received[0].requires_grad(), received[1].requires_grad()], [false, true]);
    assert_eq!(all.to_vec::<f32>()?, [0., 1., 2., 3.]);
    Ok(())
}

#[test]
fn shared_memory_is_never_exclusive() -> Result<()> {
    let (queue, ours) = (Queue::new(0, CAPACITY)?, shm::empty(&[1], DType::I64)?);
    queue.put(std::slice::from_ref(&ours), &[], NOW)?;
    ours.copy_from(&[7i64])?;
    let refused = ours.try_into_unique::<i64>().unwrap_err();
    assert!(matches!(refused.error, Error::NotUnique { .. }));
    drop(refused);
    assert_eq!(queue.get(NOW)?.tensors[0].to_vec::<i64>()?, [7]);
    Ok(())
}

#[test]
fn each_limit_has_its_error() -> Result<()> {
    let queue = Queue::new(1, CAPACITY)?;
    assert!(matches!(queue.get(NOW), Err(Error::TimedOut(_))));
    let too_large = queue.put(&[filled(2 * CAPACITY.0, 0)], &[], None);
    assert!(matches!(too_large, Err(Error::TooLarge { capacity, .. }) if capacity == CAPACITY.0));

    queue.put(&[filled(CAPACITY.0, 0)], &[], NOW)?;
    assert!(queue.is_full() && queue.len() == 1);
    assert!(queue.put(&[], &[], NOW).unwrap_err().to_string().contains("maxsize"));
    let kept = queue.get(NOW)?;
    let full = queue.empty_tensor(&[CAPACITY.0], DType::U8, NOW).unwrap_err();
    assert!(full.to_string().contains("(this one) holds 64 KiB in 1 block"), "{full}");
    drop(kept);
    queue.empty_tensor(&[CAPACITY.0], DType::U8, NOW).map(drop)
}

#[test]
fn a_connection_can_be_polled_to_its_end() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("socket");
    let listener = shm::listen(&path)?;
    let producer = thread::spawn(move || {
        let connection = shm::connect(path, CAPACITY)?;
        (0..=255)
            .try_for_each(|value| connection.send(&[filled(20_000, value)], &[value], PATIENCE))
    });
    let (connection, mut values) = (listener.accept(PATIENCE)?, Vec::new());
    loop {
        let polled = &mut [PollFd::from_borrowed_fd(connection.as_fd(), PollFlags::IN)];
        assert_eq!(poll(polled, Some(&Timespec { tv_sec: 60, tv_nsec: 0 })), Ok(1));
        match connection.recv(NOW) {
            Err(Error::Disconnected) => break,
            message => values.push(check(&message?)),
        }
    }
    assert_eq!(values, Vec::from_iter(0..=255));
    producer.join().unwrap()
}

#[test]
fn weights_are_replaced_whole_or_not_at_all() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let (subscriber, mut weights) = (Subscriber::new(folder.path().join("w"))?, Weights::default());
    assert!(!subscriber.update(&mut weights)? && !subscriber.wait(NOW)?);

    let (publisher, tied) = (Publisher::new(folder.path().join("w"))?, filled(3, 1));
    assert_eq!(publisher.publish(&[("a", tied.clone()), ("b", tied.clone())])?, 1);
    assert!(subscriber.wait(PATIENCE)? && subscriber.update(&mut weights)?);
    assert_eq!(weights.get("a"), weights.get("b"));

    assert!(publisher.publish(&[("a", tied.clone()), ("a", tied)]).is_err());
    publisher.publish_as(7, &[("a", filled(4, 2)), ("c", filled(3, 2))])?;
    assert!(subscriber.wait(PATIENCE)?);
    let refusal = subscriber.update(&mut weights).unwrap_err().to_string();
    for fault in ["version 7", "a: uint8 [4], and was uint8 [3]", "b: absent", "c: uint8"] {
        assert!(refusal.contains(fault), "{refusal}");
    }
    assert_eq!((weights.number(), weights.get("b").unwrap().to_vec::<u8>()?), (1, vec![1; 3]));
    Ok(())
}

/// Every byte of every tensor is the message's one byte, which is returned.
fn check(Message { tensors, data, .. }: &Message) -> u8 {
    for tensor in tensors {
        let bytes = tensor.to_vec::<u8>().unwrap();
        assert_eq!(bytes, vec![data[0]; bytes.len()]);
    }
    data[0]
}

/// A process that runs [`churn`], and is killed when this is dropped.
struct Churner(Child);

impl Churner {
    fn start(queue: &Queue) -> Self {
        let fds = queue.as_fds().map(|fd| fd.try_clone_to_owned().unwrap());
        let numbers = fds.each_ref().map(|fd| fd.as_raw_fd().to_string()).join(" ");
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["churn", "--exact", "--ignored", "--nocapture"]).env("QUEUE", numbers);
        let inherit =
            move || Ok(fds.iter().try_for_each(|fd| fcntl_setfd(fd, FdFlags::empty()))?);
        // SAFETY: it only makes system calls.
        let mut new =
            Self(unsafe { command.pre_exec(inherit) }.stdout(Stdio::piped()).spawn().unwrap());
        let mut lines = BufReader::new(new.0.stdout.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().ends_with("churning")));
        new
    }
}

impl Drop for Churner {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        assert_eq!(self.0.wait().unwrap().signal(), Some(libc::SIGKILL));
    }
}

/// Spends much of its time with the lock, which a Python process does not.
#[test]
#[ignore = "the other process of the next test"]
fn churn() -> Result<()> {
    let Ok(numbers) = env::var("QUEUE") else { return Ok(()) };
    // SAFETY: they were inherited for this.
    let fds = numbers.split(' ').map(|fd| unsafe { OwnedFd::from_raw_fd(fd.parse().unwrap()) });
    let queue = Queue::from_fds(Vec::from_iter(fds).try_into().unwrap())?;
    let mut kept = Vec::new();
    for (round, value) in (0..=255).cycle().enumerate() {
        let tensors = Vec::from_iter((0..round % 5).map(|part| filled(1 + 70 * part, value)));
        queue.put(&tensors, &[value], PATIENCE)?;
        kept.push(queue.get(PATIENCE)?);
        if kept.len() > 8 {
            check(&kept.swap_remove(round % 8));
        }
        // Looking for room that is not there goes through every hold.
        queue.empty_tensor(&[CAPACITY.0 + 4096], DType::U8, NOW).unwrap_err();
        if round == 10 {
            println!("churning");
        }
    }
    Ok(())
}

#[test]
fn kills_under_the_lock_tear_nothing_and_leak_nothing() -> Result<()> {
    let queue = Queue::new(0, CAPACITY)?;
    // With these the queue is never empty, so each repair has a line to put in order.
    (0..4).try_for_each(|value| queue.put(&[filled(100, value)], &[value], NOW))?;
    let survivor = Churner::start(&queue);
    for kill in 0..20 {
        let _victim = Churner::start(&queue);
        thread::sleep(Duration::from_micros(kill * 137));
    }
    drop(survivor);
    assert!(queue.len() >= 4);
    while !queue.is_empty() {
        check(&queue.get(NOW)?);
    }
    queue.empty_tensor(&[CAPACITY.0 + 4096], DType::U8, NOW).map(drop)
}
