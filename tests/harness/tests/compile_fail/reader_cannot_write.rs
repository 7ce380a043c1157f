fn clear(mut values: rtorchptr::ReadGuard<f32>) {
    values[[0]] = 0.;
}

fn main() {}
