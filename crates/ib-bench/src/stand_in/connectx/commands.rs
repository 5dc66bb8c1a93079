//! The kernel's part: it answers commands as the mlx5 driver would, and checks nothing.

use std::fmt::Debug;
use std::io::{self, PipeWriter, Write};
use std::os::fd::IntoRawFd;

use ib_provider::{Error, Result};
use ib_types::Mtu;
use ib_uverbs::abi::*;
use ib_uverbs::codec::{Decoder, Opcode, Request};
use mlx5::abi::{self, AllocUcontextReqV2, AllocUcontextResp, CmdsSuppUhw, UcontextFlags};
use mlx5::doorbell::Bfreg;
use zerocopy::{FromBytes, IntoBytes};

use super::rings::{Cq, FIRST_QPN, Qp, Rq};
use crate::stand_in::{KEY, no_more_queues, reply};

const BFREGS: usize = 16;
/// The numbers by which the adapter knows objects differ from their handles, and from one another.
const FIRST_CQN: u32 = 0x5600;

/// A command that has arrived. The extended form of one is given as the plain one. Addresses and user
/// handles are 0.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Command {
    /// What it does.
    pub opcode: Opcode,
    /// Its fields, and then the driver's.
    pub fields: String,
}

/// The objects of a context. A handle is an index.
#[derive(Debug, Default)]
pub(crate) struct Objects {
    pub(crate) roce: bool,
    pub(crate) dynamic_bfregs: u32,
    pub(crate) is_sealed: bool,
    pub(crate) log: Vec<Command>,
    pub(crate) cqs: Vec<Cq>,
    pub(crate) qps: Vec<Qp>,
    pub(crate) srqs: Vec<Rq>,
    /// The writing end of each event file, after the descriptor of its reading end.
    pipes: Vec<(i32, PipeWriter)>,
    /// How many queue pairs have each BlueFlame register.
    bfregs: [u32; BFREGS],
    low_latency_bfregs: usize,
    windows: u32,
}

/// A driver's record, from a program that may know a shorter or a longer one.
fn driver_data<T: FromBytes + IntoBytes>(request: &Request<'_>) -> T {
    let mut data = T::new_zeroed();
    data.as_mut_bytes().iter_mut().zip(request.driver_data()).for_each(|(to, from)| *to = *from);
    data
}

fn limits() -> AllocUcontextResp {
    AllocUcontextResp {
        qp_tab_size: 1 << 18,
        bf_reg_size: 512,
        tot_bfregs: BFREGS as u32,
        cache_line_size: 64,
        max_sq_desc_sz: 1024,
        max_rq_desc_sz: 512,
        max_send_wqebb: 1 << 15,
        max_recv_wr: 1 << 15,
        max_srq_recv_wr: 1 << 15,
        num_ports: 1,
        response_length: size_of::<AllocUcontextResp>() as u32,
        cqe_version: 1,
        cmds_supp_uhw: CmdsSuppUhw::all(),
        num_uars_per_page: 1,
        log_uar_size: ib_sys::page_size().ilog2(),
        ..AllocUcontextResp::default()
    }
}

fn device() -> ExQueryDeviceResp {
    let base = QueryDeviceResp {
        max_qp_wr: 1 << 15,
        max_sge: 30,
        max_sge_rd: 30,
        max_cqe: (1 << 22) - 1,
        max_srq_wr: (1 << 15) - 1,
        max_srq_sge: 31,
        atomic_cap: AtomicCap::HCA,
        phys_port_cnt: 1,
        ..QueryDeviceResp::default()
    };
    let response_length = size_of::<ExQueryDeviceResp>() as u32;
    ExQueryDeviceResp { base, response_length, hca_core_clock: 156_250, ..Default::default() }
}

impl Objects {
    pub(crate) fn new(roce: bool) -> Self {
        Self { roce, ..Self::default() }
    }

    fn note(&mut self, opcode: Opcode, fields: impl Debug) {
        self.log.push(Command { opcode, fields: format!("{fields:?}") });
    }

    fn event_file(&mut self) -> io::Result<u32> {
        let (reader, writer) = io::pipe()?;
        let fd = reader.into_raw_fd();
        self.pipes.push((fd, writer));
        Ok(fd as u32)
    }

    /// Writes a completion event of a CQ that has a channel.
    pub(crate) fn announce(&mut self, cq: usize) -> io::Result<()> {
        let cq = &mut self.cqs[cq];
        cq.events += 1;
        let pipe =
            self.pipes.iter_mut().rfind(|it| it.0 == cq.channel).ok_or(io::ErrorKind::NotFound)?;
        pipe.1.write_all(CompEventDesc { cq_handle: cq.user_handle }.as_bytes())
    }

    /// The kernel's `alloc_bfreg`.
    fn take_bfreg(&mut self) -> Bfreg {
        let first = BFREGS - self.low_latency_bfregs;
        let unshared = (first..BFREGS).find(|&it| self.bfregs[it] == 0);
        let index = unshared.or((1..first).min_by_key(|&it| self.bfregs[it])).unwrap_or(0);
        self.bfregs[index] += 1;
        Bfreg::nth(index as u32)
    }

    /// # Safety
    ///
    /// As for [`Channel::command`](ib_provider::uverbs::Channel::command).
    pub(crate) unsafe fn answer(&mut self, bytes: &[u8]) -> Result<()> {
        let request = Decoder::default().decode(bytes)?;
        // SAFETY: the caller answers for the addresses.
        let respond = |core: &[u8], driver: &[u8]| unsafe {
            reply(request.response(), core);
            reply(request.driver_response(), driver);
        };
        let opcode = request.opcode();
        match opcode {
            Opcode::GetContext
            | Opcode::CreateCq
            | Opcode::ExCreateCq
            | Opcode::ResizeCq
            | Opcode::CreateSrq
            | Opcode::CreateQp
            | Opcode::ExCreateQp
                if self.is_sealed =>
            {
                return Err(no_more_queues());
            }
            Opcode::GetContext => {
                let data: AllocUcontextReqV2 = driver_data(&request);
                if data.flags.contains(UcontextFlags::DEVX) {
                    return Err(Error::from_errno(libc::EOPNOTSUPP));
                }
                self.note(opcode, data);
                self.low_latency_bfregs = data.num_low_latency_bfregs as usize;
                let context = GetContextResp { async_fd: self.event_file()?, num_comp_vectors: 1 };
                let limits = AllocUcontextResp { num_dyn_bfregs: self.dynamic_bfregs, ..limits() };
                respond(context.as_bytes(), limits.as_bytes());
            }
            Opcode::QueryDevice | Opcode::ExQueryDevice => respond(device().as_bytes(), &[]),
            Opcode::QueryPort => {
                let port = QueryPortResp {
                    state: PortState::ACTIVE,
                    link_layer: if self.roce { LinkLayer::ETHERNET } else { LinkLayer::INFINIBAND },
                    max_msg_sz: 1 << 30,
                    max_mtu: Mtu::MTU_4096,
                    active_mtu: Mtu::MTU_4096,
                    gid_tbl_len: 1,
                    ..QueryPortResp::default()
                };
                respond(port.as_bytes(), &[]);
            }
            Opcode::CreateCompChannel => respond(self.event_file()?.as_bytes(), &[]),
            Opcode::RegMr => {
                respond(RegMrResp { mr_handle: 0, lkey: KEY, rkey: KEY }.as_bytes(), &[])
            }
            Opcode::AllocMw => {
                self.note(opcode, (request.command::<AllocMw>()?.mw_type, request.driver_data()));
                self.windows += 1;
                respond(AllocMwResp { mw_handle: 0, rkey: self.windows << 8 }.as_bytes(), &[]);
            }
            Opcode::CreateAh => {
                self.note(opcode, request.command::<CreateAh>()?.attr);
                let own =
                    abi::CreateAhResp { response_length: 10, dmac: *b"MACadr", reserved: [0; 6] };
                respond(&[], if self.roce { own.as_bytes() } else { &[] });
            }
            Opcode::CreateCq | Opcode::ExCreateCq => {
                let (cq, own) = self.create_cq(&request)?;
                respond(cq.as_bytes(), own.as_bytes());
            }
            Opcode::ResizeCq => {
                let (resize, data): (ResizeCq, abi::ResizeCq) =
                    (request.command()?, driver_data(&request));
                self.note(
                    opcode,
                    (resize.cq_handle, resize.cqe, abi::ResizeCq { buf_addr: 0, ..data }),
                );
                self.cqs[resize.cq_handle as usize].resize(data.buf_addr, resize.cqe + 1);
                respond(resize.cqe.as_bytes(), &[]);
            }
            Opcode::DestroyCq => {
                let cq = request.command::<DestroyCq>()?.cq_handle;
                self.note(opcode, cq);
                respond(self.cqs[cq as usize].events.as_bytes(), &[]);
            }
            Opcode::CreateSrq => {
                let (create, data): (CreateSrq, abi::CreateSrq) =
                    (request.command()?, driver_data(&request));
                self.note(
                    opcode,
                    (create.max_sge, abi::CreateSrq { buf_addr: 0, db_addr: 0, ..data }),
                );
                let (srq_handle, CreateSrq { max_wr, max_sge, .. }) =
                    (self.srqs.len() as u32, create);
                let stride = 16 * (max_sge + 1).next_power_of_two().max(2);
                let count = (max_wr + 1).next_power_of_two();
                self.srqs.push(Rq::new(data.buf_addr, data.db_addr, count, stride, true));
                let srqn = srq_handle + 1;
                respond(
                    CreateSrqResp { srq_handle, max_wr, max_sge, srqn }.as_bytes(),
                    srqn.as_bytes(),
                );
            }
            Opcode::CreateQp | Opcode::ExCreateQp => {
                let (qp, own) = self.create_qp(&request)?;
                respond(qp.as_bytes(), own.as_bytes());
            }
            Opcode::ModifyQp => {
                let modify: ModifyQp = request.command()?;
                self.note(opcode, (modify, request.driver_data()));
                if modify.attr_mask.contains(QpAttrMask::STATE) && modify.qp_state == QpState::RESET
                {
                    self.qps[modify.qp_handle as usize].reset();
                }
            }
            Opcode::AllocPd
            | Opcode::DeallocPd
            | Opcode::DeregMr
            | Opcode::DeallocMw
            | Opcode::DestroyAh
            | Opcode::DestroyQp
            | Opcode::DestroySrq
            | Opcode::ModifySrq => {
                self.note(opcode, (request.driver_data(), request.driver_response().len));
                respond(&[], &[]);
            }
            _ => return Err(Error::from_errno(libc::EOPNOTSUPP)),
        }
        Ok(())
    }

    fn create_cq(&mut self, request: &Request<'_>) -> Result<(ExCreateCqResp, abi::CreateCqResp)> {
        let (user_handle, cqe, vector, channel) = match request.command() {
            Ok(CreateCq { user_handle, cqe, comp_vector, comp_channel, .. }) => {
                (user_handle, cqe, comp_vector, comp_channel)
            }
            Err(_) => {
                let it: ExCreateCq = request.command()?;
                (it.user_handle, it.cqe, it.comp_vector, it.comp_channel)
            }
        };
        let (data, cq_handle): (abi::CreateCq, _) = (driver_data(request), self.cqs.len() as u32);
        let shown = abi::CreateCq { buf_addr: 0, db_addr: 0, ..data };
        self.note(Opcode::CreateCq, (cqe, vector, channel >= 0, shown));
        self.cqs.push(Cq::new(&data, cqe + 1, channel, user_handle));
        let base = CreateCqResp { cq_handle, cqe };
        let own = abi::CreateCqResp { cqn: FIRST_CQN + cq_handle, reserved: 0 };
        Ok((ExCreateCqResp { base, comp_mask: 0, response_length: 16 }, own))
    }

    fn create_qp(&mut self, request: &Request<'_>) -> Result<(ExCreateQpResp, abi::CreateQpResp)> {
        let mut create = CreateQp::default();
        match request.command::<ExCreateQp>() {
            // The plain form is the start of the extended one, after the response's address.
            Ok(it) => create.as_mut_bytes()[8..].copy_from_slice(&it.as_bytes()[..48]),
            Err(_) => create = request.command()?,
        }
        let (data, qp_handle): (abi::CreateQp, _) = (driver_data(request), self.qps.len() as u32);
        // The kernel ignores the room for inline data, for which libmlx5 sends what it will grant.
        let shown = CreateQp { response: 0, user_handle: 0, max_inline_data: 0, ..create };
        self.note(Opcode::CreateQp, (shown, abi::CreateQp { buf_addr: 0, db_addr: 0, ..data }));
        self.qps.push(Qp::new(&create, &data));
        let base = CreateQpResp {
            qp_handle,
            qpn: (FIRST_QPN + qp_handle).into(),
            max_send_wr: create.max_send_wr,
            max_recv_wr: create.max_recv_wr,
            max_send_sge: create.max_send_sge,
            max_recv_sge: create.max_recv_sge,
            max_inline_data: create.max_inline_data,
            ..CreateQpResp::default()
        };
        let own = abi::CreateQpResp { bfreg_index: self.take_bfreg().0, ..Default::default() };
        Ok((ExCreateQpResp { base, comp_mask: 0, response_length: 40 }, own))
    }
}
