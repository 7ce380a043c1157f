//! The 16-bit floats to and from `f32`, in a form that the compiler can vectorise. `half` asks the
//! processor what it supports for each `f16`, and keeps the bits of a NaN, which these do not.

use std::hint::select_unpredictable as select;

use half::{bf16, f16};

/// The bits of fraction that an `f32` has beyond an `f16`'s.
const F16_SHIFT: u32 = 13;
/// The difference between their exponents' biases, in an `f32`'s place for it.
const F16_REBIAS: u32 = (127 - 15) << 23;
const F16_LEAST_NORMAL: f32 = 1. / (1 << 14) as f32;
const F16_LEAST: f32 = 1. / (1 << 24) as f32;

/// `bits` without the last `dropped`, to the nearest and on a tie to even.
#[inline(always)]
fn rounded(bits: u32, dropped: u32) -> u32 {
    bits.wrapping_add((1 << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped
}

#[inline(always)]
pub(super) fn bf16_to_f32(value: bf16) -> f32 {
    f32::from_bits(u32::from(value.to_bits()) << 16)
}

#[inline(always)]
pub(super) fn bf16_from_f32(value: f32) -> bf16 {
    bf16::from_bits(rounded(select(value.is_nan(), f32::NAN, value).to_bits(), 16) as u16)
}

#[inline(always)]
pub(super) fn f16_to_f32(value: f16) -> f32 {
    let bits = u32::from(value.to_bits());
    let (sign, magnitude) = (bits >> 15 << 31, bits & 0x7fff);
    // Infinity and NaN have every bit of the exponent set, in both.
    let rebias = select(magnitude >= 0x7c00, 2 * F16_REBIAS, F16_REBIAS);
    let subnormal = (magnitude as i32 as f32 * F16_LEAST).to_bits();
    f32::from_bits(sign | select(magnitude < 0x400, subnormal, (magnitude << F16_SHIFT) + rebias))
}

#[inline(always)]
pub(super) fn f16_from_f32(value: f32) -> f16 {
    let (sign, magnitude) = (value.to_bits() >> 31 << 15, value.abs());
    let normal = rounded(magnitude.to_bits().wrapping_sub(F16_REBIAS), F16_SHIFT).min(0x7c00);
    // The last bit of 0.5 is worth `F16_LEAST`, so the addition rounds to a multiple of that.
    let subnormal = (magnitude + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
    let number = select(magnitude < F16_LEAST_NORMAL, subnormal, normal);
    f16::from_bits((sign | select(value.is_nan(), 0x7e00, number)) as u16)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_same(ours: f32, theirs: f32) {
        assert!(ours.to_bits() == theirs.to_bits() || ours.is_nan() && theirs.is_nan(), "{theirs}");
    }

    #[test]
    fn each_value_is_widened_as_half_does() {
        for bits in 0..=u16::MAX {
            assert_same(f16_to_f32(f16::from_bits(bits)), f16::from_bits(bits).into());
            assert_same(bf16_to_f32(bf16::from_bits(bits)), bf16::from_bits(bits).into());
        }
    }

    #[test]
    fn each_tie_and_its_neighbours_are_rounded_as_half_does() {
        for tie in (0..=u32::MAX).step_by(1 << (F16_SHIFT - 1)) {
            for value in [tie.wrapping_sub(1), tie, tie + 1].map(f32::from_bits) {
                assert_same(f16_from_f32(value).into(), f16::from_f32(value).into());
                assert_same(bf16_from_f32(value).into(), bf16::from_f32(value).into());
            }
        }
    }
}
