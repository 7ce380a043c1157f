use rtorchptr::TensorPtr;

fn main() {
    let tensor = TensorPtr::from_owner(vec![0u8], &[1]).unwrap();
    let borrowed = tensor.expect_contiguous().unwrap();
    drop(tensor);
    borrowed.is_borrowed();
}
