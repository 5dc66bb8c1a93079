//! What is posted: a buffer, and what to do with it.

use ib_types::{QKey, Qpn};

use super::source::{Data, Source};
use crate::abi::{SendFlags, Sge};
use crate::pd::PdId;
use crate::raw::{Operation, SendRequest};
use crate::{AddressHandle, Buffer, RemoteBuffer, SharedBuffer};

/// The bytes that a send, a write or a datagram carries. A [`Buffer`] or a [`SharedBuffer`]
/// converts to this.
#[derive(Debug)]
#[non_exhaustive]
pub enum Payload<'a> {
    /// Registered memory, which comes back in the completion.
    Buffer(Buffer),
    /// Any memory, copied during the post. The queue pair's
    /// [`max_inline`](crate::Capacity::max_inline) bounds it, and is 0 on some devices.
    #[doc(alias = "IBV_SEND_INLINE", alias = "ibv_wr_set_inline_data")]
    Inline(&'a [u8]),
    /// Read-only registered memory, which is dropped when the request has ended.
    Shared(SharedBuffer),
}

impl From<SharedBuffer> for Payload<'_> {
    #[inline]
    fn from(shared: SharedBuffer) -> Self {
        Self::Shared(shared)
    }
}

impl From<Buffer> for Payload<'_> {
    #[inline]
    fn from(buffer: Buffer) -> Self {
        Self::Buffer(buffer)
    }
}

/// A request for a send queue. A [`Buffer`] or a [`SharedBuffer`] converts to a plain send.
///
/// ```
/// use ib_verbs::{QpOptions, Request};
/// # let pd = ib_soft::Fabric::private()?.device().open()?.create_pd()?;
/// # let wait = std::time::Duration::from_secs(30);
/// let mut link = pd.create_connection(&QpOptions::rc())?;
/// link.connect(&link.address()?)?; // to itself
/// let inbox = pd.buffer(64)?.expose_writable()?;
/// link.recv.post(ib_verbs::Buffer::default())?;
///
/// link.send.post(Request::write(pd.buffer(64)?, inbox.remote()).immediate(7).tag(42))?;
/// assert_eq!(link.send.wait(wait)?.tag(), 42);
/// assert_eq!(link.recv.wait(wait)?.immediate(), Some(7));
/// # Ok::<(), ib_verbs::Error>(())
/// ```
#[derive(Debug)]
#[doc(alias = "ibv_send_wr")]
#[must_use]
pub struct Request<'a> {
    /// Inline data is borrowed for `'a`.
    pub(super) data: Data,
    pub(super) tag: u64,
    /// Without `INLINE`.
    pub(super) flags: SendFlags,
    pub(super) immediate: Option<u32>,
    /// A datagram's address handle, unless `data` has kept that.
    pub(super) ah: Option<&'a AddressHandle>,
    pub(crate) operation: Operation<'a>,
}

impl<'a> Request<'a> {
    #[inline(always)]
    fn new(payload: impl Into<Payload<'a>>, operation: Operation<'a>) -> Self {
        let (buffer, source) = match payload.into() {
            Payload::Buffer(buffer) => (buffer, Source::Buffer),
            Payload::Inline(bytes) => (Buffer::default(), Source::inline(bytes)),
            Payload::Shared(shared) => (Buffer::default(), Source::Shared(shared)),
        };
        let flags = SendFlags::SIGNALED;
        Self {
            data: Data::new(buffer, source),
            operation,
            ah: None,
            tag: 0,
            immediate: None,
            flags,
        }
    }

    /// What a provider is given, but for the id, unless its inline data has been kept.
    #[inline(always)]
    pub(super) fn work_request<'s>(&self, sges: &'s [Sge]) -> SendRequest<'s>
    where
        'a: 's,
    {
        let Self { operation, immediate, mut flags, .. } = *self;
        flags.set(SendFlags::INLINE, self.data.source.inline_entry().is_some());
        SendRequest { id: 0, operation, sges, immediate, flags }
    }

    /// The same for any request.
    #[inline(always)]
    pub(super) fn any_work_request<'s>(&self, sges: &'s [Sge]) -> SendRequest<'s>
    where
        'a: 's,
    {
        let mut wr = self.work_request(sges);
        wr.flags.set(SendFlags::INLINE, self.data.source.resolved().inline_entry().is_some());
        wr
    }

    /// The domain of a datagram's address handle, whether that is borrowed or kept.
    #[inline]
    pub(super) fn ah_pd(&self) -> Option<PdId> {
        let ah =
            if let Source::Kept(kept) = &*self.data.source { kept.ah.as_ref() } else { self.ah };
        ah.map(|ah| ah.pd)
    }

    /// Sends a message to the peer's next receive.
    #[inline]
    #[doc(alias = "ibv_wr_send", alias = "IBV_WR_SEND")]
    pub fn send(payload: impl Into<Payload<'a>>) -> Self {
        Self::new(payload, Operation::Send)
    }

    /// Writes to the start of `target`, without the peer's taking part.
    #[inline]
    #[doc(alias = "ibv_wr_rdma_write", alias = "IBV_WR_RDMA_WRITE")]
    pub fn write(payload: impl Into<Payload<'a>>, target: RemoteBuffer) -> Self {
        Self::new(payload, Operation::Write(target))
    }

    /// Fills the buffer's length from the start of `source`.
    ///
    /// An iWARP adapter takes the response only into memory that peers may write. There the post
    /// registers just these bytes for that, and the poll ends the registration before it gives them
    /// back. Such an adapter may also refuse a chain.
    #[inline]
    #[doc(alias = "ibv_wr_rdma_read", alias = "IBV_WR_RDMA_READ")]
    pub fn read(buffer: Buffer, source: RemoteBuffer) -> Self {
        Self::new(buffer, Operation::Read(source))
    }

    /// Adds to the aligned word at the start of `target`. The old value lands in `buffer`, whose
    /// length must be 8.
    #[inline]
    #[doc(alias = "ibv_wr_atomic_fetch_add", alias = "IBV_WR_ATOMIC_FETCH_AND_ADD")]
    pub fn fetch_add(buffer: Buffer, target: RemoteBuffer, add: u64) -> Self {
        Self::new(buffer, Operation::FetchAdd { target, add })
    }

    /// Stores `new` in the aligned word at the start of `target` if that holds `expected`. The old
    /// value lands in `buffer`, whose length must be 8.
    #[inline]
    #[doc(alias = "ibv_wr_atomic_cmp_swp", alias = "IBV_WR_ATOMIC_CMP_AND_SWP")]
    pub fn compare_swap(buffer: Buffer, target: RemoteBuffer, expected: u64, new: u64) -> Self {
        Self::new(buffer, Operation::CompareSwap { target, expected, new })
    }

    /// Sends a datagram of up to one MTU from a UD queue pair. For a multicast group, `qpn` is
    /// [`Qpn::MULTICAST`].
    #[inline]
    #[doc(alias = "ibv_wr_set_ud_addr")]
    pub fn datagram(
        payload: impl Into<Payload<'a>>,
        ah: &'a AddressHandle,
        qpn: Qpn,
        qkey: QKey,
    ) -> Self {
        let operation = Operation::Datagram { ah: ah.handle(), qpn, qkey };
        Self { ah: Some(ah), ..Self::new(payload, operation) }
    }

    /// Sets the number that [`Completion::tag`](crate::Completion::tag) gives back. The default is 0.
    #[inline]
    #[doc(alias = "wr_id")]
    pub fn tag(mut self, tag: u64) -> Self {
        self.tag = tag;
        self
    }

    /// The number that [`tag`](Self::tag) has set, to tell which request was refused.
    #[inline]
    pub fn get_tag(&self) -> u64 {
        self.tag
    }

    /// Adds a number for the peer's completion. With it, a write consumes a receive too.
    #[inline]
    #[doc(alias = "ibv_wr_send_imm", alias = "ibv_wr_rdma_write_imm", alias = "imm_data")]
    pub fn immediate(self, data: u32) -> Self {
        Self { immediate: Some(data), ..self }
    }

    /// Spares the device a completion entry. The request's [`Completion`](crate::Completion) then
    /// appears just before that of the queue's next signalled one. A request that takes the last
    /// free place in its queue or CQ is signalled regardless. So is a read or an atomic, since no
    /// later completion shows that its data has arrived.
    #[inline]
    #[doc(alias = "IBV_SEND_SIGNALED")]
    pub fn unsignalled(self) -> Self {
        if self.operation.fetches() {
            return self;
        }
        Self { flags: self.flags.difference(SendFlags::SIGNALED), ..self }
    }

    /// Wakes a peer that is armed with [`Notify::Solicited`](crate::Notify::Solicited).
    #[inline]
    #[doc(alias = "IBV_SEND_SOLICITED")]
    pub fn solicited(self) -> Self {
        Self { flags: self.flags | SendFlags::SOLICITED, ..self }
    }

    /// Holds the request until the queue's earlier reads and atomics have completed.
    #[inline]
    #[doc(alias = "IBV_SEND_FENCE")]
    pub fn fenced(self) -> Self {
        Self { flags: self.flags | SendFlags::FENCE, ..self }
    }

    /// Takes the buffer out of a request that was not posted. For inline data and for a
    /// [`SharedBuffer`], that is an empty one.
    pub fn into_buffer(self) -> Buffer {
        self.data.into_parts().0
    }

    /// The same request, borrowing nothing: it copies inline data, and keeps a datagram's address
    /// handle alive until it is posted. Only those two cost an allocation, and only the first time.
    ///
    /// A refused post does this to the request that it hands back. So that can be posted again, and
    /// the failure passes through `?` into any boxed error:
    ///
    /// ```
    /// # use ib_verbs::{AddressHandle, Payload, QKey, Qpn, Request, Sender};
    /// fn tell(sender: &mut Sender, text: &str, ah: &AddressHandle, qpn: Qpn) -> anyhow::Result<()> {
    ///     let payload = Payload::Inline(text.as_bytes());
    ///     Ok(sender.post(Request::datagram(payload, ah, qpn, QKey::new(1)))?)
    /// }
    /// ```
    #[inline(always)]
    pub fn into_owned(self) -> Request<'static> {
        // A copy of its own keeps the caller's request out of memory.
        Self::keep([self])
    }

    #[cold]
    #[inline(never)]
    fn keep([request]: [Self; 1]) -> Request<'static> {
        let Self { data, tag, flags, immediate, ah, operation } = request;
        let operation = match operation {
            Operation::Send => Operation::Send,
            Operation::Write(target) => Operation::Write(target),
            Operation::Read(source) => Operation::Read(source),
            Operation::FetchAdd { target, add } => Operation::FetchAdd { target, add },
            Operation::CompareSwap { target, expected, new } => {
                Operation::CompareSwap { target, expected, new }
            }
            Operation::Datagram { ah, qpn, qkey } => Operation::Datagram { ah, qpn, qkey },
            _ => unreachable!("a window's requests are never handed out"),
        };
        let (buffer, source) = data.into_parts();
        // SAFETY: any inline data is borrowed for `'a`, which lasts beyond this call.
        let data = Data::new(buffer, unsafe { source.keep(ah) });
        Request { data, tag, flags, immediate, ah: None, operation }
    }
}

impl From<SharedBuffer> for Request<'_> {
    #[inline]
    fn from(shared: SharedBuffer) -> Self {
        Self::send(shared)
    }
}

impl From<Buffer> for Request<'_> {
    #[inline]
    fn from(buffer: Buffer) -> Self {
        Self::send(buffer)
    }
}

/// A request for a receive queue. A [`Buffer`] converts to this.
///
/// ```
/// use ib_verbs::{QpOptions, Receive};
/// # let pd = ib_soft::Fabric::private()?.device().open()?.create_pd()?;
/// # let wait = std::time::Duration::from_secs(30);
/// let mut link = pd.create_connection(&QpOptions::rc())?;
/// link.connect(&link.address()?)?; // to itself
/// link.recv.post(Receive::new(pd.buffer(64)?).tag(3))?;
/// link.send.post(pd.buffer(10)?)?;
/// let completion = link.recv.wait(wait)?;
/// assert_eq!((completion.tag(), completion.byte_len()), (3, 10));
/// # Ok::<(), ib_verbs::Error>(())
/// ```
#[derive(Debug)]
#[doc(alias = "ibv_recv_wr")]
#[must_use]
pub struct Receive {
    pub(super) buffer: Buffer,
    pub(super) tag: u64,
}

impl Receive {
    /// Receives into the buffer's whole capacity. A datagram needs [`Grh::LEN`](crate::Grh::LEN)
    /// bytes more than its payload.
    #[inline]
    pub fn new(buffer: Buffer) -> Self {
        Self { buffer, tag: 0 }
    }

    /// Sets the number that [`Completion::tag`](crate::Completion::tag) gives back. The default is 0.
    #[inline]
    #[doc(alias = "wr_id")]
    pub fn tag(self, tag: u64) -> Self {
        Self { tag, ..self }
    }

    /// The number that [`tag`](Self::tag) has set, to tell which receive was refused.
    #[inline]
    pub fn get_tag(&self) -> u64 {
        self.tag
    }

    /// Takes the buffer out of a receive that was not posted.
    pub fn into_buffer(self) -> Buffer {
        self.buffer
    }
}

impl From<Buffer> for Receive {
    #[inline]
    fn from(buffer: Buffer) -> Self {
        Self::new(buffer)
    }
}
