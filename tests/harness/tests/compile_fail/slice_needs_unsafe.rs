fn read(tensor: rtorchptr::TensorPtr) {
    let _ = tensor.as_slice::<u8>();
}

fn main() {}
