//! What a provider is asked to make, and what it answers.

use ib_types::Qpn;

use crate::{ArmCq, Capacity, Completions, Handle, ObjectId, PostRecv, PostSend};
use ib_uverbs::abi::{Access, QpType};

/// What to register.
#[derive(Debug)]
pub struct MrSpec {
    /// The protection domain.
    pub pd: Handle,
    /// The address of the first byte.
    pub address: usize,
    /// The length in bytes.
    pub len: usize,
    /// The address by which requests name the first byte.
    pub iova: u64,
    /// What the device and peers may do.
    pub access: Access,
}

/// A region just registered.
#[derive(Debug)]
pub struct NewMr {
    /// Its handle.
    pub handle: Handle,
    /// The key for local requests.
    pub lkey: u32,
    /// The key for peers.
    pub rkey: u32,
}

/// What CQ to make.
#[derive(Debug)]
pub struct CqSpec {
    /// What its events carry.
    pub id: ObjectId,
    /// The least number of completions that it must hold.
    pub entries: u32,
    /// Where its completion events go.
    pub channel: Option<Handle>,
    /// The completion vector.
    pub vector: u32,
}

/// A CQ just made.
#[derive(Debug)]
pub struct NewCq {
    /// Its handle.
    pub handle: Handle,
    /// How many completions it holds.
    pub entries: u32,
    /// Its polling end.
    pub end: Completions,
    /// How it is armed.
    pub arm: Box<dyn ArmCq>,
}

/// What queue pair to make. Only the requests that ask for it are signalled.
#[derive(Debug)]
pub struct QpSpec {
    /// What its events carry.
    pub id: ObjectId,
    /// The transport.
    pub kind: QpType,
    /// The protection domain.
    pub pd: Handle,
    /// Where sends complete.
    pub send_cq: Handle,
    /// Where receives complete.
    pub recv_cq: Handle,
    /// Where receives come from, if not from a queue of its own.
    pub srq: Option<Handle>,
    /// The least that its queues must hold.
    pub capacity: Capacity,
    /// Whether every scatter entry's address is also where the process has that memory mapped.
    /// Otherwise it may be an iova or lie in a GPU, and the driver must never follow it itself.
    /// If it is, a poll may copy a short message from its CQE to the receive's memory, even after
    /// the queue pair has been destroyed.
    pub addresses_are_pointers: bool,
}

/// A queue pair just made.
#[derive(Debug)]
pub struct NewQp {
    /// Its handle.
    pub handle: Handle,
    /// Its number.
    pub number: Qpn,
    /// What its queues hold.
    pub capacity: Capacity,
    /// The end for sends.
    pub sends: Box<dyn PostSend>,
    /// The end for receives, unless it has an SRQ.
    pub receives: Option<Box<dyn PostRecv>>,
}

/// What SRQ to make.
#[derive(Debug)]
pub struct SrqSpec {
    /// What its events carry.
    pub id: ObjectId,
    /// The protection domain.
    pub pd: Handle,
    /// The least number of receives that it must hold.
    pub depth: u32,
    /// The least number of scatter entries that each must take.
    pub max_sge: u32,
}

/// An SRQ just made.
#[derive(Debug)]
pub struct NewSrq {
    /// Its handle.
    pub handle: Handle,
    /// How many receives it holds.
    pub depth: u32,
    /// How many scatter entries each may have.
    pub max_sge: u32,
    /// Its posting end.
    pub end: Box<dyn PostRecv>,
}
