//! The verbs, each as a call to the library.

use std::ffi::c_int;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use ib_provider::system::KernelDevice;
use ib_provider::{
    ArmCq, Completions, CqSpec, Events, Handle, MrSpec, NewCq, NewMr, NewQp, NewSrq, Notify,
    ObjectKind, PostRecv, Provider, QpSpec, Quirks, SrqSpec,
};
use ib_provider::{Error, GidEntry, ObjectId, Path, Result, SrqStatus};
use ib_types::{Gid, Lid, PKey};
use ib_uverbs::abi::{
    ACCESS_OPTIONAL_RANGE, AsyncEventDesc, AtomicCap, DriverId, ModifyQp, MwType, QpAttrMask,
    QpState, QpType, QueryDeviceResp, QueryPortResp, QueryQpResp, SrqAttrMask, Wc,
};

use crate::abi::extended::VerbsContext;
use crate::abi::prefix::Cq;
use crate::abi::{
    self, AhAttr, CqInitAttrEx, DeviceAttr, Mr, PortAttr, QpAttr, QpInitAttr, SrqAttr, SrqInitAttr,
};
use crate::context::{Channel, Opened, handle, pointer};
use crate::doorbell::Doorbell;
use crate::library::{Library, created, status, unavailable};
use crate::poller::Poller;
use crate::siw::Spacer;
use crate::thread_domain::ThreadDomains;
use crate::unlocked::{Hold, UnlockedCqs};
use crate::workarounds::Workarounds;
use crate::{Receiver, Sender, convert, mlx5};

pub(crate) struct RdmaCore {
    pub(crate) opened: Arc<Opened>,
    library: &'static Library,
    device: KernelDevice,
    workarounds: Workarounds,
    /// These two are for libmlx5.
    thread_domains: Option<ThreadDomains>,
    unlocked: Option<UnlockedCqs>,
    _spacer: Option<Spacer>,
}

impl RdmaCore {
    pub(crate) fn new(opened: Arc<Opened>, device: KernelDevice) -> Result<Self> {
        let (driver, iwarp) = (device.driver(), device.is_iwarp());
        let workarounds = Workarounds { driver, iwarp, atomics: true, read_sges: usize::MAX };
        // SAFETY: the context is open.
        let verbs = (driver == DriverId::MLX5)
            .then(|| unsafe { VerbsContext::of(opened.context()) })
            .flatten();
        let thread_domains = verbs.map(|verbs| ThreadDomains::new(opened.clone(), verbs));
        let (library, unlocked) = (opened.library, verbs.map(UnlockedCqs::new));
        let _spacer = (driver == DriverId::SIW).then(|| Spacer::new(&opened)).flatten();
        let mut provider =
            Self { library, opened, device, workarounds, thread_domains, unlocked, _spacer };
        let limits = provider.query_device()?;
        provider.workarounds.atomics = limits.atomic_cap != AtomicCap::NONE;
        if let limit @ 1.. = limits.max_sge_rd {
            provider.workarounds.read_sges = limit as usize;
        }
        Ok(provider)
    }

    /// Must be kept while the library may remove a queue pair's CQEs from their rings.
    ///
    /// # Safety
    ///
    /// The queue pair must be live.
    unsafe fn hold_cqs_of(&self, qp: Handle) -> Result<Option<[Option<Hold>; 2]>> {
        // SAFETY: the contract is the same.
        self.unlocked.as_ref().map(|it| unsafe { it.hold_cqs_of(qp) }).transpose()
    }

    unsafe fn modify_srq(&self, srq: Handle, mut attr: SrqAttr, mask: SrqAttrMask) -> Result<()> {
        // SAFETY: the caller's handle is a live SRQ's.
        status(unsafe { (self.library.ibv_modify_srq)(pointer(srq), &mut attr, mask.bits()) })
    }
}

fn int(value: u32) -> Result<c_int> {
    value.try_into().map_err(|_| Error::from_errno(libc::EINVAL))
}

fn too_old(function: &str) -> Error {
    unavailable(format!("this libibverbs is too old to have {function}; install a newer rdma-core"))
}

/// # Safety
///
/// The region must be live.
pub(crate) unsafe fn new_mr(region: NonNull<Mr>) -> NewMr {
    // SAFETY: the caller's region is live.
    let Mr { lkey, rkey, .. } = unsafe { region.read() };
    NewMr { handle: handle(region), lkey, rkey }
}

struct Arm(Arc<Opened>, Handle, Workarounds);

impl ArmCq for Arm {
    unsafe fn arm(&self, notify: Notify) -> Result<()> {
        let Self(opened, cq, workarounds) = self;
        // siw takes no receive for solicited, so it would never announce one.
        let solicited_only = notify == Notify::Solicited && workarounds.driver != DriverId::SIW;
        // SAFETY: the CQ is live.
        status(unsafe { (opened.operations.req_notify_cq)(pointer(*cq), solicited_only.into()) })
    }
}

// SAFETY: libibverbs and its drivers keep these promises, and may be called from any thread. A
// destroy that fails, even on a removed device, is reported, so that the memory leaks.
unsafe impl Provider for RdmaCore {
    fn query_device(&self) -> Result<QueryDeviceResp> {
        let mut attr = DeviceAttr::default();
        // SAFETY: the context is open, and `attr` is ours to be written.
        status(unsafe { (self.library.ibv_query_device)(self.opened.context(), &mut attr) })?;
        Ok(convert::device(&attr))
    }

    fn query_port(&self, port: u8) -> Result<QueryPortResp> {
        let mut attr = PortAttr::default();
        // SAFETY: as above. This symbol writes no member that was added after `flags`.
        status(unsafe { (self.library.ibv_query_port)(self.opened.context(), port, &mut attr) })?;
        Ok(convert::port(&attr))
    }

    fn gids(&self, port: u8) -> Result<Vec<GidEntry>> {
        // SAFETY: the context keeps its file open.
        let file = unsafe { BorrowedFd::borrow_raw(self.opened.command_fd) };
        self.device.gids_through(file, port)
    }

    fn pkeys(&self, port: u8) -> Result<Vec<PKey>> {
        self.device.pkeys(port)
    }

    fn quirks(&self) -> Quirks {
        self.device.quirks()
    }

    fn completion_vectors(&self) -> u32 {
        self.opened.vectors
    }

    fn events(&self) -> &dyn Events<AsyncEventDesc> {
        &*self.opened
    }

    fn alloc_pd(&self) -> Result<Handle> {
        // SAFETY: the context is open.
        created(|| unsafe { (self.library.ibv_alloc_pd)(self.opened.context()) }).map(handle)
    }

    unsafe fn register(&self, spec: &MrSpec) -> Result<NewMr> {
        let (pd, access) = (pointer(spec.pd), spec.access.bits());
        let start = ptr::with_exposed_provenance_mut(spec.address);
        // SAFETY: the handle is live, and the caller keeps the memory valid.
        unsafe {
            let region = match self.library.ibv_reg_mr_iova2 {
                Some(register) => created(|| register(pd, start, spec.len, spec.iova, access)),
                // Only the newer call takes the flags that a driver may ignore.
                None if spec.iova == spec.address as u64 => created(|| {
                    (self.library.ibv_reg_mr)(pd, start, spec.len, access & !ACCESS_OPTIONAL_RANGE)
                }),
                None => Err(too_old("ibv_reg_mr_iova2")),
            };
            Ok(new_mr(region?))
        }
    }

    unsafe fn register_dmabuf(&self, dmabuf: BorrowedFd<'_>, spec: &MrSpec) -> Result<NewMr> {
        let register = self.library.ibv_reg_dmabuf_mr;
        let register = register.ok_or_else(|| too_old("ibv_reg_dmabuf_mr"))?;
        let (pd, offset, fd) = (pointer(spec.pd), spec.address as u64, dmabuf.as_raw_fd());
        // SAFETY: the handle is live, and the caller answers for the memory.
        unsafe {
            let region =
                created(|| register(pd, offset, spec.len, spec.iova, fd, spec.access.bits()));
            Ok(new_mr(region?))
        }
    }

    unsafe fn create_window(&self, pd: Handle, kind: MwType) -> Result<(Handle, u32)> {
        // SAFETY: the handle is live, and so is the new window.
        unsafe {
            let window = created(|| (self.opened.operations.alloc_mw)(pointer(pd), kind.0.into()))?;
            Ok((handle(window), window.read().rkey))
        }
    }

    unsafe fn create_ah(&self, pd: Handle, path: &Path) -> Result<Handle> {
        let mut attr = AhAttr::from(*path);
        // SAFETY: the handle is live.
        created(|| unsafe { (self.library.ibv_create_ah)(pointer(pd), &mut attr) }).map(handle)
    }

    fn create_channel(&self) -> Result<(Handle, Box<dyn Events<ObjectId>>)> {
        let channel = Channel::new(&self.opened)?;
        Ok((channel.handle, Box::new(channel)))
    }

    unsafe fn create_cq(&self, spec: &CqSpec) -> Result<NewCq> {
        let (entries, vector) = (int(spec.entries)?, int(spec.vector)?);
        let id = ptr::without_provenance_mut(spec.id.0 as usize);
        let (context, channel) =
            (self.opened.context(), spec.channel.map_or(ptr::null_mut(), pointer));
        // SAFETY: the context and the channel are live, and so is the new CQ.
        unsafe {
            let attr = CqInitAttrEx {
                cqe: spec.entries,
                cq_context: spec.id.0 as usize,
                channel: spec.channel.map_or(0, |it| it.0 as usize),
                comp_vector: spec.vector,
                ..CqInitAttrEx::default()
            };
            let (cq, handshake) =
                match self.unlocked.as_ref().and_then(|it| it.create(context, attr)) {
                    Some((cq, handshake)) => (cq, Some(handshake)),
                    None => (
                        created(|| {
                            (self.library.ibv_create_cq)(context, entries, id, channel, vector)
                        })?,
                        None,
                    ),
                };
            self.opened.sources.add(handle(cq), spec.id);
            let end = Poller { cq: handle(cq), poll: self.opened.operations.poll_cq, handshake };
            Ok(NewCq {
                handle: handle(cq),
                entries: self.workarounds.cq_entries(spec.entries, cq.read().cqe),
                end: Completions::calls(end),
                arm: Box::new(Arm(self.opened.clone(), handle(cq), self.workarounds)),
            })
        }
    }

    unsafe fn resize_cq(&self, cq: Handle, entries: u32, _: &mut Completions) -> Result<u32> {
        let cq = pointer::<Cq>(cq);
        // SAFETY: the handle is live.
        unsafe {
            status((self.library.ibv_resize_cq)(cq, int(entries)?))?;
            if self.unlocked.is_some() {
                // libmlx5 tells the adapter its place in the new ring in any poll but an empty extended one.
                (self.opened.operations.poll_cq)(cq, 0, &mut Wc::default());
            }
            Ok(self.workarounds.cq_entries(entries, (*cq).cqe))
        }
    }

    unsafe fn create_qp(&self, spec: &QpSpec) -> Result<NewQp> {
        if let (Some(unlocked), QpType::UD) = (&self.unlocked, spec.kind) {
            unlocked.expect_datagrams(spec.recv_cq)?;
        }
        let mut attr = QpInitAttr {
            // C code that reads the events of a shared context would follow anything else.
            qp_context: 0,
            send_cq: spec.send_cq.0 as usize,
            recv_cq: spec.recv_cq.0 as usize,
            srq: spec.srq.map_or(0, |srq| srq.0 as usize),
            cap: spec.capacity.into(),
            qp_type: spec.kind.0.into(),
            sq_sig_all: 0,
        };
        // SAFETY: every handle is live.
        let qp = unsafe {
            let mut create = |pd: Handle| {
                if self.workarounds.driver == DriverId::MLX5 && !spec.addresses_are_pointers {
                    mlx5::create_qp(self.opened.context(), pd.0 as usize, &mut attr)
                } else {
                    created(|| (self.library.ibv_create_qp)(pointer(pd), &mut attr))
                }
            };
            match &self.thread_domains {
                Some(domains) => domains.create_qp(spec.pd, create),
                None => create(spec.pd),
            }
        }?;
        self.opened.sources.add(handle(qp), spec.id);
        let (opened, workarounds) = (self.opened.clone(), self.workarounds);
        let doorbell = Doorbell { opened, driver: workarounds.driver, qp: handle(qp) };
        let (operations, capacity) = (&self.opened.operations, convert::capacity(&attr.cap));
        Ok(NewQp {
            handle: handle(qp),
            // SAFETY: the queue pair has just been made.
            number: unsafe { qp.read() }.qp_num,
            capacity,
            sends: Box::new(Sender::new(doorbell, workarounds, capacity.send_depth)),
            receives: spec.srq.is_none().then(|| {
                let queue = (handle(qp), operations.post_recv);
                Box::new(Receiver::new(queue, workarounds, capacity.recv_depth, capacity.recv_sges))
                    as _
            }),
        })
    }

    unsafe fn modify_qp(&self, qp: Handle, change: &ModifyQp) -> Result<()> {
        let (mut attr, mask) = (QpAttr::from(change), change.attr_mask.bits());
        // SAFETY: the handle is live.
        unsafe {
            let resets =
                change.attr_mask.contains(QpAttrMask::STATE) && change.qp_state == QpState::RESET;
            let _holds = if resets { self.hold_cqs_of(qp)? } else { None };
            status((self.library.ibv_modify_qp)(pointer(qp), &mut attr, mask))
        }
    }

    unsafe fn query_qp(&self, qp: Handle) -> Result<QueryQpResp> {
        let (mut attr, mut init) = (QpAttr::default(), QpInitAttr::default());
        let mask = QpAttrMask::all().difference(QpAttrMask::RATE_LIMIT).bits();
        // SAFETY: the handle is live, and both structs are ours to be written.
        status(unsafe { (self.library.ibv_query_qp)(pointer(qp), &mut attr, mask, &mut init) })?;
        Ok(convert::qp(&attr, &init.cap))
    }

    unsafe fn attach_multicast(&self, qp: Handle, gid: Gid, lid: Lid) -> Result<()> {
        // SAFETY: the handle is live.
        status(unsafe {
            (self.library.ibv_attach_mcast)(pointer(qp), &abi::aligned(gid), lid.get())
        })
    }

    unsafe fn detach_multicast(&self, qp: Handle, gid: Gid, lid: Lid) -> Result<()> {
        // SAFETY: the handle is live.
        status(unsafe {
            (self.library.ibv_detach_mcast)(pointer(qp), &abi::aligned(gid), lid.get())
        })
    }

    unsafe fn create_srq(&self, spec: &SrqSpec) -> Result<NewSrq> {
        let mut init = SrqInitAttr {
            srq_context: 0,
            attr: SrqAttr { max_wr: spec.depth, max_sge: spec.max_sge, srq_limit: 0 },
        };
        // SAFETY: the handle is live.
        let srq =
            created(|| unsafe { (self.library.ibv_create_srq)(pointer(spec.pd), &mut init) })?;
        self.opened.sources.add(handle(srq), spec.id);
        let SrqAttr { max_wr: depth, max_sge, .. } = init.attr;
        let queue = (handle(srq), self.opened.operations.post_srq_recv);
        let end = Box::new(Receiver::new(queue, self.workarounds, depth, max_sge));
        Ok(NewSrq { handle: handle(srq), depth, max_sge, end })
    }

    unsafe fn resize_srq(
        &self,
        srq: Handle,
        max_wr: u32,
        _: u32,
        _: &mut Box<dyn PostRecv>,
    ) -> Result<u32> {
        let attr = SrqAttr { max_wr, ..SrqAttr::default() };
        // SAFETY: the handle is live.
        unsafe {
            self.modify_srq(srq, attr, SrqAttrMask::MAX_WR)?;
            Ok(self.query_srq(srq).map_or(max_wr, |status| status.depth))
        }
    }

    unsafe fn arm_srq(&self, srq: Handle, srq_limit: u32) -> Result<()> {
        let attr = SrqAttr { srq_limit, ..SrqAttr::default() };
        // SAFETY: the handle is live.
        unsafe { self.modify_srq(srq, attr, SrqAttrMask::LIMIT) }
    }

    unsafe fn query_srq(&self, srq: Handle) -> Result<SrqStatus> {
        let mut attr = SrqAttr::default();
        // SAFETY: the handle is live, and `attr` is ours to be written.
        status(unsafe { (self.library.ibv_query_srq)(pointer(srq), &mut attr) })?;
        Ok(SrqStatus { depth: attr.max_wr, max_sge: attr.max_sge, limit: attr.srq_limit })
    }

    unsafe fn destroy(&self, kind: ObjectKind, object: Handle) -> Result<()> {
        let library = self.library;
        let destroy = || {
            // SAFETY: the handle is live, of this kind, and the caller's to destroy.
            status(unsafe {
                match kind {
                    ObjectKind::Pd => (library.ibv_dealloc_pd)(pointer(object)),
                    ObjectKind::Mr => (library.ibv_dereg_mr)(pointer(object)),
                    ObjectKind::Mw => (self.opened.operations.dealloc_mw)(pointer(object)),
                    ObjectKind::Ah => (library.ibv_destroy_ah)(pointer(object)),
                    ObjectKind::Cq => (library.ibv_destroy_cq)(pointer(object)),
                    ObjectKind::Qp => (library.ibv_destroy_qp)(pointer(object)),
                    ObjectKind::Srq => (library.ibv_destroy_srq)(pointer(object)),
                    _ => libc::EOPNOTSUPP,
                }
            })
        };
        let destroy = || self.opened.sources.remove(object, destroy);
        if let (Some(unlocked), ObjectKind::Cq) = (&self.unlocked, kind) {
            unlocked.remove(object);
        }
        let (Some(domains), ObjectKind::Qp) = (&self.thread_domains, kind) else {
            return destroy();
        };
        // SAFETY: the queue pair is live until that has destroyed it.
        unsafe {
            let _holds = self.hold_cqs_of(object)?;
            domains.destroy_qp(object, destroy)
        }
    }
}
