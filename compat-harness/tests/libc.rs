//! The structs that ibkit takes from the `libc` crate, to pass to the kernel or to answer a C
//! program under `ibkit run`.

use compat_harness::{Check, spans};

#[test]
fn libc_s_structs_are_c_s() {
    let report = Check::new().run(|abi| {
        abi.header("dirent.h").partial();
        abi.spans(spans!(libc::dirent = "dirent" { d_ino, d_off, d_reclen, d_type, d_name }));
        abi.header("poll.h").partial();
        abi.spans(spans!(libc::pollfd = "pollfd" { fd, events, revents }));
        abi.header("sys/uio.h").partial();
        abi.spans(spans!(libc::iovec = "iovec" { iov_base, iov_len }));
        abi.header("netinet/in.h").partial();
        abi.spans(spans!(libc::sockaddr_in6 = "sockaddr_in6" {
            sin6_family, sin6_port, sin6_flowinfo, sin6_addr, sin6_scope_id
        }));
    });
    let report = report.unwrap();
    assert!(report.is_ok() && report.structs == 4, "{report}");
}
