//! The providers on real kernels. Each test runs itself again inside the guests: see [`rig`].

mod channels;
mod discovery;
mod dmabuf;
mod paths;
mod pingpong;
mod process;
mod queues;
mod rig;
mod siw;
mod windows;
