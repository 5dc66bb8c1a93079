//! Queue pairs by address and key.

use std::ops::Deref;
use std::sync::Arc;

use super::request::{check_sge_count, post_checked};
use super::{CompletionQueue, Operation, RecvQueue, Refusal, SendRequest, SharedReceiveQueue};
use crate::abi::{QpState, QpType, SendFlags};
use crate::pd::PdId;
use crate::provider::{NewQp, ObjectKind, PostSend, Process, QpSpec, Receives};
use crate::{
    Error, ErrorKind, ObjectId, ProtectionDomain, QpChange, QpControl, QpOptions, Result, memlock,
};

/// A queue pair. Its two queues can be moved to different threads, and it lives while either does.
#[derive(Debug)]
#[doc(alias = "ibv_qp")]
#[non_exhaustive]
pub struct QueuePair {
    /// Where sends are posted.
    pub send: SendQueue,
    /// Where receives are posted.
    pub recv: RecvQueue,
}

impl QueuePair {
    /// Makes a queue pair, in the RESET state.
    #[doc(alias = "ibv_create_qp")]
    pub fn new(
        pd: &ProtectionDomain,
        options: &QpOptions,
        send_cq: &CompletionQueue,
        recv_cq: &CompletionQueue,
        srq: Option<&SharedReceiveQueue>,
    ) -> Result<Self> {
        Self::create(pd, options, [send_cq, recv_cq], srq, false)
    }

    /// `safe` says that only [`Buffer`](crate::Buffer)s will be posted to it.
    pub(crate) fn create(
        pd: &ProtectionDomain,
        options: &QpOptions,
        [send_cq, recv_cq]: [&CompletionQueue; 2],
        srq: Option<&SharedReceiveQueue>,
        safe: bool,
    ) -> Result<Self> {
        let (id, context, asked) = (ObjectId::fresh(), pd.context(), options.capacity);
        let parents = [Some(&send_cq.object), Some(&recv_cq.object), srq.map(|srq| &srq.object)];
        let created = pd.0.call("create a queue pair", |provider, pd| {
            if parents.iter().flatten().any(|parent| !parent.context.is(context)) {
                return Err(Error::invalid("a CQ or the SRQ belongs to another context"));
            }
            let spec = QpSpec {
                id,
                kind: options.kind,
                pd,
                send_cq: send_cq.object.handle(),
                recv_cq: recv_cq.object.handle(),
                srq: srq.map(|srq| srq.object.handle()),
                capacity: asked,
                addresses_are_pointers: safe,
            };
            // SAFETY: every handle is live and, as just checked, this provider's.
            unsafe { provider.create_qp(&spec) }
        });
        let NewQp { handle, number, capacity, sends, receives } = created.map_err(|error| {
            let error = context.explain_sizes(error, |device| {
                [
                    ("send_depth", asked.send_depth, device.max_qp_wr),
                    ("recv_depth", asked.recv_depth, device.max_qp_wr),
                    ("send_sges", asked.send_sges, device.max_sge),
                    ("recv_sges", asked.recv_sges, device.max_sge),
                ]
            });
            let entries = u64::from(asked.send_depth) + u64::from(asked.recv_depth);
            memlock::explain_queue(context, error, entries)
        })?;
        let object = pd.child(ObjectKind::Qp, handle);
        object.keep(parents.map(Option::<&_>::cloned));
        let control = Arc::new(QpControl::new(object, pd, options, id, number, capacity, safe));
        let process = context.process();
        let recv = RecvQueue {
            end: receives,
            // Without a bound here, the end itself says that there is an SRQ.
            max_sge: if srq.is_some() { u32::MAX } else { capacity.recv_sges },
            process,
            state: control.state.clone(),
            _owner: control.clone(),
        };
        Ok(Self { send: SendQueue { end: sends, process, pd: pd.id(), control }, recv })
    }

    /// Moves from RESET to INIT as the options say, and a UD queue pair on to RTS.
    pub fn start(&self) -> Result<()> {
        self.send.control.start()
    }

    /// Moves to RESET. Posted requests vanish without a completion.
    ///
    /// # Safety
    ///
    /// After a reset, rdmavt can take a receive again that was posted before it. The memory of
    /// every receive ever posted must therefore stay valid, or be deregistered. Both queues must
    /// still be the ones that this queue pair was made with.
    pub unsafe fn reset(&mut self) -> Result<()> {
        self.apply(&QpChange::to(QpState::RESET))?;
        if let Receives::Ring(ring) = &mut self.recv.end {
            ring.reload()?;
        }
        Ok(())
    }
}

impl Deref for QueuePair {
    type Target = QpControl;

    fn deref(&self) -> &QpControl {
        &self.send.control
    }
}

/// Where sends are posted.
#[derive(Debug)]
pub struct SendQueue {
    /// Declared before `control`, so that it is dropped first.
    end: Box<dyn PostSend>,
    process: Process,
    pub(crate) pd: PdId,
    pub(crate) control: Arc<QpControl>,
}

impl SendQueue {
    /// The queue pair that this belongs to.
    pub fn control(&self) -> &QpControl {
        &self.control
    }

    /// Posts `requests` in order.
    ///
    /// # Safety
    ///
    /// The memory that a request names must stay valid until the request has ended, or the queue
    /// pair is reset or destroyed. Until then it must not be written, nor read if the request fills
    /// it. Inline data need only be readable during this call.
    ///
    /// A request ends by its own completion. An unsignalled send or write also ends by that of a
    /// later request. A read or an atomic does not, so signal it: on iWARP a later request can
    /// complete while a read's data is still to come. On siw, signal every request: TCP may still
    /// hold the pages of an unsignalled one. On other iWARP devices, the memory that a read fills
    /// needs `REMOTE_WRITE`.
    #[inline(always)]
    #[doc(alias = "ibv_post_send")]
    pub unsafe fn post(&mut self, requests: &[SendRequest<'_>]) -> Result<(), Refusal> {
        self.check_ready().map_err(|error| Refusal { accepted: 0, error })?;
        let (control, pd) = (&*self.control, self.pd);
        // SAFETY: the requests have passed the checks that the trait promises, and the caller
        // answers for the memory.
        post_checked(
            requests,
            |request| check(control, pd, request),
            |requests| unsafe { self.end.post(requests) },
        )
    }

    /// Fails if a post would refuse `request` for what it is.
    pub(crate) fn check(&self, request: &SendRequest<'_>) -> Result<()> {
        check_any(&self.control, self.pd, request).and_then(|()| self.end.check(request))
    }

    #[inline]
    fn check_ready(&self) -> Result<()> {
        self.process.check()?;
        if self.control.state.get() == QpState::RTS { Ok(()) } else { self.check_state() }
    }

    #[cold]
    fn check_state(&self) -> Result<()> {
        let control = &self.control;
        let text = if matches!(control.state.get(), QpState::RESET | QpState::INIT | QpState::RTR)
            && !control.was_connected_by_kernel()
        {
            "the queue pair is not ready to send; connect it first"
        } else if control.state.get() == QpState::ERR
            && control.pd().context().quirks().abandons_late_sends
        {
            "the queue pair has failed, and takes no more sends"
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::InvalidState, text))
    }
}

#[inline(always)]
fn check(qp: &QpControl, pd: PdId, request: &SendRequest<'_>) -> Result<()> {
    let usual = matches!(request.operation, Operation::Send | Operation::Write(_))
        && qp.kind() != QpType::UD
        && !request.flags.contains(SendFlags::INLINE)
        && request.sges.len() <= qp.capacity().send_sges as usize;
    if usual { Ok(()) } else { check_any(qp, pd, request) }
}

#[inline(never)]
fn check_any(qp: &QpControl, pd: PdId, request: &SendRequest<'_>) -> Result<()> {
    let capacity = qp.capacity();
    check_sge_count(request.sges.len(), capacity.send_sges)?;
    let inline = request.flags.contains(SendFlags::INLINE);
    if inline && request.length() > capacity.max_inline.into() {
        let text = "the inline data has {} bytes, but the queue pair takes {}";
        let numbers = [request.length(), capacity.max_inline.into()];
        return Err(Error::with_numbers(ErrorKind::InvalidInput, text, numbers));
    }
    let fault = match (request.operation, qp.kind() == QpType::UD) {
        (Operation::Datagram { ah, .. }, true) if ah.pd == pd => return Ok(()),
        (Operation::Datagram { .. }, true) => {
            "the address handle belongs to another protection domain"
        }
        (Operation::Datagram { .. }, false) => "only a UD queue pair sends datagrams",
        (_, true) => "a UD queue pair sends only datagrams",
        (Operation::Send | Operation::Write(_), _) => return Ok(()),
        (Operation::SendAndInvalidate { .. }, _) if request.immediate.is_none() => return Ok(()),
        (Operation::Bind(bind), _) if bind.window.pd != pd || bind.region.pd != pd => {
            "the window or its region belongs to another protection domain"
        }
        (Operation::Bind(_) | Operation::Invalidate { .. }, _) if !request.sges.is_empty() => {
            "an operation on a window takes no local memory"
        }
        _ if inline || request.immediate.is_some() => {
            "reads, atomics and operations on windows take no inline or immediate data"
        }
        _ => return Ok(()),
    };
    Err(Error::invalid(fault))
}
