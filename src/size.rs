//! Numbers of bytes, as people type and read them.

use std::fmt;
use std::str::FromStr;

use rtorchptr_types as types;

use crate::Error;

/// A number of bytes. It parses from `512M`, `1.5 GB` or `2gib`, and prints in binary units.
///
/// A unit with an `i` is a power of 1024, and one without is a power of 1000. Case does not matter.
///
/// ```
/// use rtorchptr::Size;
///
/// assert_eq!("1.5 GB".parse::<Size>()?, Size(1_500_000_000));
/// assert_eq!("64mib".parse::<Size>()?.to_string(), "64 MiB");
/// # Ok::<(), rtorchptr::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Size(pub usize);

impl FromStr for Size {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        types::Size::parse(text).map(|size| Self(size.0)).ok_or_else(|| {
            Error::Invalid(format!("{text:?} is not a size below 8 EiB, such as 512M or 1.5 GiB"))
        })
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        types::Size(self.0).fmt(f)
    }
}
