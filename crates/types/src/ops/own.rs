//! Each crate's own names for all this.

/// Defines them over a [`Interface`](super::Interface), and the `TensorPtr`, `Device` and `Result` that are in scope.
#[doc(hidden)]
#[macro_export]
macro_rules! own_operators {
    ($interface:ty) => {
        pub use $crate::MemoryFormat;
        pub use $crate::ops::{Named, Spec, SymInt, named};

        /// An operator that torch's dispatcher has, found by its name. See the [module](self).
        pub type Op = $crate::ops::Op<$interface>;

        /// A tensor that a kernel mutates, on any device. It dereferences to a [`TensorPtr`].
        pub type TensorMut = $crate::ops::TensorMut<TensorPtr>;

        /// Any argument or result, for a call whose types are known only as the program runs.
        pub type Value = $crate::ops::Value<TensorPtr, Device>;

        /// Runs `f` without the GIL, with rayon on as many threads as `torch.get_num_threads()`.
        ///
        /// Use it around `par_rows` and any other parallel iterator. Rayon's global pool ignores that
        /// number, and hangs in a forked worker. Inside any pool of rayon's, `f` stays in that pool.
        ///
        /// torch's modes and its current stream belong to a thread, and the pool's have the defaults.
        /// So take guards and call operators outside `f`.
        ///
        /// # Errors
        /// If the threads cannot be started.
        #[cfg(feature = "rayon")]
        pub fn parallel<R: Send>(f: impl FnOnce() -> R + Send) -> Result<R> {
            $crate::ops::parallel::<$interface, R>(f)
        }

        $crate::own_operators!($interface, TensorPtr: HANDLE, Spec, to_tensor, lend_tensor, |it| tensor(it));
        $crate::own_operators!($interface, Device: plain("Device"), Self, to_device, to_device, |it| device(*it));
    };
    ($interface:ty, $type:ty: $kind:ident $(($name:literal))?, $shape:ty, $from:ident, $lend:ident, |$it:ident| $to:ident($given:expr)) => {
        impl $crate::ops::ToValue<$interface> for $type {
            #[inline]
            fn to_value<'a>(&'a self, _: &'a $crate::ops::Lists) -> $crate::ops::Raw<'a> {
                let $it = self;
                $crate::ops::Raw::$to::<$interface>($given)
            }
        }

        impl $crate::ops::FromValue<$interface> for $type {
            #[inline]
            fn from_value(value: $crate::ops::Raw<'_>) -> Result<Self> {
                Ok(value.$from::<$interface>()?)
            }

            #[inline]
            fn lend(value: $crate::ops::Raw<'_>) -> Result<impl std::borrow::Borrow<Self>> {
                Ok(value.$lend::<$interface>()?)
            }
        }

        impl $crate::ops::Argument<$interface> for $type {
            const TYPE: $crate::ops::Type = $crate::ops::Type::$kind $(($name))?;
            type Shape = $shape;
        }

        $crate::one_result!($interface: [] $type);
    };
}
