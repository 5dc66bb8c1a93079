//! The passive side: from a request to its answer.

use std::sync::Arc;

use ib_verbs::{Error, ErrorKind, QpControl, Result};

use super::end::{End, about};
use super::handshake::{Handshake, padded};
use crate::id::Depths;
use crate::watcher::Watched;
use crate::wire::{IpHeader, limits};
use crate::{Event, Manager, Options, Params};

/// A peer's request for a connection. It dereferences to its [`End`], and dropping it rejects it.
#[derive(Debug, derive_more::Deref)]
pub struct Request {
    #[deref]
    end: End,
    private_data: Vec<u8>,
    /// What the peer allows.
    depths: Depths,
}

impl Request {
    pub(super) fn new(manager: &Manager, mut event: Event, options: &Options) -> Result<Self> {
        let text = "a listener got an event that is no request";
        let id = event.take_request().ok_or_else(|| Error::new(ErrorKind::Protocol, text))?;
        options.configure_timeout(&id)?;
        let end = End::new(manager, Watched::adopt(&manager.events()?, id), options)?;
        ib_sys::trace!(INFO, peer = %end.peer_addr(), "connection request");
        let header = if end.route.is_by_gid() { size_of::<IpHeader>() } else { 0 };
        let data = event.private_data().get(header..).unwrap_or_default();
        let private_data = padded(data, limits::CONNECT);
        Ok(Self { depths: event.depths(end.is_iwarp()), private_data, end })
    }

    /// The peer's private data, padded with zeroes to 56 bytes.
    pub fn private_data(&self) -> &[u8] {
        &self.private_data
    }

    /// Accepts on `qp`, which must be in INIT.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](ErrorKind::InvalidInput) if `qp` is on another device,
    /// [`PrivateDataTooLong`](ErrorKind::PrivateDataTooLong) beyond 196 bytes, and
    /// [`Disconnected`](ErrorKind::Disconnected) if the peer has given up.
    pub fn accept(self, qp: Arc<QpControl>, params: &Params<'_>) -> Result<Handshake> {
        let Self { end, private_data, depths } = self;
        end.check_device(qp.pd().context())?;
        let depths = depths.min(Depths::from(params).within(&end.adapter.attributes));
        end.watched.attach(qp.clone())?;
        let id = end.watched.id();
        let ready = id.ready_for(&qp, depths, end.options.rnr_timer);
        ready.and_then(|()| id.accept(params)).map_err(|error| end.given_up(error))?;
        let timer = end.watched.events.reactor.tasks.sleep(end.options.timeout);
        Ok(Handshake { end: Some(end), qp, depths, peer_data: Some(private_data), timer })
    }

    /// Rejects, with up to 148 bytes of private data.
    ///
    /// # Errors
    ///
    /// As [`Id::reject`](crate::Id::reject). Nothing is sent then.
    pub fn reject(&self, private_data: &[u8]) -> Result<()> {
        self.end.watched.id().reject(private_data)?;
        ib_sys::trace!(INFO, peer = %self.peer_addr(), "rejected a request");
        Ok(())
    }
}

impl End {
    /// A request's id has no events before it has accepted, so a failed step is all there is to
    /// see of a peer that has given up.
    pub(crate) fn given_up(&self, error: Error) -> Error {
        if error.kind() != ErrorKind::InvalidState
            && !matches!(error.errno(), Some(libc::ECONNRESET | libc::EPIPE))
        {
            return error;
        }
        about(Error::new(ErrorKind::Disconnected, "it has given up"), self.peer_addr(), "accept")
    }
}
