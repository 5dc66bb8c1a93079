//! The uverbs commands as text.

use std::os::fd::RawFd;

use ib_verbs::Error;
use ib_verbs::abi::*;
use ib_verbs::codec::{AbiVersion, Array, Command, Decoder, Opcode, Request};

use super::fields::{Record, fields, join};
use super::line::{Memory, UNREAD, command, reply, unknown};

/// The line for a uverbs command in the ABI version of `decoder`, on an opening `fd` of the device
/// with this `index`.
pub fn verbs(
    decoder: Decoder,
    (index, fd): (u8, RawFd),
    bytes: &[u8],
    outcome: Result<Memory<'_>, &Error>,
) -> String {
    let request = decoder.decode(bytes).ok();
    let shown = request.and_then(|request| show(&request, outcome.unwrap_or(UNREAD)));
    let (call, reply) = shown.unwrap_or_else(|| (unknown(bytes), "0".into()));
    command(&format!("uverbs{index}"), fd, &call, outcome.map(|_| reply))
}

/// The call and its reply, unless the record cannot be decoded.
fn show(request: &Request<'_>, memory: Memory<'_>) -> Option<(String, String)> {
    macro_rules! show {
        ($($plain:ident)*; $($tailed:ident => $arguments:expr,)*) => {
            match request.opcode() {
                $(Opcode::$plain => {
                    (fields(&request.command::<$plain>().ok()?), response::<$plain>(request, memory))
                })*
                $(Opcode::$tailed => ($arguments, response::<$tailed>(request, memory)),)*
                _ => return None,
            }
        };
    }
    let (arguments, reply) = show! {
        GetContext QueryDevice QueryPort AllocPd DeallocPd CreateAh DestroyAh RegMr ReregMr DeregMr
        AllocMw DeallocMw CreateCompChannel CreateCq ResizeCq DestroyCq PollCq ReqNotifyCq CreateQp
        QueryQp ModifyQp DestroyQp AttachMcast DetachMcast CreateSrq ModifySrq QuerySrq DestroySrq
        OpenXrcd CloseXrcd CreateXsrq OpenQp ExQueryDevice ExCreateCq ExCreateQp ExModifyQp
        DestroyFlow ExCreateWq ExModifyWq ExDestroyWq ExDestroyRwqIndTable ExModifyCq;
        PostSend => request.post_send().map(|(it, all)| post(&it, all.map(send))).ok()?,
        PostRecv => request.post_recv().map(|(it, all)| post(&it, all.map(receive))).ok()?,
        PostSrqRecv => request.post_srq_recv().map(|(it, all)| post(&it, all.map(receive))).ok()?,
        CreateFlow => fields(&request.create_flow().ok()?.0),
        ExCreateRwqIndTable => fields(&request.create_rwq_ind_table().ok()?.0),
    };
    let number = request.opcode().code(AbiVersion::V6)? & CMD_COMMAND_MASK;
    let name = match request.opcode().is_extended() {
        true => format!("EX_{:?}", ExCmd(number)),
        false => format!("{:?}", Cmd(number)),
    };
    Some((format!("{name}({arguments})"), reply))
}

fn response<C: Command<Response: Record>>(request: &Request<'_>, memory: Memory<'_>) -> String {
    reply::<C::Response>(memory, request.response().addr, request.response().len)
}

fn post(record: &impl Record, requests: impl Iterator<Item = String>) -> String {
    format!("{}, wr=[{}]", fields(record), join(requests, ", "))
}

fn work_request(head: String, sges: Array<'_, Sge>) -> String {
    let sges = sges.map(|sge| format!("{{{}}}", fields(&sge)));
    format!("{{{head}, sg_list=[{}]}}", join(sges, ", "))
}

fn receive((request, sges): (RecvWr, Array<'_, Sge>)) -> String {
    work_request(fields(&request), sges)
}

/// The unions hold rubbish but for what the opcode uses. A send does not say whether it is a
/// datagram, so its destination is left out.
fn send((request, sges): (SendWr, Array<'_, Sge>)) -> String {
    let mut head = fields(&SendWr { ex: [0; 4], wr: [0; 32], ..request });
    if matches!(request.opcode, WrOpcode::SEND_WITH_IMM | WrOpcode::RDMA_WRITE_WITH_IMM) {
        head += &format!(", imm_data={:#x}", request.imm_data());
    }
    let remote = match request.opcode {
        WrOpcode::RDMA_WRITE | WrOpcode::RDMA_WRITE_WITH_IMM | WrOpcode::RDMA_READ => {
            fields(&request.rdma())
        }
        WrOpcode::ATOMIC_CMP_AND_SWP | WrOpcode::ATOMIC_FETCH_AND_ADD => fields(&request.atomic()),
        _ => String::new(),
    };
    if !remote.is_empty() {
        head += &format!(", {remote}");
    }
    work_request(head, sges)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_with_no_target_has_no_empty_part() {
        let request = SendWr { opcode: WrOpcode::RDMA_WRITE_WITH_IMM, ..SendWr::default() };
        let expected = "{wr_id=0, opcode=RDMA_WRITE_WITH_IMM, imm_data=0x0, sg_list=[]}";
        assert_eq!(send((request, Array::new(&[]))), expected);
    }
}
