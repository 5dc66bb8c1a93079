//! Remote windows, on devices with and without their own.

use std::ops::Range;

use ib_verbs::{Grant, MwType};

use super::{access, has_windows};
use crate::dispatcher::Note;
use crate::zone::foreign_memory;
use crate::{Dispatcher, Endpoint, Error, Privileges, Region, RemoteBuffer, Result, ReturnType};

/// A key to part of a [`Region`], for the peers of the region's zone. Dropping it closes it.
///
/// A bind or an unbind goes through an endpoint, in order with its transfers, and ends in a
/// [`Completion`](crate::Completion). Keep the window until then, or the connection may break.
///
/// Where the device has no windows, each bind registers the range. So it does for a region in
/// another zone than that of its first buffer.
#[derive(Debug)]
#[doc(alias = "DAT_RMR_HANDLE")]
pub struct Window {
    key: Key,
    region: Region,
}

#[derive(Debug)]
enum Key {
    Native(ib_verbs::Window),
    Registered(Option<Opening>),
}

/// A registration that stands in for a bound window.
#[derive(Debug)]
pub(crate) struct Opening {
    grant: Grant,
    /// Shows the memory to be in use.
    _region: Region,
}

impl Opening {
    /// Whether the access has ended.
    pub(crate) fn close(self) -> bool {
        self.grant.revoke().is_ok()
    }
}

impl Window {
    pub(super) fn new(region: &Region) -> Result<Self> {
        let (zone, memory) = (&region.0.zone, &region.0.memory);
        let key = match has_windows(&zone.adapter.0.device) && zone.is(&memory.home) {
            true => Key::Native(memory.bytes.window(MwType::TYPE_1)?),
            false => Key::Registered(None),
        };
        Ok(Self { key, region: region.clone() })
    }

    /// What it opens once the binds and unbinds posted so far have succeeded.
    pub fn remote(&self) -> Option<RemoteBuffer> {
        match &self.key {
            Key::Native(window) => window.remote(),
            Key::Registered(opening) => opening.as_ref().map(|it| it.grant.remote()),
        }
    }

    /// Opens it onto `range` of its region under a new key, which a send posted after this may
    /// carry. Once the completion has been dequeued, the key before opens nothing.
    #[doc(alias = "dat_rmr_bind")]
    pub fn bind(
        &mut self,
        endpoint: &Endpoint,
        requests: &mut Dispatcher,
        range: Range<usize>,
        privileges: Privileges,
        cookie: u64,
    ) -> Result<RemoteBuffer> {
        self.check_zone(endpoint)?;
        let seat = endpoint.sender(requests)?;
        match &mut self.key {
            Key::Native(window) => {
                let (queue, cq) = requests.send_queue(seat);
                Ok(queue.bind(cq, window, range, access(privileges), cookie)?)
            }
            Key::Registered(opening) => {
                let (zone, memory) = (&self.region.0.zone, &self.region.0.memory);
                let grant = memory.bytes.grant(&zone.pd, range, access(privileges))?;
                let remote = grant.remote();
                requests.post_blank(seat, cookie)?;
                requests.note(
                    seat,
                    Note::Bind(opening.replace(Opening { grant, _region: self.region.clone() })),
                );
                Ok(remote)
            }
        }
    }

    /// Closes it. Once the completion has been dequeued, its key opens nothing.
    pub fn unbind(
        &mut self,
        endpoint: &Endpoint,
        requests: &mut Dispatcher,
        cookie: u64,
    ) -> Result<()> {
        self.check_zone(endpoint)?;
        let seat = endpoint.sender(requests)?;
        match &mut self.key {
            Key::Native(window) => {
                let (queue, cq) = requests.send_queue(seat);
                Ok(queue.unbind(cq, window, cookie)?)
            }
            Key::Registered(None) => {
                Err(Error::new(ReturnType::INVALID_STATE, "the window is not bound"))
            }
            Key::Registered(opening) => {
                requests.post_blank(seat, cookie)?;
                requests.note(seat, Note::Bind(opening.take()));
                Ok(())
            }
        }
    }

    fn check_zone(&self, endpoint: &Endpoint) -> Result<()> {
        if endpoint.zone().is(&self.region.0.zone) { Ok(()) } else { Err(foreign_memory()) }
    }
}
