//! c10's small values, as the C table spells them.

use rtorchptr_types::table;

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
    type Record = table::Device;

    fn record(self) -> table::Device {
        table::Device { kind: self.kind.into(), index: self.index.into() }
    }

    unsafe fn of(record: table::Device) -> Self {
        Self { kind: record.kind as i8, index: record.index as i8 }
    }
}

impl Twin for Stream {
    type Record = table::Stream;

    fn record(self) -> table::Stream {
        table::Stream { device: self.device.record(), id: self.id }
    }

    unsafe fn of(record: table::Stream) -> Self {
        // SAFETY: the caller's promise.
        Self { device: unsafe { Device::of(record.device) }, id: record.id }
    }
}
