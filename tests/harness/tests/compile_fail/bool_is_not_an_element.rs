fn read(tensor: rtorchptr::TensorPtr) {
    let _ = tensor.to_vec::<bool>();
}

fn main() {}
