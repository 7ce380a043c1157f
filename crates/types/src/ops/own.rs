//! Each crate's own names for all this.

/// Defines them over a [`Interface`](super::Interface), and the `TensorPtr`, `Device` and `Result` that are in scope.
#[doc(hidden)]
#[macro_export]
macro_rules! own_operators {
    ($interface:ty) => {
        pub use $crate::MemoryFormat;
        pub use $crate::ops::{Named, Scalar, Spec, SymInt, named};

        /// An operator that torch's dispatcher has, found by its name. See the [module](self).
        pub type Op = $crate::ops::Op<$interface>;

        /// A tensor that a kernel mutates, on any device. It dereferences to a [`TensorPtr`].
        pub type TensorMut = $crate::ops::TensorMut<TensorPtr>;

        /// A tensor's elements on a CUDA device, for a kernel of your own to read.
        ///
        /// It is an argument, or comes from `new`. It checks what a guard does, keeps the bytes
        /// through a `resize_`, and gives their address and the stream to launch on. An operator that
        /// takes one is for CUDA. It excludes a [`DeviceWrite`] of the same elements, but not torch's
        /// operators, which the stream puts in order.
        pub type DeviceRead<T = $crate::guard::Untyped, const N: usize = { $crate::guard::ANY_RANK }> =
            $crate::ops::DeviceGuard<$interface, $crate::guard::Read, T, N>;

        /// As [`DeviceRead`], for writing too. It copies read-only memory first, and bumps the version.
        pub type DeviceWrite<T = $crate::guard::Untyped, const N: usize = { $crate::guard::ANY_RANK }> =
            $crate::ops::DeviceGuard<$interface, $crate::guard::Write, T, N>;

        /// Any argument or result, for a call whose types are known only as the program runs.
        pub type Value = $crate::ops::Value<TensorPtr, Device>;

        /// Adds `on_torch_threads` to rayon's iterators.
        #[cfg(feature = "rayon")]
        pub trait TorchThreads: $crate::rayon::iter::IndexedParallelIterator {
            /// Has what follows, such as `for_each` or `collect`, run on torch's own threads. There
            /// are `torch.get_num_threads()` of them, and they run without the GIL.
            ///
            /// The calling thread times the first items. If all would take under about 10 µs, it
            /// does the rest too. Either way, a `sum` comes out the same for the same number of threads.
            ///
            /// torch's modes and its current stream belong to a thread, and the others have the
            /// defaults. So take guards and call operators outside the loop.
            #[track_caller]
            fn on_torch_threads(self) -> impl $crate::rayon::iter::ParallelIterator<Item = Self::Item> {
                $crate::ops::OnTorchThreads::<$interface, Self>::new(self, std::panic::Location::caller())
            }
        }

        #[cfg(feature = "rayon")]
        impl<P: $crate::rayon::iter::IndexedParallelIterator> TorchThreads for P {}

        #[cfg(feature = "rayon")]
        impl<T: $crate::ElementOrBool> Buffer<T> {
            /// A row of `width` elements for each of `items`, filled [on torch's threads](TorchThreads).
            /// `fill` is given a row of zeros and its item, unless `width` is 0.
            ///
            /// It is faster than [`zeroed`](Self::zeroed) and a loop, which go through the memory twice.
            ///
            /// # Errors
            /// If they cannot be allocated.
            #[track_caller]
            pub fn from_rows<P: $crate::rayon::iter::IndexedParallelIterator>(
                items: P,
                width: usize,
                fill: impl Fn(&mut [T], P::Item) + Sync,
            ) -> Result<Self> {
                Ok(Self($crate::ops::from_rows::<$interface, T, P>(items, width, fill)?))
            }
        }

        /// Runs `f` without the GIL, in a pool of rayon's whose workers are torch's own threads.
        ///
        /// Use it around a parallel sort, a `join` or a library that uses rayon. Rayon's global pool
        /// ignores `torch.get_num_threads()`, and hangs in a forked worker. Inside any pool of rayon's,
        /// `f` stays in that pool.
        ///
        /// It calls on every thread however little there is to do, and waits for all that `f` has
        /// spawned. For one loop, [`on_torch_threads`](TorchThreads::on_torch_threads) costs less.
        ///
        /// # Errors
        /// If torch cannot be reached.
        #[cfg(feature = "rayon")]
        pub fn parallel<R: Send>(f: impl FnOnce() -> R + Send) -> Result<R> {
            $crate::ops::parallel::<$interface, R>(f)
        }

        $crate::own_methods!($interface);
        $crate::own_operators!($interface, TensorPtr: HANDLE, Spec, to_tensor, lend_tensor, |it| tensor(it));
        $crate::own_operators!($interface, Device: plain("Device"), Self, to_device, to_device, |it| device(*it));
    };
    ($interface:ty, $type:ty: $kind:ident $(($name:literal))?, $shape:ty, $from:ident, $lend:ident, |$it:ident| $to:ident($given:expr)) => {
        #[diagnostic::do_not_recommend]
        impl $crate::ops::ToValue<$interface> for $type {
            #[inline]
            fn to_value<'a>(&'a self, _: &'a $crate::ops::Lists) -> $crate::ops::Raw<'a> {
                let $it = self;
                $crate::ops::Raw::$to::<$interface>($given)
            }
        }

        #[diagnostic::do_not_recommend]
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

        #[diagnostic::do_not_recommend]
        impl $crate::ops::Argument<$interface> for $type {
            const TYPE: $crate::ops::Type = $crate::ops::Type::$kind $(($name))?;
            type Shape = $shape;
        }

        $crate::one_result!($interface: [] $type);
    };
}
