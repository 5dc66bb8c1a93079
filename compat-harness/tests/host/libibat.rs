//! libibat's own header, against the records that its functions read and write.

use anyhow::Result;
use compat_harness::spans;
use ibkit::at::abi::{Completion, IbRoute, Multipath, PathAttr, RouteFlags, Status};
use ibkit_testing::process::workspace;
use ibkit_testing::{needs, require};
use libibat::SaPathRec;

use crate::c::{Claims, Program};

#[test]
fn at_h_declares_what_the_library_uses() -> Result<()> {
    require!(needs::file("/usr/include/infiniband/sa.h"), Ok(()));
    let mut claims = Claims::default();
    claims.whole(spans!(IbRoute = "struct ib_at_ib_route" { sgid, dgid, out_dev, out_port, attr }));
    claims.whole(spans!(PathAttr = "struct ib_at_path_attr" { qos_tag, pkey, multi_path_type }));
    claims.whole(spans!(Completion = "struct ib_at_completion" { context, req_id }));
    let path = spans!(SaPathRec = "struct ib_sa_path_rec" {
        dgid, sgid, dlid, slid, raw_traffic, flow_label, hop_limit, traffic_class, reversible,
        numb_path, pkey, sl, mtu_selector, mtu, rate_selector, rate, packet_life_time_selector,
        packet_life_time, preference
    });
    claims.fields("0", path).equal("sizeof(struct ib_sa_path_rec)", size_of::<SaPathRec>());
    claims.constants::<Multipath>("IB_AT_PATH_").constants::<Status>("IB_AT_STATUS_");
    claims.constants::<RouteFlags>("IB_AT_ROUTE_");
    let include = workspace().join("crates/libibat/include");
    claims.check(&Program::new(&["infiniband/at.h"]).search(&include))
}
