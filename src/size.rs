//! Numbers of bytes, as people type and read them.

use std::fmt;
use std::str::FromStr;

use bytesize::ByteSize;

use crate::Error;

/// A number of bytes. It parses from `512M`, `1.5 GB` or `2gib`, and prints in binary units.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Size(pub usize);

impl FromStr for Size {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let size = text.trim().parse::<ByteSize>();
        size.map(|size| Self(size.0 as usize))
            .map_err(|_| Error::Invalid(format!("{text:?} is not a size, such as 512M or 1.5 GiB")))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        ByteSize(self.0 as u64).fmt(f)
    }
}
