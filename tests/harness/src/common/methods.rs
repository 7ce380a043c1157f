//! Each typed method, by its name and with arguments from Python.

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyKeyError;
use pyo3::prelude::*;
use rtorchptr::{DType, Device, TensorPtr};

/// Evaluates the body with the next object bound as each kind of parameter.
macro_rules! bound {
    ($all:ident, $body:expr;) => { $body };
    ($all:ident, $body:expr; $name:ident: Operand, $($rest:tt)*) => {
        bound!(@either $all, $body; $name: [TensorPtr, i64] f64; $($rest)*)
    };
    ($all:ident, $body:expr; $name:ident: Number, $($rest:tt)*) => {
        bound!(@either $all, $body; $name: [i64] f64; $($rest)*)
    };
    ($all:ident, $body:expr; $name:ident: Ints, $($rest:tt)*) => {
        bound!(@either $all, $body; $name: [i64] Vec<i64>; $($rest)*)
    };
    ($all:ident, $body:expr; $name:ident: Destination, $($rest:tt)*) => {
        bound!(@either $all, $body; $name: [DType] Device; $($rest)*)
    };
    ($all:ident, $body:expr; $name:ident: $kind:ident, $($rest:tt)*) => {{
        let owned = bound!(@next $all);
        bound!(@as $kind, owned, $name);
        bound!($all, $body; $($rest)*)
    }};
    (@next $all:ident) => { $all.next().expect("the test gives every argument") };
    (@as Tensor, $object:ident, $name:ident) => { let $name = &$object.extract::<TensorPtr>()?; };
    (@as MaybeTensor, $object:ident, $name:ident) => {
        let $name = $object.extract::<Option<TensorPtr>>()?;
        let $name = $name.as_ref();
    };
    (@as Tensors, $object:ident, $name:ident) => { let $name = $object.extract::<Vec<TensorPtr>>()?; };
    (@as Int, $object:ident, $name:ident) => { let $name = $object.extract::<i64>()?; };
    (@as Str, $object:ident, $name:ident) => { let $name = &$object.extract::<String>()?; };
    (@as $kind:ident, $object:ident, $name:ident) => { let $name = $object.extract()?; };
    (@either $all:ident, $body:expr; $name:ident: [$($type:ty),*] $last:ty; $($rest:tt)*) => {{
        let object = bound!(@next $all);
        bound!(@first object, $name, bound!($all, $body; $($rest)*); [$($type),*] $last)
    }};
    (@first $object:ident, $name:ident, $body:expr; [$($type:ty),*] $last:ty) => {
        $(if let Ok($name) = $object.extract::<$type>() { $body } else)* {
            let $name = $object.extract::<$last>()?;
            $body
        }
    };
}

macro_rules! by_name {
    (
        methods {$(
            $(#[$doc:meta])* $name:ident($($parameter:ident: $kind:ident),*) -> $result:ident
                = $op:literal $(|$this:ident| $arguments:tt)?;
        )*}
        functions {$(
            $function:ident($($input:ident: $input_kind:ident),*) -> $output:ident
                = $function_op:literal $(($($inputs:tt)*))?;
        )*}
    ) => {
        type Call = for<'py> fn(Python<'py>, Vec<Bound<'py, PyAny>>) -> PyResult<Bound<'py, PyAny>>;

        const ALL: &[(&str, Call)] = &[
            $((stringify!($name), |py, all| {
                let mut all = all.into_iter();
                bound!(all, x.$name($($parameter),*)?.into_bound_py_any(py); x: Tensor, $($parameter: $kind,)*)
            }),)*
            $((stringify!($function), |py, all| {
                let mut all = all.into_iter();
                bound!(all, TensorPtr::$function($($input),*)?.into_bound_py_any(py); $($input: $input_kind,)*)
            }),)*
        ];
    };
}
rtorchptr::__ops::method_table!(by_name,);

#[pyfunction]
pub fn method_names() -> Vec<&'static str> {
    ALL.iter().map(|(name, _)| name.trim_start_matches("r#")).collect()
}

#[pyfunction]
#[pyo3(signature = (name, *arguments))]
pub fn method<'py>(
    py: Python<'py>,
    name: &str,
    arguments: Vec<Bound<'py, PyAny>>,
) -> PyResult<Bound<'py, PyAny>> {
    let found = ALL.iter().find(|(it, _)| it.trim_start_matches("r#") == name);
    found.ok_or_else(|| PyKeyError::new_err(name.to_owned()))?.1(py, arguments)
}

/// What the table does not make: the operators, `item`, and sizes of mixed types.
#[pyfunction]
pub fn arithmetic(x: TensorPtr, y: TensorPtr) -> rtorchptr::Result<(TensorPtr, f64)> {
    let z = ((((&x + &y)? * 2)? - 0.5)? / y)?.view((x.size(0)?, -1, 1u32))?;
    Ok((TensorPtr::cat([&z, &z], 2usize)?, z.sum()?.item()?))
}
