//! Sharing data, autograd, nesting and names, against tch.

use rtorchptr::{Error, TensorPtr};
use tch::Tensor;

use crate::support::{Drops, assert_fails, view};

#[test]
fn share_data_frees_the_old_bytes_and_keeps_the_shape() {
    let drops = Drops::default();
    let (tensor, source) = (drops.tensor(), TensorPtr::from_owner(vec![9f32; 7], &[7]).unwrap());
    assert_fails(tensor.share_data(&source), "not 6 and 7");
    tensor.share_data(&view(&source, &[6], &[1], 1)).unwrap();
    assert_eq!((drops.count(), tensor.storage_offset().unwrap()), (1, 1));
    assert_eq!(tensor.sizes().unwrap(), [2, 3]);
    assert_eq!(tensor.storage().unwrap(), source.storage().unwrap());
}

#[test]
fn backward_reaches_a_gradient_edge() {
    let drops = Drops::default();
    let (leaf, data) = (drops.tensor(), drops.tensor());
    assert_fails(data.with_gradient_edge(&leaf), "does not require grad");
    leaf.set_requires_grad(true).unwrap();
    let tripled = TensorPtr::try_from(Tensor::from(&leaf) * 3).unwrap();
    assert_fails(tripled.set_requires_grad(false), "only a leaf");

    let attached = data.with_gradient_edge(&tripled).unwrap();
    assert_eq!(attached.data_address().unwrap(), data.data_address().unwrap());
    Tensor::from(attached).sum(None).backward();
    let grad = TensorPtr::try_from(Tensor::from(&leaf).grad()).unwrap();
    assert_eq!(grad.to_vec::<f32>().unwrap(), [3.; 6]);
    drop((leaf, data, tripled));
    assert_eq!(drops.count(), 2);
}

#[test]
fn integers_have_no_gradients() {
    assert_fails(TensorPtr::from_owner([1i32], &[]).unwrap().set_requires_grad(true), "not int32");
}

#[test]
fn a_nested_tensor_gives_its_parts() {
    let plain = Drops::default().tensor();
    assert_fails(plain.as_nested(), "no nested buffer");
    let column = |values: &[i64]| Tensor::from_slice(values).view([2, 1]);
    let nested = Tensor::from(&plain).view([6]).internal_nested_view_from_buffer(
        &column(&[4, 2]),
        &column(&[1, 1]),
        &Tensor::from_slice(&[0i64, 4]),
    );
    let nested = TensorPtr::try_from(nested).unwrap();
    assert_fails(nested.sizes(), "a nested tensor has no sizes");

    let parts = nested.as_nested().unwrap();
    let tables = [parts.sizes(), parts.strides(), parts.offsets()];
    assert_eq!(tables.map(|it| it.unwrap().to_vec::<i64>().unwrap()), [[4, 2], [1, 1], [0, 4]]);
    assert_eq!(parts.buffer().unwrap().storage().unwrap(), plain.storage().unwrap());
}

#[test]
fn names_propagate_only_where_torch_has_them() {
    let tensor = Drops::default().tensor();
    let result = tensor.propagate_names(&[Some("N"), None], true);
    if rtorchptr::TORCH_VERSION < "2.13" {
        result.unwrap();
        assert_eq!(tensor.names().unwrap(), [Some("N".into()), None]);
    } else {
        assert!(matches!(result, Err(Error::Unsupported(_))));
    }
}
