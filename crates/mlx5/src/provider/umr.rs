//! The UMRs that bind and invalidate windows, as libmlx5's `set_bind_wr` writes them.

use ib_provider::Binding;
use ib_types::Qpn;
use ib_uverbs::abi::{Access, MwType};

use crate::ring::Wqe;
use crate::wqe::{Klm, MKEY_FREE, MkeyAccess, MkeyContext, MkeyMask, UmrCtrl, UmrFlags};

/// The most bytes that a window opens, which is what one [`Klm`] names.
pub(super) const MAX_WINDOW: u64 = 1 << 31;
/// The `qpn_mkey` of a key that is bound to no queue pair, but for its low byte.
const ANY_QP: u32 = 0xffff_ff00;

const RIGHTS: [(Access, MkeyAccess, MkeyMask); 4] = [
    (Access::LOCAL_WRITE, MkeyAccess::LOCAL_WRITE, MkeyMask::ACCESS_LOCAL_WRITE),
    (Access::REMOTE_READ, MkeyAccess::REMOTE_READ, MkeyMask::ACCESS_REMOTE_READ),
    (Access::REMOTE_WRITE, MkeyAccess::REMOTE_WRITE, MkeyMask::ACCESS_REMOTE_WRITE),
    (Access::REMOTE_ATOMIC, MkeyAccess::ATOMIC, MkeyMask::ACCESS_ATOMIC),
];

/// The segment for a window of `kind`. Only one of type 2 has a queue pair, and gets the `check`.
fn control(kind: MwType, check: UmrFlags, mut mask: MkeyMask) -> UmrCtrl {
    let mut flags = UmrFlags::TRANSLATION_OFFSET | UmrFlags::INLINE;
    mask |= MkeyMask::FREE | MkeyMask::MKEY;
    if kind == MwType::TYPE_2 {
        (flags, mask) = (flags | check, mask | MkeyMask::QPN);
    }
    UmrCtrl { flags, mkey_mask: mask.bits().into(), ..UmrCtrl::default() }
}

/// Closes a window, which then has the low byte of `rkey`.
pub(super) fn close(wqe: &mut Wqe<'_>, kind: MwType, rkey: u32) {
    wqe.push(control(kind, UmrFlags::CHECK_QPN, MkeyMask::empty()));
    let qpn_mkey = (ANY_QP | rkey & 0xff).into();
    wqe.push(MkeyContext { free: MKEY_FREE, qpn_mkey, ..MkeyContext::default() });
}

/// Carries `binding` out on the queue pair `qpn`.
pub(super) fn bind(wqe: &mut Wqe<'_>, binding: &Binding, qpn: Qpn) {
    let Binding { kind, remote, access, lkey, .. } = *binding;
    if remote.len == 0 {
        return close(wqe, kind, remote.rkey);
    }
    let mask = RIGHTS.iter().map(|it| it.2).chain([MkeyMask::LEN, MkeyMask::START_ADDR]).collect();
    let klm = Klm {
        byte_count: (remote.len as u32).into(),
        mkey: lkey.into(),
        address: remote.address.into(),
    };
    let klms = [klm, Klm::default(), Klm::default(), Klm::default()];
    let klm_octowords = (klms.len() as u16).into();
    wqe.push(UmrCtrl { klm_octowords, ..control(kind, UmrFlags::CHECK_FREE, mask) });
    let owner = if kind == MwType::TYPE_2 { qpn.get() << 8 } else { ANY_QP };
    wqe.push(MkeyContext {
        access_flags: RIGHTS.iter().filter(|it| access.contains(it.0)).map(|it| it.1).collect(),
        qpn_mkey: (owner | remote.rkey & 0xff).into(),
        start_addr: if access.contains(Access::ZERO_BASED) { 0 } else { remote.address }.into(),
        len: remote.len.into(),
        ..MkeyContext::default()
    });
    wqe.push(klms);
}
