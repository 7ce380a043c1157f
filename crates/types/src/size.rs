//! Numbers of bytes, as people type and read them.

use std::fmt;

const PREFIXES: &str = "KMGTPE";

/// A number of bytes. It parses from `512M`, `1.5 GB` or `2gib`, and prints in binary units.
///
/// A unit with an `i` is a power of 1024, and one without is a power of 1000. Case does not matter.
///
/// ```
/// use rtorchptr_types::Size;
///
/// assert_eq!(Size::parse("4.35 MB"), Some(Size(4_350_000)));
/// assert_eq!(Size(3 << 29).to_string(), "1.5 GiB");
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Size(pub usize);

fn unit(name: &str) -> Option<u128> {
    let name = name.to_ascii_uppercase();
    if matches!(&*name, "" | "B" | "BYTE" | "BYTES") {
        return Some(1);
    }
    let (prefix, rest) = name.split_at_checked(1)?;
    let base: u128 = match rest {
        "" | "B" => 1000,
        "I" | "IB" => 1024,
        _ => return None,
    };
    Some(base.pow(PREFIXES.find(prefix)? as u32 + 1))
}

impl Size {
    /// In integers, so that `4.35 MB` is exact. A part of a byte is dropped, unless bytes are the
    /// unit. Gives `None` for anything but a size below 8 EiB.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let name = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        let (number, unit) = (&text[..text.len() - name.len()], unit(name.trim_start())?);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let scaled = format!("{whole}{fraction}").parse::<u128>().ok()?.checked_mul(unit)?;
        let scale = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
        let nbytes = isize::try_from(scaled / scale).ok()?;
        (unit > 1 || scaled.is_multiple_of(scale)).then_some(Self(nbytes as usize))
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
