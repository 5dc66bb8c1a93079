//! The library's state, which a process gets on its first call.

use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::time::Duration;

use ib_sys::{Process, without_cancellation};
use ibkit::at::codec::Command;
use ibkit::at::{Service, ThisProcess};
use ibkit::{Devices, ErrorKind};

use crate::devices::DevicePointers;
use crate::program::Program;

/// A count, or an errno.
pub(crate) type Outcome = Result<c_int, c_int>;

pub(crate) struct Library {
    pub(crate) service: Service,
    devices: DevicePointers,
    process: Process,
}

impl Library {
    /// Calls `body` with cancellation off, since that would unwind through frames that hold locks.
    pub(crate) fn with(body: impl FnOnce(&Self) -> Outcome) -> Outcome {
        without_cancellation(|| Self::get().and_then(body))
    }

    /// It takes no lock, which a forked child could find held.
    fn get() -> Result<&'static Self, c_int> {
        static CURRENT: AtomicPtr<Library> = AtomicPtr::new(ptr::null_mut());
        loop {
            let seen = CURRENT.load(Acquire);
            // SAFETY: it is null, or a box that the exchange below released, which is never freed.
            if let Some(library) = unsafe { seen.as_ref() }.filter(|it| it.process.is_current()) {
                return Ok(library);
            }
            let new = Box::into_raw(Box::new(Self::open()?));
            if CURRENT.compare_exchange(seen, new, AcqRel, Acquire).is_err() {
                // SAFETY: another thread's came first, so nobody has seen this box.
                drop(unsafe { Box::from_raw(new) });
            }
        }
    }

    fn open() -> Result<Self, c_int> {
        let resolver = Devices::system().resolver().map_err(|error| match error.kind() {
            ErrorKind::NotFound => libc::ENODEV,
            _ => error.errno().unwrap_or(libc::EIO),
        })?;
        let service = Service::new(resolver).classic();
        Ok(Self { service, devices: DevicePointers::new(), process: Process::current() })
    }
}

/// Executes a command, without waiting.
///
/// # Safety
///
/// Its pointers must be null or valid, and its output must stay so until its request's event is
/// taken or its status is seen to have ended.
pub(crate) unsafe fn execute(command: Command) -> Outcome {
    let mut bytes = [0; Command::MAX_LEN];
    let len = command.encode(&mut bytes).or(Err(libc::EINVAL))?;
    Library::with(|library| {
        // SAFETY: every command of this service comes through here, with that promise.
        let program = Program { memory: unsafe { ThisProcess::new() }, devices: &library.devices };
        match library.service.execute(&bytes[..len], &program, Duration::ZERO) {
            Ok(count) => Ok(count.try_into().unwrap_or(c_int::MAX)),
            Err(error) => Err(match error.raw_os_error() {
                // Only a null pointer can be told to be bad, and the interface calls that invalid.
                Some(libc::EFAULT) | None => libc::EINVAL,
                Some(errno) => errno,
            }),
        }
    })
}

/// The header promises a negated errno, and the original library set `errno`. So this does both.
pub(crate) fn returned(outcome: Outcome) -> c_int {
    outcome.unwrap_or_else(|errno| {
        // SAFETY: the location is this thread's own.
        unsafe { *libc::__errno_location() = errno };
        -errno
    })
}
