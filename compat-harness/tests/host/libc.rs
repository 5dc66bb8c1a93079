//! What ibkit passes to the kernel and the C library, or answers a C program with under
//! `ibkit run`: the `libc` crate's structs and constants, and those of `ib_sys::abi`.

use anyhow::Result;
use compat_harness::spans;
use ib_sys::abi::{self, Glob, RobustListHead, nldev};
use ibkit_testing::{needs, require};
use libc::*;

use crate::c::{Claims, Program};

fn program() -> Program {
    let headers = "dirent.h dlfcn.h errno.h fcntl.h glob.h limits.h link.h netinet/in.h poll.h \
        pthread.h sched.h signal.h sys/auxv.h sys/epoll.h sys/ioctl.h sys/mman.h sys/signalfd.h \
        sys/socket.h sys/stat.h sys/syscall.h sys/uio.h unistd.h linux/capability.h linux/futex.h \
        linux/membarrier.h linux/rtnetlink.h rdma/rdma_netlink.h";
    Program::new(&headers.split(' ').collect::<Vec<_>>())
}

#[test]
fn the_structs_are_c_s() -> Result<()> {
    let mut claims = Claims::default();
    claims.whole(spans!(dirent = "struct dirent" { d_ino, d_off, d_reclen, d_type, d_name }));
    claims.whole(spans!(pollfd = "struct pollfd" { fd, events, revents }));
    claims.whole(spans!(iovec = "struct iovec" { iov_base, iov_len }));
    claims.whole(spans!(timespec = "struct timespec" { tv_sec, tv_nsec }));
    claims.whole(spans!(flock = "struct flock" { l_type, l_whence, l_start, l_len, l_pid }));
    claims.whole(spans!(sigaction = "struct sigaction" { sa_sigaction, sa_mask, sa_flags }));
    claims.whole(spans!(stack_t = "stack_t" { ss_sp, ss_flags, ss_size }));
    claims.whole(spans!(in_addr = "struct in_addr" { s_addr }));
    claims.whole(spans!(in6_addr = "struct in6_addr" { s6_addr }));
    claims.whole(spans!(in_pktinfo = "struct in_pktinfo" { ipi_ifindex, ipi_spec_dst, ipi_addr }));
    claims.whole(spans!(in6_pktinfo = "struct in6_pktinfo" { ipi6_addr, ipi6_ifindex }));
    claims.whole(spans!(cmsghdr = "struct cmsghdr" { cmsg_len, cmsg_level, cmsg_type }));
    claims.whole(spans!(msghdr = "struct msghdr" {
        msg_name, msg_namelen, msg_iov, msg_iovlen, msg_control, msg_controllen, msg_flags
    }));
    claims.whole(spans!(sockaddr_in6 = "struct sockaddr_in6" {
        sin6_family, sin6_port, sin6_flowinfo, sin6_addr, sin6_scope_id
    }));
    claims.whole(spans!(stat = "struct stat" {
        st_dev, st_ino, st_mode, st_nlink, st_rdev, st_size, st_blksize
    }));
    claims.whole(spans!(statx = "struct statx" {
        stx_mask, stx_blksize, stx_nlink, stx_mode, stx_ino, stx_size, stx_rdev_major,
        stx_rdev_minor, stx_dev_major, stx_dev_minor
    }));
    claims.whole(spans!(epoll_event = "struct epoll_event" { events }));
    claims.equal(
        "__builtin_offsetof(struct epoll_event, data.u64)",
        std::mem::offset_of!(epoll_event, u64),
    );
    // The loader owns it, and may have added to it.
    let object = spans!(dl_phdr_info = "struct dl_phdr_info" {
        dlpi_addr, dlpi_name, dlpi_phdr, dlpi_phnum, dlpi_adds
    });
    claims.fields("0", object);

    claims.whole(spans!(RobustListHead = "struct robust_list_head" {
        list, futex_offset, list_op_pending
    }));
    claims.whole(spans!(Glob = "glob_t" {
        gl_pathc, gl_pathv, gl_offs, gl_flags, gl_closedir, gl_readdir, gl_opendir, gl_lstat,
        gl_stat
    }));

    macro_rules! sizes {
        ($($name:ident)*) => {$(
            claims.equal(concat!("sizeof(", stringify!($name), ")"), size_of::<$name>());
            claims.equal(concat!("_Alignof(", stringify!($name), ")"), align_of::<$name>());
        )*};
    }
    sizes!(dev_t mode_t nfds_t off_t pthread_cond_t pthread_key_t pthread_mutex_t sigset_t);
    sizes!(pthread_attr_t pthread_t);
    claims.check(&program())
}

/// Its header clashes with the C library's, and has since added to it.
#[test]
fn the_scheduler_s_attributes_are_the_kernel_s() -> Result<()> {
    let mut claims = Claims::default();
    let attributes = spans!(sched_attr = "struct sched_attr" { size, sched_policy, sched_runtime });
    claims.fields("0", attributes).equal("SCHED_ATTR_SIZE_VER0", size_of::<sched_attr>());
    claims.check(&Program::new(&["linux/sched/types.h"]))
}

#[test]
fn the_libc_crate_s_constants_are_c_s() -> Result<()> {
    let mut claims = Claims::default();
    macro_rules! constants {
        ($($name:ident)*) => { $(claims.equal(stringify!($name), $name as i64);)* };
    }
    constants! {
        AF_NETLINK AT_EMPTY_PATH AT_FDCWD AT_SECURE AT_SYMLINK_NOFOLLOW EACCES EADDRINUSE
        EADDRNOTAVAIL EAFNOSUPPORT EAGAIN EBADF EBUSY ECONNABORTED ECONNREFUSED ECONNRESET EFAULT
        EHOSTUNREACH EINTR EINVAL EIO EISCONN EMFILE ENETDOWN ENETUNREACH ENFILE ENODATA ENODEV
        ENOENT ENOMEM ENOSPC ENOSYS ENOTCONN ENOTTY ENXIO EOPNOTSUPP EPERM EPIPE EPOLLIN
        EPOLL_CTL_ADD EPROTO EPROTONOSUPPORT ETIMEDOUT EWOULDBLOCK EXDEV FIOASYNC FIOCLEX FIONBIO
        FIONCLEX FUTEX_CMP_REQUEUE FUTEX_OP_ADD FUTEX_OP_CMP_EQ FUTEX_PRIVATE_FLAG FUTEX_TID_MASK
        FUTEX_WAIT FUTEX_WAKE FUTEX_WAKE_OP F_ADD_SEALS F_DUPFD F_DUPFD_CLOEXEC F_GETFL F_RDLCK
        F_SEAL_GROW F_SEAL_SHRINK F_SEAL_WRITE F_SETFL F_UNLCK F_WRLCK GLOB_ALTDIRFUNC IFA_ADDRESS
        IFA_LOCAL IFLA_ADDRESS IFLA_BROADCAST IFLA_IFNAME IFLA_MTU IPPROTO_UDP MADV_DOFORK
        MADV_DONTFORK MADV_POPULATE_READ MADV_POPULATE_WRITE MAP_ANONYMOUS MAP_FAILED MAP_PRIVATE
        MEMBARRIER_CMD_PRIVATE_EXPEDITED MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED MFD_ALLOW_SEALING
        MFD_CLOEXEC MREMAP_FIXED MREMAP_MAYMOVE NDA_DST NDA_LLADDR NETLINK_RDMA NETLINK_ROUTE
        NUD_DELAY NUD_FAILED NUD_INCOMPLETE NUD_NOARP NUD_PERMANENT NUD_PROBE NUD_REACHABLE
        NUD_STALE O_ACCMODE O_CLOEXEC O_CREAT O_DIRECTORY O_EXCL O_NOCTTY O_NOFOLLOW O_NONBLOCK
        O_PATH O_RDONLY O_RDWR O_WRONLY PATH_MAX POLLIN PROT_EXEC PROT_READ PROT_WRITE RTA_GATEWAY
        RTA_OIF RTA_PREFSRC RTLD_NEXT RTLD_NOW RTM_GETADDR RTM_GETLINK RTM_GETNEIGH RTM_GETROUTE
        RTM_NEWADDR SA_RESTART SCHED_OTHER SCM_RIGHTS SEEK_SET SFD_CLOEXEC SIG_DFL SIG_IGN
        SOL_SOCKET STATX_BASIC_STATS SYS_accept4 SYS_capset SYS_close SYS_epoll_create1 SYS_eventfd2
        SYS_exit_group SYS_fcntl SYS_fstat SYS_futex SYS_membarrier SYS_memfd_create SYS_mmap
        SYS_move_pages SYS_recvmsg SYS_sched_getattr SYS_sched_setattr SYS_set_robust_list SYS_socket
        SYS_write RTLD_DEFAULT RTLD_LAZY RTLD_NOLOAD S_IFMT SS_ONSTACK
        S_IFCHR S_IFDIR S_IFLNK S_IFREG S_ISGID S_ISUID S_IXGRP UIO_MAXIOV _SC_NPROCESSORS_CONF
    }
    claims.check(&program())
}

#[test]
fn the_constants_that_it_lacks_are_c_s() -> Result<()> {
    let mut claims = Claims::default();
    let command = |name| format!("RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_{name})");
    claims
        .equal(command("GET"), nldev::CMD_GET)
        .equal(command("SYS_GET"), nldev::CMD_SYS_GET)
        .equal(command("GET_CHARDEV"), nldev::CMD_GET_CHARDEV)
        .equal("RDMA_NLDEV_ATTR_DEV_INDEX", nldev::ATTR_DEV_INDEX)
        .equal("RDMA_NLDEV_ATTR_DEV_NAME", nldev::ATTR_DEV_NAME)
        .equal("RDMA_NLDEV_ATTR_CHARDEV_TYPE", nldev::ATTR_CHARDEV_TYPE)
        .equal("RDMA_NLDEV_ATTR_UVERBS_DRIVER_ID", nldev::ATTR_UVERBS_DRIVER_ID)
        .equal("RDMA_NLDEV_SYS_ATTR_COPY_ON_FORK", nldev::SYS_ATTR_COPY_ON_FORK)
        .equal("RTA_VIA", abi::RTA_VIA)
        .equal("PTHREAD_CANCEL_DISABLE", abi::PTHREAD_CANCEL_DISABLE)
        .equal("_LINUX_CAPABILITY_VERSION_3", abi::LINUX_CAPABILITY_VERSION_3);
    claims.check(&program())
}

#[test]
fn the_client_requests_are_valgrind_s() -> Result<()> {
    require!(needs::file("/usr/include/valgrind/memcheck.h"), Ok(()));
    let mut claims = Claims::default();
    claims
        .equal("VG_USERREQ__CHANGE_ERR_DISABLEMENT", abi::VG_CHANGE_ERR_DISABLEMENT)
        .equal("VG_USERREQ__MAKE_MEM_DEFINED", abi::VG_MAKE_MEM_DEFINED);
    claims.check(&Program::new(&["valgrind/memcheck.h"]))
}

/// The codecs have no `libc`, so they spell out their own.
#[test]
fn the_codecs_errnos_are_c_s() -> Result<()> {
    use ib_ucma::codec::Error as Cm;
    use ib_uverbs::codec::{Error as Verbs, Opcode};

    let (cmd, opcode, len, needed) = (ib_ucma::abi::Cmd::LISTEN, Opcode::CreateCq, 0, 8);
    let mut claims = Claims::default();
    claims
        .equal("EINVAL", Cm::ShortHeader { len }.errno())
        .equal("EFAULT", Cm::ShortRequest { cmd, len, needed }.errno())
        .equal("ENOSPC", Cm::ShortResponse { cmd, len, needed }.errno())
        .equal("ENOSYS", Cm::NotImplemented { cmd }.errno())
        .equal("EINVAL", Verbs::ShortHeader { len, needed }.errno())
        .equal("ENOSPC", Verbs::ShortResponse { opcode, len, needed }.errno())
        .equal("EOPNOTSUPP", Verbs::TrailingBytes { opcode, len }.errno());
    claims.check(&Program::new(&["errno.h"]))
}
