//! Where CPython keeps what `frames` reads, from its headers for 64-bit targets with the GIL.

use pyo3::prelude::*;
use rtorchptr::__private::find_symbol;

/// `_PyInterpreterFrame.instr_ptr`, which was `prev_instr` before 3.13.
pub(super) const FRAME_INSTRUCTION: usize = 56;
pub(super) const FRAME_OBJECT_FRAME: usize = 24;
pub(super) const CODE_FILENAME: usize = 112;
pub(super) const CODE_QUALNAME: usize = 128;
pub(super) const CODE_LINE_TABLE: usize = 136;
pub(super) const STRING_LENGTH: usize = 16;
pub(super) const STRING_HASH: usize = 24;
pub(super) const STRING_STATE: usize = 32;
pub(super) const BYTES_LENGTH: usize = 16;
pub(super) const BYTES_DATA: usize = 32;
pub(super) const TYPE_NAME: usize = 24;

/// Those that differ between versions.
#[derive(Clone, Copy)]
pub(super) struct Offsets {
    /// The pointers to follow from `PyThreadState` to the innermost `_PyInterpreterFrame`.
    pub(super) current_frame: &'static [usize],
    /// A frame's `f_executable` or `f_code`, its `previous` and its `localsplus`.
    pub(super) code: usize,
    pub(super) previous: usize,
    pub(super) locals: usize,
    /// The bits of a frame's references that are no part of the address.
    pub(super) tags: usize,
    /// A code's `co_firstlineno` and `co_code_adaptive`.
    pub(super) first_line: usize,
    pub(super) bytecode: usize,
    /// The sizes of `PyASCIIObject` and `PyCompactUnicodeObject`.
    pub(super) ascii: usize,
    pub(super) compact: usize,
    /// The address of `PyCode_Type`.
    pub(super) code_type: usize,
}

const PYTHON_3_11: Offsets = Offsets {
    current_frame: &[56, 8],
    code: 32,
    previous: 48,
    locals: 72,
    tags: 0,
    first_line: 72,
    bytecode: 184,
    ascii: 48,
    compact: 72,
    code_type: 0,
};
const PYTHON_3_12: Offsets = Offsets {
    current_frame: &[56, 0],
    code: 0,
    previous: 8,
    first_line: 68,
    bytecode: 192,
    ascii: 40,
    compact: 56,
    ..PYTHON_3_11
};
const PYTHON_3_13: Offsets = Offsets { current_frame: &[72], bytecode: 200, ..PYTHON_3_12 };
/// A `_PyStackRef` has its lowest bit set if it is borrowed, immortal or null. One that is an
/// integer is found only on the stack of values, which we never read.
const PYTHON_3_14: Offsets = Offsets { locals: 80, tags: 1, bytecode: 208, ..PYTHON_3_13 };

impl Offsets {
    /// Those of the running Python, if they are known. A prerelease may have others than its release.
    pub(super) fn of(py: Python<'_>) -> Option<Self> {
        let version = py.version_info();
        if version.suffix.is_some_and(|suffix| suffix.starts_with(['a', 'b'])) {
            return None;
        }
        let known = match (version.major, version.minor) {
            (3, 11) => PYTHON_3_11,
            (3, 12) => PYTHON_3_12,
            (3, 13) => PYTHON_3_13,
            (3, 14 | 15) => PYTHON_3_14,
            _ => return None,
        };
        Some(Self { code_type: find_symbol(c"PyCode_Type")?.addr(), ..known })
    }
}

/// Whether tracking can find source lines on this Python.
#[pyfunction]
pub(super) fn has_lines(py: Python<'_>) -> bool {
    Offsets::of(py).is_some()
}
