//! The adapter's part in a rig, on either format of rings.

use std::ptr;
use std::sync::{Arc, Mutex};

use ib_sys::lock;
use ib_uverbs::abi::{SendFlags, Sge, Wc, WcFlags, WcOpcode, WcStatus};
use ib_verbs::{Context, Error, ErrorKind, Result};
use mlx5::cqe::{CqeOpcode, ErrCqe, OpOwn, Scatter, Syndrome};
use mlx5::wqe::{CtrlFlags, Opcode};
use zerocopy::IntoBytes;

use crate::stand_in::{connectx, ipath};
use crate::{Fill, Options, Rings};

/// The longest message that a ConnectX leaves in a CQE of 64 bytes.
const SCATTER_BYTES: usize = 32;

/// A request that the device has taken and not completed.
#[derive(Debug)]
struct Taken {
    /// Its `wr_id` on ipath, and its WQE's counter on mlx5.
    id: u64,
    /// What a send's CQE echoes on mlx5. A receive has none.
    opcode: Option<Opcode>,
    is_signalled: bool,
    /// A receive's memory.
    sges: Vec<Sge>,
}

impl Taken {
    fn send(id: u64, opcode: Opcode, is_signalled: bool) -> Self {
        Self { id, opcode: Some(opcode), is_signalled, sges: Vec::new() }
    }

    fn receive(id: u64, sges: Vec<Sge>) -> Self {
        Self { id, opcode: None, is_signalled: true, sges }
    }
}

#[derive(Debug)]
enum Adapter {
    Mlx5(connectx::Adapter),
    /// With the send commands that have not been taken.
    Ipath(Box<ipath::Adapter>, Arc<Mutex<Vec<u8>>>),
}

/// The device of one queue pair and its CQ.
#[derive(Debug)]
pub(crate) struct Device {
    adapter: Adapter,
    sends: Vec<Taken>,
    receives: Vec<Taken>,
}

impl Device {
    /// Makes one and opens it.
    ///
    /// # Safety
    ///
    /// A CQ and then a safe queue pair must be made as `options` say, and the device be
    /// [sealed](Self::seal), before the context is put to any other use.
    pub(crate) unsafe fn open(options: &Options) -> Result<(Self, Context)> {
        let (adapter, context) = match options.rings {
            Rings::Mlx5 => {
                let adapter = connectx::Adapter::new(false)?;
                let shared = adapter.clone();
                let device = ib_verbs::Device::new("stand-in", mlx5::NAME, move || shared.open());
                (Adapter::Mlx5(adapter), device.open()?)
            }
            Rings::Ipath => {
                let Options { depth, sges, .. } = *options;
                let adapter = ipath::Adapter::new(options.cq_entries(), 1, depth, sges)?;
                let commands = Arc::new(Mutex::new(Vec::new()));
                let shared = commands.clone();
                let write = move |command: &[u8]| lock(&shared).extend_from_slice(command);
                // SAFETY: the adapter is new, and the caller makes the queues. `complete` writes one
                // CQE at most for each request that `fetch` has taken.
                let context = unsafe { adapter.open(write) }?;
                (Adapter::Ipath(Box::new(adapter), commands), context)
            }
        };
        Ok((Self { adapter, sends: Vec::new(), receives: Vec::new() }, context))
    }

    /// Refuses any further queue, which another thread could use beside ours. ipath does so anyway, as
    /// it has no more rings.
    pub(crate) fn seal(&self) {
        if let Adapter::Mlx5(adapter) = &self.adapter {
            adapter.seal();
        }
    }

    /// Fails unless a CQE can say `status`.
    pub(crate) fn check_status(&self, status: WcStatus) -> Result<()> {
        let is_mlx5 = matches!(self.adapter, Adapter::Mlx5(_));
        if is_mlx5 && status != WcStatus::SUCCESS && syndrome(status).status() != status {
            let text = format!("a ConnectX has no CQE for the status {status:?}");
            return Err(Error::new(ErrorKind::Unsupported, text));
        }
        Ok(())
    }

    /// Takes whatever has been posted, and counts the requests that it then holds.
    ///
    /// # Safety
    ///
    /// The queue pair's two queues and the CQ must be live, and not in use on another thread.
    pub(crate) unsafe fn fetch(&mut self) -> Result<u32> {
        let Self { adapter, sends, receives } = self;
        match adapter {
            Adapter::Mlx5(adapter) => {
                // SAFETY: the contract is the same, for the adapter's only queue pair.
                while let Some(send) = unsafe { adapter.take_send(0) } {
                    let is_signalled = send.ctrl.fm_ce_se.contains(CtrlFlags::CQ_UPDATE);
                    sends.push(Taken::send(send.counter.into(), send.ctrl.opcode(), is_signalled));
                }
                // SAFETY: likewise.
                while let Some(receive) = unsafe { adapter.take_receive(0) } {
                    receives.push(Taken::receive(receive.counter.into(), receive.sges));
                }
                // Its log would grow with each round.
                adapter.take_commands();
            }
            Adapter::Ipath(adapter, commands) => {
                sends.extend(ipath::take_sends(&mut lock(commands))?.iter().map(|(it, _)| {
                    Taken::send(it.wr_id, Opcode::SEND, it.send_flags.contains(SendFlags::SIGNALED))
                }));
                let take = |id, sges: &[Sge]| Taken::receive(id, sges.into());
                adapter.receives[0].take(usize::MAX, |it| receives.push(take(it.id, it.sges)))?;
            }
        }
        Ok((sends.len() + receives.len()) as u32)
    }

    /// Ends all that has been posted as `fill` says. The last send gets a CQE even if it is unsignalled,
    /// since no other would bring its buffer back.
    ///
    /// # Safety
    ///
    /// As for [`fetch`](Self::fetch).
    pub(crate) unsafe fn complete(&mut self, fill: &Fill<'_>) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe { self.fetch() }?;
        if let Some(last) = self.sends.last_mut() {
            last.is_signalled = true;
        }
        let requests = self.sends.drain(..).chain(self.receives.drain(..));
        for request in requests.filter(|it| it.is_signalled) {
            // SAFETY: the request was taken from this adapter, and has just left the list. The caller
            // answers for the queues.
            unsafe { self.adapter.complete(&request, fill) }?;
        }
        Ok(())
    }
}

impl Adapter {
    /// # Safety
    ///
    /// As for [`Device::fetch`], and `request` must be one of this adapter's that has had no CQE.
    unsafe fn complete(&mut self, request: &Taken, fill: &Fill<'_>) -> Result<()> {
        let Fill { status, immediate, .. } = *fill;
        let (is_send, has_failed) = (request.opcode.is_some(), status != WcStatus::SUCCESS);
        let message = fill.payload.filter(|_| !is_send && !has_failed).unwrap_or_default();
        let is_in_cqe =
            matches!(self, Self::Mlx5(_)) && (1..=SCATTER_BYTES).contains(&message.len());
        if !is_in_cqe {
            // SAFETY: the queue pair is a safe one, so these entries name buffers that the CQ holds. It
            // lends them to nobody before their CQE or the queue pair's end, as neither stand-in has a
            // quirk by which it would flush them itself.
            unsafe { scatter(message, &request.sges) };
        }
        let byte_len = message.len() as u32;
        match self {
            Self::Mlx5(adapter) => {
                let opcode = match (is_send, has_failed, immediate) {
                    (true, false, _) => CqeOpcode::REQ,
                    (true, true, _) => CqeOpcode::REQ_ERR,
                    (false, false, None) => CqeOpcode::RESP_SEND,
                    (false, false, Some(_)) => CqeOpcode::RESP_SEND_IMM,
                    (false, true, _) => CqeOpcode::RESP_ERR,
                };
                let mut cqe = connectx::cqe(opcode, byte_len);
                cqe.imm_inval_pkey.set(immediate.unwrap_or(0));
                if has_failed {
                    cqe = ErrCqe { syndrome: syndrome(status), ..cqe.into() }.into();
                } else if is_in_cqe {
                    cqe.as_mut_bytes()[..message.len()].copy_from_slice(message);
                    cqe.op_own = OpOwn::new(opcode, Scatter::SCATTER_32, false);
                }
                // SAFETY: the caller answers for the queues and the request, whose memory is valid as
                // above. The safe CQ has kept an entry for each request that it accepted.
                unsafe { adapter.complete(0, request.id as u16, request.opcode, cqe) };
            }
            Self::Ipath(adapter, _) => {
                let opcode = if is_send { WcOpcode::SEND } else { WcOpcode::RECV };
                let mut wc = Wc { wr_id: request.id, status, opcode, byte_len, ..Wc::default() };
                if let Some(data) = immediate {
                    wc.wc_flags = WcFlags::WITH_IMM;
                    wc.set_imm_data(data);
                }
                adapter.completions.push(&[wc])?;
            }
        }
        Ok(())
    }
}

/// To a program, a syndrome without a name is `GENERAL_ERR`.
fn syndrome(status: WcStatus) -> Syndrome {
    Syndrome::of(status).unwrap_or(Syndrome(u8::MAX))
}

/// Copies as much of `message` as `sges` hold.
///
/// # Safety
///
/// Each entry must name writable memory to which there is no reference.
unsafe fn scatter(mut message: &[u8], sges: &[Sge]) {
    for sge in sges {
        let part;
        (part, message) = message.split_at(message.len().min(sge.length as usize));
        let to = ptr::with_exposed_provenance_mut::<u8>(sge.addr as usize);
        // SAFETY: `part` is no longer than the entry, and as a reference it lies elsewhere.
        unsafe { to.copy_from_nonoverlapping(part.as_ptr(), part.len()) };
    }
}
