//! The README's program on the kernel's first device, at a guest's address. `ibkit`'s tests run it
//! on Soft-RoCE and on Soft-iWARP.

include!(concat!(env!("OUT_DIR"), "/readme_on_adapter.rs"));
