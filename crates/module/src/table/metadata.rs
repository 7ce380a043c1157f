//! What a tensor and a device say about themselves.

#![expect(unsafe_code)]

use rtorchptr::__private::Twin;
use rtorchptr::Device;
use rtorchptr_types::abi::{self, Sink, Subject, property};

use super::failure::{entries, too_new};
use super::values::{pour, with_tensor};

entries! {
    fn number(subject: Subject, which: u32) -> out: usize {
        with_tensor!(subject, tensor => match which {
            property::NUMEL => tensor.numel(),
            property::DIM => tensor.dim(),
            property::STORAGE_OFFSET => tensor.storage_offset(),
            property::DTYPE => Ok(tensor.dtype()? as usize),
            property::LAYOUT => Ok(tensor.layout()? as usize),
            property::IS_CONTIGUOUS => Ok(tensor.is_contiguous()?.into()),
            property::VERSION => Ok(tensor.version()? as usize),
            property::REQUIRES_GRAD => Ok(tensor.requires_grad().into()),
            property::IS_NESTED => Ok(tensor.is_nested().into()),
            property::DATA_ADDRESS => tensor.data_address(),
            _ => Err(too_new("property")),
        })
    }

    fn numbers(subject: Subject, which: u32, sink: Sink<usize>) {
        let dims = with_tensor!(subject, tensor => match which {
            property::SIZES => tensor.sizes(),
            property::STRIDES => tensor.strides(),
            _ => Err(too_new("property")),
        });
        dims.map(|dims| pour(sink, &dims))
    }

    fn size_of_dim(subject: Subject, dim: isize) -> out: usize {
        with_tensor!(subject, tensor => tensor.size(dim))
    }

    fn device(subject: Subject) -> out: abi::Device {
        with_tensor!(subject, tensor => tensor.device()).map(Twin::record)
    }

    fn device_name(device: abi::Device, sink: Sink<u8>) {
        pour(sink, Device::of(device).to_string().as_bytes());
        Ok(())
    }

    fn parse_device(name: *const u8, len: usize) -> out: abi::Device {
        let name = String::from_utf8_lossy(std::slice::from_raw_parts(name, len));
        name.parse::<Device>().map(Twin::record)
    }
}
