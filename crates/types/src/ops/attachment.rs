//! Telling PyO3 that a kernel's thread does not have the GIL.
//!
//! A `#[pyfunction]` may call a model, in which torch lets go of the GIL and calls a kernel. PyO3 has
//! not seen that. Its `Python::attach` would do nothing, and dropping a `Py<T>` would touch the object.
//!
//! Only `Python::detach` corrects it, and that needs the GIL first. Taking that twice more in every
//! kernel would cost up to 10 ms beside a busy thread, so we do it only where PyO3 is mistaken. It has
//! no way to ask. But it keeps a count in a thread-local variable of this library's, which we find
//! once, by watching what changes, and then only read.

#![expect(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicIsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{ptr, slice};

use pyo3::{Python, ffi};

thread_local!(static LANDMARK: usize = const { 0 });

/// From [`LANDMARK`] to PyO3's count, which is the same on every thread.
static DISTANCE: AtomicIsize = AtomicIsize::new(NOT_SOUGHT);
const NOT_SOUGHT: isize = 0;
const NOT_FOUND: isize = 1;

#[inline]
fn landmark() -> usize {
    LANDMARK.with(|it| ptr::from_ref(it).expose_provenance())
}

/// Runs `kernel`, on a thread that does not have the GIL, with PyO3 knowing that.
#[inline]
pub(super) fn known_to_be_detached(kernel: &mut dyn FnMut()) {
    let may_be_mistaken = match DISTANCE.load(Relaxed) {
        NOT_SOUGHT | NOT_FOUND => true,
        // SAFETY: that is a word among this thread's own variables, as `find_count` found.
        distance => unsafe { word_at(landmark().wrapping_add_signed(distance)) > 0 },
    };
    if may_be_mistaken { detach_again(kernel) } else { kernel() }
}

#[cold]
fn detach_again(kernel: &mut dyn FnMut()) {
    struct OnThisThread<'a>(&'a mut dyn FnMut());
    // SAFETY: `detach` runs it on this thread. Its bound is there to keep out Python's objects, and a
    // kernel has captured none.
    unsafe impl Send for OnThisThread<'_> {}
    impl OnThisThread<'_> {
        fn run(self) {
            (self.0)();
        }
    }

    // SAFETY: the first two may be called at any time. Then this thread takes the GIL for as long as
    // it says that it has it. torch has let go of it here, so nobody expects it to stay free.
    unsafe {
        if ffi::Py_IsInitialized() == 0 || ffi::PyGILState_GetThisThreadState().is_null() {
            return kernel();
        }
        let (state, kernel) = (ffi::PyGILState_Ensure(), OnThisThread(kernel));
        if DISTANCE.load(Relaxed) == NOT_SOUGHT {
            DISTANCE.store(find_count().unwrap_or(NOT_FOUND), Relaxed);
        }
        Python::assume_attached().detach(|| kernel.run());
        ffi::PyGILState_Release(state);
    }
}

/// The distance to the one word that is 0 while detached, and then counts each `attach`.
fn find_count() -> Option<isize> {
    let variables = own_variables()?;
    // SAFETY: these are this thread's own variables.
    let read = || Vec::from_iter(variables.clone().map(|at| unsafe { word_at(at) }));
    let nested = || (read(), Python::try_attach(|_| (read(), Python::try_attach(|_| read()))));
    let (detached, attached) = Python::try_attach(|py| py.detach(nested))?;
    let (once, twice) = attached.and_then(|(once, twice)| Some((once, twice?)))?;
    let counts = |&(at, _): &(usize, _)| [detached[at], once[at], twice[at]] == [0, 1, 2];
    match Vec::from_iter(variables.clone().enumerate().filter(counts))[..] {
        [(_, address)] => Some(address.wrapping_sub(landmark()) as isize),
        _ => None,
    }
}

/// # Safety
/// `address` is aligned, and among this thread's variables.
#[inline]
unsafe fn word_at(address: usize) -> isize {
    // SAFETY: the loader has initialised them all, and no other thread writes to them.
    unsafe { ptr::with_exposed_provenance::<isize>(address).read_volatile() }
}

/// The address of each word of this library's thread-local variables, on this thread.
fn own_variables() -> Option<impl Iterator<Item = usize> + Clone + Sync> {
    /// # Safety
    /// The loader calls it, with a library and the `Option` below.
    unsafe extern "C" fn visit(
        library: *mut libc::dl_phdr_info,
        _: usize,
        found: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader gives a library's description, with that many headers.
        unsafe {
            let (start, library) = ((*library).dlpi_tls_data.addr(), &*library);
            let headers = slice::from_raw_parts(library.dlpi_phdr, library.dlpi_phnum.into());
            let size =
                headers.iter().find(|it| it.p_type == libc::PT_TLS).map_or(0, |it| it.p_memsz);
            let block = Some(start..start + size as usize).filter(|it| it.contains(&landmark()));
            *found.cast() = block.clone();
            block.is_some().into()
        }
    }
    // Before that, since a library's variables are made on first use.
    std::hint::black_box(landmark());
    let mut block = None::<std::ops::Range<usize>>;
    // SAFETY: `visit` is given the address of `block`, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut block).cast()) };
    block.map(|it| (it.start.next_multiple_of(8)..it.end - 7).step_by(8))
}
