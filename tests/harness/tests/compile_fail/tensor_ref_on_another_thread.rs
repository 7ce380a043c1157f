use rtorchptr::TensorRef;

fn send(_: impl Send) {}

fn submit(tensor: TensorRef<'_>) {
    send(tensor);
}

fn main() {}
