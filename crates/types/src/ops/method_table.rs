//! The table of a tensor's typed methods.

/// Calls a macro with `$first`, and then with the table.
///
/// An entry has a method's name, its parameters, its result and its operator. A parameter's type is one
/// of the kinds in `parameter!`. The operator is given the receiver, if there is one, and then the
/// parameters, unless the entry lists its arguments. Where an operator has no overload here, each call
/// takes the first that fits.
#[doc(hidden)]
#[macro_export]
macro_rules! method_table {
    ($then:path, $($first:tt)*) => { $then! { $($first)*
        methods {
            // Arithmetic.
            add(other: Operand) -> Tensor = "add";
            sub(other: Operand) -> Tensor = "sub";
            /// `other - self`.
            rsub(other: Operand) -> Tensor = "rsub";
            mul(other: Operand) -> Tensor = "mul";
            div(other: Operand) -> Tensor = "div";
            floor_divide(other: Operand) -> Tensor = "floor_divide";
            remainder(other: Operand) -> Tensor = "remainder";
            pow(exponent: Operand) -> Tensor = "pow";
            maximum(other: Tensor) -> Tensor = "maximum.default";
            minimum(other: Tensor) -> Tensor = "minimum.default";
            /// Python's `clamp`, a name that `Ord` has taken.
            #[doc(alias = "clamp")]
            clip(min: Number, max: Number) -> Tensor = "clamp.default";
            clamp_min(min: Operand) -> Tensor = "clamp_min";
            clamp_max(max: Operand) -> Tensor = "clamp_max";
            lerp(end: Tensor, weight: Operand) -> Tensor = "lerp";
            addcmul(tensor1: Tensor, tensor2: Tensor) -> Tensor = "addcmul.default";

            // Functions of each element.
            neg() -> Tensor = "neg.default";
            abs() -> Tensor = "abs.default";
            sign() -> Tensor = "sign.default";
            reciprocal() -> Tensor = "reciprocal.default";
            square() -> Tensor = "square.default";
            sqrt() -> Tensor = "sqrt.default";
            rsqrt() -> Tensor = "rsqrt.default";
            exp() -> Tensor = "exp.default";
            expm1() -> Tensor = "expm1.default";
            log() -> Tensor = "log.default";
            log1p() -> Tensor = "log1p.default";
            log2() -> Tensor = "log2.default";
            sin() -> Tensor = "sin.default";
            cos() -> Tensor = "cos.default";
            tanh() -> Tensor = "tanh.default";
            erf() -> Tensor = "erf.default";
            floor() -> Tensor = "floor.default";
            ceil() -> Tensor = "ceil.default";
            round() -> Tensor = "round.default";
            nan_to_num(nan: Float) -> Tensor = "nan_to_num.default";

            // Comparisons and logic.
            eq(other: Operand) -> Tensor = "eq";
            ne(other: Operand) -> Tensor = "ne";
            lt(other: Operand) -> Tensor = "lt";
            le(other: Operand) -> Tensor = "le";
            gt(other: Operand) -> Tensor = "gt";
            ge(other: Operand) -> Tensor = "ge";
            equal(other: Tensor) -> Bool = "equal.default";
            allclose(other: Tensor, rtol: Float, atol: Float) -> Bool = "allclose.default";
            isnan() -> Tensor = "isnan.default";
            isinf() -> Tensor = "isinf.default";
            isfinite() -> Tensor = "isfinite.default";
            logical_and(other: Tensor) -> Tensor = "logical_and.default";
            logical_or(other: Tensor) -> Tensor = "logical_or.default";
            logical_not() -> Tensor = "logical_not.default";
            bitwise_and(other: Operand) -> Tensor = "bitwise_and";
            bitwise_or(other: Operand) -> Tensor = "bitwise_or";
            bitwise_xor(other: Operand) -> Tensor = "bitwise_xor";
            bitwise_not() -> Tensor = "bitwise_not.default";
            bitwise_left_shift(other: Operand) -> Tensor = "bitwise_left_shift";
            bitwise_right_shift(other: Operand) -> Tensor = "bitwise_right_shift";
            /// `self` where `condition` holds, and `other` elsewhere.
            r#where(condition: Tensor, other: Operand) -> Tensor = "where" |x| (condition, x, other);

            // Reductions. One that ends in `_dim` is Python's with a `dim`.
            sum() -> Tensor = "sum.default";
            sum_dim(dim: Ints, keepdim: Bool) -> Tensor = "sum.dim_IntList";
            mean() -> Tensor = "mean.default";
            mean_dim(dim: Ints, keepdim: Bool) -> Tensor = "mean.dim";
            prod() -> Tensor = "prod.default";
            prod_dim(dim: Int, keepdim: Bool) -> Tensor = "prod.dim_int";
            all() -> Tensor = "all.default";
            all_dim(dim: Ints, keepdim: Bool) -> Tensor = "all.dims";
            any() -> Tensor = "any.default";
            any_dim(dim: Ints, keepdim: Bool) -> Tensor = "any.dims";
            argmax() -> Tensor = "argmax.default";
            argmax_dim(dim: Int, keepdim: Bool) -> Tensor = "argmax.default";
            argmin() -> Tensor = "argmin.default";
            argmin_dim(dim: Int, keepdim: Bool) -> Tensor = "argmin.default";
            /// The largest element. It is Python's `max()`, a name that `Ord` has taken.
            #[doc(alias = "max")]
            amax() -> Tensor = "max.default";
            amax_dim(dim: Ints, keepdim: Bool) -> Tensor = "amax.default";
            /// The smallest element. It is Python's `min()`, a name that `Ord` has taken.
            #[doc(alias = "min")]
            amin() -> Tensor = "min.default";
            amin_dim(dim: Ints, keepdim: Bool) -> Tensor = "amin.default";
            /// The values, and their indices.
            max_dim(dim: Int, keepdim: Bool) -> Pair = "max.dim";
            /// The values, and their indices.
            min_dim(dim: Int, keepdim: Bool) -> Pair = "min.dim";
            var_dim(dim: Ints, unbiased: Bool, keepdim: Bool) -> Tensor = "var.dim";
            std_dim(dim: Ints, unbiased: Bool, keepdim: Bool) -> Tensor = "std.dim";
            norm() -> Tensor = "linalg_vector_norm.default";
            norm_dim(p: Number, dim: Ints, keepdim: Bool) -> Tensor = "linalg_vector_norm.default";
            logsumexp(dim: Ints, keepdim: Bool) -> Tensor = "logsumexp.default";
            cumsum(dim: Int) -> Tensor = "cumsum.default";
            cumprod(dim: Int) -> Tensor = "cumprod.default";

            // Order and sampling.
            /// The `k` largest values, and their indices.
            topk(k: Int, dim: Int) -> Pair = "topk.default";
            /// The values, and their indices. It is stable.
            sort(dim: Int, descending: Bool) -> Pair = "sort.stable"
                |x| (x, named("stable", true), named("dim", dim), named("descending", descending));
            /// It is stable.
            argsort(dim: Int, descending: Bool) -> Tensor = "argsort.stable"
                |x| (x, named("stable", true), named("dim", dim), named("descending", descending));
            searchsorted(values: Tensor) -> Tensor = "searchsorted.Tensor";
            multinomial(num_samples: Int, replacement: Bool) -> Tensor = "multinomial.default";

            // Products.
            matmul(other: Tensor) -> Tensor = "matmul.default";
            mm(mat2: Tensor) -> Tensor = "mm.default";
            bmm(mat2: Tensor) -> Tensor = "bmm.default";
            addmm(mat1: Tensor, mat2: Tensor) -> Tensor = "addmm.default";
            baddbmm(batch1: Tensor, batch2: Tensor) -> Tensor = "baddbmm.default";
            dot(other: Tensor) -> Tensor = "dot.default";
            outer(vec2: Tensor) -> Tensor = "outer.default";
            cdist(other: Tensor, p: Float) -> Tensor = "cdist.default";

            // Shapes and views.
            view(shape: Ints) -> Tensor = "view.default";
            view_as(other: Tensor) -> Tensor = "view_as.default";
            reshape(shape: Ints) -> Tensor = "reshape.default";
            flatten(start_dim: Int, end_dim: Int) -> Tensor = "flatten.using_ints";
            unflatten(dim: Int, sizes: Ints) -> Tensor = "unflatten.int";
            squeeze(dim: Int) -> Tensor = "squeeze.dim";
            unsqueeze(dim: Int) -> Tensor = "unsqueeze.default";
            t() -> Tensor = "t.default";
            transpose(dim0: Int, dim1: Int) -> Tensor = "transpose.int";
            permute(dims: Ints) -> Tensor = "permute.default";
            movedim(source: Int, destination: Int) -> Tensor = "movedim.int";
            expand(sizes: Ints) -> Tensor = "expand.default";
            expand_as(other: Tensor) -> Tensor = "expand_as.default";
            /// `self[index]`, along `dim`.
            select(dim: Int, index: Int) -> Tensor = "select.int";
            narrow(dim: Int, start: Int, length: Int) -> Tensor = "narrow.default";
            /// `self[start:end:step]`, along `dim`.
            slice(dim: Int, start: MaybeInt, end: MaybeInt, step: Int) -> Tensor = "slice.Tensor";
            diagonal(offset: Int, dim1: Int, dim2: Int) -> Tensor = "diagonal.default";
            unfold(dimension: Int, size: Int, step: Int) -> Tensor = "unfold.default";
            /// Into parts of one size, or of each of several.
            split(sizes: Ints, dim: Int) -> Tensors = "split";
            chunk(chunks: Int, dim: Int) -> Tensors = "chunk.default";
            unbind(dim: Int) -> Tensors = "unbind.int";
            detach() -> Tensor = "detach.default";

            // Copies.
            /// Python's `clone`. Rust's gives another pointer to the same tensor.
            #[doc(alias = "clone")]
            copy() -> Tensor = "clone.default";
            contiguous() -> Tensor = "contiguous.default";
            /// Takes a `DType` or a `Device`.
            to(destination: Destination) -> Tensor = "to.dtype_layout" |x| (x, destination.named());
            type_as(other: Tensor) -> Tensor = "type_as.default";
            float() -> Tensor = "to.dtype" |x| (x, DType::F32);
            double() -> Tensor = "to.dtype" |x| (x, DType::F64);
            half() -> Tensor = "to.dtype" |x| (x, DType::F16);
            bfloat16() -> Tensor = "to.dtype" |x| (x, DType::BF16);
            long() -> Tensor = "to.dtype" |x| (x, DType::I64);
            int() -> Tensor = "to.dtype" |x| (x, DType::I32);
            bool() -> Tensor = "to.dtype" |x| (x, DType::Bool);
            cpu() -> Tensor = "to.dtype_layout" |x| (x, named("device", Device::CPU));
            repeat(repeats: Ints) -> Tensor = "repeat.default";
            repeat_interleave(repeats: Operand, dim: Int) -> Tensor = "repeat_interleave";
            flip(dims: Ints) -> Tensor = "flip.default";
            roll(shifts: Ints, dims: Ints) -> Tensor = "roll.default";
            tril(diagonal: Int) -> Tensor = "tril.default";
            triu(diagonal: Int) -> Tensor = "triu.default";
            pad(pad: Ints, value: Number) -> Tensor = "constant_pad_nd.default";

            // Indexing.
            /// `self[a, b]`, where those are tensors.
            index(indices: Tensors) -> Tensor = "index.Tensor";
            index_put(indices: Tensors, values: Tensor, accumulate: Bool) -> Tensor = "index_put.default";
            index_select(dim: Int, index: Tensor) -> Tensor = "index_select.default";
            index_add(dim: Int, index: Tensor, source: Tensor) -> Tensor = "index_add.default";
            gather(dim: Int, index: Tensor) -> Tensor = "gather.default";
            scatter(dim: Int, index: Tensor, src: Operand) -> Tensor = "scatter";
            scatter_add(dim: Int, index: Tensor, src: Tensor) -> Tensor = "scatter_add.default";
            masked_fill(mask: Tensor, value: Operand) -> Tensor = "masked_fill";
            masked_select(mask: Tensor) -> Tensor = "masked_select.default";
            nonzero() -> Tensor = "nonzero.default";
            one_hot(num_classes: Int) -> Tensor = "one_hot.default";

            // Layers, as in `torch.nn.functional`.
            relu() -> Tensor = "relu.default";
            leaky_relu(negative_slope: Float) -> Tensor = "leaky_relu.default";
            gelu() -> Tensor = "gelu.default";
            /// With `approximate="tanh"`.
            gelu_tanh() -> Tensor = "gelu.default" |x| (x, named("approximate", "tanh"));
            silu() -> Tensor = "silu.default";
            sigmoid() -> Tensor = "sigmoid.default";
            softplus() -> Tensor = "softplus.default";
            softmax(dim: Int) -> Tensor = "softmax.int";
            log_softmax(dim: Int) -> Tensor = "log_softmax.int";
            dropout(p: Float, training: Bool) -> Tensor = "dropout.default";
            linear(weight: Tensor, bias: MaybeTensor) -> Tensor = "linear.default";
            /// The rows of `weight` that this tensor names.
            embedding(weight: Tensor) -> Tensor = "embedding.default" |x| (weight, x);
            layer_norm(shape: Ints, weight: MaybeTensor, bias: MaybeTensor, eps: Float) -> Tensor
                = "layer_norm.default";
            rms_norm(shape: Ints, weight: MaybeTensor, eps: Float) -> Tensor = "rms_norm.default";
            group_norm(num_groups: Int, weight: MaybeTensor, bias: MaybeTensor, eps: Float) -> Tensor
                = "group_norm.default";
            conv1d(weight: Tensor, bias: MaybeTensor, stride: Ints, padding: Ints, dilation: Ints, groups: Int)
                -> Tensor = "conv1d.default";
            conv2d(weight: Tensor, bias: MaybeTensor, stride: Ints, padding: Ints, dilation: Ints, groups: Int)
                -> Tensor = "conv2d.default";
            max_pool2d(kernel_size: Ints, stride: Ints, padding: Ints) -> Tensor = "max_pool2d.default";
            avg_pool2d(kernel_size: Ints, stride: Ints, padding: Ints) -> Tensor = "avg_pool2d.default";
            adaptive_avg_pool2d(output_size: Ints) -> Tensor = "adaptive_avg_pool2d.default";
            scaled_dot_product_attention(
                key: Tensor, value: Tensor, attn_mask: MaybeTensor, dropout_p: Float, is_causal: Bool
            ) -> Tensor = "scaled_dot_product_attention.default";
            cosine_similarity(other: Tensor, dim: Int) -> Tensor = "cosine_similarity.default";
            cross_entropy(target: Tensor) -> Tensor = "cross_entropy_loss.default";
            mse_loss(target: Tensor) -> Tensor = "mse_loss.default";

            // In place. Each gives the tensor itself.
            add_(other: Operand) -> Tensor = "add_";
            sub_(other: Operand) -> Tensor = "sub_";
            mul_(other: Operand) -> Tensor = "mul_";
            div_(other: Operand) -> Tensor = "div_";
            clamp_(min: Number, max: Number) -> Tensor = "clamp_.default";
            copy_(src: Tensor) -> Tensor = "copy_.default";
            fill_(value: Operand) -> Tensor = "fill_";
            zero_() -> Tensor = "zero_.default";
            masked_fill_(mask: Tensor, value: Operand) -> Tensor = "masked_fill_";
            index_put_(indices: Tensors, values: Tensor, accumulate: Bool) -> Tensor = "index_put_.default";
            index_add_(dim: Int, index: Tensor, source: Tensor) -> Tensor = "index_add_.default";
            index_copy_(dim: Int, index: Tensor, source: Tensor) -> Tensor = "index_copy_.default";
            scatter_(dim: Int, index: Tensor, src: Operand) -> Tensor = "scatter_";

            // New tensors of this one's dtype and device.
            zeros_like() -> Tensor = "zeros_like.default";
            ones_like() -> Tensor = "ones_like.default";
            full_like(value: Number) -> Tensor = "full_like.default";
            rand_like() -> Tensor = "rand_like.default";
            randn_like() -> Tensor = "randn_like.default";
            new_zeros(shape: Ints) -> Tensor = "new_zeros.default";
            new_ones(shape: Ints) -> Tensor = "new_ones.default";
            new_full(shape: Ints, value: Number) -> Tensor = "new_full.default";
        }
        functions {
            cat(tensors: Tensors, dim: Int) -> Tensor = "cat.default";
            stack(tensors: Tensors, dim: Int) -> Tensor = "stack.default";
            einsum(equation: Str, tensors: Tensors) -> Tensor = "einsum.default";
            arange(dtype: DType, end: Number, device: Device) -> Tensor
                = "arange.default" (end, named("dtype", dtype), named("device", device));
            ones(dtype: DType, shape: Ints, device: Device) -> Tensor
                = "ones.default" (shape, named("dtype", dtype), named("device", device));
            full(dtype: DType, shape: Ints, value: Number, device: Device) -> Tensor
                = "full.default" (shape, value, named("dtype", dtype), named("device", device));
            eye(dtype: DType, n: Int, device: Device) -> Tensor
                = "eye.default" (n, named("dtype", dtype), named("device", device));
            rand(dtype: DType, shape: Ints, device: Device) -> Tensor
                = "rand.default" (shape, named("dtype", dtype), named("device", device));
            randn(dtype: DType, shape: Ints, device: Device) -> Tensor
                = "randn.default" (shape, named("dtype", dtype), named("device", device));
        }
    } };
}
