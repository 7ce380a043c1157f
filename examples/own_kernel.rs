//! cudarc allocates device memory and runs a kernel on torch's stream, and torch takes the memory
//! over. cudarc loads the driver at run time, so this builds with no CUDA toolkit.

use std::error::Error;

use cudarc::driver::{CudaContext, DevicePtr, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;
use rtorchptr::cuda::{self, Stream};
use rtorchptr::{DType, Geometry, TensorPtr};

const LEN: usize = 256;

/// `out[i] = i * i`, for one block of threads.
const SQUARES: &str = "
.version 7.0
.target sm_70
.address_size 64
.visible .entry squares(.param .u64 out) {
    .reg .u32 %index, %square;
    .reg .u64 %address;
    ld.param.u64 %address, [out];
    mov.u32 %index, %tid.x;
    mul.lo.u32 %square, %index, %index;
    mad.wide.u32 %address, %index, 4, %address;
    st.u32 [%address], %square;
    ret;
}";

fn main() -> Result<(), Box<dyn Error>> {
    let device = match cuda::init() {
        Err(error @ rtorchptr::Error::DeviceUnavailable(_)) => {
            println!("Nothing to do: {error}");
            return Ok(());
        }
        device => device?,
    };
    let torch_stream = Stream::current(device)?;
    let context = CudaContext::new(device.index().unwrap_or(0))?;
    // SAFETY: both libraries use the device's primary context, and torch never destroys a stream.
    let stream = unsafe { context.wrap_borrowed_stream(torch_stream.as_raw()?.cast()) };

    let mut memory = stream.alloc_zeros::<u32>(LEN)?;
    let kernel = context.load_module(Ptx::from_src(SQUARES))?.load_function("squares")?;
    let block =
        LaunchConfig { grid_dim: (1, 1, 1), block_dim: (LEN as u32, 1, 1), shared_mem_bytes: 0 };
    // SAFETY: each thread writes one of the `LEN` elements.
    unsafe { stream.launch_builder(&kernel).arg(&mut memory).launch(block) }?;

    let (address, geometry) =
        (memory.device_ptr(&stream).0, Geometry::contiguous(DType::U32, &[LEN])?);
    // SAFETY: `memory` owns those elements.
    let tensor = unsafe { TensorPtr::from_device_ptr(address, &geometry, torch_stream, memory) }?;
    // The copy is on the same stream, so it comes after the kernel.
    let squares = tensor.to_vec::<u32>()?;
    assert!(squares.iter().zip(0..).all(|(&square, index)| square == index * index));

    // This returns at once. cudarc's memory is dropped when the stream gets here.
    drop(tensor);
    rtorchptr::flush()?;
    assert_eq!(rtorchptr::counters().owners_released, 1);
    println!("{device} computed {:?}...", &squares[..5]);
    Ok(())
}
