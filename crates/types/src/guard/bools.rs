//! A torch `bool` is any byte, where Rust's must be 0 or 1.

#![expect(unsafe_code)]

use std::slice;

use super::offsets::Offsets;
use super::{Access, Loan};
use crate::{Error, Result};

/// Makes sure that each element is 0 or 1. A writer changes any other to 1, which is what torch takes
/// it for. A reader cannot, and fails.
///
/// # Safety
/// `loan` is of one-byte elements, was lent for `access`, and nothing refers to them yet.
pub(super) unsafe fn make_valid(loan: &impl Loan, access: Access) -> Result<()> {
    let (first, geometry) = (loan.first(), loan.geometry());
    let addresses = || {
        let mut offsets = Offsets::new(geometry.shape(), geometry.strides());
        (0..geometry.numel()).map(move |index| first.wrapping_add(offsets.at(index)))
    };
    // SAFETY: these are the loan's elements (fact 5), which nobody else writes to (6).
    let bits = unsafe {
        if geometry.is_contiguous() {
            slice::from_raw_parts(first, geometry.numel()).iter().fold(0, |bits, byte| bits | byte)
        } else {
            addresses().fold(0, |bits, byte| bits | *byte)
        }
    };
    match access {
        _ if bits <= 1 => {}
        Access::Read => return Err(Error::NotBool),
        // SAFETY: as above, and they were lent for writing, so nobody else reads them (fact 6).
        Access::Write => addresses().for_each(|byte| unsafe { *byte = (*byte).min(1) }),
    }
    Ok(())
}
