//! Queues and connections over plain bytes.

use std::os::fd::AsFd;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rtorchptr_arena::{
    DType, Error, Geometry, Interruption, Queue, Result, SharedBytes, Storage, Tensor, Ticket,
    Wait, WaitHooks, connect, listen,
};

const NOW: Option<Duration> = Some(Duration::ZERO);

fn run<S>(storage: S, offset: usize, len: usize) -> Result<Tensor<S>> {
    Ok(Tensor::new(storage, Geometry::contiguous(DType::U8, &[len])?.with_offset(offset)?))
}

fn values(tensor: &Tensor) -> Result<Vec<u8>> {
    tensor.storage.read(tensor.geometry.byte_range())
}

#[test]
fn views_of_a_slice_are_copied_once_and_stay_views() -> Result<()> {
    let (queue, bytes) = (Queue::new(0, 1 << 16)?, Vec::from_iter(0..=255));
    queue.put(&[run(&bytes[..], 130, 2)?, run(&bytes[..], 131, 3)?], b"label", NOW)?;
    let message = queue.get(NOW)?;
    let [first, second] = &message.tensors[..] else { panic!("two were sent") };
    assert_eq!((values(first)?, values(second)?), (vec![130, 131], vec![131, 132, 133]));
    assert_eq!(first.storage.identity(), second.storage.identity());
    assert_eq!((first.storage.len(), &message.data[..]), (6, &b"label"[..]));
    Ok(())
}

#[test]
fn only_bytes_of_the_same_arena_or_of_none_are_shared() -> Result<()> {
    let (queue, other) = (Queue::new(0, 1 << 16)?, Queue::new(0, 1 << 16)?);
    let all = [queue.allocate(1, NOW)?, SharedBytes::new(1, NOW)?, other.allocate(1, NOW)?];
    for (bytes, expected) in all.into_iter().zip([2, 2, 1]) {
        bytes.write(0, &[1])?;
        queue.put(&[run(bytes.clone(), 0, 1)?], &[], NOW)?;
        bytes.write(0, &[2])?;
        assert_eq!(values(&queue.get(NOW)?.tensors[0])?, [expected]);
    }
    Ok(())
}

#[test]
fn nothing_outside_the_bytes_is_reached() -> Result<()> {
    let queue = Queue::new(0, 1 << 16)?;
    let bytes = queue.allocate(4, NOW)?;
    assert!(matches!(bytes.write(3, &[0, 0]), Err(Error::Invalid(_))));
    assert!(matches!(bytes.write(usize::MAX, &[0]), Err(Error::Invalid(_))));
    assert!(matches!(bytes.read(2..5), Err(Error::Invalid(_))));
    assert!(matches!(queue.put(&[run(bytes, 2, 3)?], &[], NOW), Err(Error::Data(_))));
    assert!(SharedBytes::default().read(0..0)?.is_empty());
    Ok(())
}

#[test]
fn a_stub_is_redeemed_once() -> Result<()> {
    let bytes = SharedBytes::new(2, None)?;
    bytes.write(0, &[4, 2])?;
    let ticket = Ticket::for_arena_of(&bytes)?;
    let stub = ticket.add(&bytes, None)?;
    drop(bytes);
    assert_eq!(Ticket::redeem(ticket.as_fd(), stub, None)?.read(0..2)?, [4, 2]);
    assert!(matches!(Ticket::redeem(ticket.as_fd(), stub, None), Err(Error::BadPeer(_))));
    let elsewhere = Queue::new(0, 1 << 16)?.allocate(1, NOW)?;
    assert!(matches!(ticket.add(&elsewhere, None), Err(Error::Invalid(_))));
    Ok(())
}

#[test]
fn a_connection_delivers_what_was_sent_before_its_end() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let listener = listen(folder.path().join("socket"))?;
    let client = connect(folder.path().join("socket"), 1 << 16, None)?;
    client.send(&[run(&[7u8][..], 0, 1)?], &[], NOW)?;
    drop(client);
    let server = listener.accept(NOW)?;
    assert_eq!(values(&server.recv(NOW)?.tensors[0])?, [7]);
    assert!(matches!(server.recv(NOW), Err(Error::Disconnected)));
    Ok(())
}

#[derive(Debug)]
struct Impatient(AtomicUsize);

impl WaitHooks for Impatient {
    fn block(&self, work: &mut dyn FnMut()) {
        self.0.fetch_add(1, Relaxed);
        work();
    }

    fn check_interrupts(&self) -> Result<(), Interruption> {
        Err("enough".into())
    }
}

#[test]
fn a_host_is_told_of_a_sleep_and_can_end_the_wait() -> Result<()> {
    static HOOKS: Impatient = Impatient(AtomicUsize::new(0));
    let error = Queue::new(0, 1 << 16)?.get(Wait::from(None).with_hooks(&HOOKS)).unwrap_err();
    assert!(matches!(error, Error::Interrupted(cause) if cause.to_string() == "enough"));
    assert_eq!(HOOKS.0.load(Relaxed), 1);
    Ok(())
}
