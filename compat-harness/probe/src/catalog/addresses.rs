//! Subnet administration and address translation. The wire forms of the administrator's records are
//! the same on every target, and `tests/opensm.rs` checks them against OpenSM's header.

use ib_at::abi::*;
use ib_at::codec::Command;
use ib_sa::abi::{self as sa, PathRecData, PathUse, UserMadHdr, UserMadRegReq, UserPathRec};

use super::common::{LINUX, records};
use crate::Abi;

pub(super) fn kernel(abi: &mut Abi<'_>) {
    abi.header("rdma/ib_user_sa.h").as_of_linux(LINUX.0, LINUX.1);
    records! { abi; UserPathRec, PathRecData, sa::UserServiceRec }
    abi.constants::<PathUse>("IB_PATH_*")
        .optional("ib_user_service_rec", "added after Linux 6.12")
        .exempt(
            "alignof(ib_user_service_rec)",
            "its fields are big-endian bytes, which may lie anywhere",
        );

    abi.header("rdma/ib_user_mad.h").partial();
    abi.record::<UserMadHdr>().layout::<UserMadRegReq>();
    abi.exempt(
        "ib_user_mad_reg_req.method_mask",
        "always empty, so the width of its words is moot",
    )
    .constant("IB_USER_MAD_ABI_VERSION", sa::USER_MAD_ABI_VERSION.into())
    .constant("IB_USER_MAD_REGISTER_AGENT", sa::REGISTER_AGENT.into())
    .constant("IB_USER_MAD_ENABLE_PKEY", sa::ENABLE_PKEY.into());

    translation(abi);
}

fn translation(abi: &mut Abi<'_>) {
    abi.header("uat.h").source(include_str!("../../c/uat.h"));
    records! { abi;
        CmdHdr, Completion, PathAttr, IbRoute, RouteByIp, PathsByRoute, PathsByRouteResp, IpsByGid,
        IpsBySubnet, InvalidatePaths, Cancel, GetStatus, EventGet, EventResp
    }
    abi.constant("IB_USER_AT_ABI_VERSION", ABI_VERSION.into())
        .constants::<Opcode>("IB_USER_AT_CMD_*")
        .constants::<Multipath>("IB_AT_PATH_*")
        .constants::<Status>("IB_AT_STATUS_*")
        .constants::<RouteFlags>("IB_AT_ROUTE_*");

    macro_rules! commands {
        ($($variant:ident($record:ident = $c_name:literal: $($field:ident),*) = $opcode:literal
            $(-> $response:literal)?;
        )*) => {$(
            abi.encoding(
                concat!("uat ", stringify!($variant)),
                concat!("struct at_abi_cmd_hdr hdr; struct at_abi_", $c_name, " cmd;"),
                concat!(
                    "out.hdr.cmd = IB_USER_AT_CMD_", $opcode, "; out.hdr.in = sizeof in;",
                    $("out.hdr.out = sizeof(struct at_abi_", $response, ");",)?
                    $("out.cmd.", stringify!($field), " = in.", stringify!($field), ";",)*
                ),
                |input: &$record, buffer| {
                    let mut record = $record::default();
                    $(record.$field = input.$field;)*
                    Command::$variant(record).encode(buffer).ok()
                },
                |bytes| match Command::decode(bytes) {
                    Ok(Command::$variant(record)) => Some(record),
                    _ => None,
                },
            );
        )*};
    }
    commands! {
        RouteByIp(RouteByIp = "route_by_ip": dst_ip, src_ip, tos, flags, ib_route, async_comp)
            = "ROUTE_BY_IP";
        PathsByRoute(PathsByRoute = "paths_by_route":
            ib_route, mpath_type, path_arr, npath, async_comp, response)
            = "PATHS_BY_ROUTE" -> "paths_by_route_resp";
        IpsByGid(IpsByGid = "ips_by_gid": gid, dst_ips, nips, async_comp) = "IPS_BY_GID";
        IpsBySubnet(IpsBySubnet = "ips_by_subnet": network, netmask, dst_ips, nips)
            = "IPS_BY_SUBNET";
        InvalidatePaths(InvalidatePaths = "invalidate_paths": ib_route) = "INVALIDATE_PATHS";
        Cancel(Cancel = "cancel": req_id) = "CANCEL";
        Status(GetStatus = "status": req_id) = "STATUS";
        Event(EventGet = "event_get": response) = "EVENT" -> "event_resp";
    }
}
