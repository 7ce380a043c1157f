//! Uses a queue while a peer overwrites its arena, as a script of any bytes directs.
//!
//! Any call may fail. None may crash, panic, hang or reach outside the arena.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use rtorchptr_arena::{DType, Error, Geometry, Queue, Result, SharedBytes, Tensor};

const NOW: Option<Duration> = Some(Duration::ZERO);
/// The offset of the lock. To claim it for the living only makes everybody wait.
const LOCK: u64 = 40;
const ABSENT_MEMBER: u32 = 1 << 30;

/// The offset of each half word that is not zero, or is next to one.
fn places(file: &File) -> Vec<u64> {
    let (mut places, mut from, mut page) = (Vec::new(), 0, [0; 4096]);
    while let Ok(start) = rustix::fs::seek(file, rustix::fs::SeekFrom::Data(from))
        && places.len() < 4096
    {
        file.read_exact_at(&mut page, start).unwrap();
        let lines = page.chunks(64).zip((start..).step_by(64)).filter(|(line, _)| *line != [0; 64]);
        places.extend(lines.flat_map(|(_, at)| (at..at + 64).step_by(4)));
        // A scan of a damaged table leaves many pages of zeros.
        from = start + if page == [0; 4096] { 1 << 20 } else { 4096 };
    }
    places
}

fn step(queue: &Queue, file: &File, kept: &mut Vec<Tensor>, step: [u8; 5]) -> Result<()> {
    let [kind, low, high, shift, value] = step;
    let number = usize::from(u16::from_le_bytes([low, high]));
    let row = |len: usize| Geometry::contiguous(DType::U8, &[len]);
    match kind % 10 {
        0 => queue.put(&[Tensor::new(&vec![0; number][..], row(number)?)], &[value], NOW)?,
        1 => queue.put(kept, &vec![0; number / 8], NOW)?,
        2 => kept.push(Tensor::new(queue.allocate(number, NOW)?, row(number)?)),
        3 => queue.put(&[Tensor::new(SharedBytes::new(8, NOW)?, row(8)?)], &[], NOW)?,
        4 | 5 => {
            for tensor in queue.get(NOW)?.tensors {
                let range = tensor.geometry.byte_range();
                tensor.storage.write(range.start, &tensor.storage.read(range).unwrap()).unwrap();
                kept.push(tensor);
            }
        }
        6 => kept.truncate(number % 4),
        7 => file.write_all_at(&ABSENT_MEMBER.to_ne_bytes(), LOCK).unwrap(),
        _ => {
            let places = places(file);
            let place = places[number % places.len()];
            let value = i32::from(value as i8).rotate_left(u32::from(shift % 8 * 5));
            if place != LOCK {
                file.write_all_at(&value.to_ne_bytes(), place).unwrap();
            }
        }
    }
    Ok(())
}

/// Returns how many calls found damage.
pub fn run(script: &[u8]) -> usize {
    let (queue, mut kept) = (Queue::new(0, 1 << 17).unwrap(), Vec::new());
    let file = File::from(queue.as_fds()[0].try_clone_to_owned().unwrap());
    let outcomes = script.as_chunks().0.iter().map(|&it| step(&queue, &file, &mut kept, it));
    outcomes.take(64).filter(|outcome| matches!(outcome, Err(Error::BadPeer(_)))).count()
}
