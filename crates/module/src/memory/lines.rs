//! Reading a code object's `co_linetable`, whose format is the same from Python 3.11 to 3.15.
//!
//! `PyCode_Addr2Line` will not do without the GIL. From 3.12 it prefers a table that `sys.monitoring`
//! builds, which another thread may have allocated and not yet filled.

/// An instruction, or an entry of its cache, takes this many bytes.
const CODE_UNIT: usize = 2;

/// Where each run of instructions ends, and its line if it has one.
pub(super) struct Lines(Vec<(usize, Option<i32>)>);

impl Lines {
    /// Those of a code that starts on line `first`.
    pub(super) fn new(table: &[u8], first: i32) -> Self {
        let (mut line, mut end) = (first, 0);
        let decode = |entry: &[u8]| {
            let (form, units) = (entry[0] >> 3 & 15, usize::from(entry[0] & 7) + 1);
            line = line.wrapping_add(match form {
                10..=12 => (form - 10).into(),
                13 | 14 => signed(&entry[1..]),
                _ => 0,
            });
            end += units * CODE_UNIT;
            (end, (form != 15).then_some(line))
        };
        // Only the first byte of an entry has its top bit set.
        Self(table.chunk_by(|_, next| next & 128 == 0).map(decode).collect())
    }

    /// That of the instruction which is `offset` bytes into the code.
    pub(super) fn at(&self, offset: usize) -> Option<i32> {
        self.0.get(self.0.partition_point(|&(end, _)| end <= offset))?.1
    }
}

/// Six bits to a byte, lowest first, while the seventh is set. The lowest of all is the sign.
fn signed(bytes: &[u8]) -> i32 {
    let len = bytes.iter().position(|byte| byte & 64 == 0).map_or(0, |last| last + 1);
    let bits = bytes[..len].iter().rfold(0u32, |high, byte| high << 6 | u32::from(byte & 63));
    if bits & 1 == 0 { (bits >> 1) as i32 } else { -((bits >> 1) as i32) }
}
