//! `c10::Stream` and `c10::Event`.

use super::device::Device;

pub(crate) use bridge::*;

super::entry_points! {
    unsafe fn is_pinned(data: *const u8) -> bool;
}

/// A queue of work on one device, as torch names it.
///
/// # Invariants
/// torch made it, or it is as valid as if torch had.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Stream {
    pub(crate) device: Device,
    pub(crate) id: i64,
}

impl Stream {
    /// Other libraries give CUDA's legacy stream the handle 1. torch takes that for an id of its own,
    /// which it then cannot use, and calls the same stream 0.
    pub(crate) fn canonical(self) -> Self {
        if self.device.is_cuda() && self.id == 1 { Self { id: 0, ..self } } else { self }
    }
}

// SAFETY: the fields are those of `c10::Stream`, whose size `cpp/stream.h` asserts.
unsafe impl cxx::ExternType for Stream {
    type Id = cxx::type_id!("c10::Stream");
    type Kind = cxx::kind::Trivial;
}

// SAFETY: an event belongs to a device, and not to a thread.
unsafe impl Send for Event {}
// SAFETY: through `&Event` it is only queried or waited for, which any number of threads may do.
unsafe impl Sync for Event {}

#[cxx::bridge(namespace = "rtorchptr")]
mod bridge {
    unsafe extern "C++" {
        include!("rtorchptr/cpp/stream.h");

        #[namespace = "c10"]
        type Stream = super::Stream;
        #[namespace = "c10"]
        type Device = crate::ffi::device::Device;
        type Void = crate::ffi::Void;
        type Event;

        /// Call it in a child that has just been forked, unless libtorch is another version.
        unsafe fn cuda_note_fork();
        fn cuda_is_lost() -> bool;
        fn cuda_is_left_to_others() -> bool;
        fn device_start(device: Device) -> Result<Device>;
        /// `preferred` has been started, and has an index.
        fn device_with_context(preferred: Device) -> Result<Device>;
        /// It does not read from `data`.
        unsafe fn is_pinned(data: *const u8) -> bool;

        fn stream_current(device: Device) -> Result<Stream>;
        unsafe fn stream_from_external(device: Device, handle: *mut Void) -> Result<Stream>;
        fn stream_handle(stream: Stream) -> Result<*mut Void>;
        fn stream_synchronize(stream: Stream) -> Result<()>;

        // While a trace is on, these and an event's destructor may take the GIL.
        fn event_new(device: Device) -> Result<UniquePtr<Event>>;
        fn event_record(event: Pin<&mut Event>, stream: Stream) -> Result<()>;
        fn stream_wait_for(stream: Stream, other: Stream) -> Result<()>;
        fn event_synchronize(event: &Event) -> Result<()>;
        fn event_query(event: &Event) -> Result<bool>;
    }
}
