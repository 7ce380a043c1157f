use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc;

use rtorchptr::{DataPtr, Deleter, Device, StoragePtr};

use crate::support::Drops;

unsafe extern "C" fn add<const N: usize>(context: *mut c_void) {
    // SAFETY: the tests pass an `AtomicUsize` that outlives the call.
    unsafe { &*context.cast::<AtomicUsize>() }.fetch_add(N, SeqCst);
}

/// The result must not outlive `total`.
fn counting(total: &AtomicUsize, deleter: Deleter) -> DataPtr {
    let context = ptr::from_ref(total).cast_mut().cast();
    // SAFETY: there are no bytes, and the deleter suits the context.
    unsafe { DataPtr::from_raw_parts(ptr::null_mut(), 0, Device::CPU, context, Some(deleter)) }
}

#[test]
fn clear_runs_the_deleter_once() {
    let drops = Drops::default();
    let mut bytes = DataPtr::from_owner(drops.owner(vec![0u32; 3]));
    assert_eq!((bytes.is_null(), bytes.nbytes(), bytes.device()), (false, 12, Device::CPU));
    bytes.clear();
    assert!(bytes.is_null() && DataPtr::default().is_null());
    drop(bytes);
    assert_eq!(drops.count(), 1);
}

#[test]
fn callbacks_run_in_order_after_the_owner_has_gone() {
    let (drops, (sender, calls)) = (Drops::default(), mpsc::channel());
    let callback = |name| {
        let (drops, sender) = (drops.clone(), sender.clone());
        move || sender.send((name, drops.count())).unwrap()
    };
    let bytes = DataPtr::from_owner(drops.owner(vec![0u8]));
    drop(StoragePtr::from_data_ptr(bytes.on_free(callback("first")).on_free(callback("second"))));
    assert_eq!(Vec::from_iter(calls.try_iter()), [("first", 1), ("second", 1)]);
}

#[test]
fn only_writable_bytes_have_a_mutable_pointer() {
    let (mut shared, mut owned) = (DataPtr::from_shared([7u8]), DataPtr::from_owner([7u8]));
    // SAFETY: both are alive, and a byte long.
    unsafe {
        assert_eq!((*shared.as_ptr(), shared.as_mut_ptr()), (7, None));
        assert_eq!(owned.as_mut_ptr().unwrap().addr(), owned.address());
    }
}

#[test]
fn after_release_context_the_deleter_does_not_run() {
    let drops = Drops::default();
    let mut bytes = DataPtr::from_owner(drops.owner(vec![0u8]));
    // SAFETY: the deleter is called once, after the last use.
    unsafe {
        let (deleter, context) = (bytes.deleter().unwrap(), bytes.context());
        assert_eq!(bytes.release_context(), context);
        drop(bytes);
        assert_eq!(drops.count(), 0);
        deleter(context);
    }
    assert_eq!(drops.count(), 1);
}

#[test]
fn only_the_expected_deleter_is_exchanged() {
    let (total, old, new) = (AtomicUsize::new(0), add::<1> as Deleter, add::<10> as Deleter);
    let (mut kept, mut changed) = (counting(&total, old), counting(&total, old));
    // SAFETY: both deleters suit the context.
    unsafe {
        assert!(!kept.compare_exchange_deleter(Some(new), new));
        assert!(!kept.compare_exchange_deleter(None, new));
        assert!(changed.compare_exchange_deleter(Some(old), new));
    }
    drop((kept, StoragePtr::from_data_ptr(changed)));
    assert_eq!(total.into_inner(), 11);
}

#[test]
fn a_storage_reports_its_data_ptr() {
    let mut bytes = DataPtr::from_owner(vec![0u8; 5]);
    let (address, meta) = (bytes.address(), "meta".parse::<Device>().unwrap());
    // SAFETY: nothing reads memory on the meta device.
    unsafe { bytes.set_device(meta) };
    let storage = StoragePtr::from_data_ptr(bytes);
    let info = storage.data_ptr().unwrap();
    assert_eq!((info.address, info.nbytes, info.device, info.read_only), (address, 5, meta, false));
    assert!(meta.is_meta() && !storage.is_resizable());
    assert!(StoragePtr::from_owner(vec![0u8]).is_resizable());
}

#[test]
fn devices_parse_and_print_as_in_torch() {
    let device: Device = "cuda:3".parse().unwrap();
    assert_eq!((device.is_cuda(), device.index()), (true, Some(3)));
    assert_eq!((device.to_string(), Device::CPU.to_string()), ("cuda:3".into(), "cpu".into()));
    assert!("gpu".parse::<Device>().is_err());
}
