//! The connection manager: `ib_cm::abi`, and `ib_cm::codec` against C that frames commands by hand.

use core::net::{Ipv6Addr, SocketAddr};

use ib_cm::abi::*;
use ib_cm::codec::{Command, MAX_COMMAND_LEN, Request};
use ib_cm::wire::IpHeader;
use zerocopy::FromBytes;

use super::common::{LINUX, put, records};
use crate::Abi;
use crate::abi::c_name;

pub(super) fn user_cm(abi: &mut Abi<'_>) {
    abi.header("rdma/rdma_user_cm.h").as_of_linux(LINUX.0, LINUX.1);
    records! { abi;
        CmdHdr, CreateId, CreateIdResp, DestroyId, DestroyIdResp, BindIp, Bind, ResolveIp,
        ResolveAddr, ResolveRoute, Query, QueryRouteResp, QueryAddrResp, QueryPathResp, ConnParam,
        UdParam, Ece, Connect, Listen, Accept, Reject, Disconnect, InitQpAttr, Notify, JoinIpMcast,
        JoinMcast, GetEvent, EventResp, SetOption, MigrateId, MigrateResp, IbService,
        ResolveIbService, QueryIbServiceResp, WriteCmEvent
    }
    abi.constants::<Cmd>("RDMA_USER_CM_CMD_*")
        .constants::<PortSpace>("RDMA_PS_*")
        .constants::<QueryOption>("RDMA_USER_CM_QUERY_*")
        .constants::<JoinFlag>("RDMA_MC_JOIN_FLAG_*")
        .constants::<OptionLevel>("RDMA_OPTION_*")
        .constants::<IdOption>("RDMA_OPTION_ID_*")
        .constants::<IbOption>("RDMA_OPTION_IB_*")
        .constants::<IbServiceFlags>("RDMA_USER_CM_IB_SERVICE_FLAG_*")
        .constant("RDMA_USER_CM_IB_SERVICE_NAME_SIZE", IB_SERVICE_NAME_SIZE as u64)
        .optional(
            "*IB_SERVICE*|*WRITE_CM_EVENT|*ib_service*|*write_cm_event*|*.param.arg32",
            "added after Linux 6.12",
        )
        .exempt("alignof(rdma_ucm_write_cm_event)", "on i686 C asks for 4, with the same layout")
        .exempt("rdma_ucm_write_cm_event.param.conn", "the kernel does not read it")
        .exempt("alignof(rdma_ucm_query_ib_service_resp)", "it is that of the records after it")
        .constant("RDMA_USER_CM_ABI_VERSION", ABI_VERSION.into())
        .constant("RDMA_MAX_PRIVATE_DATA", MAX_PRIVATE_DATA as u64)
        .big_endian("rdma_ucm_query_route_resp.node_guid")
        .big_endian("rdma_ucm_query_addr_resp.node_guid")
        .big_endian("rdma_ucm_query_addr_resp.pkey")
        .exempt("*sin6_addr.*|in6_addr.*", "three views of the same 16 bytes")
        .exempt("__kernel_sockaddr_storage.__align", "it only aligns the struct");
    abi.encoding(
        "rdma_ucm_event_resp.param.conn",
        "struct rdma_ucm_event_resp r;",
        "out.r.param.conn = in;",
        |conn: &ConnParam, buf| {
            let mut event = EventResp::default();
            event.set_conn(*conn);
            put(buf, &event)
        },
        |bytes| Some(EventResp::read_from_bytes(bytes).ok()?.conn()),
    );
    macro_rules! arg {
        ($record:ident, $name:literal, $code:literal) => {
            abi.encoding(
                $name,
                format_args!("struct {} r;", c_name::<$record>()),
                $code,
                |arg: &u64, buf| {
                    let mut event = $record::default();
                    event.set_arg(*arg);
                    put(buf, &event)
                },
                |bytes| Some($record::read_from_bytes(bytes).ok()?.arg()),
            );
        };
    }
    arg!(WriteCmEvent, "rdma_ucm_write_cm_event.param.arg", "out.r.param.arg = in;");
    arg!(
        EventResp,
        "rdma_ucm_event_resp.param.arg32",
        "__builtin_memcpy(out.r.param.arg32, &in, 8);"
    );
    commands(abi);

    abi.header("linux/in.h").partial().record::<SockaddrIn>();
    abi.header("cm.h").source(include_str!("../../c/cm.h"));
    records!(abi; SockaddrIb, IpHeader);
}

/// Where a field must have a certain value for the command to be valid, both sides set it.
fn commands(abi: &mut Abi<'_>) {
    macro_rules! commands {
        ($($variant:ident($record:ident) = $name:ident, $out:literal
            $(, $c:literal, |$it:ident| $rust:expr)?;)*) => {$(
            abi.encoding(
                concat!("rdma_cm ", stringify!($variant)),
                format_args!("struct rdma_ucm_cmd_hdr h; struct {} r;", c_name::<$record>()),
                concat!(
                    "out.h.cmd = RDMA_USER_CM_CMD_", stringify!($name), "; out.h.in = sizeof in;",
                    "out.h.out = ", $out, "; out.r = in;", $($c)?
                ),
                |record: &$record, buf| {
                    let record = *record;
                    $(let record = { let $it = record; $rust };)?
                    put_command(buf, Command::$variant(record))
                },
                |bytes| match Request::decode(bytes).ok()?.command {
                    Command::$variant(record) => Some(record),
                    _ => None,
                },
            );
        )*};
    }
    let v6 = |it: SockaddrIn6| SockaddrIn6 { sin6_family: Family::INET6, ..it };
    let ib = |it: SockaddrStorage| SockaddrStorage { ss_family: Family::IB, ..it };
    commands! {
        CreateId(CreateId) = CREATE_ID, "sizeof(struct rdma_ucm_create_id_resp)",
            "out.r.ps = RDMA_PS_TCP;", |it| CreateId { ps: PortSpace::TCP, ..it };
        DestroyId(DestroyId) = DESTROY_ID, "sizeof(struct rdma_ucm_destroy_id_resp)";
        BindIp(BindIp) = BIND_IP, "0",
            "out.r.addr = (struct sockaddr_in6){ .sin6_family = 10 };
             out.r.addr.sin6_port = BIG_ENDIAN_OF((__u16)7471); out.r.addr.sin6_addr.s6_addr[15] = 1;",
            |it| BindIp { addr: SocketAddr::from((Ipv6Addr::LOCALHOST, 7471)).into(), ..it };
        ResolveIp(ResolveIp) = RESOLVE_IP, "0",
            "out.r.src_addr.sin6_family = out.r.dst_addr.sin6_family = 10;",
            |it| ResolveIp { src_addr: v6(it.src_addr), dst_addr: v6(it.dst_addr), ..it };
        ResolveRoute(ResolveRoute) = RESOLVE_ROUTE, "0";
        QueryRoute(Query) = QUERY_ROUTE, "sizeof(struct rdma_ucm_query_route_resp)";
        Connect(Connect) = CONNECT, "0";
        Listen(Listen) = LISTEN, "0";
        Accept(Accept) = ACCEPT, "0";
        Reject(Reject) = REJECT, "0", "out.r.reason = 28;", |it| Reject { reason: 28, ..it };
        Disconnect(Disconnect) = DISCONNECT, "0";
        InitQpAttr(InitQpAttr) = INIT_QP_ATTR, "sizeof(struct ib_uverbs_qp_attr)",
            "out.r.qp_state = 2;", |it| InitQpAttr { qp_state: 2, ..it };
        GetEvent(GetEvent) = GET_EVENT, "sizeof(struct rdma_ucm_event_resp)";
        SetOption(SetOption) = SET_OPTION, "0";
        Notify(Notify) = NOTIFY, "0";
        JoinIpMcast(JoinIpMcast) = JOIN_IP_MCAST, "sizeof(struct rdma_ucm_create_id_resp)",
            "out.r.addr.sin6_family = 10;", |it| JoinIpMcast { addr: v6(it.addr), ..it };
        LeaveMcast(DestroyId) = LEAVE_MCAST, "sizeof(struct rdma_ucm_destroy_id_resp)";
        MigrateId(MigrateId) = MIGRATE_ID, "sizeof(struct rdma_ucm_migrate_resp)";
        Query(Query) = QUERY, "sizeof(struct rdma_ucm_query_addr_resp)",
            "out.r.option = RDMA_USER_CM_QUERY_GID;", |it| Query { option: QueryOption::GID, ..it };
        Bind(Bind) = BIND, "0",
            "out.r.addr_size = 48; out.r.reserved = 0; out.r.addr.ss_family = 27;",
            |it| Bind { addr_size: 48, reserved: 0, addr: ib(it.addr), ..it };
        ResolveAddr(ResolveAddr) = RESOLVE_ADDR, "0",
            "out.r.src_size = out.r.reserved = 0; out.r.dst_size = 48; out.r.dst_addr.ss_family = 27;",
            |it| ResolveAddr { src_size: 0, reserved: 0, dst_size: 48, dst_addr: ib(it.dst_addr), ..it };
        JoinMcast(JoinMcast) = JOIN_MCAST, "sizeof(struct rdma_ucm_create_id_resp)",
            "out.r.addr_size = 48; out.r.join_flags = 0; out.r.addr.ss_family = 27;",
            |it| JoinMcast { addr_size: 48, join_flags: JoinFlag(0), addr: ib(it.addr), ..it };
        ResolveIbService(ResolveIbService) = RESOLVE_IB_SERVICE, "0";
        WriteCmEvent(WriteCmEvent) = WRITE_CM_EVENT, "0",
            "out.r.event = 18;", |it| WriteCmEvent { event: EventKind::USER, ..it };
    }
}

fn put_command(buf: &mut [u8], command: Command) -> Option<usize> {
    Some(command.encode(buf.first_chunk_mut::<MAX_COMMAND_LEN>()?).len())
}
