//! Numbers for the call stacks that allocate. Their tables are bounded, however long the run.

#![expect(unsafe_code)]

use std::hash::{Hash, Hasher};

use rtorchptr::__private::is_shutting_down;
use rustc_hash::{FxHashMap, FxHashSet, FxHasher};

use super::frames::Frame;
use super::lines::Lines;
use super::offsets::Offsets;

/// After this many, a new stack is known by its line alone. A large model has a few thousand.
const MAX_STACKS: usize = 1 << 14;
const MAX_FRAMES: usize = 1 << 16;
/// Of a deeper stack, the innermost frames are kept.
const MAX_DEPTH: usize = 128;
const MAX_CODES: usize = 1 << 12;
/// Frames of this rank are left out, unless an allocation belongs to one.
const MACHINERY: u8 = 2;

/// The function of torch's that makes the first gradient of a backward pass.
const STARTS_BACKWARD: &str = "_make_grads";

thread_local! {
    /// A GPU's backward pass runs on such a thread, which has no frames.
    static IS_AUTOGRADS: bool =
        rustix::thread::name().is_ok_and(|it| it.to_bytes().starts_with(b"pt_autograd"));
}

/// A file, a line and a function.
type Spot = (String, u32, String);
/// Its innermost frame, whoever's that is; its frames; and the address and class of each module being
/// called. Both lists are innermost first.
type Stack = (u32, Vec<u32>, Vec<(usize, String)>);
/// Each is numbered from 1, and 0 is the unknown one.
pub(super) type Tables = (Vec<Spot>, Vec<Stack>);

struct Numbered<T>(FxHashMap<T, u32>);

impl<T: Clone + Eq + Hash> Numbered<T> {
    fn number(&mut self, value: T, most: usize) -> Option<u32> {
        let next = self.0.len() as u32 + 1;
        if self.0.len() < most {
            Some(*self.0.entry(value).or_insert(next))
        } else {
            self.0.get(&value).copied()
        }
    }

    fn in_order(&self) -> Vec<T> {
        let mut all = Vec::from_iter(&self.0);
        all.sort_unstable_by_key(|(_, number)| **number);
        all.into_iter().map(|(value, _)| value.clone()).collect()
    }
}

pub(super) struct Stacks {
    offsets: Option<Offsets>,
    /// The first prefix that a file's name has gives its rank. With none it is the user's, 0.
    ranks: Vec<(String, u8)>,
    /// The address of the code that calls an `nn.Module`.
    module_call: usize,
    spots: Numbered<Spot>,
    /// For each file and line, the first spot that was there.
    lines: FxHashMap<(String, u32), u32>,
    stacks: Numbered<Stack>,
    /// By fingerprint: a stack, and the frame that it belongs to.
    known: FxHashMap<u64, (u32, u32)>,
    /// By the fingerprint of a code.
    line_tables: FxHashMap<u64, Lines>,
    /// The stacks that start a backward pass, and the last of those to have allocated.
    backward_starts: FxHashSet<u32>,
    last_backward: (u32, u32),
}

impl Stacks {
    pub(super) fn new(
        offsets: Option<Offsets>,
        ranks: Vec<(String, u8)>,
        module_call: usize,
    ) -> Self {
        let (spots, stacks) = (Numbered(FxHashMap::default()), Numbered(FxHashMap::default()));
        let (lines, known, line_tables, backward_starts, last_backward) = Default::default();
        Self {
            offsets,
            ranks,
            module_call,
            spots,
            lines,
            stacks,
            known,
            line_tables,
            backward_starts,
            last_backward,
        }
    }

    /// The number of this thread's stack, and that of the frame that it belongs to: its innermost of the
    /// lowest rank.
    ///
    /// # Safety
    /// As for [`Offsets::frames`].
    pub(super) unsafe fn walk(&mut self) -> (u32, u32) {
        let Some(offsets) = self.offsets.filter(|_| !is_shutting_down()) else { return (0, 0) };
        // SAFETY: the caller keeps Python from freeing this thread's frames while they are read.
        let (frames, mut hasher) = (|| unsafe { offsets.frames() }, FxHasher::default());
        if frames().next().is_none() {
            return if IS_AUTOGRADS.with(|it| *it) { self.last_backward } else { (0, 0) };
        }
        for frame in frames() {
            hasher.write_u64(frame.code_fingerprint().wrapping_add(frame.offset() as u64));
            if let Some((module, class)) = frame.receiver(self.module_call) {
                (module, class.as_ptr()).hash(&mut hasher);
            }
        }
        let found = self.known.get(&hasher.finish()).copied().unwrap_or_else(|| {
            if self.known.len() == 2 * MAX_STACKS {
                self.known.clear();
            }
            let found = self.describe(frames());
            if frames().next().is_some_and(|it| it.function() == STARTS_BACKWARD) {
                self.backward_starts.insert(found.0);
            }
            self.known.insert(hasher.finish(), found);
            found
        });
        if self.backward_starts.contains(&found.0) {
            self.last_backward = found;
        }
        found
    }

    #[cold]
    fn describe<'a>(&mut self, frames: impl Iterator<Item = Frame<'a>>) -> (u32, u32) {
        let (mut spots, mut modules, mut best) = (Vec::new(), Vec::new(), None::<(u8, Frame<'_>)>);
        let mut innermost = None;
        for frame in frames.filter(|frame| !frame.is_hidden()) {
            innermost = innermost.or_else(|| self.spot(frame));
            let file = frame.file();
            let rank =
                self.ranks.iter().find(|rule| file.starts_with(&rule.0)).map_or(0, |rule| rule.1);
            best = best.filter(|best| best.0 <= rank).or(Some((rank, frame)));
            if spots.len() < MAX_DEPTH && modules.len() < MAX_DEPTH {
                spots.extend((rank < MACHINERY).then(|| self.spot(frame)).flatten());
                let module = frame.receiver(self.module_call);
                modules.extend(
                    module.map(|(address, class)| (address, class.to_string_lossy().into())),
                );
            }
        }
        let Some((frame, spot)) = best.and_then(|(_, frame)| Some((frame, self.spot(frame)?)))
        else {
            return (0, 0);
        };
        let place = (frame.file().into(), self.line(frame));
        let line = *self.lines.entry(place).or_insert(spot);
        let stack = self.stacks.number((innermost.unwrap_or(spot), spots, modules), MAX_STACKS);
        (
            stack
                .or_else(|| self.stacks.number((spot, vec![spot], Vec::new()), usize::MAX))
                .unwrap_or(0),
            line,
        )
    }

    fn spot(&mut self, frame: Frame<'_>) -> Option<u32> {
        let spot = (frame.file().into(), self.line(frame), frame.function().into());
        self.spots.number(spot, MAX_FRAMES)
    }

    fn line(&mut self, frame: Frame<'_>) -> u32 {
        if self.line_tables.len() > MAX_CODES {
            self.line_tables.clear();
        }
        frame
            .line(self.line_tables.entry(frame.code_fingerprint()).or_insert_with(|| frame.lines()))
    }

    pub(super) fn tables(&self) -> Tables {
        (self.spots.in_order(), self.stacks.in_order())
    }
}
