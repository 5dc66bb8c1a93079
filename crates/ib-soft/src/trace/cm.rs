//! The connection manager's commands as text.

use std::os::fd::RawFd;

use ib_cm::abi::*;
use ib_cm::codec::{Command, Request};
use ib_verbs::Error;

use super::fields::fields;
use super::line::{Memory, UNREAD, command, load, reply, unknown};

/// The line for an rdma_cm command.
pub fn cm(fd: RawFd, bytes: &[u8], outcome: Result<Memory<'_>, &Error>) -> String {
    let (call, reply) = match Request::decode(bytes) {
        Ok(request) => show(&request, outcome.unwrap_or(UNREAD)),
        Err(_) => (unknown(bytes), "0".into()),
    };
    command("rdma_cm", fd, &call, outcome.map(|_| reply))
}

fn show(request: &Request, memory: Memory<'_>) -> (String, String) {
    let buffer = vec![0_u8; request.command.response_len()];
    let (address, written) = request.response(&buffer[..]);
    let len = written.len();
    macro_rules! show {
        ($($variant:ident $(if $option:ident)? -> $response:ty),* $(,)?) => {
            match request.command {
                $(Command::$variant(it) $(if it.option == QueryOption::$option)? => {
                    (fields(&it), reply::<$response>(memory, address, len))
                })*
                Command::GetEvent(_) => (String::new(), event(load(memory, address, len))),
                _ => Default::default(),
            }
        };
    }
    let (arguments, reply) = show! {
        CreateId -> CreateIdResp, DestroyId -> DestroyIdResp, MigrateId -> MigrateResp,
        BindIp -> (), Bind -> (), ResolveIp -> (), ResolveAddr -> (), ResolveRoute -> (),
        QueryRoute -> QueryRouteResp, Query if PATH -> QueryPathResp,
        Query if IB_SERVICE -> QueryIbServiceResp, Query -> QueryAddrResp,
        ResolveIbService -> (), WriteCmEvent -> (),
        Connect -> (), Listen -> (), Accept -> (), Reject -> (), Disconnect -> (),
        InitQpAttr -> ib_verbs::abi::QpAttr, SetOption -> (), Notify -> (),
        JoinIpMcast -> CreateIdResp, JoinMcast -> CreateIdResp, LeaveMcast -> DestroyIdResp,
    };
    (format!("{:?}({arguments})", request.command.cmd()), reply)
}

/// Its parameters are a union, and only a datagram's have a Q_Key.
fn event(event: EventResp) -> String {
    let head = EventResp { status: 0, param: Default::default(), ..event };
    let is_datagram = event.param.qkey != Default::default();
    let param = if is_datagram { fields(&event.param) } else { fields(&event.conn()) };
    let param = if param.is_empty() { param } else { format!(", param={{{param}}}") };
    format!("{{{}, status={}{param}}}", fields(&head), event.status as i32)
}
