//! Sends frames to rtorchptr's `examples/shm_consumer.py`, from a program with no Python and no torch.
//!
//! ```text
//! python examples/shm_consumer.py /tmp/frames &
//! cargo run --package rtorchptr-arena --example shm_producer /tmp/frames
//! ```

use rtorchptr_arena::{DType, Error, Geometry, Result, Tensor, connect};

const FRAMES: u8 = 100;
const WIDTH: usize = 640;

fn main() -> Result<()> {
    let usage = || Error::Invalid("give the path that the consumer listens at".into());
    let path = std::env::args_os().nth(1).ok_or_else(usage)?;
    // There is room for 18 frames, so a slow consumer holds us back.
    let consumer = connect(path, 16 << 20, None)?;
    let geometry = Geometry::contiguous(DType::U8, &[3, 480, WIDTH])?;
    for number in 0..FRAMES {
        // A frame is drawn where the consumer will read it, and is never copied.
        let pixels = consumer.allocate(geometry.numel(), None)?;
        for row in (0..pixels.len()).step_by(WIDTH) {
            pixels.write(row, &[number; WIDTH])?;
        }
        let frame = Tensor::new(pixels, geometry.clone());
        consumer.send(&[frame], format!("frame {number}").as_bytes(), None)?;
    }
    // What has been sent no longer needs us.
    Ok(())
}
