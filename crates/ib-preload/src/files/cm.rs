//! `/dev/infiniband/rdma_cm`.

use std::os::fd::RawFd;

use ib_cm::Channel;
use ib_cm::abi::MigrateId;
use ib_cm::codec::{Command, MAX_COMMAND_LEN, Request};
use ib_verbs::Error;
use nix::errno::Errno;

use crate::checkers::order;
use crate::memory::{self, Access};
use crate::outcome::{Outcome, error};
use crate::signals;

/// `own` gives the device's descriptor for a channel that the program knows by another.
///
/// # Safety
///
/// As for [`crate::dispatch::write`].
pub(crate) unsafe fn write(
    channel: &dyn Channel,
    command: &[u8],
    own: impl FnOnce(RawFd) -> Option<RawFd>,
) -> Outcome {
    let request = Request::decode(command).map_err(|it| Error::from_errno(it.errno()))?;
    let buffer = vec![0_u8; request.command.response_len()];
    let (response, buffer) = request.response(&buffer[..]);
    memory::check(response as usize, buffer.len(), Access::Write).map_err(error)?;
    let mut translated = [0; MAX_COMMAND_LEN];
    let checked = match request.command {
        Command::SetOption(set) => {
            memory::check(set.optval as usize, set.optlen as usize, Access::Read).map_err(error)?;
            command
        }
        Command::MigrateId(migrate) => {
            let given = migrate.fd as RawFd;
            let refusal = || signals::status_flags(given).map_or(Errno::ENOENT, |_| Errno::EINVAL);
            let fd = own(given).ok_or_else(|| error(refusal()))? as u32;
            Command::MigrateId(MigrateId { fd, ..migrate }).encode(&mut translated)
        }
        _ => command,
    };
    let takes_event = matches!(request.command, Command::GetEvent(_));
    order::CM.release();
    // SAFETY: each of its addresses has been checked.
    match unsafe { channel.command(checked) } {
        Err(error) if error.errno() == Some(libc::EAGAIN) => Ok(None),
        Ok(()) if takes_event => {
            order::CM.acquire();
            Ok(Some(command.len()))
        }
        done => done.map(|()| Some(command.len())),
    }
}
