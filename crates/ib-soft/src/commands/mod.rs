//! The device file: uverbs commands in, responses out, with the kernel's errnos.

mod address;
mod close;
mod cq;
mod device;
mod dispatch;
mod errors;
mod file;
mod memlock;
mod memory;
mod mlx5;
mod objects;
mod post;
mod qp;
mod reply;
mod srq;
mod table;

pub(crate) use file::DeviceFile;
