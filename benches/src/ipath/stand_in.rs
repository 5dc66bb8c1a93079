//! Just enough of a kernel to put the real ipath provider on a [`Device`]'s rings.

use std::os::fd::IntoRawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{fs, ptr};

use ib_provider::uverbs::Channel;
use ib_sys::Mapping;
use ib_types::PKey;
use ib_verbs::abi::{Cmd, QueryPortResp, RegMrResp};
use ib_verbs::abi::{CreateCqResp, CreateQp, CreateQpResp, CreateSrqResp, GetContextResp};
use ib_verbs::codec::{AbiVersion, Decoder, Destination, Opcode};
use ib_verbs::{Context, Error, ErrorKind, GidEntry, Result};
use zerocopy::{Immutable, IntoBytes};

use super::device::{self, Device};
use crate::DEPTH;
use crate::device::LKEY;

#[derive(Clone)]
struct StandIn {
    /// Each is announced at its index: the CQ's ring, and then the receive rings.
    rings: Vec<Mapping>,
    /// How many have been announced.
    announced: Arc<AtomicU64>,
}

/// Opens a context whose CQ and receive queues get the rings of `device`, in the order of their making.
///
/// # Safety
///
/// One CQ must be made, before the queues. Nothing else may use the rings that those get, and the
/// device may complete only the requests that it has taken.
pub(crate) unsafe fn open(device: &Device) -> Result<Context> {
    let rings = [&device.cq].into_iter().chain(&device.rqs).map(|it| it.memory.clone()).collect();
    let channel = StandIn { rings, announced: Arc::default() };
    // SAFETY: the channel is fresh, and poses as an ipath device.
    let open = move || unsafe { ipath::open(Arc::new(channel.clone())) };
    ib_verbs::Device::new("stand-in", ipath::NAME, open).open()
}

/// Fills `to` with `value` and then zeroes.
///
/// # Safety
///
/// `to` must be writable.
unsafe fn reply(to: Destination, value: &(impl IntoBytes + Immutable)) {
    let bytes = value.as_bytes().iter().chain(std::iter::repeat(&0));
    for (offset, &byte) in bytes.take(to.len).enumerate() {
        // SAFETY: the offset is within `to`.
        unsafe { ptr::with_exposed_provenance_mut::<u8>(to.addr as usize + offset).write(byte) };
    }
}

impl StandIn {
    /// Answers the commands of set-up and tear-down, most of them with zeroes.
    ///
    /// # Safety
    ///
    /// The command's response addresses must be valid.
    #[inline(never)]
    unsafe fn answer(&self, bytes: &[u8]) -> Result<()> {
        let request = Decoder::default().decode(bytes)?;
        let (core, driver, depth) = (request.response(), request.driver_response(), DEPTH as u32);
        // SAFETY: the caller answers for the addresses.
        unsafe {
            reply(core, &());
            match request.opcode() {
                Opcode::GetContext => {
                    let async_fd = fs::File::open("/dev/null")?.into_raw_fd() as u32;
                    reply(core, &GetContextResp { async_fd, num_comp_vectors: 1 });
                }
                Opcode::QueryPort => {
                    reply(core, &QueryPortResp { max_msg_sz: 1 << 30, ..Default::default() });
                }
                Opcode::RegMr => reply(core, &RegMrResp { lkey: LKEY, ..Default::default() }),
                Opcode::CreateCq => reply(core, &CreateCqResp { cq_handle: 0, cqe: depth }),
                Opcode::CreateSrq => {
                    reply(core, &CreateSrqResp { max_wr: depth, max_sge: 1, ..Default::default() });
                }
                Opcode::CreateQp => {
                    let CreateQp { max_send_wr, max_recv_wr, max_recv_sge, .. } =
                        request.command()?;
                    let qp = CreateQpResp {
                        max_send_wr,
                        max_recv_wr,
                        max_send_sge: 1,
                        max_recv_sge,
                        ..Default::default()
                    };
                    reply(core, &qp);
                }
                _ => {}
            }
            if driver.len > 0 {
                reply(driver, &self.announced.fetch_add(1, Relaxed));
            }
        }
        Ok(())
    }
}

// SAFETY: it touches no memory but the responses, and `open`'s caller answers for the rings.
unsafe impl Channel for StandIn {
    fn version(&self) -> AbiVersion {
        AbiVersion::default()
    }

    fn driver_version(&self) -> u32 {
        2
    }

    unsafe fn command(&self, bytes: &[u8]) -> Result<()> {
        if bytes.starts_with(&Cmd::POST_SEND.0.to_ne_bytes()) {
            device::write(bytes);
            return Ok(());
        }
        // SAFETY: the contract is the same.
        unsafe { self.answer(bytes) }
    }

    fn map(&self, offset: u64, len: usize) -> Result<Mapping> {
        let ring = self.rings.get(offset as usize).filter(|it| it.size() == len).cloned();
        ring.ok_or_else(|| Error::new(ErrorKind::InvalidInput, "there is no such ring"))
    }

    fn gids(&self, _: u8) -> Result<Vec<GidEntry>> {
        Ok(Vec::new())
    }

    fn pkeys(&self, _: u8) -> Result<Vec<PKey>> {
        Ok(Vec::new())
    }
}
