//! The fabric's work request for a WQE.

use ib_fabric::{AddressVector, Bind, Port, decided};
use ib_verbs::GidEntry;
use ib_verbs::abi::{Access, AhAttr, SendFlags, SendWr, Sge, WcStatus, WrOpcode};
use mlx5::device::{Work, Wqe};
use mlx5::wqe::{Av, CtrlFlags, Klm, MkeyAccess, MkeyContext, MkeyMask, Opcode, UmrCtrl, UmrFlags};

/// The Ethernet address of every port. A datagram for another is lost.
pub(crate) const DMAC: [u8; 6] = [0x02, 0x69, 0x62, 0x6b, 0x69, 0x74];

/// What a CQE says of its WQE, which the fabric carries as the `wr_id`.
pub(super) struct WqeId {
    pub(super) counter: u16,
    /// A receive has none.
    pub(super) opcode: Option<Opcode>,
}

impl From<WqeId> for u64 {
    fn from(WqeId { counter, opcode }: WqeId) -> Self {
        opcode.map_or(0, |it| 1 << 24 | Self::from(it.0) << 16) | Self::from(counter)
    }
}

impl From<u64> for WqeId {
    fn from(id: u64) -> Self {
        Self { counter: id as u16, opcode: (id >> 24 != 0).then_some(Opcode((id >> 16) as u8)) }
    }
}

/// The request for `wqe`, but for its count of scatter entries. A bind adds its range to `sges`. A
/// datagram's address handle is `ah`.
pub(super) fn translate(wqe: &Wqe, ah: u32, sges: &mut Vec<Sge>) -> SendWr {
    let (ctrl, mut wr) = (&wqe.ctrl, SendWr::default());
    wr.opcode = match ctrl.opcode() {
        Opcode::SEND_IMM => WrOpcode::SEND_WITH_IMM,
        Opcode::SEND_INVAL => WrOpcode::SEND_WITH_INV,
        Opcode::RDMA_WRITE => WrOpcode::RDMA_WRITE,
        Opcode::RDMA_WRITE_IMM => WrOpcode::RDMA_WRITE_WITH_IMM,
        Opcode::RDMA_READ => WrOpcode::RDMA_READ,
        Opcode::ATOMIC_CS => WrOpcode::ATOMIC_CMP_AND_SWP,
        Opcode::ATOMIC_FA => WrOpcode::ATOMIC_FETCH_AND_ADD,
        _ => WrOpcode::SEND,
    };
    match wr.opcode {
        WrOpcode::SEND_WITH_INV => wr.set_invalidate_rkey(ctrl.imm.get()),
        _ => wr.set_imm_data(ctrl.imm.get()),
    }
    match wqe.work {
        Err(_) => wr = malformed(),
        Ok(Work::Plain) if ctrl.opcode() == Opcode::NOP => wr = decided(WcStatus::SUCCESS),
        Ok(Work::Plain) => {}
        Ok(Work::Datagram(av)) => wr.set_ud(ah, av.qpn(), av.qkey()),
        Ok(Work::Rdma(remote)) => wr.set_rdma(remote.raddr.get(), remote.rkey.get()),
        Ok(Work::Atomic(remote, operands)) => {
            let (swap_add, adds) = (operands.swap_add.get(), ctrl.opcode() == Opcode::ATOMIC_FA);
            let first = if adds { swap_add } else { operands.compare.get() };
            wr.set_atomic(remote.raddr.get(), remote.rkey.get(), first, swap_add);
        }
        Ok(Work::Umr(umr, context, range)) => {
            let entry = |it: Klm| Sge {
                addr: it.address.get(),
                length: it.byte_count.get(),
                lkey: it.mkey.get(),
            };
            sges.extend(range.map(entry));
            wr = window_change(ctrl.imm.get(), &umr, &context);
        }
    }
    wr.wr_id = WqeId { counter: wqe.counter, opcode: Some(ctrl.opcode()) }.into();
    wr.send_flags.set(SendFlags::SIGNALED, ctrl.fm_ce_se.contains(CtrlFlags::CQ_UPDATE));
    wr.send_flags.set(SendFlags::SOLICITED, ctrl.fm_ce_se.contains(CtrlFlags::SOLICITED));
    wr.send_flags.set(SendFlags::FENCE, ctrl.fm_ce_se.contains(CtrlFlags::FENCE));
    wr
}

pub(super) fn malformed() -> SendWr {
    decided(WcStatus::LOC_QP_OP_ERR)
}

/// libmlx5's `set_bind_wr` writes these. Only for a type 2 window does it have the owner checked.
fn window_change(key: u32, umr: &UmrCtrl, context: &MkeyContext) -> SendWr {
    const RIGHTS: [(MkeyAccess, Access); 3] = [
        (MkeyAccess::REMOTE_READ, Access::REMOTE_READ),
        (MkeyAccess::REMOTE_WRITE, Access::REMOTE_WRITE),
        (MkeyAccess::ATOMIC, Access::REMOTE_ATOMIC),
    ];
    if umr.flags.contains(UmrFlags::CHECK_QPN) && context.free != 0 {
        let mut wr = SendWr { opcode: WrOpcode::LOCAL_INV, ..SendWr::default() };
        wr.set_invalidate_rkey(key);
        return wr;
    }
    let tag = if umr.mask().contains(MkeyMask::MKEY) { context.qpn_mkey.get() } else { key };
    let granted = RIGHTS.iter().filter(|it| context.access_flags.contains(it.0));
    let (iova, access) = (context.start_addr.get(), granted.map(|it| it.1).collect());
    Bind { key: key & !0xff | tag & 0xff, iova, access }.request()
}

/// Where a WQE's address vector leads from `port`, whose GID table is `gids`.
pub(super) fn destination(av: &Av, port: &Port, gids: &[GidEntry]) -> AddressVector {
    let attr: AhAttr = av.attr(port.number, port.is_roce());
    let source = gids.get(usize::from(attr.grh.sgid_index));
    let is_delivered = !port.is_roce() || av.rmac == DMAC || av.rgid.to_ip().is_multicast();
    let source = source.filter(|_| is_delivered);
    source.map_or_else(AddressVector::default, |source| AddressVector { attr, sgid: source.gid })
}
