//! Work queue entries, as a program writes them: `<infiniband/mlx5dv.h>`.
//!
//! A record has its C name without `mlx5_wqe_` and `_seg`. A send queue is a ring of basic blocks of
//! 64 bytes, and a WQE takes one or more, across the ring's end if need be. It is made of segments,
//! each a multiple of 16 bytes:
//!
//! | WQE | Segments after [`Ctrl`] |
//! |---|---|
//! | send | the payload |
//! | datagram | [`Av`], the payload |
//! | write, read | [`Raddr`], the payload |
//! | atomic | [`Raddr`], [`Atomic`], one [`Data`] |
//! | bind, local invalidate | [`UmrCtrl`], [`MkeyContext`], and for a bind a [`Klm`] padded to 64 bytes |
//!
//! A payload is any number of [`Data`] segments, or an [`InlineData`] and its bytes. A receive WQE is
//! [`Data`] segments, which end early at one with [`INVALID_LKEY`]. In an SRQ they follow a
//! [`SrqNext`].

mod av;
mod segments;
mod umr;

pub use self::{av::*, segments::*, umr::*};
