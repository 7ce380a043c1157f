use rtorchptr::{TensorImpl, TensorRef};

fn lend<'a>(tensor: &'a TensorRef<'_>) -> &'a TensorImpl {
    tensor
}

fn main() {}
