//! Queue pairs by address and key.

use std::ops::Deref;
use std::sync::Arc;

use ib_provider::{NewQp, ObjectKind, QpSpec, memlock};
use ib_sys::trace;

use super::{CompletionQueue, RecvEnd, RecvQueue, SendQueue, SharedReceiveQueue};
use crate::abi::QpState;
use crate::{Error, ObjectId, ProtectionDomain, QpChange, QpControl, QpOptions, Result};

/// A queue pair. Its two queues can be moved to different threads, and it lives while either does.
///
/// ```
/// use ib_verbs::{CqOptions, QpOptions, QpState, raw};
/// # let pd = ib_soft::Fabric::private()?.device().open()?.create_pd()?;
/// let cq = raw::CompletionQueue::new(pd.context(), &CqOptions::new(128))?;
/// let qp = raw::QueuePair::new(&pd, &QpOptions::rc(), &cq, &cq, None)?;
/// assert_eq!(qp.query()?.state, QpState::RESET);
/// qp.start()?;
/// assert_eq!(qp.query()?.state, QpState::INIT);
/// # Ok::<(), ib_verbs::Error>(())
/// ```
///
/// The [module's example](super) goes on to post.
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
    ///
    /// # Errors
    ///
    /// As [`ProtectionDomain::create_qp`], but that only [`start`](Self::start) checks the port.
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
            memlock::explain_queue(context.quirks(), error, entries)
        })?;
        let object = pd.child(ObjectKind::Qp, handle);
        object.keep(parents.map(Option::<&_>::cloned));
        trace!(
            DEBUG,
            object = ?object,
            id = id.0,
            qp = %number,
            kind = ?options.kind,
            send_depth = capacity.send_depth,
            recv_depth = capacity.recv_depth,
            "created a queue pair"
        );
        let control = Arc::new(QpControl::new(object, pd, options, id, number, capacity, safe));
        let process = context.process();
        let recv = RecvQueue {
            end: RecvEnd::new(receives.unwrap_or_else(|| RecvQueue::uses_srq().into())),
            // Without a bound here, the end itself says that there is an SRQ.
            max_sge: if srq.is_some() { u32::MAX } else { capacity.recv_sges },
            process,
            state: control.state.clone(),
            _owner: control.clone(),
        };
        Ok(Self { send: SendQueue::new(sends, control), recv })
    }

    /// Its control, for the connection manager to keep. The queue pair lives while that does.
    pub fn shared_control(&self) -> Arc<QpControl> {
        self.send.control.clone()
    }

    /// Moves from RESET to INIT as the options say, and a UD queue pair on to RTS.
    ///
    /// # Errors
    ///
    /// As [`QpControl::modify`].
    pub fn start(&self) -> Result<()> {
        self.send.control.start()
    }

    /// Moves to RESET. Posted requests vanish without a completion.
    ///
    /// # Errors
    ///
    /// As [`QpControl::modify`].
    ///
    /// # Safety
    ///
    /// After a reset, rdmavt can take a receive again that was posted before it. The memory of
    /// every receive ever posted must therefore stay valid, or be deregistered. Both queues must
    /// still be the ones that this queue pair was made with.
    pub unsafe fn reset(&mut self) -> Result<()> {
        self.apply(&QpChange::to(QpState::RESET))?;
        self.send.end.as_dyn().reset().and(self.recv.end.as_dyn().reset())
    }
}

impl Deref for QueuePair {
    type Target = QpControl;

    fn deref(&self) -> &QpControl {
        &self.send.control
    }
}
