//! The highest total so far, and what each of its parts had then.

use std::cmp::Reverse;

#[derive(Clone, Copy, Default)]
pub(super) struct Amount {
    pub(super) nbytes: usize,
    pub(super) count: usize,
}

/// Copying every part at each new high would be slow. Instead a part's amount is saved before its
/// first change after one.
#[derive(Default)]
pub(super) struct HighWater {
    pub(super) total: usize,
    pub(super) highest: usize,
    /// Counts the highs.
    epoch: u64,
    parts: Vec<Part>,
}

#[derive(Clone, Copy, Default)]
struct Part {
    now: Amount,
    saved: Amount,
    saved_in: u64,
}

impl HighWater {
    /// Starts again from the present total.
    pub(super) fn reset(&mut self) {
        (self.highest, self.epoch) = (self.total, self.epoch + 1);
    }

    /// Adds a block to a part, or takes one away if `nbytes` is negative.
    #[inline]
    pub(super) fn change(&mut self, part: usize, nbytes: isize) {
        if part >= self.parts.len() {
            self.parts.resize(part + 1, Part::default());
        }
        let part = &mut self.parts[part];
        if part.saved_in != self.epoch {
            (part.saved, part.saved_in) = (part.now, self.epoch);
        }
        part.now.nbytes = part.now.nbytes.wrapping_add_signed(nbytes);
        part.now.count = part.now.count.wrapping_add_signed(nbytes.signum());
        self.total = self.total.wrapping_add_signed(nbytes);
        if self.total > self.highest {
            self.reset();
        }
    }

    /// The parts that had anything at the highest moment.
    pub(super) fn parts(&self) -> impl Iterator<Item = (usize, Amount)> {
        let then = |it: &Part| if it.saved_in == self.epoch { it.saved } else { it.now };
        self.parts.iter().map(then).enumerate().filter(|(_, amount)| amount.count > 0)
    }
}

/// Keeps up to `most` of the parts, largest first.
pub(super) fn largest(
    parts: impl Iterator<Item = (usize, Amount)>,
    most: usize,
) -> Vec<(usize, Amount)> {
    let (mut all, by_size) =
        (Vec::from_iter(parts), |it: &(usize, Amount)| (Reverse(it.1.nbytes), it.0));
    if all.len() > most {
        all.select_nth_unstable_by_key(most, by_size);
        all = all[..most].to_vec();
    }
    all.sort_unstable_by_key(by_size);
    all
}
