//! The commands that carry the driver's own data.

use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroU64;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ib_provider::uverbs::{self, Channel, Client, Driver};
use ib_provider::{Capacity, Completions, Error, ErrorKind, GidKind, Handle, NewCq, NewQp, NewSrq};
use ib_provider::{ObjectId, ObjectKind, PostRecv, Provider, QpSpec, Result};
use ib_sys::lock;
use ib_uverbs::abi::{AhAttr, AllocPd, AtomicCap, CreateAh, CreateCq, CreateQp, CreateSrq};
use ib_uverbs::abi::{DriverId, ExQueryDevice, ModifySrq, QpType, ResizeCq};
use zerocopy::IntoBytes;

use super::cq::{Armer, Cq, EventCounts, Membership};
use super::directory::Directory;
use super::poller::Poller;
use super::receiver::Receiver;
use super::records::{QueueMemory, Records, address};
use super::sender::{AddressHandle, Sender};
use super::sizes::{self, RecvSizes, SendSizes};
use super::tags::{Kind, Tags, table};
use super::uars::{BFREGS, LOW_LATENCY_BFREGS, Uars};
use crate::abi::{self, AllocUcontextReqV2, AllocUcontextResp, LibCaps, QpFlags};
use crate::cqe::Cqe;
use crate::doorbell::Bfreg;
use crate::ring::{RecvRing, SendRing};
use crate::wqe::{Av, BASIC_BLOCK, OCTOWORD};

/// The provider's name.
pub const NAME: &str = "mlx5";

/// Whether this provider drives devices with the given driver id.
pub fn drives(id: DriverId) -> bool {
    id == DriverId::MLX5
}

/// Starts a context on a fresh `channel`. The adapter must have CQE version 1.
///
/// # Errors
///
/// [`Unsupported`](ErrorKind::Unsupported) for another version of the driver's ABI or of CQEs,
/// the kernel's errno if the device cannot be queried or its UARs mapped, and otherwise as
/// [`uverbs::open`].
///
/// # Safety
///
/// The channel's device must be one that this provider [`drives`], and nothing else may destroy or
/// use the objects that the provider makes on it.
pub unsafe fn open(channel: Arc<dyn Channel>) -> Result<Box<dyn Provider>> {
    if channel.driver_version() != abi::VERSION {
        let text = "the driver's ABI is version {}, but the mlx5 provider knows {}";
        let numbers = [channel.driver_version().into(), abi::VERSION.into()];
        return Err(Error::with_numbers(ErrorKind::Unsupported, text, numbers));
    }
    let request = AllocUcontextReqV2 {
        total_num_bfregs: BFREGS,
        num_low_latency_bfregs: LOW_LATENCY_BFREGS,
        max_cqe_version: 1,
        lib_caps: LibCaps::UAR_4K,
        ..AllocUcontextReqV2::default()
    };
    // SAFETY: the driver matches the version, and the caller answers for the rest.
    unsafe { uverbs::open(channel, request.as_bytes(), Mlx5::start) }
}

struct Mlx5 {
    limits: AllocUcontextResp,
    max_sge: u32,
    has_atomics: bool,
    clock_khz: Option<NonZeroU64>,
    uars: Uars,
    records: Records,
    directory: Directory,
    events: EventCounts,
}

impl Mlx5 {
    fn start(client: &Client, limits: AllocUcontextResp) -> Result<Self> {
        if limits.cqe_version != 1 {
            let text = "this adapter's CQEs do not carry a user index, which the mlx5 provider \
                        needs; use the provider `rdmacore`";
            return Err(Error::new(ErrorKind::Unsupported, text));
        }
        // SAFETY: the command holds no address.
        let device = unsafe { client.call(&ExQueryDevice::default()) }?;
        Ok(Self {
            limits,
            max_sge: device.base.max_sge,
            has_atomics: device.base.atomic_cap != AtomicCap::NONE,
            clock_khz: NonZeroU64::new(device.hca_core_clock),
            uars: Uars::map(client, &limits)?,
            records: Records::default(),
            directory: Directory::new()?,
            events: EventCounts::default(),
        })
    }
}

/// The ring of receives at the start of `memory`, and its tags.
fn receives(memory: &Arc<QueueMemory>, sizes: RecvSizes, shared: bool) -> (RecvRing, Arc<Tags>) {
    let (count, stride) = (sizes.count.max(1), sizes.stride.max(OCTOWORD as u32));
    // SAFETY: the memory was made for those sizes, and whoever has the ring has the tags, which keep it.
    let ring =
        unsafe { RecvRing::new(memory.wqes.start(), count, stride, shared, memory.record.start()) };
    (ring, Tags::new(count, shared, Kind::Receives(ring), memory))
}

/// The UDP source port of datagrams on RoCE, which switches spread flows by. RoCE v1 has none.
fn udp_port(client: &Client, attr: &AhAttr) -> Result<u16> {
    let gids = client.channel().gids(attr.port_num)?;
    if !gids.iter().any(|it| it.index == attr.grh.sgid_index && it.kind == GidKind::RoceV2) {
        return Ok(0);
    }
    // As `ibv_flow_label_to_udp_sport`.
    let bits = match attr.grh.flow_label & 0xf_ffff {
        0 => RandomState::new().hash_one(()) as u32,
        label => label ^ label >> 14,
    };
    Ok(bits as u16 | 0xc000)
}

// SAFETY: the client keeps each object's rings and record until the kernel has destroyed it.
unsafe impl Driver for Mlx5 {
    fn alloc_pd(&self, client: &Client, alloc: &AllocPd) -> Result<Handle> {
        // SAFETY: the command holds no address.
        let (pd, _): (_, abi::AllocPdResp) = unsafe { client.call_with(alloc, &[]) }?;
        Ok(Handle(pd.pd_handle.into()))
    }

    unsafe fn create_ah(&self, client: &Client, _: Handle, create: &CreateAh) -> Result<Handle> {
        // SAFETY: the command holds no address, and the new handle is ours to destroy.
        unsafe {
            let (ah, own): (_, abi::CreateAhResp) = client.call_with(create, &[])?;
            let (handle, attr) = (ah.ah_handle, &create.attr);
            // `mlx5_ib_create_ah` answers only on RoCE.
            let av = client.map_or_destroy(ObjectKind::Ah, handle, |client| {
                match own.response_length {
                    0 => Ok(Av::infiniband(attr)),
                    _ => Ok(Av::roce(attr, own.dmac, udp_port(client, attr)?)),
                }
            })?;
            let ah = Box::into_raw(Box::new(AddressHandle { av, handle }));
            Ok(Handle(ah.expose_provenance() as u64))
        }
    }

    unsafe fn create_cq(&self, client: &Client, create: &CreateCq) -> Result<NewCq> {
        let (size, doorbell) = (sizes::cq(create.cqe)?, self.uars.cq_doorbell()?);
        let events = (self.events.clone(), ObjectId(create.user_handle));
        let cq = Cq::new(size, self.records.take()?, self.directory.clone(), events)?;
        let data = abi::CreateCq {
            buf_addr: address(cq.ring().place(0).cast()),
            db_addr: address(cq.record.start()),
            cqe_size: size_of::<Cqe>() as u32,
            ..abi::CreateCq::default()
        };
        let create = CreateCq { cqe: size - 1, ..*create };
        // SAFETY: the memory at those addresses is kept below.
        let (made, own): (_, abi::CreateCqResp) =
            unsafe { client.call_with(&create, data.as_bytes()) }?;
        client.keep(ObjectKind::Cq, made.cq_handle, cq.clone());
        Ok(NewCq {
            handle: Handle(made.cq_handle.into()),
            entries: size - 1,
            end: Completions::calls(Poller::new(cq.clone(), self.clock_khz)),
            arm: Box::new(Armer { cq, cqn: own.cqn, doorbell }),
        })
    }

    unsafe fn resize_cq(
        &self,
        client: &Client,
        resize: &ResizeCq,
        end: &mut Completions,
    ) -> Result<u32> {
        let size = sizes::cq(resize.cqe)?;
        let broken = || Error::new(ErrorKind::InvalidState, "an earlier resize has broken the CQ");
        let moved = end.downcast_mut::<Poller>().ok_or_else(broken)?.resize(size, |buf_addr| {
            let cqe_size = size_of::<Cqe>() as u16;
            let data = abi::ResizeCq { buf_addr, cqe_size, ..abi::ResizeCq::default() };
            let resize = ResizeCq { cqe: size - 1, ..*resize };
            // SAFETY: the CQ keeps the new ring if this succeeds.
            unsafe { client.call_with(&resize, data.as_bytes()) }.map(|(_, ())| ())
        })?;
        moved.map(|()| size - 1).inspect_err(|error| *end = error.clone().into())
    }

    fn completion_event(&self, cq: ObjectId) {
        lock(&self.events).get(&cq).inspect(|count| _ = count.fetch_add(1, Relaxed));
    }

    unsafe fn create_qp(&self, client: &Client, spec: &QpSpec, create: &CreateQp) -> Result<NewQp> {
        if !matches!(spec.kind, QpType::RC | QpType::UC | QpType::UD) {
            return Err(Error::new(ErrorKind::Unsupported, "the mlx5 provider has RC, UC and UD"));
        }
        let asked = spec.capacity;
        let sges = asked.send_sges.max(if spec.srq.is_some() { 0 } else { asked.recv_sges });
        sizes::check(
            sges,
            self.max_sge.into(),
            "a request has {} segments, but the device allows {}",
        )?;
        let sq = SendSizes::new(&self.limits, spec.kind, asked)?;
        let srq = spec.srq.map(|_| client.kept::<Tags>(ObjectKind::Srq, create.srq_handle));
        let srq = srq.transpose()?;
        let rq = if srq.is_some() {
            RecvSizes::default()
        } else {
            RecvSizes::of_qp(&self.limits, asked)?
        };
        let memory =
            QueueMemory::new(rq.bytes() + sq.blocks as usize * BASIC_BLOCK, &self.records)?;

        let cq = |handle| client.kept::<Cq>(ObjectKind::Cq, handle).inspect(|it| it.reap());
        let (send_cq, recv_cq) = (cq(create.send_cq_handle)?, cq(create.recv_cq_handle)?);
        let (uidx, blocks) = (self.directory.take()?, sq.blocks.max(1));
        let send_tags = Tags::new(blocks, false, Kind::Sends(table(blocks)), &memory);
        let (recv_ring, recv_tags) = receives(&memory, rq, false);
        let on_send_cq = Membership::new(send_cq, &uidx, false, send_tags.clone());
        let on_recv_cq =
            Membership::new(recv_cq, &uidx, true, srq.as_ref().unwrap_or(&recv_tags).clone());

        let data = abi::CreateQp {
            buf_addr: address(memory.wqes.start()),
            db_addr: address(memory.record.start()),
            sq_wqe_count: sq.blocks,
            rq_wqe_count: rq.count,
            rq_wqe_shift: rq.stride.checked_ilog2().unwrap_or(0),
            flags: if spec.addresses_are_pointers {
                QpFlags::SCATTER_CQE
            } else {
                QpFlags::empty()
            },
            uidx: uidx.0,
            ..abi::CreateQp::default()
        };
        // SAFETY: the memberships keep the memory at those addresses, and are kept themselves.
        let (qp, own): (_, abi::CreateQpResp) =
            unsafe { client.call_with(create, data.as_bytes()) }?;
        client.keep(
            ObjectKind::Qp,
            qp.qp_handle,
            Arc::new([on_send_cq.clone(), on_recv_cq.clone()]),
        );
        // SAFETY: the new handle is ours to destroy. The send ring follows the receives in the memory,
        // and the sender keeps that and the register's page.
        let ring = unsafe {
            let find = |_: &Client| self.uars.register(Bfreg(own.bfreg_index));
            let (register, uar) = client.map_or_destroy(ObjectKind::Qp, qp.qp_handle, find)?;
            let start = memory.wqes.start().add(rq.bytes());
            (SendRing::new(start, blocks, qp.qpn, memory.record.start(), register), uar)
        };
        let receiver =
            || Box::new(Receiver::of_qp(recv_ring, rq.count, recv_tags, on_recv_cq)) as _;
        Ok(NewQp {
            handle: Handle(qp.qp_handle.into()),
            number: qp.qpn,
            capacity: Capacity {
                send_depth: sq.depth,
                recv_depth: rq.count,
                send_sges: asked.send_sges,
                recv_sges: if rq.count > 0 { recv_ring.max_sge() } else { 0 },
                max_inline: sq.max_inline,
            },
            sends: Box::new(Sender::new(ring, sq, send_tags, on_send_cq, self.has_atomics)),
            receives: srq.is_none().then(receiver),
        })
    }

    unsafe fn create_srq(&self, client: &Client, _: Handle, create: &CreateSrq) -> Result<NewSrq> {
        let sizes = RecvSizes::of_srq(&self.limits, create.max_wr, create.max_sge)?;
        let memory = QueueMemory::new(sizes.bytes(), &self.records)?;
        let (ring, tags) = receives(&memory, sizes, true);
        let (depth, max_sge) = (sizes.count - 1, ring.max_sge());
        let data = abi::CreateSrq {
            buf_addr: address(memory.wqes.start()),
            db_addr: address(memory.record.start()),
            ..abi::CreateSrq::default()
        };
        let create = CreateSrq { max_wr: depth, max_sge, ..*create };
        // SAFETY: the tags keep the memory at those addresses, and are kept themselves.
        let (srq, _): (_, abi::CreateSrqResp) =
            unsafe { client.call_with(&create, data.as_bytes()) }?;
        client.keep(ObjectKind::Srq, srq.srq_handle, tags.clone());
        let end = Box::new(Receiver::of_srq(ring, depth, tags));
        Ok(NewSrq { handle: Handle(srq.srq_handle.into()), depth, max_sge, end })
    }

    unsafe fn resize_srq(
        &self,
        _: &Client,
        _: &ModifySrq,
        _: u32,
        _: &mut Box<dyn PostRecv>,
    ) -> Result<u32> {
        // `mlx5_ib_modify_srq` refuses.
        Err(Error::new(ErrorKind::Unsupported, "this adapter cannot resize an SRQ"))
    }

    unsafe fn destroy(&self, client: &Client, kind: ObjectKind, handle: Handle) -> Result<()> {
        // SAFETY: the handle is the caller's to destroy. That of an address handle is a box's address.
        unsafe {
            if kind != ObjectKind::Ah {
                return client.destroy(kind, handle.0 as u32);
            }
            let ah = ptr::with_exposed_provenance_mut::<AddressHandle>(handle.0 as usize);
            client.destroy(kind, (*ah).handle).map(|()| drop(Box::from_raw(ah)))
        }
    }
}
