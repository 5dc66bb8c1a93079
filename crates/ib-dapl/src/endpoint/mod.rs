//! Endpoints.

mod attributes;
mod connect;
mod post;
mod queues;

use std::num::NonZeroU64;
use std::sync::MutexGuard;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ib_verbs::ObjectId;

pub use self::attributes::{Dispatchers, EndpointAttributes};
use self::queues::Queues;
use crate::cm::State;
use crate::{
    EndpointId, EndpointState, Error, Result, ReturnSubtype, ReturnType, SharedQueue, Zone,
};

/// One end of a reliable connection.
///
/// It takes receives at once, and other transfers while it is connected. When the connection ends,
/// or the endpoint is dropped, all that is outstanding comes back from its dispatchers as flushed.
///
/// ```
#[doc = include_str!("../doctest_adapter.txt")]
#[doc = include_str!("../doctest_endpoints.txt")]
#[doc = include_str!("../doctest_connected.txt")]
/// // `client` and `server` are connected, and each has a dispatcher.
/// server.post_recv(&mut server_events, zone.allocate(64)?, 1)?;
/// client.post(&mut client_events, zone.register(b"hello".into())?, 2)?;
/// assert_eq!(&server_events.wait(WAIT)?.into_completion()?.finish()?[..], b"hello");
///
/// client.disconnect(&mut client_events, WAIT)?;
/// assert_eq!(server_events.wait(WAIT)?.number(), EventNumber::CONNECTION_EVENT_DISCONNECTED);
/// # Ok::<(), ib_dapl::Error>(())
/// ```
#[derive(Debug)]
#[doc(alias = "DAT_EP_HANDLE")]
pub struct Endpoint {
    id: EndpointId,
    queues: Queues,
    shared: Option<SharedQueue>,
    zone: Zone,
}

impl Zone {
    /// Makes an unconnected endpoint. Give it one `&mut Dispatcher` for all its events, or several
    /// as [`Dispatchers`].
    ///
    /// # Errors
    ///
    /// `INVALID_HANDLE` for another adapter's dispatcher, and `INVALID_PARAMETER` for attributes
    /// past [the adapter's](crate::Adapter::attributes).
    #[doc(alias = "dat_ep_create", alias = "dapls_ib_qp_alloc")]
    pub fn create_endpoint<'a>(
        &self,
        attributes: &EndpointAttributes,
        dispatchers: impl Into<Dispatchers<'a>>,
    ) -> Result<Endpoint> {
        Endpoint::new(self, None, attributes, dispatchers.into())
    }
}

impl SharedQueue {
    /// Makes an unconnected endpoint that receives from this queue, and so on its dispatcher. The
    /// attributes for receives do not count.
    ///
    /// # Errors
    ///
    /// As [`Zone::create_endpoint`], and `INVALID_HANDLE` unless the dispatcher for receives is the
    /// queue's.
    #[doc(alias = "dat_ep_create_with_srq")]
    pub fn create_endpoint<'a>(
        &self,
        attributes: &EndpointAttributes,
        dispatchers: impl Into<Dispatchers<'a>>,
    ) -> Result<Endpoint> {
        Endpoint::new(self.zone(), Some(self.clone()), attributes, dispatchers.into())
    }
}

impl Endpoint {
    fn new(
        zone: &Zone,
        shared: Option<SharedQueue>,
        attributes: &EndpointAttributes,
        dispatchers: Dispatchers<'_>,
    ) -> Result<Self> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let id = EndpointId(NonZeroU64::MIN.saturating_add(COUNT.fetch_add(1, Relaxed)));
        let queues = Queues::new(id, zone, shared.as_ref(), attributes, dispatchers)?;
        Ok(Self { id, queues, shared, zone: zone.clone() })
    }

    /// What events name it by.
    #[inline]
    pub fn id(&self) -> EndpointId {
        self.id
    }

    /// The zone whose memory it takes.
    pub fn zone(&self) -> &Zone {
        &self.zone
    }

    /// How far its connection has come. The events that say so may still be queued.
    #[inline]
    #[doc(alias = "dat_ep_get_status")]
    pub fn state(&self) -> EndpointState {
        self.queues.progress.state()
    }

    /// Its attributes, with the sizes that the device has granted.
    #[doc(alias = "dat_ep_query")]
    pub fn attributes(&self) -> EndpointAttributes {
        self.queues.asked.granted(self.queues.capacity)
    }

    /// Changes the attributes or the dispatchers of an unconnected endpoint.
    ///
    /// Its posted receives stay if only the numbers of reads or the dispatcher for connection
    /// events change. Otherwise it gets new queues, and they come back as flushed.
    ///
    /// # Errors
    ///
    /// `INVALID_STATE` unless it is unconnected, and otherwise as [`Zone::create_endpoint`].
    #[doc(alias = "dat_ep_modify", alias = "dapls_ib_qp_modify")]
    pub fn modify<'a>(
        &mut self,
        attributes: &EndpointAttributes,
        dispatchers: impl Into<Dispatchers<'a>>,
    ) -> Result<()> {
        let dispatchers = dispatchers.into();
        let events = queues::check(&self.zone, attributes, &dispatchers)?;
        let mut state = self.lock_unconnected()?;
        if self.queues.suit(attributes, &dispatchers) {
            let connection = state.connection(self.connection());
            attributes.set_reads(&mut connection.params);
            connection.events = events;
            drop(state);
            self.queues.asked = *attributes;
            return Ok(());
        }
        drop(state);
        self.renew(attributes, dispatchers)
    }

    /// Makes a disconnected endpoint unconnected again, with its id and its attributes. It gets new
    /// queues, so what was outstanding still comes back as flushed.
    ///
    /// # Errors
    ///
    /// `INVALID_STATE` while it is connecting, accepting or connected, and otherwise as
    /// [`Zone::create_endpoint`].
    #[doc(alias = "dat_ep_reset", alias = "dapls_ib_reinit_ep")]
    pub fn reinit<'a>(&mut self, dispatchers: impl Into<Dispatchers<'a>>) -> Result<()> {
        match self.state() {
            EndpointState::DISCONNECTED | EndpointState::UNCONNECTED => {
                self.renew(&{ self.queues.asked }, dispatchers.into())
            }
            state => Err(wrong_state(state)),
        }
    }

    fn renew(&mut self, attributes: &EndpointAttributes, to: Dispatchers<'_>) -> Result<()> {
        let queues = Queues::new(self.id, &self.zone, self.shared.as_ref(), attributes, to)?;
        let old = std::mem::replace(&mut self.queues, queues);
        self.lock()?.remove(old.connection);
        Ok(())
    }

    pub(crate) fn connection(&self) -> ObjectId {
        self.queues.connection
    }

    fn lock(&self) -> Result<MutexGuard<'_, State>> {
        self.zone.adapter.cm().lock()
    }

    /// The endpoint stays unconnected while this is held.
    pub(crate) fn lock_unconnected(&self) -> Result<MutexGuard<'_, State>> {
        let guard = self.lock()?;
        match self.state() {
            EndpointState::UNCONNECTED => Ok(guard),
            state => Err(wrong_state(state)),
        }
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        if let Ok(mut state) = self.lock() {
            state.remove(self.connection());
        }
    }
}

#[cold]
fn wrong_state(state: EndpointState) -> Error {
    let (subtype, text) = match state {
        EndpointState::UNCONNECTED => {
            (ReturnSubtype::INVALID_STATE_EP_UNCONNECTED, "the endpoint is not connected")
        }
        EndpointState::ACTIVE_CONNECTION_PENDING => {
            (ReturnSubtype::INVALID_STATE_EP_ACTCONNPENDING, "the endpoint is connecting")
        }
        EndpointState::PASSIVE_CONNECTION_PENDING => {
            (ReturnSubtype::INVALID_STATE_EP_PASSCONNPENDING, "the endpoint is accepting")
        }
        EndpointState::CONNECTED => {
            (ReturnSubtype::INVALID_STATE_EP_CONNECTED, "the endpoint is connected")
        }
        _ => (
            ReturnSubtype::INVALID_STATE_EP_DISCONNECTED,
            "the endpoint is disconnected; reinitialise it to use it again",
        ),
    };
    Error::new(ReturnType::INVALID_STATE, text).detailed(subtype)
}
