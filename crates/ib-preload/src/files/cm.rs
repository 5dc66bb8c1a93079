//! `/dev/infiniband/rdma_cm`.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};

use ib_cm::Channel;
use ib_cm::abi::MigrateId;
use ib_cm::codec::{Command, MAX_COMMAND_LEN, Request};
use ib_soft::Fabric;
use ib_verbs::{Error, Result};
use nix::errno::Errno;

use super::{File, error};
use crate::memory::{self, Access};
use crate::{table, trace};

pub(super) struct Cm(Box<dyn Channel>);

impl Cm {
    pub(super) fn open(fabric: &Fabric) -> Result<Self> {
        fabric.cm_channel().map(Self)
    }

    /// `None` if the command wants an event and there is none.
    ///
    /// # Safety
    ///
    /// As for [`Opening::write`](super::Opening::write).
    pub(super) unsafe fn write(&self, fd: RawFd, command: &[u8]) -> Result<Option<()>> {
        // SAFETY: the contract is the same.
        let outcome = unsafe { self.execute(command) };
        trace::cm(fd, command, &outcome);
        outcome
    }

    /// # Safety
    ///
    /// As for [`write`](Self::write).
    unsafe fn execute(&self, command: &[u8]) -> Result<Option<()>> {
        let request = Request::decode(command).map_err(|it| Error::from_errno(it.errno()))?;
        let room = vec![0_u8; request.command.response_len()];
        let (response, room) = request.response(&room[..]);
        memory::check(response as usize, room.len(), Access::Write).map_err(error)?;
        let mut translated = [0; MAX_COMMAND_LEN];
        let command = match request.command {
            Command::SetOption(set) => {
                memory::check(set.optval as usize, set.optlen as usize, Access::Read)
                    .map_err(error)?;
                command
            }
            Command::MigrateId(migrate) => {
                let fd = own_descriptor(migrate.fd as RawFd).map_err(error)? as u32;
                Command::MigrateId(MigrateId { fd, ..migrate }).encode(&mut translated)
            }
            _ => command,
        };
        // SAFETY: each of its addresses has been checked.
        match unsafe { self.0.command(command) } {
            Err(error) if error.errno() == Some(libc::EAGAIN) => Ok(None),
            done => done.map(Some),
        }
    }
}

/// The device's descriptor for the channel that the program knows as `fd`.
fn own_descriptor(fd: RawFd) -> nix::Result<RawFd> {
    let own = table::with(fd, |opening| match &*opening.file {
        File::Cm(cm) if opening.process.is_current() => Some(cm.as_fd().as_raw_fd()),
        _ => None,
    });
    // SAFETY: this command takes no address.
    let is_open = || unsafe { libc::fcntl(fd, libc::F_GETFD) } != -1;
    own.flatten().ok_or_else(|| if is_open() { Errno::EINVAL } else { Errno::ENOENT })
}

impl AsFd for Cm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
