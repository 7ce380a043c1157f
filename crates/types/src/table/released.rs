//! The table as it has been released. Extensions have been built against this, so a line here never
//! changes: an entry that is appended to the table is appended here.

use std::ffi::c_void;
use std::mem::offset_of;

use super::*;
use crate::{DType, Layout};

/// Each field has that offset and that type.
macro_rules! fields {
    ($record:ty, $size:pat => $($offset:literal $field:ident: $type:ty),*) => {
        assert!(matches!(size_of::<$record>(), $size), stringify!($record));
        $(assert_eq!(offset_of!($record, $field), $offset, stringify!($field));
        let _ = |record: &'static $record| -> &$type { &record.$field };)*
    };
}

macro_rules! entries {
    ($($offset:literal $name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        fields!(Table, _ => $($offset $name: unsafe extern "C" fn($($argument),*) $(-> $result)?),*);
    };
}

#[test]
fn the_entries_are_as_released() {
    fields!(Table, _ => 0 size: usize, 8 version: usize);
    entries! {
        16 free_failure(*mut Failure);
        24 check_tensor(*mut Object) -> Status;
        32 retain(Subject, *mut *mut Tensor) -> Status;
        40 release(*mut Tensor);
        48 into_python(*mut Tensor, *mut *mut Object) -> Status;
        56 retain_weak(*mut Tensor);
        64 release_weak(*mut Tensor);
        72 upgrade(*mut Tensor) -> bool;
        80 counts(*mut Tensor) -> Counts;
        88 number(Subject, u32, *mut usize) -> Status;
        96 numbers(Subject, u32, Sink<usize>) -> Status;
        104 device(Subject, *mut Device) -> Status;
        112 device_name(Device, Sink<u8>) -> Status;
        120 parse_device(*const u8, usize, *mut Device) -> Status;
        128 lend(Subject, Request, *mut *mut Elements) -> Status;
        136 lend_object(*mut Object, Request, *mut *mut Elements) -> Status;
        144 end_loan(*mut Elements);
        152 copy(Subject, Request, Flat) -> Status;
        160 into_bytes(*mut Tensor, *mut Memory) -> Status;
        168 from_memory(*const Memory, *const GeometryRef<'_>, usize, *const Stream, *mut *mut Tensor) -> Status;
        176 allocate(*const GeometryRef<'_>, Device, bool, *mut *mut Tensor) -> Status;
        184 attach(unsafe extern "C" fn(*mut c_void), *mut c_void) -> Status;
        192 enter_mode(u32, *mut *mut Mode) -> Status;
        200 leave_mode(*mut Mode);
        208 flush(u64, *mut bool) -> Status;
        216 counters(Sink<u64>);
        224 device_ptr(Subject, bool, Sink<GeometryRef<'_>>, *mut u64) -> Status;
        232 current_stream(Device, *mut Stream) -> Status;
        240 stream_of_object(*mut Object, *mut Stream) -> Status;
        248 stream_from_raw(Device, *mut c_void, *mut Stream) -> Status;
        256 stream_as_raw(Stream, *mut *mut c_void) -> Status;
        264 stream_synchronize(Stream) -> Status;
        272 stream_wait_for(Stream, Stream) -> Status;
        280 record_stream(Subject, Stream) -> Status;
    }
}

#[test]
fn the_records_are_as_released() {
    let _: fn(Status, *mut Object) -> (*mut Failure, *mut c_void) = |a, b| (a, b);
    fields!(Subject, 16 => 0 handle: *mut Tensor, 8 object: *mut Object);
    fields!(Counts, 16 => 0 strong: usize, 8 weak: usize);
    fields!(Failure, 48.. => 0 cause: u32, 8 details: [usize; 2], 24 message: *const u8,
        32 message_len: usize, 40 exception: *mut Object);
    fields!(Sink<u8>, 16 => 0 accept: unsafe extern "C" fn(*mut c_void, *const u8, usize),
        8 context: *mut c_void);
    fields!(Flat, 16 => 0 place: unsafe extern "C" fn(*mut c_void, usize) -> *mut u8,
        8 context: *mut c_void);
    fields!(Request, 16 => 0 rank: usize, 8 flags: u32, 12 dtype: i8);
    fields!(Memory, 40 => 0 data: *mut u8, 8 nbytes: usize, 16 free: unsafe extern "C" fn(*mut c_void),
        24 context: *mut c_void, 32 flags: u32);
    fields!(Device, 2 => 0 kind: i8, 1 index: i8);
    fields!(Stream, 16 => 0 device: Device, 8 id: i64);
    fields!(Elements, 56 => 0 first: *mut u8, 8 geometry: GeometryRef<'_>);
    fields!(GeometryRef<'static>, 48 => 0 shape: *const usize, 8 strides: *const usize, 16 rank: usize,
        24 numel: usize, 32 extent: usize, 40 dtype: i8, 41 width: u8, 42 is_contiguous: bool);
}

#[test]
fn the_codes_are_as_released() {
    use cause::*;
    use property::{VERSION, *};
    let counts_up = |codes: &[u32]| assert!(codes.iter().copied().eq(0..codes.len() as u32));
    counts_up(&[
        OTHER,
        INVALID,
        WRONG_KIND,
        WRONG_DTYPE,
        BORROWED,
        OUT_OF_MEMORY,
        NO_INTERPRETER,
        PYTHON,
        TIMED_OUT,
        UNSUPPORTED,
        DEVICE_UNAVAILABLE,
    ]);
    counts_up(&[
        SIZES,
        STRIDES,
        NUMEL,
        DIM,
        STORAGE_OFFSET,
        DTYPE,
        LAYOUT,
        IS_CONTIGUOUS,
        VERSION,
        REQUIRES_GRAD,
        IS_NESTED,
        DATA_ADDRESS,
    ]);
    counts_up(&[mode::NO_GRAD, mode::INFERENCE]);
    counts_up(&Vec::from_iter(DType::ALL.iter().map(|&dtype| dtype as u32)));
    counts_up(&Vec::from_iter((0..8).map(|code| Layout::from_code(code).unwrap() as u32)));
    assert_eq!([Request::WRITE, Request::UNTRACKED], [1, 2]);
    assert_eq!([Memory::READ_ONLY, Memory::EXCLUSIVE, Memory::NEEDS_NO_GIL], [1, 2, 4]);
    let devices = [Device::CPU, Device::CUDA, Device::META, Device::PRIVATE_USE];
    assert_eq!(devices.map(|device| device.kind), [0, 1, 14, 20]);
    assert_eq!((ATTRIBUTE, CAPSULE, super::VERSION), ("_TABLE", c"rtorchptr._native._TABLE", 1));
}
