//! Naming a device, and starting it.

use std::fmt::Display;
use std::str::FromStr;

use crate::ffi::device::parse_device;
use crate::ffi::stream::{device_start, device_with_context};
use crate::{Device, Error, Result};

impl Device {
    /// Starts its backend, and returns it with its index filled in.
    pub(crate) fn start(self) -> Result<Self> {
        if !self.has_streams() {
            return Err(Error::Invalid(format!("{self} has no streams. Name a CUDA device")));
        }
        device_start(self).map_err(|exception| self.unavailable(Error::from(exception)))
    }

    /// Starts CUDA, and returns a device for work that any would do: one that has a context, if any
    /// has. A new thread's current device is the first, whichever the process works on.
    pub(crate) fn in_use() -> Result<Self> {
        Ok(device_with_context(Self::CUDA.start()?)?)
    }

    #[cold]
    pub(crate) fn unavailable(self, cause: impl Display) -> Error {
        Error::DeviceUnavailable(format!("{self} cannot be used: {cause}"))
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let unknown = |reason: String| Error::UnknownDevice { name: name.into(), reason };
        // c10 keeps the index in a byte, and lets a larger one wrap around.
        match name.split_once(':') {
            Some((_, index)) if index.parse::<i8>().is_err() => {
                Err(unknown("its index must be a number from 0 to 127".into()))
            }
            _ if name.is_empty() || name == "mkldnn" => Err(unknown("try cpu or cuda:0".into())),
            _ => parse_device(name).map_err(|error| unknown(error.what().into())),
        }
    }
}
