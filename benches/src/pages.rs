//! Issuing a list of scattered pages on a ConnectX's rings, through `ib-transfer` and from C.

use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use connectx_stand_in::{Adapter, Side};
use ib_bench::stand_in::{KEY, connectx::cqe};
use ib_verbs::Device;
use ib_verbs::abi::Sge;
use ib_verbs::codec::Opcode;
use ibkit::transfer::kind::PeerWritable;
use ibkit::transfer::{
    Destination, Domain, Options, Page, Peer, Pending, Region, RemoteRegion, Transfer,
};
use mlx5::cqe::CqeOpcode;
use mlx5::wqe::{CtrlFlags, Data, OCTOWORD, Raddr};
use zerocopy::FromBytes;

use crate::rounds::Program;
use crate::stock::Stock;
use crate::{Case, Outcome, Queue, Workload};

/// The pages of one round, which one queue pair holds at once.
pub const PAGES: usize = 240;
const PAGE: usize = 4096;
const PATIENCE: Duration = Duration::from_secs(3600);

/// Who issues the pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Issuer {
    /// A C loop over libmlx5, which has its list of addresses and keys ready.
    C {
        /// Through `ibv_wr_*`.
        extended: bool,
        /// With `MLX5_SINGLE_THREADED=1`.
        single_threaded: bool,
    },
    /// `Peer::start`, which likewise has its transfer ready.
    Start,
    /// `Transfer::pages` and `Peer::start`, with a pool's pages.
    Pages,
    /// `Transfer::ranges` and `Peer::start`, with ranges of one region.
    Ranges,
    /// As `Start`, on libibverbs and libmlx5.
    RdmaCore,
}

impl Issuer {
    /// Its workload. The outcome has each page's local entry and then its remote one, with the
    /// addresses counted from the lowest.
    pub fn workload(self, is_read: bool) -> Result<Box<dyn Workload>> {
        let Self::C { extended, single_threaded } = self else {
            return Ok(Box::new(Ours::new(self, is_read)?));
        };
        let device = crate::mlx5::Device::new()?;
        let settings = [(c"MLX5_SINGLE_THREADED", if single_threaded { c"1" } else { c"0" })];
        let case = Case::Post { queue: Queue::Write, requests: 1, sges: 1, queues: 1 };
        let stock = Stock::on_mlx5(case, &device, extended, &settings)?;
        let entry = |offset| Sge { addr: (1 << 32) + offset, length: PAGE as u32, lkey: KEY };
        let pages = offsets(1).into_iter().zip(offsets(2)).map(|it| <[_; 2]>::from(it).map(entry));
        Ok(Box::new(InC { stock, adapter: device.adapter, pages: pages.collect(), is_read }))
    }
}

/// Every other page, in a random order, so that none merges.
fn offsets(seed: u64) -> Vec<u64> {
    let mut offsets = Vec::from_iter((0..PAGES).map(|n| (2 * n * PAGE) as u64));
    fastrand::Rng::with_seed(seed).shuffle(&mut offsets);
    offsets
}

/// Takes and completes what the first queue pair has posted. It passes over probes.
fn complete(adapter: &Adapter) -> Outcome {
    let mut pages = Vec::new();
    // SAFETY: the workload keeps its queues, and no CQE holds a message.
    while let Some(send) = unsafe { adapter.take_send(0) } {
        let (remote, rest) =
            Raddr::read_from_prefix(&send.bytes[OCTOWORD..]).expect("it has a block");
        let local = Sge::from(Data::read_from_prefix(rest).expect("it has a block").0);
        let remote = Sge { addr: remote.raddr.get(), lkey: remote.rkey.get(), ..local };
        pages.extend((local.length > 1).then_some(([local, remote], send.ctrl.opcode())));
        if send.ctrl.fm_ce_se.contains(CtrlFlags::CQ_UPDATE) {
            // SAFETY: as above, and the CQ is as deep as the queue.
            unsafe {
                adapter.complete(0, send.counter, Some(send.ctrl.opcode()), cqe(CqeOpcode::REQ, 0))
            };
        }
    }
    let lowest = [0, 1].map(|side| pages.iter().map(|it| it.0[side].addr).min().unwrap_or(0));
    let counted = |(sge, lowest): (Sge, u64)| Sge { addr: sge.addr - lowest, ..sge };
    let sges = pages.iter().flat_map(|it| it.0.into_iter().zip(lowest).map(counted)).collect();
    Outcome { sges, manner: pages.iter().map(|it| u64::from(it.1.0)).sum(), ..Outcome::default() }
}

struct InC {
    stock: Stock,
    adapter: Adapter,
    pages: Vec<[Sge; 2]>,
    is_read: bool,
}

impl Workload for InC {
    fn prepare(&mut self) {}

    fn run(&mut self) {
        self.stock.post_pages(self.is_read, &self.pages);
    }

    fn finish(&mut self) -> Outcome {
        let outcome = complete(&self.adapter);
        while self.stock.next_id().is_some() {}
        outcome
    }
}

enum Memory {
    Pages(Vec<Page>),
    Region(Region),
    Listed(Transfer<Page>),
    PagesOut(Pending<Page>),
    RegionOut(Pending<Region>),
}

struct Ours {
    memory: Option<Memory>,
    offsets: [Vec<u64>; 2],
    remote: RemoteRegion,
    is_read: bool,
    /// Whether the transfer is made off the clock.
    is_ready: bool,
    peer: Peer,
    adapter: Adapter,
    _far_end: (Peer, Region<PeerWritable>),
}

impl Ours {
    fn new(issuer: Issuer, is_read: bool) -> Result<Self> {
        let open = |side| -> Result<_> {
            let adapter = Adapter::new(false)?.with_thread_domains()?;
            let own = adapter.clone();
            let device = Device::new("stand-in", "mlx5", move || own.open(side, &[]));
            let options = Options::new().queue_pairs(1).timeout(PATIENCE);
            Ok((Domain::open_with("", &[device], &options)?, adapter))
        };
        let side = if issuer == Issuer::RdmaCore { Side::Stock } else { Side::Native };
        let [(here, adapter), (there, far_adapter)] = [open(side)?, open(Side::Native)?];
        let [peer, far_peer] = connect([&here, &there], [&adapter, &far_adapter])?;

        let offsets = [offsets(1), offsets(2)];
        let (region, far_region) = (
            here.region().allocate(2 * PAGES * PAGE)?,
            there.region().writable().allocate(2 * PAGES * PAGE)?,
        );
        let memory = if issuer == Issuer::Ranges {
            Memory::Region(region)
        } else {
            let all = region.into_pool(PAGE).map_err(ib_verbs::Error::from)?.try_take(2 * PAGES)?;
            let mut all = Vec::from_iter(all.into_iter().map(Some));
            Memory::Pages(
                offsets[0].iter().flat_map(|&it| all[it as usize / PAGE].take()).collect(),
            )
        };
        let (memory, remote) = (Some(memory), far_region.remote());
        let is_ready = matches!(issuer, Issuer::Start | Issuer::RdmaCore);
        Ok(Self {
            memory,
            offsets,
            remote,
            is_read,
            is_ready,
            peer,
            adapter,
            _far_end: (far_peer, far_region),
        })
    }
}

/// Connects the two, and completes the probe that one of them then waits for.
fn connect(domains: [&Domain; 2], adapters: [&Adapter; 2]) -> Result<[Peer; 2]> {
    let (near, far) = UnixStream::pair()?;
    thread::scope(|scope| {
        let threads = [(domains[0], near), (domains[1], far)]
            .map(|(domain, stream)| scope.spawn(move || domain.connect_over(stream)));
        let mut has_qp = [false; 2];
        while !threads.iter().all(|it| it.is_finished()) {
            for (adapter, has_qp) in adapters.into_iter().zip(&mut has_qp) {
                *has_qp |= adapter.take_commands().iter().any(|it| it.opcode == Opcode::ModifyQp);
                has_qp.then(|| complete(adapter));
            }
            thread::yield_now();
        }
        let [near, far] = threads.map(|it| it.join().ok().context("a thread has panicked"));
        Ok([near??, far??])
    })
}

impl Ours {
    fn begin<M: Destination>(&self) -> Transfer<M> {
        if self.is_read { Transfer::read() } else { Transfer::write() }
    }

    fn list(&self, pages: Vec<Page>) -> Transfer<Page> {
        self.begin().pages(&self.remote, pages.into_iter().zip(self.offsets[1].iter().copied()))
    }
}

impl Workload for Ours {
    fn prepare(&mut self) {
        self.memory = match self.memory.take() {
            Some(Memory::Pages(pages)) if self.is_ready => Some(Memory::Listed(self.list(pages))),
            other => other,
        };
    }

    fn run(&mut self) {
        self.memory = Some(match self.memory.take() {
            Some(Memory::Listed(transfer)) => Memory::PagesOut(self.peer.start(transfer)),
            Some(Memory::Pages(pages)) => Memory::PagesOut(self.peer.start(self.list(pages))),
            Some(Memory::Region(region)) => {
                let [local, remote] = self.offsets.each_ref().map(|it| it.iter().copied());
                let ranges = local.map(|at| at as usize..at as usize + PAGE).zip(remote);
                Memory::RegionOut(self.peer.start(self.begin().ranges(
                    region,
                    &self.remote,
                    ranges,
                )))
            }
            _ => unreachable!("the last round has finished"),
        });
    }

    fn finish(&mut self) -> Outcome {
        let outcome = complete(&self.adapter);
        assert_eq!(outcome.sges.len(), 2 * PAGES, "every page is issued on the clock");
        self.memory = match self.memory.take() {
            Some(Memory::PagesOut(it)) => Some(Memory::Pages(it.wait(PATIENCE).unwrap())),
            Some(Memory::RegionOut(it)) => it.wait(PATIENCE).unwrap().pop().map(Memory::Region),
            _ => unreachable!("the round has run"),
        };
        outcome
    }
}
