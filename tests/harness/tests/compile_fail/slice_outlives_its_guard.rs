fn first(tensor: &rtorchptr::TensorPtr) -> rtorchptr::Result<&[f32]> {
    tensor.read::<f32>()?.as_slice()
}

fn main() {}
