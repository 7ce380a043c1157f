//! The few calls of CPython's that releasing needs.
//!
//! They are looked up at run time, because a build without the `python` feature can still find
//! itself in a Python process and must not wait for the GIL there either.
//!
//! All are in the stable ABI but `PyGILState_Check`, which every CPython exports. c10's
//! `check_python_gil` cannot replace it: in torch 2.15's wheel that always says no.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::LazyLock;

pub(crate) type Object = *mut c_void;

/// `PyMethodDef`.
#[repr(C)]
pub(crate) struct MethodDef {
    pub(crate) name: *const c_char,
    pub(crate) function: extern "C" fn(Object, Object) -> Object,
    pub(crate) flags: c_int,
    pub(crate) doc: *const c_char,
}

// SAFETY: the pointers are to constant strings.
unsafe impl Sync for MethodDef {}

pub(crate) const METH_NOARGS: c_int = 4;

macro_rules! api {
    ($($field:ident = $symbol:literal: $type:ty,)*) => {
        pub(crate) struct Api {
            $(pub(crate) $field: $type,)*
        }

        fn load() -> Option<Api> {
            Some(Api {
                // SAFETY: CPython gives this name this signature.
                $($field: unsafe { std::mem::transmute::<*mut c_void, $type>(find($symbol)?) },)*
            })
        }
    };
}

// `C-unwind` marks the calls that take the GIL: up to 3.13 they end the thread, by unwinding it, if
// Python is being finalised.
api! {
    is_initialized = c"Py_IsInitialized": extern "C" fn() -> c_int,
    check_gil = c"PyGILState_Check": extern "C" fn() -> c_int,
    this_thread = c"PyGILState_GetThisThreadState": extern "C" fn() -> *mut c_void,
    ensure_gil = c"PyGILState_Ensure": unsafe extern "C-unwind" fn() -> c_int,
    release_gil = c"PyGILState_Release": unsafe extern "C" fn(c_int),
    save_thread = c"PyEval_SaveThread": unsafe extern "C" fn() -> *mut c_void,
    restore_thread = c"PyEval_RestoreThread": unsafe extern "C-unwind" fn(*mut c_void),
    fetch_error = c"PyErr_Fetch": unsafe extern "C" fn(&mut Object, &mut Object, &mut Object),
    restore_error = c"PyErr_Restore": unsafe extern "C" fn(Object, Object, Object),
    import = c"PyImport_ImportModule": unsafe extern "C" fn(*const c_char) -> Object,
    new_function = c"PyCFunction_NewEx":
        unsafe extern "C" fn(&'static MethodDef, Object, Object) -> Object,
    call_method = c"PyObject_CallMethod":
        unsafe extern "C" fn(Object, *const c_char, *const c_char, ...) -> Object,
    new_bool = c"PyBool_FromLong": unsafe extern "C" fn(std::ffi::c_long) -> Object,
    decref = c"Py_DecRef": unsafe extern "C" fn(Object),
}

fn find(symbol: &CStr) -> Option<*mut c_void> {
    // SAFETY: `symbol` is a C string.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, symbol.as_ptr()) };
    (!address.is_null()).then_some(address)
}

/// CPython's functions, if an interpreter is running.
#[inline]
pub(crate) fn running() -> Option<&'static Api> {
    static API: LazyLock<Option<Api>> = LazyLock::new(load);
    API.as_ref().filter(|api| (api.is_initialized)() != 0)
}
