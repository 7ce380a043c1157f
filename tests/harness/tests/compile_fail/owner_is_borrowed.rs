use rtorchptr::TensorPtr;

fn main() {
    let mut values = [0u8];
    let _ = TensorPtr::from_owner(&mut values, &[1]);
}
