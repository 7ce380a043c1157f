use rtorchptr::TensorPtr;

struct Local([u8; 1], *const ());

impl AsMut<[u8]> for Local {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

fn main() {
    let _ = TensorPtr::from_owner(Local([0], std::ptr::null()), &[1]);
}
