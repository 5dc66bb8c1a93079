//! Whose code is measured, and on which adapter's rings.

use std::fmt;

use anyhow::{Result, bail};
use connectx_stand_in::Side;

use crate::rounds::{Program, Rounds};
#[cfg(stock)]
use crate::stock::Stock;
use crate::{Case, Queue, Workload, ipath, mlx5, safe};

/// The stock provider that we are compared with, on its adapter's rings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peer {
    /// libmlx5, on a ConnectX's.
    Mlx5,
    /// libipathverbs, and `ibv_cmd_post_send`.
    Ipath,
}

/// Whose code makes the calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layer {
    /// The peer.
    C {
        /// Through `ibv_wr_*` and `ibv_start_poll`.
        extended: bool,
        /// With `MLX5_SINGLE_THREADED=1`.
        single_threaded: bool,
    },
    /// The ends of the rings in the adapter's crate. ipath's sends go through the raw layer.
    Ring,
    /// The safe queues of `ib-verbs`, on the native provider.
    Safe,
    /// The same, behind a mutex that each call takes.
    Mutex,
    /// The safe queues, on libibverbs and the peer.
    RdmaCore,
}

impl Peer {
    /// Both.
    pub const ALL: [Self; 2] = [Self::Mlx5, Self::Ipath];

    /// The cases that it has.
    pub fn cases(self) -> impl Iterator<Item = Case> {
        Case::ALL.into_iter().filter(move |case| match case {
            Case::Stream => self == Self::Ipath,
            Case::Post { queue: Queue::Send, sges: 1, queues: 1, .. } => true,
            Case::Post { queue, .. } => !queue.takes_sends() || self == Self::Mlx5,
            _ => true,
        })
    }

    /// The ways to call it, of which the fastest counts. ipath has none that is `single_threaded`.
    pub fn stock(self, single_threaded: bool) -> Vec<Layer> {
        let ways = if self == Self::Mlx5 { 2 } else { usize::from(!single_threaded) };
        [false, true].map(|extended| Layer::C { extended, single_threaded })[..ways].into()
    }

    /// The layers that are compared with it.
    pub fn ours(self) -> [Layer; 3] {
        [Layer::Ring, Layer::Safe, if self == Self::Mlx5 { Layer::RdmaCore } else { Layer::Mutex }]
    }

    /// Sets up one of its cases on one of its layers.
    pub fn workload(self, case: Case, layer: Layer) -> Result<Box<dyn Workload>> {
        if matches!(layer, Layer::C { .. }) && !cfg!(stock) {
            bail!("this build lacks {}", crate::STOCK);
        }
        let rounds = match self {
            Self::Mlx5 => on_mlx5(case, layer),
            Self::Ipath => on_ipath(case, layer),
        };
        Ok(Box::new(rounds?))
    }
}

fn on_mlx5(case: Case, layer: Layer) -> Result<Rounds> {
    let device = mlx5::Device::new()?;
    let program: Box<dyn Program> = match layer {
        #[cfg(stock)]
        Layer::C { extended, single_threaded } => {
            let settings = [(c"MLX5_SINGLE_THREADED", if single_threaded { c"1" } else { c"0" })];
            Box::new(Stock::on_mlx5(case, &device, extended, &settings)?)
        }
        Layer::Ring => Box::new(mlx5::Rings::new(case, &device)?),
        Layer::RdmaCore => safe::open(&device.open(Side::Stock)?, case, false)?,
        _ => safe::open(&device.open(Side::Native)?, case, layer == Layer::Mutex)?,
    };
    Ok(Rounds::new(case, program, device))
}

fn on_ipath(case: Case, layer: Layer) -> Result<Rounds> {
    let device = ipath::device(case)?;
    // SAFETY: the device is new, and the rounds keep it for as long as its one program. The safe
    // layer makes its CQ first.
    let program: Box<dyn Program> = unsafe {
        match layer {
            #[cfg(stock)]
            Layer::C { .. } => Box::new(Stock::on_ipath(case, &device)),
            Layer::Ring => Box::new(ipath::Rings::new(case, &device)?),
            _ => safe::open(&device.open(ipath::write)?, case, layer == Layer::Mutex)?,
        }
    };
    Ok(Rounds::new(case, program, device))
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::Mlx5 { "mlx5" } else { "ipath" })
    }
}

impl fmt::Display for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::C { extended: false, single_threaded: false } => "c",
            Self::C { extended: true, single_threaded: false } => "c-ex",
            Self::C { extended: false, .. } => "c-single-threaded",
            Self::C { .. } => "c-ex-single-threaded",
            Self::Ring => "ring",
            Self::Safe => "safe",
            Self::Mutex => "mutex",
            Self::RdmaCore => "rdmacore",
        })
    }
}
