//! Which operators safe code may call.
//!
//! torch does not say which of its own check their arguments, and many do not. So ATen's are allowed
//! only by `allowed.txt`, and a new one is refused until it has been tried.

use once_cell::race::OnceBox;
use rustc_hash::FxHashMap;

/// These serve torch's compilers and backends, which have checked already.
const INTERNAL_NAMESPACES: &str = "\
    _c10d_functional _c10d_functional_autograd _dtensor _inductor_test _native _quantized _rtorchptr \
    _test c10d debugprims fsdp inductor inductor_prims mkl mkldnn mkldnn_prepacked onednn prepacked \
    prim prims quantized rngprims sparse static_runtime symm_mem";

/// Another library's operator is trusted.
pub(super) fn is_allowed(qualified: &str, overload: &str) -> bool {
    match qualified.split_once("::") {
        Some(("aten", name)) => {
            overloads_of(name).is_some_and(|all| all.split(' ').any(|it| it == overload))
        }
        Some((namespace, _)) => !INTERNAL_NAMESPACES.split(' ').any(|it| it == namespace),
        None => false,
    }
}

fn overloads_of(name: &str) -> Option<&'static str> {
    // Parsed once, since `Op::find` may be called in every run of a kernel.
    static BY_NAME: OnceBox<FxHashMap<&str, &str>> = OnceBox::new();
    let parse = || {
        Box::new(
            include_str!("allowed.txt").lines().filter_map(|line| line.split_once(": ")).collect(),
        )
    };
    BY_NAME.get_or_init(parse).get(name).copied()
}
