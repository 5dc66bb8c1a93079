//! Times the registration of memory on each device that libibverbs drives.
//!
//!     cargo run --release -p ib-rdmacore --example registration_cost

use std::time::Instant;

use ib_rdmacore::Result;
use ib_rdmacore::system::System;
use ib_verbs::Device;

fn main() -> Result<()> {
    let devices = System::host().devices()?;
    if devices.is_empty() {
        println!("{}", System::host().advice());
    }
    for kernel in &devices {
        println!("{}", kernel.name());
        let device = Device::of_kernel(kernel, ib_rdmacore::NAME, ib_rdmacore::open);
        if let Err(error) = measure(&device) {
            println!("  {error}");
        }
    }
    Ok(())
}

fn measure(device: &Device) -> Result<()> {
    let pd = device.open()?.create_pd()?;
    for kib in [4, 64, 1024, 16384] {
        // Filling it keeps page faults out of the time.
        let memory = vec![1; kib << 10];
        let start = Instant::now();
        let _buffer = pd.register(memory)?;
        println!("  {kib:5} KiB in {:.0?}", start.elapsed());
    }
    Ok(())
}
