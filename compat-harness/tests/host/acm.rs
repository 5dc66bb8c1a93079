//! The ibacm daemon's messages.

use anyhow::Result;
use compat_harness::spans;
use ib_at::acm::abi::*;
use ibkit_testing::{ibacm, needs, require};

use crate::c::{Claims, Program};

#[test]
fn the_messages_are_the_daemon_s() -> Result<()> {
    require!(needs::file("/usr/include/infiniband/verbs.h").and(ibacm::unpacked()), Ok(()));
    let mut claims = Claims::default();
    claims.whole(spans!(Hdr = "struct acm_hdr" { version, opcode, status, data, length, tid }));
    claims.whole(spans!(EpAddrData = "struct acm_ep_addr_data" { flags, r#type, reserved, info }));
    claims.constants::<Op>("ACM_OP_").constants::<Outcome>("ACM_STATUS_");
    // C's highest flag is a negative `int`.
    claims.constants::<EpInfo>("ACM_EP_INFO_").constants::<EpFlags>("(unsigned)ACM_");
    claims.equal("ACM_VERSION", VERSION).equal("ACM_MAX_ADDRESS", MAX_ADDRESS);
    claims.equal("ACM_MSG_DATA_LENGTH", MSG_DATA_LENGTH);
    claims.check(&Program::new(&["infiniband/acm.h"]).search(&ibacm::root()?.join("usr/include")))
}
