//! A ConnectX's WQEs and CQEs as text.

use ib_verbs::abi::Sge;
use mlx5::cqe::{CqeOpcode, ErrCqe};
use mlx5::device::{Work, Wqe};

use super::fields::{fields, join};
use super::line::line;
use super::sink::emit;
use crate::connectx::Observed;

pub(crate) fn observe(seen: Observed<'_>) {
    emit(&match seen {
        Observed::Wqe(qpn, wqe, sges, inline_key) => {
            line("qp", format_args!("{:#x}", qpn.get()), wqe_text(wqe, sges, inline_key))
        }
        Observed::Cqe(handle, cqe, scattered) => {
            let (opcode, qpn) = (cqe.op_own.opcode(), cqe.qpn().get());
            let ErrCqe { syndrome, vendor_err_synd: vendor, .. } = (*cqe).into();
            let rest = match (opcode, scattered) {
                (CqeOpcode::REQ_ERR | CqeOpcode::RESP_ERR, _) => {
                    format!("syndrome={syndrome:?}, vendor_err_synd={vendor:#x}")
                }
                (_, 0) => format!("byte_cnt={}", cqe.byte_cnt),
                _ => format!("byte_cnt={}, scattered to the CQE", cqe.byte_cnt),
            };
            let counter = cqe.wqe_counter;
            line(
                "cq",
                handle,
                format_args!("CQE {opcode:?}(qpn={qpn:#x}, wqe_counter={counter}, {rest})"),
            )
        }
    });
}

fn wqe_text(Wqe { counter, ctrl, work }: &Wqe, sges: &[Sge], inline_key: u32) -> String {
    let flags = join(ctrl.fm_ce_se.iter_names().map(|(name, _)| name.to_string()), "|");
    let mut parts = vec![format!("index={counter}, ds={}", ctrl.octowords())];
    parts.extend((!flags.is_empty()).then(|| format!("flags={flags}")));
    parts.extend((ctrl.imm != 0).then(|| format!("imm={:#x}", ctrl.imm.get())));
    match work {
        Ok(Work::Plain) | Err(_) => {}
        Ok(Work::Datagram(av)) => {
            let (qpn, qkey, rlid) = (av.qpn().get(), av.qkey().get(), av.rlid);
            parts.push(format!("dqp={qpn:#x}, qkey={qkey:#x}, rlid={rlid}"));
            parts.extend((!av.rgid.is_zero()).then(|| format!("rgid={}", av.rgid)));
        }
        Ok(Work::Rdma(remote)) => parts.push(fields(remote)),
        Ok(Work::Atomic(remote, operands)) => parts.extend([fields(remote), fields(operands)]),
        Ok(Work::Umr(_, key, range)) => {
            parts.push(fields(key));
            parts.extend(range.map(|range| format!("klm={{{}}}", fields(&range))));
        }
    }
    let inline: u32 = sges.iter().filter(|it| it.lkey == inline_key).map(|it| it.length).sum();
    parts.extend((inline > 0).then(|| format!("inline={inline}")));
    let data = sges.iter().filter(|it| it.lkey != inline_key);
    parts.extend(data.map(|sge| format!("{{{}}}", fields(sge))));
    parts.retain(|part| !part.is_empty());
    let fault = work.err().map(|cause| format!(" is malformed: {cause}")).unwrap_or_default();
    format!("WQE {:?}({}){fault}", ctrl.opcode(), parts.join(", "))
}
