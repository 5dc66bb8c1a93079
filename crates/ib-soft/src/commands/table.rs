//! Which commands each model has, and what carries them out.

use ib_verbs::abi::*;
use ib_verbs::codec::{Opcode, Request};
use ib_verbs::{Error, ErrorKind, Result};
use zerocopy::{FromBytes, IntoBytes};

use super::objects::Objects;
use super::reply::{answer, answer_with_driver};

/// The driver's data in a command. What an older client leaves out is 0.
fn driver_data<D: FromBytes + IntoBytes>(request: &Request<'_>) -> D {
    let mut data = D::new_zeroed();
    data.as_mut_bytes().iter_mut().zip(request.driver_data()).for_each(|(to, from)| *to = *from);
    data
}

/// Runs the command that `$request` is, or else evaluates `$other`. A command's record has its
/// opcode's name.
macro_rules! dispatch {
    ($request:ident: $($answer:ident { $($name:ident($command:pat) => $run:expr,)* })* _ => $other:expr) => {
        match $request.opcode() {
            $($(Opcode::$name => $answer($request, |$command: $name| $run),)*)*
            _ => $other,
        }
    };
}

/// Each method's contract is that of [`Channel::command`](ib_provider::uverbs::Channel::command).
impl Objects {
    /// The commands that are the same for both models.
    unsafe fn run_common(&mut self, request: &Request<'_>) -> Result<()> {
        let lacks = || format!("this model of the embedded device has no {:?}", request.opcode());
        // SAFETY: the contract is the same.
        unsafe {
            dispatch! {
                request: answer {
                    QueryPort(query) => self.query_port(query.port_num),
                    DeallocPd(free) => self.dealloc_pd(free.pd_handle),
                    RegMr(register) => self.register(register),
                    DeregMr(free) => self.deregister(free.mr_handle),
                    DestroyAh(free) => self.destroy_ah(free.ah_handle),
                    CreateCompChannel(_) => self.create_channel(),
                    AttachMcast(it) => self.qp(it.qp_handle)?.attach(it.gid, it.mlid),
                    DetachMcast(it) => self.qp(it.qp_handle)?.detach(it.gid, it.mlid),
                }
                _ => Err(Error::new(ErrorKind::Unsupported, lacks()))
            }
        }
    }

    pub(super) unsafe fn run_ipath(&mut self, request: &Request<'_>) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe {
            dispatch! {
                request: answer {
                    QueryDevice(_) => Ok(self.attributes()),
                    ExQueryDevice(query) => self.extended_attributes(query, self.attributes()),
                    AllocPd(_) => self.alloc_pd(),
                    CreateAh(create) => self.create_ah(create),
                    DestroyCq(free) => self.destroy_cq(free.cq_handle),
                    ReqNotifyCq(arm) => self.arm_cq(arm),
                    QueryQp(query) => Ok(self.qp(query.qp_handle)?.query()),
                    ModifyQp(change) => self.modify_qp(&change),
                    ExModifyQp(it) => self.modify_qp(&it.base).map(|()| Default::default()),
                    DestroyQp(free) => self.destroy_qp(free.qp_handle),
                    QuerySrq(query) => self.query_srq(query.srq_handle),
                    DestroySrq(free) => self.destroy_srq(free.srq_handle),
                }
                answer_with_driver {
                    CreateCq(create) => self.create_cq(create),
                    ExCreateCq(create) => self.create_cq_ex(create),
                    ResizeCq(resize) => self.resize_cq(resize),
                    CreateQp(create) => self.create_qp(create),
                    ExCreateQp(create) => self.create_qp_ex(create),
                    CreateSrq(create) => self.create_srq(create),
                }
                _ => match request.opcode() {
                    Opcode::GetContext => self.get_context(request),
                    Opcode::PollCq => self.poll_cq(request),
                    Opcode::ModifySrq => self.modify_srq(request),
                    Opcode::PostRecv | Opcode::PostSrqRecv => self.post_receives(request),
                    _ => self.run_common(request),
                }
            }
        }
    }

    pub(super) unsafe fn run_mlx5(&mut self, request: &Request<'_>) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe {
            dispatch! {
                request: answer {
                    QueryDevice(_) => Ok(self.mlx5_attributes()),
                    ReregMr(change) => self.reregister(change),
                    AllocMw(alloc) => self.alloc_mw(alloc),
                    DeallocMw(free) => self.dealloc_mw(free.mw_handle),
                    ResizeCq(resize) => self.mlx5_resize_cq(resize, driver_data(request)),
                    DestroyCq(free) => self.mlx5_destroy_cq(free.cq_handle),
                    QueryQp(query) => self.mlx5_query_qp(query.qp_handle),
                    ModifyQp(change) => self.mlx5_modify_qp(change),
                    ExModifyQp(it) => self.mlx5_modify_qp(it.base).map(|()| Default::default()),
                    DestroyQp(free) => self.mlx5_destroy_qp(free.qp_handle),
                    ModifySrq(change) => self.mlx5_modify_srq(change),
                    QuerySrq(query) => self.mlx5_query_srq(query.srq_handle),
                    DestroySrq(free) => self.mlx5_destroy_srq(free.srq_handle),
                }
                answer_with_driver {
                    GetContext(_) => self.mlx5_get_context(driver_data(request), request),
                    ExQueryDevice(query) => self.mlx5_extended_attributes(query, request),
                    AllocPd(_) => self.alloc_pd().map(|pd| (pd, pd.pd_handle)),
                    CreateAh(create) => self.mlx5_create_ah(create),
                    CreateCq(it) => self.mlx5_create_cq(it, CqFlags::empty(), driver_data(request)),
                    ExCreateCq(create) => self.mlx5_create_cq_ex(create, driver_data(request)),
                    CreateQp(create) => self.mlx5_create_qp(create, driver_data(request)),
                    ExCreateQp(create) => self.mlx5_create_qp_ex(create, driver_data(request)),
                    CreateSrq(create) => self.mlx5_create_srq(create, driver_data(request)),
                }
                _ => self.run_common(request)
            }
        }
    }
}
