//! Devices, by name.

use std::str::FromStr;

use crate::ffi::device::parse_device;
use crate::{Device, Error};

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
