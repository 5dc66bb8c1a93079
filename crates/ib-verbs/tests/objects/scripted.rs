//! A device that moves no data: it records what it is asked, and completes what the test tells it to.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};

use ib_provider::uverbs::{Channel, Client};
use ib_provider::{ArmCq, Completions, CqSpec, Events, Handle, MrSpec, NewCq, NewMr, NewQp};
use ib_provider::{
    NewSrq, ObjectKind, PollCq, PostRecv, PostSend, Provider, QpSpec, Quirks, SrqSpec,
};
use ib_types::{Gid, Lid, PKey, Qpn};
use ib_verbs::abi::{
    AsyncEventDesc, ModifyQp, QueryDeviceResp, QueryPortResp, QueryQpResp, SendFlags, Sge, Wc,
};
use ib_verbs::codec::{AbiVersion, Decoder};
use ib_verbs::raw::{RecvRequest, Refusal, SendRequest};
use ib_verbs::*;

/// The number of every queue pair.
pub(crate) const NUMBER: Qpn = Qpn::MULTICAST;
/// Somewhere to read or write.
pub(crate) const REMOTE: RemoteBuffer = RemoteBuffer { address: 0, len: 1 << 20, rkey: 1 };

/// A request as the device got it.
pub(crate) struct Posted {
    pub(crate) id: u64,
    pub(crate) signalled: bool,
    pub(crate) sges: Vec<Sge>,
    /// The bytes of inline data.
    pub(crate) inline: Option<Vec<u8>>,
}

#[derive(Default)]
pub(crate) struct State {
    /// Whether its one CQ is a ring. Otherwise that is polled by calls.
    pub(crate) has_ring: bool,
    /// Whether sends arrive as commands, at an end whose type `ib-verbs` knows.
    pub(crate) takes_commands: bool,
    pub(crate) quirks: Quirks,
    pub(crate) sends: Vec<Posted>,
    /// The ids of the receives.
    pub(crate) receives: Vec<u64>,
    /// How many more requests it takes, if there is a limit.
    pub(crate) accepts: Option<usize>,
    /// The live regions by key: address, length and access.
    pub(crate) regions: BTreeMap<u32, (u64, usize, Access)>,
    pub(crate) keeps_regions: bool,
    pub(crate) refuses_regions: bool,
    /// How many address handles are live.
    pub(crate) address_handles: u32,
    pub(crate) state: QpState,
    /// How often a queue pair has been queried.
    pub(crate) queries: u32,
    keys: u32,
    ring: Option<ipath::cq::Writer>,
    wcs: VecDeque<Wc>,
}

impl State {
    /// The part of `requests` that it takes, and its answer.
    fn admit<'a, T>(&mut self, requests: &'a [T]) -> (&'a [T], Result<(), Refusal>) {
        let accepted = requests.len().min(self.accepts.unwrap_or(usize::MAX));
        self.accepts = self.accepts.map(|limit| limit - accepted);
        let refusal = Refusal { accepted, error: Error::from_errno(libc::ENOMEM) };
        (&requests[..accepted], if accepted < requests.len() { Err(refusal) } else { Ok(()) })
    }
}

#[derive(Clone, Default)]
pub(crate) struct Script(Arc<Mutex<State>>);

impl Script {
    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub(crate) fn open(&self) -> Result<ProtectionDomain> {
        let script = self.clone();
        Device::new("script0", "script", move || Ok(Box::new(script.clone()))).open()?.create_pd()
    }

    /// Completes the send that was posted `index`th. A failure's vendor code is 100 more than that.
    pub(crate) fn complete(&self, index: usize, status: WcStatus) {
        let vendor_err = if status == WcStatus::SUCCESS { 0 } else { 100 + index as u32 };
        let wr_id = self.state().sends[index].id;
        self.push(Wc { wr_id, status, vendor_err, qp_num: NUMBER, ..Wc::default() });
    }

    pub(crate) fn push(&self, wc: Wc) {
        let mut state = self.state();
        match &mut state.ring {
            Some(ring) => assert_eq!(ring.push(&[wc]), Ok(1), "CQ overrun"),
            None => state.wcs.push_back(wc),
        }
    }
}

/// A queue pair in RTS, on a CQ of its own.
pub(crate) fn ready_qp(pd: &ProtectionDomain, depth: u32) -> Result<(QueuePair, CompletionQueue)> {
    ready_qp_with(pd, &QpOptions::rc().send_sges(2), depth)
}

/// The same of any kind.
pub(crate) fn ready_qp_with(
    pd: &ProtectionDomain,
    options: &QpOptions,
    depth: u32,
) -> Result<(QueuePair, CompletionQueue)> {
    let mut cq = pd.context().create_cq(depth)?;
    let qp = pd.create_qp(&options.clone().send_depth(depth), &mut cq)?;
    qp.modify(&QpChange::to(QpState::RTS)).map(|()| (qp, cq))
}

// SAFETY: it touches no memory but inline data, during the post.
unsafe impl PostSend for Script {
    unsafe fn post(&mut self, requests: &[SendRequest<'_>]) -> Result<(), Refusal> {
        let (requests, outcome) = self.state().admit(requests);
        self.state().sends.extend(requests.iter().map(|request| Posted {
            id: request.id,
            signalled: request.flags.contains(SendFlags::SIGNALED),
            sges: request.sges.to_vec(),
            inline: request.flags.contains(SendFlags::INLINE).then(|| {
                let bytes = |sge: &Sge| {
                    let start = std::ptr::with_exposed_provenance::<u8>(sge.addr as usize);
                    // SAFETY: inline data is readable during the post.
                    unsafe { std::slice::from_raw_parts(start, sge.length as usize) }
                };
                request.sges.iter().flat_map(bytes).copied().collect()
            }),
        }));
        outcome
    }
}

// SAFETY: as for sends.
unsafe impl PostRecv for Script {
    unsafe fn post(&mut self, requests: &[RecvRequest<'_>]) -> Result<(), Refusal> {
        let (requests, outcome) = self.state().admit(requests);
        self.state().receives.extend(requests.iter().map(|request| request.id));
        outcome
    }
}

// SAFETY: as for sends.
unsafe impl PollCq for Script {
    fn poll(&mut self, out: &mut [Wc]) -> Result<usize> {
        let wcs = &mut self.state().wcs;
        let count = out.len().min(wcs.len());
        out.iter_mut().zip(wcs.drain(..count)).for_each(|(place, wc)| *place = wc);
        Ok(count)
    }
}

macro_rules! unscripted {
    ($($(($unsafe:tt))? fn $name:ident($($argument:ty),*) -> $result:ty;)*) => {$(
        $($unsafe)? fn $name(&self $(, _: $argument)*) -> $result {
            unreachable!("no test calls {}", stringify!($name))
        }
    )*};
}

// SAFETY: it writes only the response.
unsafe impl Channel for Script {
    fn version(&self) -> AbiVersion {
        AbiVersion::V6
    }

    unsafe fn command(&self, bytes: &[u8]) -> Result<()> {
        let (post, requests) = Decoder::default().decode(bytes)?.post_send()?;
        let requests = Vec::from_iter(requests.map(|(wr, sges)| (wr, Vec::from_iter(sges))));
        let (taken, outcome) = self.state().admit(&requests);
        self.state().sends.extend(taken.iter().map(|(wr, sges)| Posted {
            id: wr.wr_id,
            signalled: wr.send_flags.contains(SendFlags::SIGNALED),
            sges: sges.clone(),
            inline: None,
        }));
        outcome.map_err(|Refusal { accepted, error }| {
            // SAFETY: the caller answers for the response, which counts the bad request from 1.
            unsafe {
                std::ptr::with_exposed_provenance_mut::<u32>(post.response as usize)
                    .write(accepted as u32 + 1)
            };
            error
        })
    }

    unscripted! {
        fn driver_version() -> u32;
        fn map(u64, usize) -> Result<ib_provider::Mapping>;
        fn gids(u8) -> Result<Vec<GidEntry>>;
        fn pkeys(u8) -> Result<Vec<PKey>>;
    }
}

impl ArmCq for Script {
    unscripted! {
        (unsafe) fn arm(Notify) -> Result<()>;
    }
}

// SAFETY: as for sends.
unsafe impl Provider for Script {
    fn query_device(&self) -> Result<QueryDeviceResp> {
        Ok(QueryDeviceResp { phys_port_cnt: 1, ..Default::default() })
    }

    fn query_port(&self, _: u8) -> Result<QueryPortResp> {
        Ok(QueryPortResp { max_msg_sz: 1 << 30, ..Default::default() })
    }

    fn quirks(&self) -> Quirks {
        self.state().quirks
    }

    fn alloc_pd(&self) -> Result<Handle> {
        Ok(Handle(0))
    }

    unsafe fn register(&self, spec: &MrSpec) -> Result<NewMr> {
        let mut state = self.state();
        if state.refuses_regions {
            return Err(Error::from_errno(libc::EIO));
        }
        state.keys += 1;
        let key = state.keys;
        state.regions.insert(key, (spec.iova, spec.len, spec.access));
        Ok(NewMr { handle: Handle(key.into()), lkey: key, rkey: key })
    }

    unsafe fn create_cq(&self, spec: &CqSpec) -> Result<NewCq> {
        let (mut state, entries) = (self.state(), spec.entries);
        let mut end = Completions::calls(self.clone());
        if state.has_ring {
            let (writer, reader) = ipath::cq::pair(entries)?;
            (state.ring, end) = (Some(writer), reader.into());
        }
        Ok(NewCq { handle: Handle(0), entries, end, arm: Box::new(self.clone()) })
    }

    /// A ring stays as it is. Any other end is replaced, as rxe's is.
    unsafe fn resize_cq(&self, _: Handle, entries: u32, end: &mut Completions) -> Result<u32> {
        if !self.state().has_ring {
            *end = Completions::calls(self.clone());
        }
        Ok(entries)
    }

    unsafe fn create_qp(&self, spec: &QpSpec) -> Result<NewQp> {
        Ok(NewQp {
            handle: Handle(0),
            number: NUMBER,
            capacity: spec.capacity,
            sends: if self.state().takes_commands {
                // So shallow a queue makes a batch take several commands.
                Client::new(Arc::new(self.clone())).send_commands(0, 3, spec.capacity.send_sges)
            } else {
                Box::new(self.clone())
            },
            receives: Some(Box::new(self.clone())),
        })
    }

    unsafe fn create_srq(&self, &SrqSpec { depth, max_sge, .. }: &SrqSpec) -> Result<NewSrq> {
        Ok(NewSrq { handle: Handle(0), depth, max_sge, end: Box::new(self.clone()) })
    }

    unsafe fn resize_srq(
        &self,
        _: Handle,
        depth: u32,
        _: u32,
        _: &mut Box<dyn PostRecv>,
    ) -> Result<u32> {
        Ok(depth)
    }

    unsafe fn modify_qp(&self, _: Handle, change: &ModifyQp) -> Result<()> {
        self.state().state = change.qp_state;
        Ok(())
    }

    unsafe fn query_qp(&self, _: Handle) -> Result<QueryQpResp> {
        self.state().queries += 1;
        Ok(QueryQpResp { qp_state: self.state().state, ..Default::default() })
    }

    unsafe fn create_ah(&self, _: Handle, _: &Path) -> Result<Handle> {
        self.state().address_handles += 1;
        Ok(Handle(0))
    }

    unsafe fn destroy(&self, kind: ObjectKind, handle: Handle) -> Result<()> {
        let mut state = self.state();
        match kind {
            ObjectKind::Mr if state.keeps_regions => return Err(Error::from_errno(libc::EIO)),
            ObjectKind::Mr => drop(state.regions.remove(&(handle.0 as u32))),
            ObjectKind::Ah => state.address_handles -= 1,
            _ => {}
        }
        Ok(())
    }

    unscripted! {
        fn gids(u8) -> Result<Vec<GidEntry>>;
        fn pkeys(u8) -> Result<Vec<PKey>>;
        fn completion_vectors() -> u32;
        fn events() -> &dyn Events<AsyncEventDesc>;
        fn create_channel() -> Result<(Handle, Box<dyn Events<ObjectId>>)>;
        (unsafe) fn attach_multicast(Handle, Gid, Lid) -> Result<()>;
        (unsafe) fn detach_multicast(Handle, Gid, Lid) -> Result<()>;
        (unsafe) fn arm_srq(Handle, u32) -> Result<()>;
        (unsafe) fn query_srq(Handle) -> Result<SrqStatus>;
    }
}
