use std::time::Duration;

use ibkit::{Access, Buffer, MwType, ProtectionDomain, QKey, Request, verbs};

fn given(
    pd: ProtectionDomain,
    mut link: verbs::Connection,
    tag: u64,
    mut request: [u8; 512],
    mut server: verbs::Connection,
    timeout: Duration,
    answer: Buffer,
    qkey: QKey,
) -> ibkit::Result<()> {
    Ok(())
}
