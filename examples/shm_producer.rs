//! Sends frames to `shm_consumer.py`, from a program that has no Python.
//!
//! ```text
//! python examples/shm_consumer.py /tmp/frames &
//! cargo run --no-default-features --example shm_producer /tmp/frames
//! ```

use rtorchptr::{DType, Error, Result, Size, shm};

const FRAMES: u8 = 100;

fn main() -> Result<()> {
    let usage = || Error::Invalid("give the path that the consumer listens at".into());
    let path = std::env::args_os().nth(1).ok_or_else(usage)?;
    // There is room for 18 frames, so a slow consumer holds us back.
    let consumer = shm::connect(path, Size(16 << 20))?;
    for number in 0..FRAMES {
        // A frame is drawn where the consumer will read it, and is never copied.
        let frame = consumer.empty_tensor(&[3, 480, 640], DType::U8, None)?;
        frame.storage()?.fill(.., number)?;
        consumer.send(&[frame], format!("frame {number}").as_bytes(), None)?;
    }
    // What has been sent no longer needs us.
    Ok(())
}
