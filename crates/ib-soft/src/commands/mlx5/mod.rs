//! The commands in which the ConnectX model differs, after Linux's `drivers/infiniband/hw/mlx5`.

mod context;
mod cq;
mod device;
mod qp;
mod srq;
