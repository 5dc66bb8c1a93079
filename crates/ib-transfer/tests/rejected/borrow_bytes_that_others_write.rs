use ib_transfer::kind::{DeviceMemory, PeerWritable};
use ib_transfer::{Page, Region};

fn writable_region(region: &Region<PeerWritable>) -> &[u8] {
    region
}

fn writable_page(page: &Page<PeerWritable>) -> &[u8] {
    page
}

fn device_region(region: &Region<DeviceMemory>) -> &[u8] {
    region
}

fn device_page(page: &Page<DeviceMemory>) -> &[u8] {
    page
}

fn main() {}
