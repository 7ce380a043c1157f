//! `c10::Device`.

use std::fmt;

pub(crate) use bridge::parse_device;

/// Where memory lives. It prints and parses as in torch: `cpu`, `cuda:1`, `meta`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Device {
    /// A valid `c10::DeviceType`.
    pub(super) kind: i8,
    /// -1 for none.
    pub(super) index: i8,
}

// SAFETY: the fields are those of `c10::Device`, whose size `cpp/device.h` asserts.
unsafe impl cxx::ExternType for Device {
    type Id = cxx::type_id!("c10::Device");
    type Kind = cxx::kind::Trivial;
}

impl Device {
    /// Host memory.
    pub const CPU: Self = Self { kind: 0, index: -1 };
    /// The current CUDA device.
    pub const CUDA: Self = Self { kind: 1, index: -1 };
    pub(crate) const PRIVATE_USE: Self = Self { kind: 20, index: -1 };

    /// Whether this is host memory.
    pub fn is_cpu(self) -> bool {
        self.kind == Self::CPU.kind
    }

    /// Whether this is a CUDA device.
    pub fn is_cuda(self) -> bool {
        self.kind == Self::CUDA.kind
    }

    /// Whether this is the device of tensors that have no bytes.
    pub fn is_meta(self) -> bool {
        self.kind == 14
    }

    /// Whether this is PrivateUse1, the device that torch leaves to extensions.
    pub fn is_private_use(self) -> bool {
        self.kind == Self::PRIVATE_USE.kind
    }

    /// Which device of its kind this is, where that was stated.
    pub fn index(self) -> Option<usize> {
        self.index.try_into().ok()
    }

    /// Whether its memory is used asynchronously, in a way that we can follow.
    pub(crate) fn has_streams(self) -> bool {
        self.is_cuda() || self.is_private_use()
    }

    #[cfg(feature = "python")]
    pub(crate) fn code(self) -> i64 {
        self.kind.into()
    }

    /// Without the index.
    pub(crate) fn kind(self) -> Self {
        Self { index: -1, ..self }
    }

    pub(crate) fn with_index(self, index: i32) -> Option<Self> {
        index.try_into().ok().filter(|&index| index >= 0).map(|index| Self { index, ..self })
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // This may be part of a panic's message, where another panic would abort.
        if super::libtorch::mismatch().is_some() {
            return write!(f, "device type {}", self.kind);
        }
        f.pad(&bridge::device_name(*self))
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cxx::bridge(namespace = "rtorchptr")]
mod bridge {
    unsafe extern "C++" {
        include!("rtorchptr/cpp/device.h");

        #[namespace = "c10"]
        type Device = super::Device;

        fn device_name(device: Device) -> String;
        fn parse_device(name: &str) -> Result<Device>;
    }
}
