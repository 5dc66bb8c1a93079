//! A `write()` command sent through `ioctl()`.
//!
//! The kernel refuses writes to a uverbs file once the process has changed its credentials. It
//! takes the same commands as ioctls, which is how libibverbs sends most of them.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use ib_sys::command_error;
use zerocopy::{FromBytes, IntoBytes};

use crate::Result;
use ib_uverbs::abi::ioctl::{
    ATTR_CORE_IN, ATTR_CORE_OUT, ATTR_UHW_IN, ATTR_UHW_OUT, ATTR_WRITE_CMD, Attr, INVOKE_WRITE,
    IoctlHdr, OBJECT_DEVICE, VERBS_IOCTL,
};
use ib_uverbs::abi::{CmdHdr, DriverId, ExCmdHdr};
use ib_uverbs::codec::{AbiVersion, Decoder, Destination};

#[repr(C)]
struct Call(IoctlHdr, [Attr; 5]);

/// Carries out `command` on the uverbs `file` of a device of `driver`, without allocating.
///
/// # Errors
///
/// The errno of the command. Where it cannot be sent so, as before Linux 5.0 or for an unknown
/// driver, [`PermissionDenied`](crate::ErrorKind::PermissionDenied) (`EACCES`), as the refused
/// write gave.
///
/// # Safety
///
/// As for [`Channel::command`](crate::uverbs::Channel::command).
#[cold]
#[doc(alias = "UVERBS_METHOD_INVOKE_WRITE")]
pub unsafe fn invoke(file: BorrowedFd<'_>, driver: DriverId, command: &[u8]) -> Result<()> {
    let mut call = frame(driver, command).ok_or_else(|| command_error(libc::EACCES))?;
    // SAFETY: the call is as long as its header says. Its inputs are parts of `command`, and its
    // outputs are the response that the caller answers for.
    if unsafe { libc::ioctl(file.as_raw_fd(), VERBS_IOCTL as _, &raw mut call) } == 0 {
        return Ok(());
    }
    let errno = match io::Error::last_os_error().raw_os_error() {
        Some(libc::ENOTTY | libc::EPROTONOSUPPORT) | None => libc::EACCES,
        Some(errno) => errno,
    };
    Err(command_error(errno).into())
}

fn frame(driver_id: DriverId, command: &[u8]) -> Option<Call> {
    if driver_id == DriverId::UNKNOWN {
        return None;
    }
    let request = Decoder::new(AbiVersion::V6).decode(command).ok()?;
    let (header, body) = CmdHdr::read_from_prefix(command).ok()?;
    let start = if request.opcode().is_extended() { size_of::<ExCmdHdr>() } else { 0 };
    let core = &body[start..body.len() - request.driver_data().len()];
    let code = u64::from(header.command);
    let parts = [
        (ATTR_WRITE_CMD, input(code.as_bytes())),
        (ATTR_CORE_IN, input(core)),
        (ATTR_UHW_IN, input(request.driver_data())),
        (ATTR_CORE_OUT, request.response()),
        (ATTR_UHW_OUT, request.driver_response()),
    ];
    let (mut attrs, mut count) = ([Attr::default(); 5], 0);
    for (attr_id, part) in parts.into_iter().filter(|(_, part)| part.len > 0) {
        let len = part.len.try_into().ok()?;
        attrs[count] = Attr { attr_id, len, data: part.addr, ..Attr::default() };
        count += 1;
    }
    let header = IoctlHdr {
        length: (size_of::<IoctlHdr>() + count * size_of::<Attr>()) as u16,
        object_id: OBJECT_DEVICE,
        method_id: INVOKE_WRITE,
        num_attrs: count as u16,
        driver_id,
        ..IoctlHdr::default()
    };
    Some(Call(header, attrs))
}

/// An input of up to 8 bytes lies where the address of a longer one would.
fn input(bytes: &[u8]) -> Destination {
    let mut addr = 0u64;
    match addr.as_mut_bytes().get_mut(..bytes.len()) {
        Some(inline) => inline.copy_from_slice(bytes),
        None => addr = bytes.as_ptr().expose_provenance() as u64,
    }
    Destination { addr, len: bytes.len() }
}
