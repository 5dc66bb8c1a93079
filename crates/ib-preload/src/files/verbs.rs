//! `/dev/infiniband/uverbsN`. The device trusts addresses and knows only its own descriptors, so
//! the first are checked here and the second translated.

use std::mem::offset_of;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;

use ib_provider::uverbs::Channel;
use ib_soft::Fabric;
use ib_verbs::Result;
use ib_verbs::abi::ioctl::{ADVISE_MR, IoctlHdr, OBJECT_MR};
use ib_verbs::abi::{CmdHdr, CreateCq, ExCmdHdr, ExCreateCq, ModifySrq, SendFlags, SrqAttrMask};
use ib_verbs::codec::{Decoder, Destination, Opcode, Request};
use nix::errno::Errno;
use zerocopy::FromBytes;

use super::events::Events;
use crate::fabric;
use crate::memory::{self, Access};
use crate::outcome::error;

pub(crate) struct Verbs {
    channel: Arc<dyn Channel>,
    fabric: Fabric,
    /// That of its device.
    pub(crate) index: u8,
}

impl Verbs {
    pub(crate) fn open(index: u8) -> Result<Self> {
        let fabric = fabric::adapter(index)?;
        Ok(Self { channel: fabric.channel()?, fabric, index })
    }

    /// `own` gives the device's descriptor for a completion channel that the program knows by
    /// another, and `install` gives the program one for a new event file.
    ///
    /// # Safety
    ///
    /// As for [`crate::dispatch::write`].
    pub(crate) unsafe fn write(
        &self,
        command: &mut [u8],
        own: fn(RawFd) -> Option<RawFd>,
        install: fn(Events) -> nix::Result<RawFd>,
    ) -> Result<()> {
        let request = Decoder::new(self.channel.version()).decode(command)?;
        let (opcode, response) = (request.opcode(), request.response().addr as usize);
        for to in [request.response(), request.driver_response(), ring_offset(&request)] {
            memory::check(to.addr as usize, to.len, Access::Write).map_err(error)?;
        }
        check_inline_data(&request).map_err(error)?;
        translate_channel(opcode, command, own);
        // SAFETY: the responses can be written, and inline data can be read. The device checks
        // queues and registered memory itself, and the program answers for keeping them mapped.
        unsafe { self.channel.command(command) }?;
        if matches!(opcode, Opcode::GetContext | Opcode::CreateCompChannel) {
            // SAFETY: each of these responses starts with a descriptor that is not yet adopted.
            unsafe {
                let fd = std::ptr::with_exposed_provenance::<RawFd>(response).read_unaligned();
                let fd =
                    install(Events::new(self.channel.adopt(fd)?, opcode != Opcode::GetContext));
                fd.and_then(|fd| memory::store(response, &fd)).map_err(error)?;
            }
        }
        Ok(())
    }

    pub(crate) fn ring(&self, offset: u64, len: usize) -> Result<(RawFd, libc::off_t)> {
        let ring = self.channel.map(offset, len)?;
        // SAFETY: the file goes only to the program's `mmap`, for a length that fits this ring.
        let backing = unsafe { self.fabric.backing(&ring) };
        backing.map(|(file, offset)| (file.as_raw_fd(), offset)).ok_or_else(|| error(Errno::EINVAL))
    }
}

/// How the ioctl with the header at `address` fails. The device is as a kernel that has none of
/// the methods, so libibverbs turns to the commands that are written, or says that it cannot.
pub(crate) fn refusal_of_method(address: usize) -> Errno {
    // SAFETY: the program is not changing its header.
    let bytes = unsafe { memory::bytes(address, size_of::<IoctlHdr>()) };
    match bytes.ok().and_then(|bytes| IoctlHdr::read_from_bytes(bytes).ok()) {
        None => Errno::EFAULT,
        // A kernel has this method even if its driver takes no advice.
        Some(IoctlHdr { object_id: OBJECT_MR, method_id: ADVISE_MR, .. }) => Errno::EOPNOTSUPP,
        Some(_) => Errno::EPROTONOSUPPORT,
    }
}

/// The bytes of an inline send are read during the command, and through no key.
fn check_inline_data(request: &Request<'_>) -> nix::Result<()> {
    let posted = (request.opcode() == Opcode::PostSend).then(|| request.post_send().ok()).flatten();
    let sends = posted.into_iter().flat_map(|(_, sends)| sends);
    let inline = sends.filter(|(send, _)| send.send_flags.contains(SendFlags::INLINE));
    let mut parts = inline.flat_map(|(_, parts)| parts);
    parts.try_for_each(|part| memory::check(part.addr as usize, part.length as usize, Access::Read))
}

/// Where the offset of a resized SRQ's ring goes.
fn ring_offset(request: &Request<'_>) -> Destination {
    let resizes = request.opcode() == Opcode::ModifySrq
        && request.command().is_ok_and(|it: ModifySrq| it.attr_mask.contains(SrqAttrMask::MAX_WR));
    match request.driver_data().first_chunk() {
        Some(address) if resizes => Destination { addr: u64::from_ne_bytes(*address), len: 8 },
        _ => Destination::default(),
    }
}

/// Replaces a new CQ's completion channel by the device's descriptor for it.
fn translate_channel(opcode: Opcode, command: &mut [u8], own: fn(RawFd) -> Option<RawFd>) {
    let offset = match opcode {
        Opcode::CreateCq => offset_of!(CreateCq, comp_channel),
        Opcode::ExCreateCq => size_of::<ExCmdHdr>() + offset_of!(ExCreateCq, comp_channel),
        _ => return,
    };
    let field = command.get_mut(size_of::<CmdHdr>() + offset..).and_then(<[_]>::first_chunk_mut);
    let Some(field) = field.filter(|field| RawFd::from_ne_bytes(**field) >= 0) else { return };
    // The device refuses this number as it does any that is not a channel's.
    *field = own(RawFd::from_ne_bytes(*field)).unwrap_or(RawFd::MAX).to_ne_bytes();
}
