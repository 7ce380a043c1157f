//! Each crate's typed methods, made from the table.

/// Defines them on the `TensorPtr` that is in scope, with the traits that their parameters take.
#[doc(hidden)]
#[macro_export]
macro_rules! own_methods {
    ($interface:ty) => {
        $crate::own_methods! { @traits $interface:
            /// A dimension, an index or a size, of any integer type.
            Int "expected an integer": [] i32, [] i64, [] isize, [] u32, [] u64, [] usize;
            /// Sizes or dimensions: one integer, or an array, a slice or a tuple of them. A tuple may
            /// mix their types, as in `(batch, -1)`.
            Ints "expected an integer, or an array, a slice or a tuple of integers":
                [T: Int] T, [T: Int, const N: usize] [T; N], [T: Int, const N: usize] &[T; N],
                [T: Int] &[T], [T: Int] Vec<T>, [T: Int] &Vec<T>, [] $crate::Dims, [] &$crate::Dims,
                [A: Int, B: Int] (A, B), [A: Int, B: Int, C: Int] (A, B, C),
                [A: Int, B: Int, C: Int, D: Int] (A, B, C, D),
                [A: Int, B: Int, C: Int, D: Int, E: Int] (A, B, C, D, E),
                [A: Int, B: Int, C: Int, D: Int, E: Int, F: Int] (A, B, C, D, E, F);
            /// A number of any type, as a method takes a [`Scalar`].
            ScalarLike "expected a number": [T: Int] T, [] f32, [] f64, [] bool, [] Scalar;
            /// A tensor or a number.
            Operand "expected a tensor or a number. If it is a Result, add `?`":
                [T: ScalarLike] T, [] TensorPtr, [] &TensorPtr, [] &TensorMut;
            /// An array, a slice or a `Vec` of tensors, or of references to them.
            Tensors "expected an array, a slice or a Vec of tensors":
                [const N: usize] [TensorPtr; N], [const N: usize] [&TensorPtr; N],
                [const N: usize] &[TensorPtr; N], [const N: usize] &[&TensorPtr; N],
                [] &[TensorPtr], [] &[&TensorPtr], [] Vec<TensorPtr>, [] Vec<&TensorPtr>,
                [] &Vec<TensorPtr>, [] &Vec<&TensorPtr>;
        }

        /// A `DType` or a `Device`.
        #[diagnostic::on_unimplemented(message = "`{Self}` is not a DType or a Device")]
        pub trait Destination: $crate::ops::ToValue<$interface> + Sized {
            #[doc(hidden)]
            fn named(self) -> Named<'static, Self>;
        }

        impl Destination for DType {
            fn named(self) -> Named<'static, Self> {
                named("dtype", self)
            }
        }

        impl Destination for Device {
            fn named(self) -> Named<'static, Self> {
                named("device", self)
            }
        }

        $crate::method_table!($crate::own_methods, @table $interface:);
        $crate::own_methods!(@operators Add add, Sub sub, Mul mul, Div div);
    };

    (@traits $interface:ty: $($(#[$doc:meta])* $name:ident $what:literal: $([$($generics:tt)*] $type:ty),*;)*) => {$(
        $(#[$doc])*
        #[diagnostic::on_unimplemented(message = "this method cannot take `{Self}` here", label = $what)]
        pub trait $name: $crate::ops::ToValue<$interface> {}
        $(#[diagnostic::do_not_recommend] impl<$($generics)*> $name for $type {})*
    )*};

    (@table $interface:ty:
        methods {$(
            $(#[$doc:meta])* $name:ident($($parameter:ident: $kind:ident),*) -> $result:ident
                = $op:literal $(|$this:ident| $arguments:tt)?;
        )*}
        functions {$(
            $function:ident($($input:ident: $input_kind:ident),*) -> $output:ident
                = $function_op:literal $(($($inputs:tt)*))?;
        )*}
    ) => {
        /// torch's operators, under Python's names. Each is a call of an [`Op`], with its rules and
        /// its errors.
        #[allow(clippy::should_implement_trait)]
        impl TensorPtr {
            $(
                $(#[$doc])*
                #[doc = concat!("\n\nCalls `aten::", $op, "`.")]
                pub fn $name(&self, $($parameter: $crate::parameter!($kind)),*) -> Result<$crate::result!($result)> {
                    static OP: $crate::ops::Kept<$interface> = $crate::ops::Kept::new(concat!("aten::", $op));
                    $(let $this = self;)?
                    OP.call($crate::own_methods!(@first $($arguments)? (self, $($parameter),*)))
                }
            )*

            $(
                #[doc = concat!("Calls `aten::", $function_op, "`.")]
                pub fn $function($($input: $crate::parameter!($input_kind)),*) -> Result<$crate::result!($output)> {
                    static OP: $crate::ops::Kept<$interface> =
                        $crate::ops::Kept::new(concat!("aten::", $function_op));
                    OP.call($crate::own_methods!(@first $(($($inputs)*))? ($($input),*)))
                }
            )*

            /// The only element, as an `f64`, an `i64`, a `bool` or a [`Scalar`].
            pub fn item<T: $crate::ops::FromValue<$interface>>(&self) -> Result<T> {
                static OP: $crate::ops::Kept<$interface> = $crate::ops::Kept::new("aten::item.default");
                OP.call((self,))
            }
        }
    };

    (@first $first:tt $($rest:tt)?) => { $first };

    (@operators $($trait:ident $method:ident),*) => {
        $($crate::own_methods!(@operator $trait $method: TensorPtr, &TensorPtr);)*
    };
    (@operator $trait:ident $method:ident: $($type:ty),*) => {$(
        /// It can fail, so write `(&a + &b)?`.
        impl<T: Operand> std::ops::$trait<T> for $type {
            type Output = Result<TensorPtr>;

            fn $method(self, other: T) -> Result<TensorPtr> {
                TensorPtr::$method(&self, other)
            }
        }
    )*};
}

/// The type of each kind of parameter in the table.
#[doc(hidden)]
#[macro_export]
#[rustfmt::skip]
macro_rules! parameter {
    (Tensor) => { &TensorPtr };
    (MaybeTensor) => { Option<&TensorPtr> };
    (MaybeInt) => { Option<i64> };
    (Number) => { impl ScalarLike };
    (Float) => { f64 };
    (Bool) => { bool };
    (Str) => { &str };
    (DType) => { DType };
    (Device) => { Device };
    ($trait:ident) => { impl $trait };
}

/// The type of each kind of result in the table.
#[doc(hidden)]
#[macro_export]
#[rustfmt::skip]
macro_rules! result {
    (Tensor) => { TensorPtr };
    (Pair) => { (TensorPtr, TensorPtr) };
    (Tensors) => { Vec<TensorPtr> };
    (Bool) => { bool };
}
