//! The test device's stand-ins for the calls of CUDA's driver.

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_uint};

use crate::gpu::{CAPTURE_MODE, gpu, gpu_event_block, gpu_event_new, gpu_event_record};

const INVALID_VALUE: c_int = 1;
const INVALID_CONTEXT: c_int = 201;
const LEGACY_STREAM: usize = 1;

thread_local!(static CONTEXTS: Cell<u32> = const { Cell::new(0) });

fn in_context(call: impl FnOnce() -> bool) -> c_int {
    match CONTEXTS.get() {
        0 => INVALID_CONTEXT,
        _ if call() => 0,
        _ => INVALID_VALUE,
    }
}

macro_rules! export {
    ($(fn $name:ident($($parameter:tt: $type:ty),*) $body:block)*) => {$(
        const _: () = {
            #[unsafe(export_name = concat!("rtorchptr_", stringify!($name)))]
            extern "C" fn call($($parameter: $type),*) -> c_int $body
        };
    )*};
}

export! {
    fn cuGetErrorString(_: c_int, text: &mut *const c_char) {
        *text = c"the test device refuses".as_ptr();
        0
    }
    fn cuDeviceGet(device: &mut c_int, index: c_int) {
        *device = index;
        0
    }
    fn cuDevicePrimaryCtxRetain(context: &mut usize, device: c_int) {
        *context = device as usize + 1;
        0
    }
    fn cuCtxPushCurrent_v2(_: usize) {
        CONTEXTS.set(CONTEXTS.get() + 1);
        0
    }
    fn cuCtxPopCurrent_v2(_: &mut usize) {
        CONTEXTS.set(CONTEXTS.get() - 1);
        0
    }
    fn cuThreadExchangeStreamCaptureMode(mode: &mut c_int) {
        *mode = CAPTURE_MODE.replace(*mode);
        0
    }
    fn cuStreamIsCapturing(stream: usize, state: &mut c_int) {
        *state = gpu().capturing.contains(&stream).into();
        if stream == 0 { in_context(|| true) } else { 0 }
    }
    fn cuMemHostRegister_v2(address: usize, nbytes: usize, _: c_uint) {
        in_context(|| {
            let mut gpu = gpu();
            gpu.breaks_capture_if(CAPTURE_MODE.get() != 2, "pinning");
            (!gpu.failed).then(|| gpu.pinned.push(address..address + nbytes)).is_some()
        })
    }
    fn cuMemHostUnregister(address: usize) {
        in_context(|| {
            let mut gpu = gpu();
            gpu.breaks_capture_if(true, "unpinning");
            let thread = std::fs::read_to_string("/proc/thread-self/comm").unwrap();
            gpu.log.push((format!("unpin on {}", thread.trim()), 0));
            gpu.pinned.extract_if(.., |range| range.start == address).count() == 1
        })
    }
    fn cuPointerGetAttribute(index: &mut c_int, _: c_int, address: usize) {
        let gpu = gpu();
        let found = gpu.allocations.iter().find(|(range, _)| range.contains(&address));
        found.map(|(_, device)| *index = *device).map_or(INVALID_VALUE, |()| 0)
    }
    fn cuEventCreate(event: &mut usize, _: c_uint) {
        *event = gpu_event_new();
        in_context(|| true)
    }
    fn cuEventRecord(event: usize, stream: usize) {
        in_context(|| gpu_event_record(event, if stream == LEGACY_STREAM { 0 } else { stream }))
    }
    fn cuStreamWaitEvent(stream: usize, event: usize, _: c_uint) {
        gpu_event_block(event, stream);
        0
    }
    fn cuEventDestroy_v2(_: usize) {
        0
    }
}
