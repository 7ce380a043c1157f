//! Reading CPython's frames in place.
//!
//! Operators allocate without the GIL, some with a lock held that another thread may wait for with
//! the GIL, as `multinomial` and `manual_seed` do with the generator's. So taking the GIL to ask for
//! the line could deadlock. But a thread's frames stay as they are while it is inside a call, and
//! what they refer to stays alive, so it can read its own as `faulthandler` does.

#![expect(unsafe_code)]

use std::borrow::Cow;
use std::ffi::CStr;
use std::hash::Hasher;
use std::{iter, ptr, slice};

use pyo3::ffi;
use pyo3::prelude::*;
use rustc_hash::FxHasher;

use super::lines::Lines;
use super::offsets::{
    BYTES_DATA, BYTES_LENGTH, CODE_FILENAME, CODE_LINE_TABLE, CODE_QUALNAME, FRAME_INSTRUCTION,
    FRAME_OBJECT_FRAME, Offsets, STRING_HASH, STRING_LENGTH, STRING_STATE, TYPE_NAME,
};

/// # Safety
/// `object` has a `T` at `offset`.
unsafe fn field<T>(object: *const u8, offset: usize) -> T {
    // SAFETY: the caller says that `object` has a `T` at this offset.
    unsafe { object.add(offset).cast::<T>().read() }
}

impl Offsets {
    /// The object that a frame refers to at `offset`, or null.
    ///
    /// # Safety
    /// `frame` has its code or a variable there.
    unsafe fn object(&self, frame: *const u8, offset: usize) -> *mut ffi::PyObject {
        // SAFETY: the caller says that `frame` is live and has a pointer at this offset.
        unsafe { field::<*mut ffi::PyObject>(frame, offset) }.map_addr(|bits| bits & !self.tags)
    }

    /// This thread's frames, innermost first. There are none on a thread that is not Python's.
    ///
    /// # Safety
    /// Python is not being finalised, and this thread runs no Python code while they are in use.
    pub(super) unsafe fn frames(&self) -> impl Iterator<Item = Frame<'_>> {
        // SAFETY: the caller's promise, and the offsets are this version's. Each pointer that is
        // not null leads to a live object.
        unsafe {
            let follow =
                |from, offset| Some(field::<*const u8>(from, offset)).filter(|to| !to.is_null());
            let thread = Some(ffi::PyGILState_GetThisThreadState().cast_const().cast::<u8>());
            let innermost = thread.filter(|thread| !thread.is_null()).and_then(|thread| {
                self.current_frame.iter().try_fold(thread, |from, &offset| follow(from, offset))
            });
            let frames = iter::successors(innermost, move |&frame| follow(frame, self.previous));
            frames.filter_map(move |frame| {
                // From 3.13, the frame of an entry from C has `None` for its code.
                let code = self.object(frame, self.code);
                let is_code = !code.is_null() && (*code).ob_type.addr() == self.code_type;
                is_code.then_some(Frame { offsets: self, frame, code: code.cast() })
            })
        }
    }

    /// The first `count` variables of a frame of any thread, in the order of their slots.
    ///
    /// # Safety
    /// `frame` is a frame object whose code has at least `count` variables.
    pub(super) unsafe fn locals<'py>(
        self,
        frame: &Bound<'py, PyAny>,
        count: usize,
    ) -> Vec<Option<Bound<'py, PyAny>>> {
        // SAFETY: the caller's promise. We hold the GIL throughout, and a slot is null or an object.
        unsafe {
            let inner: *const u8 = field(frame.as_ptr().cast(), FRAME_OBJECT_FRAME);
            let slots = (0..count).map(|slot| self.locals + slot * size_of::<usize>());
            let objects = slots.map(|offset| self.object(inner, offset));
            objects.map(|object| Bound::from_borrowed_ptr_or_opt(frame.py(), object)).collect()
        }
    }
}

/// # Invariants
/// `frame` is a frame of this thread that is not running, and `code` is its code object.
#[derive(Clone, Copy)]
pub(super) struct Frame<'a> {
    offsets: &'a Offsets,
    frame: *const u8,
    code: *const u8,
}

impl<'a> Frame<'a> {
    /// The offset of its instruction in the code, the code's first line, and its table of lines.
    fn position(self) -> (usize, i32, &'a [u8]) {
        // SAFETY: the invariant. The table is a `bytes`, whose layout is the same in every version.
        unsafe {
            let instruction: usize = field(self.frame, FRAME_INSTRUCTION);
            let offset = instruction.wrapping_sub(self.code.addr() + self.offsets.bytecode);
            let table: *const u8 = field(self.code, CODE_LINE_TABLE);
            let table = slice::from_raw_parts(table.add(BYTES_DATA), field(table, BYTES_LENGTH));
            (offset, field(self.code, self.offsets.first_line), table)
        }
    }

    /// Whether it is at no line, as the frames that the interpreter makes for itself are.
    pub(super) fn is_hidden(self) -> bool {
        self.position().1 <= 0
    }

    /// The lines of all of its code.
    pub(super) fn lines(self) -> Lines {
        let (_, first, table) = self.position();
        Lines::new(table, first)
    }

    /// An instruction that belongs to no line counts as the first.
    pub(super) fn line(self, lines: &Lines) -> u32 {
        let (offset, first, _) = self.position();
        lines.at(offset).unwrap_or(first).max(first) as u32
    }

    /// What tells its code from others, quickly. A code object's address may pass to another, so some
    /// of its contents count too.
    #[inline]
    pub(super) fn code_fingerprint(self) -> u64 {
        let (_, first, table) = self.position();
        // SAFETY: by the invariant the code keeps its file's name alive.
        let file: [usize; 2] = unsafe {
            let name: *const u8 = field(self.code, CODE_FILENAME);
            [field(name, STRING_LENGTH), field(name, STRING_HASH)]
        };
        let mut hasher = FxHasher::default();
        hasher.write_usize(self.code.addr() ^ table.len() << 48);
        hasher.write_usize(file[1] ^ file[0] ^ (first as usize) << 32);
        hasher.write(&table[..table.len().min(32)]);
        hasher.finish()
    }

    /// Where in its code it is.
    #[inline]
    pub(super) fn offset(self) -> usize {
        self.position().0
    }

    /// If it is a call of `code`: the address of its first argument, and the name of that one's class.
    /// `code` has an argument, which is in no cell.
    pub(super) fn receiver(self, code: usize) -> Option<(usize, &'a CStr)> {
        // SAFETY: by the invariant the frame keeps its variables alive, or a caller's frame does for
        // those that it borrows. An object keeps its class.
        unsafe {
            let first = || self.offsets.object(self.frame, self.offsets.locals);
            let object = (self.code.addr() == code).then(first)?.as_ref()?;
            Some((
                ptr::from_ref(object).addr(),
                CStr::from_ptr(field(object.ob_type.cast(), TYPE_NAME)),
            ))
        }
    }

    pub(super) fn file(self) -> Cow<'a, str> {
        self.string(CODE_FILENAME)
    }

    pub(super) fn function(self) -> Cow<'a, str> {
        self.string(CODE_QUALNAME)
    }

    /// `offset` is that of a string in the code.
    fn string(self, offset: usize) -> Cow<'a, str> {
        // SAFETY: by the invariant the code keeps it alive. A string never changes, and its state
        // says how wide its characters are and where.
        unsafe {
            let name: *const u8 = field(self.code, offset);
            let (length, state) = (field(name, STRING_LENGTH), field::<u8>(name, STRING_STATE));
            let (width, is_compact, is_ascii) = (state >> 2 & 7, state & 32 != 0, state & 64 != 0);
            let data = match (is_compact, is_ascii) {
                (true, true) => {
                    let bytes = slice::from_raw_parts(name.add(self.offsets.ascii), length);
                    return str::from_utf8_unchecked(bytes).into();
                }
                (true, false) => name.add(self.offsets.compact),
                (false, _) => field(name, self.offsets.compact),
            };
            let points = (0..length).map(|index| match width {
                1 => field::<u8>(data, index).into(),
                2 => field::<u16>(data, 2 * index).into(),
                _ => field::<u32>(data, 4 * index),
            });
            // Python has a surrogate for each byte of a file's name that its encoding lacks.
            let mut bytes = Vec::new();
            for point in points {
                match char::from_u32(point) {
                    Some(it) => bytes.extend(it.encode_utf8(&mut [0; 4]).bytes()),
                    None => bytes.push(point as u8 | 128),
                }
            }
            String::from_utf8_lossy(&bytes).into_owned().into()
        }
    }
}
