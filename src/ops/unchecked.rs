//! Which of torch's own operators safe code may not call.
//!
//! torch does not mark them, so this goes by their names. It errs on the side of refusing.

/// These serve torch's compilers and backends, which have checked already.
const INTERNAL_NAMESPACES: &str = "\
    _c10d_functional _c10d_functional_autograd _dtensor _inductor_test _quantized _test c10d \
    debugprims fsdp inductor inductor_prims mkl mkldnn mkldnn_prepacked onednn prepacked prim \
    quantized rngprims sparse static_runtime symm_mem";

const PRIVATE_BUT_CHECKED: [&str; 4] = ["_foreach_", "_log_softmax", "_softmax", "_to_copy"];

const UNINITIALISED: &str = "empty resize";
/// Backward kernels trust the indices that their forward made, and the solvers their pivots.
const TRUSTING: &str = "\
    unsafe backward native_ cudnn miopen mkldnn fbgemm nnpack quantized slow_conv thnn batch_norm_ \
    sparse_bs sparse_cs sparse_coo_tensor sparse_compressed_tensor from_file fractional_max_pool \
    segment_reduce lu_solve ldl_solve lu_unpack";
/// These reach beyond the elements that are borrowed, or let a sparse tensor's indices be changed.
const WHOLE_NAMES: &str = "\
    set set_ set_data as_strided_copy as_strided_scatter \
    indices crow_indices col_indices ccol_indices row_indices";
/// All but their `input` overloads trust the batch sizes of a packed sequence.
const RECURRENT: &str = "gru lstm rnn_relu rnn_tanh";

/// Why an operator needs `unsafe`, if it does.
pub(super) fn reason(qualified: &str, overload: &str) -> Option<&'static str> {
    let (namespace, name) = qualified.split_once("::")?;
    let has_one_of = |parts: &str| parts.split(' ').any(|part| name.contains(part));
    let is_one_of = |word, words: &str| words.split(' ').any(|it| it == word);
    let is_private = name.starts_with('_')
        && !name.starts_with("__")
        && !PRIVATE_BUT_CHECKED.iter().any(|it| name.starts_with(it));
    if !is_one_of(namespace, "aten prims") {
        is_one_of(namespace, INTERNAL_NAMESPACES).then_some("is internal to torch")
    } else if has_one_of(UNINITIALISED) {
        Some("leaves memory uninitialised")
    } else if is_one_of(name, RECURRENT) && overload != "input" {
        Some("may skip bounds checks in any overload but `.input`")
    } else {
        (is_private || has_one_of(TRUSTING) || is_one_of(name, WHOLE_NAMES))
            .then_some("may skip bounds checks")
    }
}
