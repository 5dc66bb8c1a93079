//! An ipath adapter's rings, and just enough of a kernel to put the ipath provider on them.

use std::fs::File;
use std::os::fd::IntoRawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ib_provider::ring::{Geometry, Ring};
use ib_provider::uverbs::Channel;
use ib_sys::Mapping;
use ib_types::PKey;
use ib_uverbs::abi::*;
use ib_uverbs::codec::{AbiVersion, Decoder, Opcode};
use ib_verbs::{Context, Device, Error, GidEntry, Result};
use ipath::{cq, rq};
use zerocopy::IntoBytes;

use super::{KEY, no_more_queues, reply};

/// A ring and the memory that it is in.
#[derive(Debug)]
pub struct Shared {
    /// What a program maps.
    pub memory: Mapping,
    /// What a program's end is made from.
    pub ring: Ring,
}

impl Shared {
    fn new(geometry: Geometry) -> Result<Self> {
        let size = geometry.size().ok_or(Error::invalid("the ring is too large"))?;
        let memory = Mapping::anonymous(size)?;
        let ring = Ring::new(memory.clone(), geometry)?;
        Ok(Self { memory, ring })
    }
}

/// The rings of one CQ and of some receive queues, with the adapter's end of each. Sends have no ring.
#[derive(Debug)]
#[non_exhaustive]
pub struct Adapter {
    /// The CQ's ring.
    pub cq: Shared,
    /// The receive queues' rings.
    pub rqs: Vec<Shared>,
    /// The adapter's end of the first.
    pub completions: cq::Writer,
    /// Its ends of the others.
    pub receives: Vec<rq::Reader>,
}

impl Adapter {
    /// One with a CQ of so many `entries`, and so many `queues` for `depth` receives of `sges` parts.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if a ring would be too large, and `Exhausted` if there is no memory for it.
    pub fn new(entries: u32, queues: usize, depth: u32, sges: u8) -> Result<Self> {
        let cq = Shared::new(cq::geometry(entries))?;
        let rqs = (0..queues).map(|_| Shared::new(rq::geometry(depth, sges)));
        let rqs = rqs.collect::<Result<Vec<_>>>()?;
        // SAFETY: the ring is new and has this module's geometry, and this is its one reader.
        let reader = |rq: &Shared| unsafe { rq::Reader::new(rq.ring.clone()) };
        Ok(Self {
            // SAFETY: likewise, and this is its one writer.
            completions: unsafe { cq::Writer::new(cq.ring.clone()) }?,
            receives: rqs.iter().map(reader).collect::<Result<_, _>>()?,
            cq,
            rqs,
        })
    }

    /// Opens a context whose CQ and receive queues get the rings, in the order of their making. It
    /// refuses any further ones. `write` stands for the system call that carries a send command.
    ///
    /// # Errors
    ///
    /// As [`ipath::open`].
    ///
    /// # Safety
    ///
    /// One CQ must be made, before the queues, and each with the sizes of its ring. Nothing else may
    /// use the program's ends of those rings. A CQE may be written only for a request that has been
    /// taken from this context, and only once.
    pub unsafe fn open(&self, write: impl Fn(&[u8]) + Send + Sync + 'static) -> Result<Context> {
        let rings = [&self.cq].into_iter().chain(&self.rqs).map(|it| it.memory.clone()).collect();
        let kernel = Arc::new(Kernel { rings, announced: AtomicU64::new(0), write });
        // SAFETY: it poses as an ipath device. No ring is announced twice, and the handles that it
        // gives out name nothing, so one context cannot reach another's objects.
        let open = move || unsafe { ipath::open(kernel.clone()) };
        Device::new("stand-in", ipath::NAME, open).open()
    }
}

/// Empties `commands`, which holds send commands one after another, and gives their requests.
///
/// # Errors
///
/// `InvalidInput` or `Unsupported` if the bytes are no whole `POST_SEND` commands.
pub fn take_sends(commands: &mut Vec<u8>) -> Result<Vec<(SendWr, Vec<Sge>)>> {
    let (mut rest, mut sends) = (&commands[..], Vec::new());
    // A header has the command's length in words at 4.
    while let [_, _, _, _, low, high, ..] = *rest {
        let len = 4 * usize::from(u16::from_ne_bytes([low, high]));
        let command;
        (command, rest) = rest.split_at(len.min(rest.len()));
        let requests = Decoder::default().decode(command)?.post_send()?.1;
        sends.extend(requests.map(|(request, sges)| (request, sges.collect())));
    }
    commands.clear();
    Ok(sends)
}

/// Only the rings limit a queue, and smaller numbers here would be named as the cause of a refusal.
fn limits() -> QueryDeviceResp {
    let [max_qp_wr, max_sge, max_cqe, max_srq_wr, max_srq_sge] = [u32::MAX; 5];
    QueryDeviceResp { max_qp_wr, max_sge, max_cqe, max_srq_wr, max_srq_sge, ..Default::default() }
}

struct Kernel<W> {
    /// Each is announced at its index: the CQ's ring, and then the receive rings.
    rings: Vec<Mapping>,
    /// How many have been announced.
    announced: AtomicU64,
    write: W,
}

impl<W> Kernel<W> {
    /// Answers the commands of set-up and tear-down, most of them with zeroes.
    ///
    /// # Safety
    ///
    /// The command's response addresses must be valid.
    #[inline(never)]
    unsafe fn answer(&self, bytes: &[u8]) -> Result<()> {
        let request = Decoder::default().decode(bytes)?;
        // SAFETY: the caller answers for the address.
        let respond = |value: &[u8]| unsafe { reply(request.response(), value) };
        match request.opcode() {
            Opcode::GetContext => {
                let async_fd = File::open("/dev/null")?.into_raw_fd() as u32;
                respond(GetContextResp { async_fd, num_comp_vectors: 1 }.as_bytes());
            }
            Opcode::QueryDevice => respond(limits().as_bytes()),
            Opcode::QueryPort => {
                respond(QueryPortResp { max_msg_sz: 1 << 30, ..Default::default() }.as_bytes());
            }
            Opcode::RegMr => respond(RegMrResp { mr_handle: 0, lkey: KEY, rkey: KEY }.as_bytes()),
            Opcode::CreateCq => {
                let CreateCq { cqe, .. } = request.command()?;
                respond(CreateCqResp { cq_handle: 0, cqe }.as_bytes());
            }
            Opcode::CreateSrq => {
                let CreateSrq { max_wr, max_sge, .. } = request.command()?;
                respond(CreateSrqResp { max_wr, max_sge, ..Default::default() }.as_bytes());
            }
            Opcode::CreateQp => {
                let CreateQp { max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, .. } =
                    request.command()?;
                let sizes = CreateQpResp { max_send_wr, max_recv_wr, ..Default::default() };
                respond(CreateQpResp { max_send_sge, max_recv_sge, ..sizes }.as_bytes());
            }
            Opcode::AllocPd
            | Opcode::DeallocPd
            | Opcode::DeregMr
            | Opcode::DestroyCq
            | Opcode::DestroyQp
            | Opcode::DestroySrq
            | Opcode::ModifyQp
            | Opcode::QueryQp
            | Opcode::ReqNotifyCq => respond(&[]),
            Opcode::ResizeCq => return Err(no_more_queues()),
            // Zeroes will not do for these: as a completion channel, they name standard input.
            _ => return Err(Error::from_errno(libc::EOPNOTSUPP)),
        }
        if request.driver_response().len > 0 {
            let offset = self.announced.fetch_add(1, Relaxed);
            // SAFETY: the caller answers for the address.
            unsafe { reply(request.driver_response(), offset.as_bytes()) };
        }
        Ok(())
    }
}

// SAFETY: it touches no memory but the responses, and `open`'s caller answers for the rings.
unsafe impl<W: Fn(&[u8]) + Send + Sync + 'static> Channel for Kernel<W> {
    fn version(&self) -> AbiVersion {
        AbiVersion::default()
    }

    fn driver_version(&self) -> u32 {
        2
    }

    unsafe fn command(&self, bytes: &[u8]) -> Result<()> {
        if bytes.starts_with(&Cmd::POST_SEND.0.to_ne_bytes()) {
            (self.write)(bytes);
            return Ok(());
        }
        // SAFETY: the contract is the same.
        unsafe { self.answer(bytes) }
    }

    fn map(&self, offset: u64, len: usize) -> Result<Mapping> {
        let ring = self.rings.get(offset as usize).filter(|it| it.size() == len);
        ring.cloned().ok_or_else(no_more_queues)
    }

    fn gids(&self, _: u8) -> Result<Vec<GidEntry>> {
        Ok(Vec::new())
    }

    fn pkeys(&self, _: u8) -> Result<Vec<PKey>> {
        Ok(Vec::new())
    }
}
