//! A context's asynchronous events, and completion channels.

use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ib_provider::uverbs::EventFile;
use ib_verbs::abi::{AsyncEventDesc, CompEventDesc, EventType};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use zerocopy::IntoBytes;

use crate::memory::{self, Access};
use crate::outcome::{Outcome, error};
use crate::trace;

pub(crate) struct Events {
    pub(crate) queue: Arc<dyn EventFile>,
    pub(crate) is_channel: bool,
    /// Whether the device's removal has been read, after which nothing more will come.
    ended: AtomicBool,
}

impl Events {
    pub(crate) fn new(queue: Arc<dyn EventFile>, is_channel: bool) -> Self {
        Self { queue, is_channel, ended: AtomicBool::new(false) }
    }

    /// # Safety
    ///
    /// As for [`crate::dispatch::read`].
    pub(crate) unsafe fn read(&self, fd: RawFd, address: usize, len: usize) -> Outcome {
        // A completion event is the start of the other kind.
        let mut event = AsyncEventDesc::default();
        let size = if self.is_channel { size_of::<CompEventDesc>() } else { size_of_val(&event) };
        let fits = (len >= size).then_some(()).ok_or(Errno::EINVAL);
        // The kernel looks at the buffer only once it has an event.
        let taken = match fits.and_then(|()| memory::check(address, size, Access::Write)) {
            Ok(()) => self.queue.read_event(&mut event.as_mut_bytes()[..size])?,
            Err(errno) if self.has_event() => return Err(error(errno)),
            Err(_) => false,
        };
        if !taken {
            return if self.ended.load(Relaxed) { Err(error(Errno::EIO)) } else { Ok(None) };
        }
        // SAFETY: the program has asked for it there.
        unsafe { memory::store(address, &event.as_bytes()[..size]) }.map_err(error)?;
        trace::event(fd, &event.as_bytes()[..size]);
        self.ended.fetch_or(event.event_type == EventType::DEVICE_FATAL, Relaxed);
        Ok(Some(size))
    }

    fn has_event(&self) -> bool {
        poll(&mut [PollFd::new(self.queue.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1)
    }
}
