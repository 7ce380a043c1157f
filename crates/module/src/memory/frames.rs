//! Reading CPython's frames in place.
//!
//! Operators allocate without the GIL, some with a lock held that another thread may wait for with
//! the GIL, as `multinomial` and `manual_seed` do with the generator's. So taking the GIL to ask for
//! the line could deadlock. But a thread's frames stay as they are while it is inside a call, and
//! what they refer to stays alive, so it can read its own as `faulthandler` does.

use std::borrow::Cow;
use std::ffi::{CStr, c_int, c_void};
use std::hash::Hasher;
use std::{iter, mem, ptr, slice};

use pyo3::ffi;
use pyo3::prelude::*;

/// The address of a symbol that is outside the stable ABI.
pub(super) fn find(symbol: &CStr) -> Option<*mut c_void> {
    // SAFETY: `symbol` is a C string.
    Some(unsafe { libc::dlsym(libc::RTLD_DEFAULT, symbol.as_ptr()) }).filter(|it| !it.is_null())
}

/// It only reads the code's table of lines. A negative offset gives the first line.
type LineOf = unsafe extern "C" fn(code: *const u8, offset: c_int) -> c_int;

/// The offsets that differ between versions, from CPython's headers for 64-bit targets.
#[derive(Clone, Copy)]
pub(super) struct Offsets {
    /// The pointers to follow from `PyThreadState` to the innermost `_PyInterpreterFrame`.
    current_frame: &'static [usize],
    code: usize,
    previous: usize,
    /// `PyCodeObject.co_code_adaptive`.
    bytecode: usize,
    /// The sizes of `PyASCIIObject` and `PyCompactUnicodeObject`.
    ascii: usize,
    compact: usize,
    /// `PyCode_Type`'s address and `PyCode_Addr2Line`, which are outside the stable ABI too.
    code_type: usize,
    line_of: LineOf,
}

const FRAME_INSTRUCTION: usize = 56;
const FRAME_LOCALS: usize = 72;
const FRAME_OBJECT_FRAME: usize = 24;
const CODE_FILENAME: usize = 112;
const CODE_QUALNAME: usize = 128;
const CODE_LINE_TABLE: usize = 136;
const STRING_LENGTH: usize = 16;
const STRING_HASH: usize = 24;
const TYPE_NAME: usize = 24;
const STRING_STATE: usize = 32;

/// # Safety
/// `object` has a `T` at `offset`.
unsafe fn field<T>(object: *const u8, offset: usize) -> T {
    // SAFETY: the caller's promise.
    unsafe { object.add(offset).cast::<T>().read() }
}

impl Offsets {
    pub(super) fn of(py: Python<'_>) -> Option<Self> {
        let version = py.version_info();
        let (current_frame, code, previous, bytecode, ascii, compact): (&[_], _, _, _, _, _) =
            match (version.major, version.minor) {
                (3, 11) => (&[56, 8], 32, 48, 184, 48, 72),
                (3, 12) => (&[56, 0], 0, 8, 192, 40, 56),
                (3, 13) => (&[72], 0, 8, 200, 40, 56),
                _ => return None,
            };
        let code_type = find(c"PyCode_Type")?.addr();
        // SAFETY: these versions give that name that signature.
        let line_of = unsafe { mem::transmute::<*mut c_void, LineOf>(find(c"PyCode_Addr2Line")?) };
        Some(Self { current_frame, code, previous, bytecode, ascii, compact, code_type, line_of })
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
                let code = follow(frame, self.code)?;
                let class = (*code.cast::<ffi::PyObject>()).ob_type.addr();
                (class == self.code_type).then_some(Frame { offsets: self, frame, code })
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
            let slots = slice::from_raw_parts(inner.add(FRAME_LOCALS).cast(), count);
            slots.iter().map(|&slot| Bound::from_borrowed_ptr_or_opt(frame.py(), slot)).collect()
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
    fn position(self) -> (c_int, c_int, &'a [u8]) {
        // SAFETY: the invariant. The table is a `bytes`, and these calls only read its fields.
        unsafe {
            let instruction: usize = field(self.frame, FRAME_INSTRUCTION);
            let offset = instruction.wrapping_sub(self.code.addr() + self.offsets.bytecode);
            let table = field(self.code, CODE_LINE_TABLE);
            let (data, length) = (ffi::PyBytes_AsString(table), ffi::PyBytes_Size(table));
            let table = slice::from_raw_parts(data.cast(), length as usize);
            (offset as c_int, (self.offsets.line_of)(self.code, -1), table)
        }
    }

    /// Whether it is at no line, as the frames that the interpreter makes for itself are.
    pub(super) fn is_hidden(self) -> bool {
        self.position().1 <= 0
    }

    /// An instruction that belongs to no line counts as the first.
    pub(super) fn line(self) -> u32 {
        let (offset, first, _) = self.position();
        // SAFETY: by the invariant the code is alive.
        unsafe { (self.offsets.line_of)(self.code, offset) }.max(first) as u32
    }

    /// What tells its place from others, quickly. A code object's address may pass to another, so
    /// some of its contents count too.
    pub(super) fn fingerprint(self, hasher: &mut impl Hasher) {
        let (offset, first, table) = self.position();
        // SAFETY: by the invariant the code keeps its file's name alive.
        let file: [usize; 3] = unsafe {
            let name: *const u8 = field(self.code, CODE_FILENAME);
            [name.addr(), field(name, STRING_LENGTH), field(name, STRING_HASH)]
        };
        let place = (offset as usize) << 32 | first as u32 as usize;
        [self.code.addr(), place, table.len()]
            .into_iter()
            .chain(file)
            .for_each(|it| hasher.write_usize(it));
        hasher.write(&table[..table.len().min(32)]);
    }

    /// If it is a call of `code`: the address of its first argument, and the name of that one's class.
    /// `code` has an argument, which is in no cell.
    pub(super) fn receiver(self, code: usize) -> Option<(usize, &'a CStr)> {
        // SAFETY: by the invariant the frame keeps its variables alive, and an object its class.
        unsafe {
            let object =
                (self.code.addr() == code).then(|| field::<usize>(self.frame, FRAME_LOCALS))?;
            let object = ptr::with_exposed_provenance::<ffi::PyObject>(object).as_ref()?;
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
            points.map(|it| char::from_u32(it).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
        }
    }
}
