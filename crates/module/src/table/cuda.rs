//! Device memory and streams.

#![expect(unsafe_code)]

use std::ffi::c_void;

use rtorchptr::__private::Twin;
use rtorchptr::Device;
use rtorchptr::cuda::{self, Stream};
use rtorchptr_types::GeometryRef;
use rtorchptr_types::abi::{self, Object, Sink, Subject};

use super::failure::entries;
use super::values::{held, object};

entries! {
    fn device_ptr(subject: Subject, writes: bool, sink: Sink<GeometryRef<'_>>) -> out: u64 {
        let find = if writes { cuda::device_ptr_mut } else { cuda::device_ptr };
        let (address, geometry) = find(&held(subject))?;
        let geometry = geometry;
        (sink.accept)(sink.context, std::ptr::from_ref(&geometry.by_ref()).cast(), 1);
        Ok(address)
    }

    fn current_stream(device: abi::Device) -> out: abi::Stream {
        Stream::current(Device::of(device)).map(Twin::record)
    }

    fn stream_of_object(stream: *mut Object) -> out: abi::Stream {
        Ok(object(stream).extract::<Stream>()?.record())
    }

    fn stream_from_raw(device: abi::Device, handle: *mut c_void) -> out: abi::Stream {
        Stream::from_raw(Device::of(device), handle).map(Twin::record)
    }

    fn stream_as_raw(stream: abi::Stream) -> out: *mut c_void {
        Stream::of(stream).as_raw()
    }

    fn stream_synchronize(stream: abi::Stream) {
        Stream::of(stream).synchronize()
    }

    fn stream_wait_for(stream: abi::Stream, other: abi::Stream) {
        Stream::of(stream).wait_for(Stream::of(other))
    }

    fn record_stream(subject: Subject, stream: abi::Stream) {
        cuda::record_stream(&held(subject), Stream::of(stream))
    }
}
