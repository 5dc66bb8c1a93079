//! The providers on real kernels. Each test runs itself again inside the guests: see [`rig`].

mod discovery;
mod dmabuf;
mod pingpong;
mod process;
mod queues;
mod rig;
mod windows;
