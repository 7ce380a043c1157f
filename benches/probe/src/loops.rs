//! The same loops over guards, slices and ndarray's views, for `benches/test_loops.py`.

use std::hint::black_box;
use std::iter::zip;

use pyo3::prelude::*;
use rtorchptr_ext::{ReadGuard, Result, WriteGuard};

/// A module with a function for each way to reach the elements of `x`, `z` and `y`.
macro_rules! loops {
    ($($name:ident |$x:ident, $z:ident, $y:ident, $at:ident| $body:expr;)*) => {
        $(mod $name {
            #![allow(unused, clippy::needless_range_loop)]
            use super::*;

            #[pyfunction]
            pub(super) fn guards($x: ReadGuard<f32, 2>, $z: ReadGuard<f32, 2>, mut $y: WriteGuard<f32, 2>) {
                let $at = ($x.dims(), |row: usize, column: usize| [row, column]);
                black_box($body);
            }

            #[pyfunction]
            pub(super) fn slices(x: ReadGuard<f32, 2>, z: ReadGuard<f32, 2>, mut y: WriteGuard<f32, 2>) -> Result<()> {
                let dims = x.dims();
                let $at = (dims, |row: usize, column: usize| row * dims[1] + column);
                let ($x, $z, $y) = (x.as_slice()?, z.as_slice()?, y.as_mut_slice()?);
                black_box($body);
                Ok(())
            }

            #[pyfunction]
            pub(super) fn ndarray(x: ReadGuard<f32, 2>, z: ReadGuard<f32, 2>, mut y: WriteGuard<f32, 2>) {
                let $at = (x.dims(), |row: usize, column: usize| [row, column]);
                let ($x, $z, mut $y) = (x.as_array(), z.as_array(), y.as_array_mut());
                black_box($body);
            }
        })*

        pub(crate) fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
            $(
                let ways = PyModule::new(module.py(), concat!("loop_", stringify!($name)))?;
                ways.add_function(wrap_pyfunction!($name::guards, module)?)?;
                ways.add_function(wrap_pyfunction!($name::slices, module)?)?;
                ways.add_function(wrap_pyfunction!($name::ndarray, module)?)?;
                module.add_submodule(&ways)?;
            )*
            Ok(())
        }
    };
}

loops! {
    plain |x, z, y, at| for y in y.iter_mut() { *y = -*y };
    zipped |x, z, y, at| for (y, x) in zip(y.iter_mut(), x.iter()) { *y = 2. * x + 1. };
    zipped_three |x, z, y, at| for ((y, x), z) in zip(y.iter_mut(), x.iter()).zip(z.iter()) { *y = x * z };
    collected |x, z, y, at| zip(x.iter(), z.iter()).map(|(x, z)| x * z).collect::<Vec<_>>();
    indexed |x, z, y, at| for row in 0..at.0[0] {
        for column in 0..at.0[1] { y[at.1(row, column)] = 2. * x[at.1(row, column)] }
    };
}
