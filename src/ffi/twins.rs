//! c10's small values, as the C table spells them.

use rtorchptr_types::abi;

use super::device::Device;
use super::stream::Stream;

/// A type of ours that has a record in the C table.
pub trait Twin: Copy {
    /// That record.
    type Record;

    /// As the table spells it.
    fn record(self) -> Self::Record;

    /// # Safety
    /// `record` came from [`record`](Self::record), or is one of the table's constants.
    unsafe fn of(record: Self::Record) -> Self;
}

impl Twin for Device {
    type Record = abi::Device;

    fn record(self) -> abi::Device {
        abi::Device { kind: self.kind.into(), index: self.index.into() }
    }

    unsafe fn of(record: abi::Device) -> Self {
        Self { kind: record.kind as i8, index: record.index as i8 }
    }
}

impl Twin for Stream {
    type Record = abi::Stream;

    fn record(self) -> abi::Stream {
        abi::Stream { device: self.device.record(), id: self.id }
    }

    unsafe fn of(record: abi::Stream) -> Self {
        // SAFETY: a stream's record came from `record`, and so did that of its device.
        Self { device: unsafe { Device::of(record.device) }, id: record.id }
    }
}
