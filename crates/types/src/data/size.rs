//! Numbers of bytes, as people type and read them.

use std::fmt;
use std::str::FromStr;

use crate::Error;

const PREFIXES: &str = "KMGTPE";

/// A number of bytes. It parses from `512M`, `1.5 GB` or `2gib`, and prints in binary units.
///
/// A unit with an `i` is a power of 1024, and one without is a power of 1000. Case does not matter.
///
/// ```
/// # use rtorchptr_types::Size;
/// assert_eq!("4.35 MB".parse::<Size>()?, Size(4_350_000));
/// assert_eq!(Size(3 << 29).to_string(), "1.5 GiB");
/// # Ok::<(), rtorchptr_types::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Size(pub usize);

impl FromStr for Size {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let lower = text.to_ascii_lowercase();
        let short = lower.trim().trim_end_matches("bytes").trim_end_matches("byte").trim_end();
        // Whoever writes a bare 1.5 has forgotten the unit.
        let is_part_of_a_byte = short.parse::<f64>().is_ok_and(|number| number.fract() != 0.);
        let zero = if short.starts_with('.') && short.len() > 1 { "0" } else { "" };
        match parse_size::parse_size(format!("{zero}{short}")) {
            Ok(nbytes) if nbytes <= isize::MAX as u64 && !is_part_of_a_byte => {
                Ok(Self(nbytes as usize))
            }
            _ => Err(Error::NotASize { text: text.into() }),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = self.0.max(1).ilog(1024) as usize;
        f.pad(&match (self.0, power) {
            (1, _) => "1 byte".into(),
            (nbytes, 0) => format!("{nbytes} bytes"),
            (nbytes, _) => {
                let value = nbytes as f64 / (1u64 << (10 * power)) as f64;
                let scale = if value < 10. { 100. } else { 10. };
                format!("{} {}iB", (value * scale).round() / scale, &PREFIXES[power - 1..power])
            }
        })
    }
}
