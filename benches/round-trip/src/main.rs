//! 4 KiB there and back between two processes. Each way it is copied into shared memory once.

use std::error::Error;
use std::time::Instant;
use std::{env, hint, process};

use iceoryx2::port::publisher::Publisher;
use iceoryx2::port::subscriber::Subscriber;
use iceoryx2::prelude::{LogLevel, NodeBuilder, ipc, set_log_level};
use iceoryx2::sample::Sample;
use rtorchptr_arena::{DType, Geometry, Queue, Tensor, connect, listen};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const NBYTES: usize = 4096;
const TURNS: usize = 15;
const TRIPS: u32 = 20_000;

/// Runs `serve` in another process, and gives the microseconds that `trip` takes meanwhile.
fn time(serve: impl FnOnce() -> Result, mut trip: impl FnMut(&[u8]) -> Result<u8>) -> Result<f64> {
    // SAFETY: this program has one thread.
    let server = unsafe { libc::fork() };
    if server == 0 {
        process::exit(serve().inspect_err(|error| eprintln!("{error}")).is_err().into());
    }
    let (mut bytes, mut start) = (vec![1; NBYTES], Instant::now());
    for number in 0..2 * TRIPS {
        if number == TRIPS {
            start = Instant::now();
        }
        bytes[NBYTES - 1] = number as u8;
        assert_eq!(trip(&bytes)?, number as u8);
    }
    let elapsed = start.elapsed();
    // SAFETY: the status may be null.
    unsafe { libc::waitpid(server, std::ptr::null_mut(), 0) };
    Ok(elapsed.as_secs_f64() * 1e6 / f64::from(TRIPS))
}

fn whole(bytes: &[u8]) -> Result<[Tensor<&[u8]>; 1]> {
    Ok([Tensor::new(bytes, Geometry::contiguous(DType::U8, &[bytes.len()])?)])
}

fn last_byte(tensors: &[Tensor]) -> Result<u8> {
    Ok(tensors[0].storage.read(NBYTES - 1..NBYTES)?[0])
}

fn by_queues() -> Result<f64> {
    let (out, back) = (Queue::new(0, 1 << 30)?, Queue::new(0, 1 << 30)?);
    let serve = || (0..2 * TRIPS).try_for_each(|_| back.put(&out.get(None)?.tensors, &[], None));
    time(
        || Ok(serve()?),
        |bytes| {
            out.put(&whole(bytes)?, &[], None)?;
            last_byte(&back.get(None)?.tensors)
        },
    )
}

fn by_a_connection() -> Result<f64> {
    let path = env::temp_dir().join(format!("round-trip-{}", process::id()));
    let listener = listen(&path)?;
    let client = connect(&path, 1 << 30, None)?;
    let serve = || {
        let server = listener.accept(None)?;
        (0..2 * TRIPS).try_for_each(|_| {
            // The tensor itself would go back with no copy.
            let bytes = server.recv(None)?.tensors[0].storage.read(0..NBYTES)?;
            Ok(server.send(&whole(&bytes)?, &[], None)?)
        })
    };
    time(serve, |bytes| {
        client.send(&whole(bytes)?, &[], None)?;
        last_byte(&client.recv(None)?.tensors)
    })
}

/// One end of two iceoryx2 services. It polls without a pause, which is iceoryx2 at its fastest.
struct Ports(Publisher<ipc::Service, [u8], ()>, Subscriber<ipc::Service, [u8], ()>);

impl Ports {
    fn new(sending: &str, receiving: &str) -> Result<Self> {
        let node = NodeBuilder::new().create::<ipc::Service>()?;
        let service = |name: &str| -> Result<_> {
            let builder = node.service_builder(&name.try_into()?).publish_subscribe::<[u8]>();
            Ok(builder.history_size(1).open_or_create()?)
        };
        let publisher =
            service(sending)?.publisher_builder().initial_max_slice_len(NBYTES).create();
        Ok(Self(publisher?, service(receiving)?.subscriber_builder().create()?))
    }

    fn send(&self, bytes: &[u8]) -> Result {
        self.0.loan_slice_uninit(bytes.len())?.write_from_slice(bytes).send()?;
        Ok(())
    }

    fn receive(&self) -> Result<Sample<ipc::Service, [u8], ()>> {
        loop {
            match self.1.receive()? {
                Some(sample) => return Ok(sample),
                None => hint::spin_loop(),
            }
        }
    }
}

fn by_iceoryx2(turn: usize) -> Result<f64> {
    let [out, back] = ["out", "back"].map(|way| format!("{}/{turn}/{way}", process::id()));
    let ours = Ports::new(&out, &back)?;
    let serve = || {
        let theirs = Ports::new(&back, &out)?;
        theirs.send(&[0])?;
        (0..2 * TRIPS).try_for_each(|_| theirs.send(&theirs.receive()?))?;
        // What has been sent goes with its publisher.
        theirs.receive().map(drop)
    };
    let mut trips = 0;
    time(serve, |bytes| {
        if trips == 0 {
            ours.receive()?;
        }
        ours.send(bytes)?;
        let last = ours.receive()?[NBYTES - 1];
        trips += 1;
        if trips == 2 * TRIPS {
            ours.send(&[0])?;
        }
        Ok(last)
    })
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn main() -> Result {
    set_log_level(LogLevel::Error);
    let turn = |turn| Ok([by_iceoryx2(turn)?, by_queues()?, by_a_connection()?]);
    let turns = (0..TURNS).map(turn).collect::<Result<Vec<_>>>()?;
    println!("{:<36}{:>8}{:>18}", "4 KiB there and back, Rust", "us", "this / iceoryx2");
    for (column, name) in ["iceoryx2", "two queues", "a connection"].iter().enumerate() {
        let time = median(turns.iter().map(|turn| turn[column]));
        let ratio = median(turns.iter().map(|turn| turn[column] / turn[0]));
        println!("  {name:<34}{time:>8.2}{ratio:>18.2}");
    }
    Ok(())
}
