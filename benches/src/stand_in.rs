//! Just enough of a kernel to put the real ipath provider on a [`Device`]'s rings.

use std::os::fd::IntoRawFd;
use std::sync::Arc;
use std::{fs, ptr};

use ib_types::PKey;
use ib_verbs::abi::{CreateCqResp, CreateQp, CreateQpResp, GetContextResp, RegMrResp};
use ib_verbs::codec::{AbiVersion, Decoder, Destination, Opcode};
use ib_verbs::provider::Mapping;
use ib_verbs::uverbs::Channel;
use ib_verbs::{Context, Error, ErrorKind, GidEntry, Result};
use zerocopy::{Immutable, IntoBytes};

use crate::DEPTH;
use crate::device::{Device, LKEY};

/// The offset at which the receive ring is announced. The CQ's is 0.
const RQ_OFFSET: u64 = 1;

#[derive(Clone)]
struct StandIn {
    cq: Mapping,
    rq: Mapping,
}

/// Opens a context whose one CQ and one queue pair get the rings of `device`.
///
/// # Safety
///
/// Only one of each may be made, and the device may complete only the receives that it has taken.
pub(crate) unsafe fn open(device: &Device) -> Result<Context> {
    let channel = StandIn { cq: device.cq.memory.clone(), rq: device.rq.memory.clone() };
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

// SAFETY: it touches no memory but the responses, and `open`'s caller answers for the rings.
unsafe impl Channel for StandIn {
    fn version(&self) -> AbiVersion {
        AbiVersion::default()
    }

    fn driver_version(&self) -> u32 {
        2
    }

    unsafe fn command(&self, bytes: &[u8]) -> Result<()> {
        let request = Decoder::default().decode(bytes)?;
        let (core, driver) = (request.response(), request.driver_response());
        // SAFETY: the caller promises that the command's response addresses are valid.
        unsafe {
            reply(core, &());
            reply(driver, &());
            match request.opcode() {
                Opcode::GetContext => {
                    let context = GetContextResp {
                        async_fd: fs::File::open("/dev/null")?.into_raw_fd() as u32,
                        num_comp_vectors: 1,
                    };
                    reply(core, &context);
                }
                Opcode::RegMr => {
                    let region = RegMrResp { lkey: LKEY, ..Default::default() };
                    reply(core, &region);
                }
                Opcode::CreateCq => {
                    let cq = CreateCqResp { cq_handle: 0, cqe: DEPTH as u32 };
                    reply(core, &cq);
                }
                Opcode::CreateQp => {
                    let qp = CreateQpResp {
                        max_recv_wr: DEPTH as u32,
                        max_recv_sge: request.command::<CreateQp>()?.max_recv_sge,
                        ..Default::default()
                    };
                    reply(core, &qp);
                    reply(driver, &RQ_OFFSET);
                }
                // Zeroes answer the other commands of set-up and tear-down.
                _ => {}
            }
        }
        Ok(())
    }

    fn map(&self, offset: u64, len: usize) -> Result<Mapping> {
        let memory = if offset == RQ_OFFSET { &self.rq } else { &self.cq };
        if len != memory.size() {
            return Err(Error::new(ErrorKind::InvalidInput, "no ring has that size"));
        }
        Ok(memory.clone())
    }

    fn gids(&self, _: u8) -> Result<Vec<GidEntry>> {
        Ok(Vec::new())
    }

    fn pkeys(&self, _: u8) -> Result<Vec<PKey>> {
        Ok(Vec::new())
    }
}
