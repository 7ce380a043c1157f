//! The table as it has been released. Extensions have been built against this, so a line here never
//! changes: an entry that is appended to the table is appended here, and adds to its size.

use std::ffi::c_void;
use std::mem::offset_of;

use super::*;
use crate::MemoryFormat::*;
use crate::{Counters, DType, Layout};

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
    fields!(Table, 368 => 0 size: usize, 8 version: usize);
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
        288 define_op(*const Definition) -> Status;
        296 find_op(*const u8, usize, *mut *mut Overloads) -> Status;
        304 release_op(*mut Overloads);
        312 call_op(*mut Overloads, *const Value, usize, bool, Sink<Value>) -> Status;
        320 num_threads(*mut usize) -> Status;
        328 holds_gil() -> bool;
        336 define_op_with(*const Definition, *const Value) -> Status;
        344 fan_out(usize, unsafe extern "C" fn(*mut c_void, usize), *mut c_void) -> ();
        352 size_of_dim(Subject, isize, *mut usize) -> Status;
        360 lend_on_device(*mut Tensor, Request, bool, *mut Stream, *mut *mut Elements) -> Status;
    }
}

#[test]
fn the_records_are_as_released() {
    let _: fn(Status, *mut Object) -> (*mut Failure, *mut c_void) = |a, b| (a, b);
    fields!(Subject, 16 => 0 handle: *mut Tensor, 8 object: *mut Object);
    fields!(Counts, 16 => 0 strong: usize, 8 weak: usize);
    fields!(Failure, 48 => 0 cause: u32, 4 reason: u32, 8 details: [usize; 2], 24 message: *const u8,
        32 message_len: usize, 40 exception: *mut Object);
    fields!(Sink<u8>, 16 => 0 accept: unsafe extern "C" fn(*mut c_void, *const u8, usize),
        8 context: *mut c_void);
    fields!(Flat, 16 => 0 place: unsafe extern "C" fn(*mut c_void, usize) -> *mut u8,
        8 context: *mut c_void);
    fields!(Request, 16 => 0 rank: usize, 8 flags: u32, 12 dtype: i16);
    fields!(Memory, 40 => 0 data: *mut u8, 8 nbytes: usize, 16 free: unsafe extern "C" fn(*mut c_void),
        24 context: *mut c_void, 32 flags: u32);
    fields!(Device, 8 => 0 kind: i32, 4 index: i32);
    fields!(Stream, 16 => 0 device: Device, 8 id: i64);
    fields!(Value, 24 => 0 tag: u32, 8 words: [usize; 2]);
    fields!(Definition, 96 => 0 schema: Value, 24 device: Value, 48 backward: Value, 72 borrowed: u64,
        80 kernel: unsafe extern "C" fn(*const Value, usize, Sink<Value>), 88 shape: Option<Function>);
    fields!(Elements, 56 => 0 first: *mut u8, 8 geometry: GeometryRef<'_>);
    fields!(GeometryRef<'static>, 48 => 0 shape: *const usize, 8 strides: *const usize, 16 rank: usize,
        24 numel: usize, 32 extent: usize, 40 dtype: i16, 42 width: u8, 43 is_contiguous: bool);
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
        OS,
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
    counts_up(&{
        use tag::{DTYPE, LAYOUT, OTHER, *};
        [
            NONE,
            BOOL,
            INT,
            FLOAT,
            COMPLEX,
            STR,
            DTYPE,
            LAYOUT,
            MEMORY_FORMAT,
            DEVICE,
            TENSOR,
            LIST,
            NAMED,
            SPEC,
            FORMULA,
            SYMBOL,
            OPERATION,
            FAILURE,
            OTHER,
            UNKNOWN,
        ]
    });
    counts_up(&[Contiguous, Preserve, ChannelsLast, ChannelsLast3d].map(|it| it as u32));
    counts_up(&[mode::NO_GRAD, mode::INFERENCE]);
    counts_up(&Vec::from_iter(DType::ALL.iter().map(|&dtype| dtype as u32)));
    assert_eq!([Request::WRITE, Request::UNTRACKED], [1, 2]);
    assert_eq!([Memory::READ_ONLY, Memory::EXCLUSIVE, Memory::NEEDS_NO_GIL], [1, 2, 4]);
    let devices = [Device::CPU, Device::CUDA, Device::META, Device::PRIVATE_USE];
    assert_eq!(devices.map(|device| device.kind), [0, 1, 14, 20]);
    assert_eq!((ATTRIBUTE, CAPSULE, super::VERSION), ("_TABLE", c"rtorchptr._native._TABLE", 1));
}

/// With their sizes, in the order of their codes.
const DTYPES: &str = "\
    uint8:1 int8:1 int16:2 int32:4 int64:8 float16:2 float32:4 float64:8 complex32:4 complex64:8 \
    complex128:16 bool:1 qint8:1 quint8:1 qint32:4 bfloat16:2 quint4x2:1 quint2x4:1 bits1x8:1 \
    bits2x4:1 bits4x2:1 bits8:1 bits16:2 float8_e5m2:1 float8_e4m3fn:1 float8_e5m2fnuz:1 \
    float8_e4m3fnuz:1 uint16:2 uint32:4 uint64:8 uint1:1 uint2:1 uint3:1 uint4:1 uint5:1 uint6:1 \
    uint7:1 int1:1 int2:1 int3:1 int4:1 int5:1 int6:1 int7:1 float8_e8m0fnu:1 float4_e2m1fn_x2:1 \
    bcomplex32:4 float8_e5m3fnu:1 ";

#[test]
fn what_is_known_by_its_place_is_as_released() {
    let dtypes = DType::ALL.iter().map(|dtype| format!("{dtype}:{} ", dtype.size()));
    assert!(dtypes.collect::<String>().starts_with(DTYPES));

    let layouts = Vec::from_iter((0..8).map(|code| Layout::from_code(code).unwrap().name()));
    let names = "strided sparse_coo sparse_csr _mkldnn sparse_csc sparse_bsr sparse_bsc jagged";
    assert_eq!(layouts.join(" "), names);

    let mut it = Counters::default();
    it.fields().into_iter().zip(1..).for_each(|(field, place)| *field = place);
    assert_eq!([it.owners_made, it.owners_released, it.bytes_shared], [1, 2, 3]);
    assert_eq!([it.bytes_released, it.bytes_copied, it.pending_releases], [4, 5, 6]);
}
