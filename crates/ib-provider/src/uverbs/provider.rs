//! The verbs that are the same for every kernel driver.

use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::sync::{Arc, Mutex};

use ib_sys::{Mapping, lock};
use ib_types::{Gid, Lid, PKey};
use zerocopy::{FromBytes, IntoBytes};

use super::channel::{Channel, EventFile};
use super::client::Client;
use super::driver::Driver;
use crate::specs::{CqSpec, MrSpec, NewCq, NewMr, NewQp, NewSrq, QpSpec, SrqSpec};
use crate::{Completions, Error, ErrorKind, Events, GidEntry, Handle, ObjectId, ObjectKind, Path};
use crate::{PostRecv, Provider, Quirks, Result, SrqStatus};
use ib_uverbs::abi::*;
use ib_uverbs::codec::Extras;

/// Starts a context on a fresh `channel`, with the driver's own `data` in the command. `start` is
/// given the driver's part of the response, and makes the driver, which may map doorbell pages.
///
/// # Errors
///
/// As [`Client::call`] for `GET_CONTEXT`, which the kernel refuses as
/// [`InvalidInput`](crate::ErrorKind::InvalidInput) on a channel that is not fresh. Otherwise that
/// of `start`.
///
/// # Safety
///
/// The driver and its data must be the right ones for the channel's device, and nothing else may
/// destroy or use the objects that the provider makes on the channel.
pub unsafe fn open<R: FromBytes, D: Driver>(
    channel: Arc<dyn Channel>,
    data: &[u8],
    start: impl FnOnce(&Client, R) -> Result<D>,
) -> Result<Box<dyn Provider>> {
    let client = Client::new(channel);
    let mut sole_fd: RawFd = -1;
    let completion_fd = (&raw mut sole_fd).expose_provenance() as u64;
    let extras = Extras { completion_fd, driver: data, ..Extras::default() };
    // SAFETY: `sole_fd` outlives the call, and the caller answers for any address in `data`.
    let (context, response) = unsafe { client.exchange(&GetContext::default(), extras) }?;
    // SAFETY: each descriptor has just been announced, and is adopted once.
    let adopt = |fd| unsafe { client.channel.adopt(fd) };
    let events = EventStream(adopt(context.async_fd as RawFd)?);
    let sole_channel = (sole_fd >= 0)
        .then(|| adopt(sole_fd))
        .transpose()?
        // The channel may share its own `Arc`, so only a fresh one counts our users.
        .map(|file| Mutex::new(Arc::new(EventStream(file)) as Arc<dyn EventFile>));
    let driver = Arc::new(start(&client, response)?);
    Ok(Box::new(Uverbs { client, driver, vectors: context.num_comp_vectors, events, sole_channel }))
}

struct Uverbs<D> {
    events: EventStream,
    /// Before ABI 3 a context has exactly one completion channel, which every CQ reports to.
    sole_channel: Option<Mutex<Arc<dyn EventFile>>>,
    vectors: u32,
    driver: Arc<D>,
    client: Client,
}

struct EventStream(Arc<dyn EventFile>);

impl EventStream {
    fn read<T: FromBytes + IntoBytes>(&self) -> Result<Option<T>> {
        let mut event = T::new_zeroed();
        Ok(self.0.read_event(event.as_mut_bytes())?.then_some(event))
    }
}

impl EventFile for EventStream {
    fn read_event(&self, event: &mut [u8]) -> Result<bool> {
        self.0.read_event(event)
    }
}

impl AsFd for EventStream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Events<AsyncEventDesc> for EventStream {
    fn next(&self) -> Result<Option<AsyncEventDesc>> {
        self.read()
    }
}

struct CompletionEvents<D>(EventStream, Arc<D>);

impl<D> AsFd for CompletionEvents<D> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl<D: Driver> Events<ObjectId> for CompletionEvents<D> {
    fn next(&self) -> Result<Option<ObjectId>> {
        let cq = self.0.read::<CompEventDesc>()?.map(|event| ObjectId(event.cq_handle));
        Ok(cq.inspect(|&cq| self.1.completion_event(cq)))
    }
}

fn narrow(handle: Handle) -> u32 {
    handle.0 as u32
}

impl<D> Uverbs<D> {
    /// Sends a command that holds no address but its response's, on the caller's handles.
    fn call<C: ib_uverbs::codec::Command>(&self, command: &C) -> Result<C::Response> {
        // SAFETY: every use in this file is of such a command.
        unsafe { self.client.call(command) }
    }
}

// SAFETY: the channel carries out commands as the kernel does, and the driver answers for its ends.
unsafe impl<D: Driver> Provider for Uverbs<D> {
    fn query_device(&self) -> Result<QueryDeviceResp> {
        self.call(&QueryDevice::default())
    }

    fn query_port(&self, port_num: u8) -> Result<QueryPortResp> {
        self.call(&QueryPort { port_num, ..Default::default() })
    }

    fn gids(&self, port: u8) -> Result<Vec<GidEntry>> {
        self.client.channel.gids(port)
    }

    fn pkeys(&self, port: u8) -> Result<Vec<PKey>> {
        self.client.channel.pkeys(port)
    }

    fn quirks(&self) -> Quirks {
        self.client.channel().quirks()
    }

    fn completion_vectors(&self) -> u32 {
        self.vectors
    }

    fn events(&self) -> &dyn Events<AsyncEventDesc> {
        &self.events
    }

    fn allocate(&self, len: usize) -> Result<Mapping> {
        self.client.channel.allocate(len)
    }

    fn alloc_pd(&self) -> Result<Handle> {
        self.driver.alloc_pd(&self.client, &AllocPd::default())
    }

    unsafe fn register(&self, spec: &MrSpec) -> Result<NewMr> {
        let register = RegMr {
            response: 0,
            start: spec.address as u64,
            length: spec.len as u64,
            hca_va: spec.iova,
            pd_handle: narrow(spec.pd),
            access_flags: spec.access,
        };
        // SAFETY: the caller keeps the memory valid.
        let RegMrResp { mr_handle, lkey, rkey } = unsafe { self.client.call(&register) }?;
        Ok(NewMr { handle: Handle(mr_handle.into()), lkey, rkey })
    }

    unsafe fn create_window(&self, pd: Handle, mw_type: MwType) -> Result<(Handle, u32)> {
        let window =
            self.call(&AllocMw { pd_handle: narrow(pd), mw_type, ..Default::default() })?;
        Ok((Handle(window.mw_handle.into()), window.rkey))
    }

    unsafe fn create_ah(&self, pd: Handle, path: &Path) -> Result<Handle> {
        let create = CreateAh { pd_handle: narrow(pd), attr: (*path).into(), ..Default::default() };
        // SAFETY: the contract is the same.
        unsafe { self.driver.create_ah(&self.client, pd, &create) }
    }

    fn create_channel(&self) -> Result<(Handle, Box<dyn Events<ObjectId>>)> {
        let events = |file| Box::new(CompletionEvents(EventStream(file), self.driver.clone()));
        if let Some(sole) = &self.sole_channel {
            let file = lock(sole);
            if Arc::strong_count(&file) > 1 {
                let text =
                    "before uverbs ABI 3 a context has one completion channel, and it is taken";
                return Err(Error::new(ErrorKind::Busy, text));
            }
            return Ok((Handle(0), events(file.clone())));
        }
        let fd = self.call(&CreateCompChannel::default())?.fd;
        // SAFETY: the descriptor has just been announced.
        let file = unsafe { self.client.channel.adopt(fd as RawFd) }?;
        Ok((Handle(fd.into()), events(file)))
    }

    unsafe fn create_cq(&self, spec: &CqSpec) -> Result<NewCq> {
        let create = CreateCq {
            user_handle: spec.id.0,
            cqe: spec.entries,
            comp_vector: spec.vector,
            comp_channel: spec.channel.map_or(-1, |fd| fd.0 as RawFd),
            ..Default::default()
        };
        // SAFETY: the contract is the same.
        unsafe { self.driver.create_cq(&self.client, &create) }
    }

    unsafe fn resize_cq(&self, cq: Handle, cqe: u32, end: &mut Completions) -> Result<u32> {
        let resize = ResizeCq { response: 0, cq_handle: narrow(cq), cqe };
        // SAFETY: the contract is the same.
        unsafe { self.driver.resize_cq(&self.client, &resize, end) }
    }

    unsafe fn create_qp(&self, spec: &QpSpec) -> Result<NewQp> {
        let create = CreateQp {
            user_handle: spec.id.0,
            pd_handle: narrow(spec.pd),
            send_cq_handle: narrow(spec.send_cq),
            recv_cq_handle: narrow(spec.recv_cq),
            srq_handle: spec.srq.map_or(0, narrow),
            max_send_wr: spec.capacity.send_depth,
            max_recv_wr: spec.capacity.recv_depth,
            max_send_sge: spec.capacity.send_sges,
            max_recv_sge: spec.capacity.recv_sges,
            max_inline_data: spec.capacity.max_inline,
            qp_type: spec.kind,
            is_srq: spec.srq.is_some().into(),
            ..Default::default()
        };
        // SAFETY: the contract is the same.
        unsafe { self.driver.create_qp(&self.client, spec, &create) }
    }

    unsafe fn modify_qp(&self, qp: Handle, change: &ModifyQp) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe {
            self.driver.modify_qp(&self.client, &ModifyQp { qp_handle: narrow(qp), ..*change })
        }
    }

    unsafe fn query_qp(&self, qp: Handle) -> Result<QueryQpResp> {
        let attr_mask = QpAttrMask::all().difference(QpAttrMask::RATE_LIMIT);
        self.call(&QueryQp { response: 0, qp_handle: narrow(qp), attr_mask })
    }

    unsafe fn attach_multicast(&self, qp: Handle, gid: Gid, mlid: Lid) -> Result<()> {
        self.call(&AttachMcast { gid, qp_handle: narrow(qp), mlid, reserved: 0 })
    }

    unsafe fn detach_multicast(&self, qp: Handle, gid: Gid, mlid: Lid) -> Result<()> {
        self.call(&DetachMcast { gid, qp_handle: narrow(qp), mlid, reserved: 0 })
    }

    unsafe fn create_srq(&self, spec: &SrqSpec) -> Result<NewSrq> {
        let create = CreateSrq {
            user_handle: spec.id.0,
            pd_handle: narrow(spec.pd),
            max_wr: spec.depth,
            max_sge: spec.max_sge,
            ..Default::default()
        };
        // SAFETY: the contract is the same.
        unsafe { self.driver.create_srq(&self.client, spec.pd, &create) }
    }

    unsafe fn resize_srq(
        &self,
        srq: Handle,
        max_wr: u32,
        max_sge: u32,
        end: &mut Box<dyn PostRecv>,
    ) -> Result<u32> {
        let attr_mask = SrqAttrMask::MAX_WR;
        let resize = ModifySrq { srq_handle: narrow(srq), attr_mask, max_wr, srq_limit: 0 };
        // SAFETY: the contract is the same.
        unsafe { self.driver.resize_srq(&self.client, &resize, max_sge, end) }
    }

    unsafe fn arm_srq(&self, srq: Handle, srq_limit: u32) -> Result<()> {
        let arm = ModifySrq {
            srq_handle: narrow(srq),
            attr_mask: SrqAttrMask::LIMIT,
            max_wr: 0,
            srq_limit,
        };
        // SAFETY: the contract is the same.
        unsafe { self.driver.arm_srq(&self.client, &arm) }
    }

    unsafe fn query_srq(&self, srq: Handle) -> Result<SrqStatus> {
        let status = self.call(&QuerySrq { srq_handle: narrow(srq), ..Default::default() })?;
        Ok(SrqStatus { depth: status.max_wr, max_sge: status.max_sge, limit: status.srq_limit })
    }

    unsafe fn destroy(&self, kind: ObjectKind, handle: Handle) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe { self.driver.destroy(&self.client, kind, handle) }
    }
}
