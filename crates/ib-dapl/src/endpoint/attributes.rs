//! The choices made for an endpoint.

use ib_verbs::{Capacity, QpOptions};

use crate::{Adapter, Dispatcher, Error, Result, ReturnType};

/// What an endpoint holds. Each field has a setter of its name.
///
/// ```
/// let attributes = ib_dapl::EndpointAttributes::new().requests(256).request_segments(2);
/// assert_eq!(attributes.receives, 64);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "DAT_EP_ATTR")]
#[must_use]
#[non_exhaustive]
pub struct EndpointAttributes {
    /// The most sends, writes, reads and binds outstanding. The default is 64.
    #[doc(alias = "max_request_dtos")]
    pub requests: u32,
    /// The most receives outstanding. The default is 64.
    #[doc(alias = "max_recv_dtos")]
    pub receives: u32,
    /// The most buffers chained in a request. The default is 1.
    #[doc(alias = "max_request_iov")]
    pub request_segments: u32,
    /// The most buffers chained in a receive. The default is 1.
    #[doc(alias = "max_recv_iov")]
    pub receive_segments: u32,
    /// The most bytes in a [`Payload::Inline`](crate::Payload::Inline). The default is 0. A device
    /// makes room for them in its requests, or grants less.
    pub inline: u32,
    /// The most of the peer's RDMA reads served at once, if it asks for as many. The default is 4.
    #[doc(alias = "max_rdma_read_in")]
    pub reads_in: u8,
    /// The most RDMA reads under way at once, if the peer serves as many. The default is 4.
    #[doc(alias = "max_rdma_read_out")]
    pub reads_out: u8,
}

impl EndpointAttributes {
    /// The defaults.
    pub fn new() -> Self {
        let (request_segments, receive_segments, reads_in, reads_out) = (1, 1, 4, 4);
        let (requests, receives, inline) = (64, 64, 0);
        Self { requests, receives, request_segments, receive_segments, inline, reads_in, reads_out }
    }

    ib_types::setters! {
        /// Sets [`requests`](#structfield.requests).
        requests(u32) => requests;
        /// Sets [`receives`](#structfield.receives).
        receives(u32) => receives;
        /// Sets [`request_segments`](#structfield.request_segments).
        request_segments(u32) => request_segments;
        /// Sets [`receive_segments`](#structfield.receive_segments).
        receive_segments(u32) => receive_segments;
        /// Sets [`inline`](#structfield.inline).
        inline(u32) => inline;
        /// Sets [`reads_in`](#structfield.reads_in).
        reads_in(u8) => reads_in;
        /// Sets [`reads_out`](#structfield.reads_out).
        reads_out(u8) => reads_out;
    }

    pub(super) fn qp_options(&self, adapter: &Adapter) -> QpOptions {
        let qp = adapter.0.qp_options.clone().max_inline(self.inline);
        let qp = qp.send_depth(self.requests).send_sges(self.request_segments);
        qp.recv_depth(self.receives).recv_sges(self.receive_segments)
    }

    /// The device would refuse these only when the endpoint connects.
    pub(super) fn check_reads(&self, adapter: &Adapter) -> Result<()> {
        let device = &adapter.0.device;
        for (text, asked, limit) in [
            (
                "reads_in is {}, but the device allows {}",
                self.reads_in,
                device.max_responder_resources,
            ),
            (
                "reads_out is {}, but the device allows {}",
                self.reads_out,
                device.max_initiator_depth,
            ),
        ] {
            if u32::from(asked) > limit {
                let numbers = [asked.into(), limit.into()];
                return Err(Error::with_numbers(ReturnType::INVALID_PARAMETER, text, numbers));
            }
        }
        Ok(())
    }

    pub(super) fn set_reads(&self, params: &mut ib_cm::Params<'_>) {
        (params.responder_resources, params.initiator_depth) = (self.reads_in, self.reads_out);
    }

    /// The same, with the sizes that the device has granted.
    pub(super) fn granted(self, it: Capacity) -> Self {
        let this = self.requests(it.send_depth).request_segments(it.send_sges);
        this.receives(it.recv_depth).receive_segments(it.recv_sges).inline(it.max_inline)
    }

    pub(super) fn has_sizes_of(&self, other: &Self) -> bool {
        self.reads_in(other.reads_in).reads_out(other.reads_out) == *other
    }
}

impl Default for EndpointAttributes {
    fn default() -> Self {
        Self::new()
    }
}

/// Where an endpoint's events go. A `&mut Dispatcher` converts to this, and takes them all.
///
/// ```
#[doc = include_str!("../doctest_adapter.txt")]
/// let (mut sends, mut receives) = (adapter.create_dispatcher(16)?, adapter.create_dispatcher(16)?);
/// let (zone, dispatchers) = (adapter.create_zone()?, Dispatchers::apart(&mut sends, &mut receives));
/// let endpoint = zone.create_endpoint(&EndpointAttributes::new(), dispatchers)?;
///
/// endpoint.post_recv(&mut receives, zone.allocate(64)?, 1)?;
/// assert!(endpoint.post_recv(&mut sends, zone.allocate(64)?, 2).is_err());
/// # Ok::<(), ib_dapl::Error>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct Dispatchers<'a> {
    /// None if that is the one for receives.
    pub(super) requests: Option<&'a mut Dispatcher>,
    pub(super) receives: &'a mut Dispatcher,
    pub(super) connections: Option<&'a Dispatcher>,
}

impl<'a> Dispatchers<'a> {
    /// One for everything.
    pub fn one(dispatcher: &'a mut Dispatcher) -> Self {
        Self { requests: None, receives: dispatcher, connections: None }
    }

    /// One for sends, writes, reads and binds, and one for receives and connection events.
    pub fn apart(requests: &'a mut Dispatcher, receives: &'a mut Dispatcher) -> Self {
        Self { requests: Some(requests), receives, connections: None }
    }

    /// Has the connection events go to another dispatcher.
    pub fn connections(self, dispatcher: &'a Dispatcher) -> Self {
        Self { connections: Some(dispatcher), ..self }
    }

    /// Those for requests, for receives and for connection events.
    pub(super) fn each(&self) -> [&Dispatcher; 3] {
        let receives = &*self.receives;
        [
            self.requests.as_deref().unwrap_or(receives),
            receives,
            self.connections.unwrap_or(receives),
        ]
    }
}

impl<'a> From<&'a mut Dispatcher> for Dispatchers<'a> {
    fn from(dispatcher: &'a mut Dispatcher) -> Self {
        Self::one(dispatcher)
    }
}
