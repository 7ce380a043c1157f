//! The few calls of CPython's that releasing needs.
//!
//! They are looked up at run time, because a build without the `python` feature can still find
//! itself in a Python process and must not wait for the GIL there either.
//!
//! A few are outside the stable ABI, but every CPython from 3.11 exports them. c10's
//! `check_python_gil` cannot replace them: in torch 2.15's wheel it always says no.

use std::ffi::{CStr, c_char, c_int, c_void};

use once_cell::race::OnceBox;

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
    ($($field:ident = $($symbol:literal)or+: $type:ty,)*) => {
        pub(crate) struct Api {
            $(pub(crate) $field: $type,)*
        }

        fn load() -> Option<Api> {
            Some(Api {
                // SAFETY: CPython gives this name this signature.
                $($field: unsafe { std::mem::transmute::<*mut c_void, $type>([$($symbol),+].into_iter().find_map(find)?) },)*
            })
        }
    };
}

api! {
    is_initialized = c"Py_IsInitialized": extern "C" fn() -> c_int,
    current_thread = c"PyThreadState_GetUnchecked" or c"_PyThreadState_UncheckedGet":
        extern "C" fn() -> *mut c_void,
    main_interpreter = c"PyInterpreterState_Main": extern "C" fn() -> *mut c_void,
    new_thread = c"PyThreadState_New": unsafe extern "C" fn(*mut c_void) -> *mut c_void,
    clear_thread = c"PyThreadState_Clear": unsafe extern "C" fn(*mut c_void),
    delete_thread = c"PyThreadState_DeleteCurrent": unsafe extern "C" fn(),
    this_thread = c"PyGILState_GetThisThreadState": extern "C" fn() -> *mut c_void,
    save_thread = c"PyEval_SaveThread": unsafe extern "C" fn() -> *mut c_void,
    restore_thread = c"PyEval_RestoreThread": unsafe extern "C" fn(*mut c_void),
    fetch_error = c"PyErr_Fetch": unsafe extern "C" fn(&mut Object, &mut Object, &mut Object),
    restore_error = c"PyErr_Restore": unsafe extern "C" fn(Object, Object, Object),
    write_unraisable = c"PyErr_WriteUnraisable": unsafe extern "C" fn(Object),
    import = c"PyImport_ImportModule": unsafe extern "C" fn(*const c_char) -> Object,
    new_function = c"PyCFunction_NewEx":
        unsafe extern "C" fn(&'static MethodDef, Object, Object) -> Object,
    call_method = c"PyObject_CallMethod":
        unsafe extern "C" fn(Object, *const c_char, *const c_char, ...) -> Object,
    add_pending_call = c"Py_AddPendingCall":
        extern "C" fn(extern "C" fn(*mut c_void) -> c_int, *mut c_void) -> c_int,
    modules = c"PyImport_GetModuleDict": unsafe extern "C" fn() -> Object,
    dict_item = c"PyDict_GetItemString": unsafe extern "C" fn(Object, *const c_char) -> Object,
    new_bool = c"PyBool_FromLong": unsafe extern "C" fn(std::ffi::c_long) -> Object,
    is_tracked = c"PyObject_GC_IsTracked": unsafe extern "C" fn(Object) -> c_int,
    incref = c"Py_IncRef": unsafe extern "C" fn(Object),
    decref = c"Py_DecRef": unsafe extern "C" fn(Object),
}

/// The address of a symbol, which may be outside the stable ABI.
pub fn find(symbol: &CStr) -> Option<*mut c_void> {
    // SAFETY: `symbol` is a C string.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, symbol.as_ptr()) };
    (!address.is_null()).then_some(address)
}

/// No thread waits for another to fill this, since that one may be gone in a forked child.
static API: OnceBox<Option<Api>> = OnceBox::new();

/// CPython's functions, if this thread holds the GIL of a running interpreter.
///
/// `PyGILState_Check` would not do: once a subinterpreter has existed, it always says yes.
#[inline]
pub(crate) fn held() -> Option<&'static Api> {
    running().filter(|api| {
        let current = (api.current_thread)();
        !current.is_null() && current == (api.this_thread)()
    })
}

/// For `cpp/bridge.h`.
#[cfg(feature = "python")]
#[unsafe(no_mangle)]
extern "C" fn rtorchptr_gil_is_held() -> bool {
    held().is_some()
}

/// # Safety
/// This thread holds the GIL, and `object` has not been freed.
#[inline]
pub(crate) unsafe fn references(object: Object) -> u32 {
    // SAFETY: the count is the first field. From Python 3.14 only its lower half is.
    unsafe { object.cast::<usize>().read() as u32 }
}

/// Whether `object` is being deallocated, or is garbage that the collector is working on.
///
/// # Safety
/// As for [`references`].
#[inline]
pub(crate) unsafe fn is_dying(api: &Api, object: Object) -> bool {
    /// `_PyGC_PREV_MASK_COLLECTING`, for which there is no function.
    const COLLECTING: usize = 2;
    // SAFETY: a tracked object comes right after its `PyGC_Head`, whose last word has the flag.
    unsafe {
        references(object) == 0
            || (api.is_tracked)(object) != 0
                && object.cast::<usize>().sub(1).read() & COLLECTING != 0
    }
}

/// CPython's functions, if an interpreter is running.
#[inline]
pub(crate) fn running() -> Option<&'static Api> {
    API.get_or_init(|| Box::new(load())).as_ref().filter(|api| (api.is_initialized)() != 0)
}
