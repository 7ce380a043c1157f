//! Element types, at run time and at compile time.

use std::fmt;

use bytemuck::{CheckedBitPattern, NoUninit, Pod, Zeroable};
use half::{bf16, f16};
use num_complex::Complex;

macro_rules! dtypes {
    ($($variant:ident = $code:literal, $name:literal, $size:literal;)*) => {
        /// The type of a tensor's elements. It prints as torch names it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[doc(alias = "ScalarType")]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = concat!("`torch.", $name, "`")] $variant = $code,)*
        }

        impl DType {
            /// Every dtype. An older torch lacks the last few.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// torch's name for it, without the `torch.`.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// The bytes that one element takes. Its address must be a multiple of this, even for a
            /// complex number, which torch's kernels load whole.
            #[inline]
            pub const fn size(self) -> usize {
                const SIZES: &[u8] = &[$($size),*];
                SIZES[self as usize] as usize
            }

            /// From a `c10::ScalarType`.
            #[doc(hidden)]
            #[inline]
            pub const fn from_code(code: i8) -> Option<Self> {
                match code { $($code => Some(Self::$variant),)* _ => None }
            }
        }
    };
}

dtypes! {
    U8 = 0, "uint8", 1;
    I8 = 1, "int8", 1;
    I16 = 2, "int16", 2;
    I32 = 3, "int32", 4;
    I64 = 4, "int64", 8;
    F16 = 5, "float16", 2;
    F32 = 6, "float32", 4;
    F64 = 7, "float64", 8;
    Complex32 = 8, "complex32", 4;
    Complex64 = 9, "complex64", 8;
    Complex128 = 10, "complex128", 16;
    Bool = 11, "bool", 1;
    QI8 = 12, "qint8", 1;
    QU8 = 13, "quint8", 1;
    QI32 = 14, "qint32", 4;
    BF16 = 15, "bfloat16", 2;
    QU4x2 = 16, "quint4x2", 1;
    QU2x4 = 17, "quint2x4", 1;
    Bits1x8 = 18, "bits1x8", 1;
    Bits2x4 = 19, "bits2x4", 1;
    Bits4x2 = 20, "bits4x2", 1;
    Bits8 = 21, "bits8", 1;
    Bits16 = 22, "bits16", 2;
    F8E5M2 = 23, "float8_e5m2", 1;
    F8E4M3Fn = 24, "float8_e4m3fn", 1;
    F8E5M2Fnuz = 25, "float8_e5m2fnuz", 1;
    F8E4M3Fnuz = 26, "float8_e4m3fnuz", 1;
    U16 = 27, "uint16", 2;
    U32 = 28, "uint32", 4;
    U64 = 29, "uint64", 8;
    U1 = 30, "uint1", 1;
    U2 = 31, "uint2", 1;
    U3 = 32, "uint3", 1;
    U4 = 33, "uint4", 1;
    U5 = 34, "uint5", 1;
    U6 = 35, "uint6", 1;
    U7 = 36, "uint7", 1;
    I1 = 37, "int1", 1;
    I2 = 38, "int2", 1;
    I3 = 39, "int3", 1;
    I4 = 40, "int4", 1;
    I5 = 41, "int5", 1;
    I6 = 42, "int6", 1;
    I7 = 43, "int7", 1;
    F8E8M0Fnu = 44, "float8_e8m0fnu", 1;
    F4E2M1FnX2 = 45, "float4_e2m1fn_x2", 1;
    BComplex32 = 46, "bcomplex32", 4;
    F8E5M3Fnu = 47, "float8_e5m3fnu", 1;
}

impl DType {
    /// The C table leaves room for more than c10 can have today.
    #[doc(hidden)]
    #[inline]
    pub fn from_wide_code(code: impl TryInto<i8>) -> Option<Self> {
        Self::from_code(code.try_into().ok()?)
    }

    #[doc(hidden)]
    pub fn has_gradients(self) -> bool {
        self.name().contains("float") || self.name().contains("complex")
    }

    #[doc(hidden)]
    #[inline]
    pub const fn is_quantized(self) -> bool {
        matches!(self, Self::QI8 | Self::QU8 | Self::QI32 | Self::QU4x2 | Self::QU2x4)
    }

    /// The dtype of the [`Element`] that holds this one. Only `u8` and `u16` can hold every bit
    /// pattern of a dtype that Rust lacks: a `bool` tensor may contain 7.
    #[doc(hidden)]
    #[inline]
    pub const fn held_as(self) -> Self {
        match self {
            Self::I8 => self,
            Self::Bits16 => Self::U16,
            _ if self.size() == 1 => Self::U8,
            _ => self,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A Rust type that a tensor's elements can be read and written as.
///
/// Any bits are a valid one. `u8` also serves for `bool`, for the float8 types and for the other
/// one-byte dtypes that Rust has no type for.
#[diagnostic::on_unimplemented(
    message = "a tensor's elements cannot be `{Self}` here",
    note = "use f16, bf16, f32, f64, i8 to i64, u8 to u64 or a Complex. Indices are i64",
    note = "for bools, make a tensor with Buffer::collect, and read one with read::<bool>()"
)]
pub trait Element: ElementOrBool + Pod {
    /// The dtype of a tensor made from these.
    const DTYPE: DType;
}

/// An [`Element`], or `bool`, which is checked on its way from torch to be 0 or 1.
#[diagnostic::on_unimplemented(
    message = "a tensor has no elements of `{Self}`",
    note = "use f16, bf16, f32, f64, i8 to i64, u8 to u64, bool or a Complex. Indices are i64",
    note = "if a guard has no element type, give it one as in ReadGuard<f32>, or call typed::<T>()",
    note = "if these are references, add copied()"
)]
pub trait ElementOrBool:
    NoUninit + Zeroable + CheckedBitPattern + Send + Sync + sealed::Sealed
{
    #[doc(hidden)]
    const TENSOR_DTYPE: DType;
}

#[diagnostic::do_not_recommend]
impl ElementOrBool for bool {
    const TENSOR_DTYPE: DType = DType::Bool;
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for bool {}
}

macro_rules! elements {
    ($($type:ty => $dtype:ident),* $(,)?) => {$(
        impl sealed::Sealed for $type {}
        #[diagnostic::do_not_recommend]
        impl ElementOrBool for $type {
            const TENSOR_DTYPE: DType = DType::$dtype;
        }
        #[diagnostic::do_not_recommend]
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }
        const _: () = assert!(size_of::<$type>() == DType::$dtype.size());
    )*};
}

elements! {
    u8 => U8, u16 => U16, u32 => U32, u64 => U64,
    i8 => I8, i16 => I16, i32 => I32, i64 => I64,
    f16 => F16, bf16 => BF16, f32 => F32, f64 => F64,
    Complex<f16> => Complex32, Complex<bf16> => BComplex32,
    Complex<f32> => Complex64, Complex<f64> => Complex128,
}
