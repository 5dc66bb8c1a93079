//! The mlx5 provider on the stand-in: beside stock libmlx5, and where it differs on purpose.

mod differential;
mod own;
mod unlocked;
mod world;

connectx_stand_in::interpose!();
