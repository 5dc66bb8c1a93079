//! Forks, changes of user and the limit on locked memory.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::Result;
use ibkit::raw::{self, Operation, RecvRequest, SendRequest};
use ibkit::{Access, Devices, ErrorKind, QpOptions, WcStatus};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Uid, fork, seteuid, setuid};

use crate::rig::*;

const USER: Uid = Uid::from_raw(1000);

/// Runs `body` in a forked child, and fails if that does.
fn in_child(body: impl FnOnce() -> Result<()>) -> Result<()> {
    // SAFETY: the only other thread is libtest's, which waits for this one and holds no lock.
    match unsafe { fork() }? {
        ForkResult::Parent { child } => {
            assert_eq!(waitpid(child, None)?, WaitStatus::Exited(child, 0))
        }
        ForkResult::Child => {
            let passed = catch_unwind(AssertUnwindSafe(|| body().unwrap())).is_ok();
            // SAFETY: it ends the process, and runs none of the parent's exit handlers.
            unsafe { nix::libc::_exit((!passed).into()) }
        }
    }
    Ok(())
}

#[test]
fn a_child_is_kept_out_and_opens_afresh() -> Result<()> {
    in_guests(|| {
        for (device, provider) in PAIRINGS {
            let pd = open(device, provider)?.create_pd()?;
            let mut links = Some(connected(&pd, &QpOptions::rc())?);
            let mut message = Some(pd.register(b"the child's".to_vec())?);
            in_child(|| {
                let [mut a, mut b] = links.take().unwrap();
                refused(a.send.post(message.take().unwrap()), ErrorKind::Forked, &["afresh"]);
                refused(b.recv.poll(), ErrorKind::Forked, &["parent"]);
                refused(pd.buffer(64), ErrorKind::Forked, &["parent"]);
                drop((a, b));
                works(&open(device, provider)?)
            })?;
            // The child's drops destroyed nothing, and its post does not go out with this one.
            let [mut a, mut b] = links.unwrap();
            transfer(&mut a, &mut b, b"the parent's")?;
        }
        Ok(())
    })
}

#[test]
fn half_a_registered_page_survives_a_fork() -> Result<()> {
    #[repr(align(4096))]
    struct Page([u8; 4096]);

    in_guests(|| {
        for (device, provider) in PAIRINGS {
            let (pd, mut cq, mut qp) = raw_qp(device, provider)?;
            qp.connect(&qp.address()?)?;
            let mut page = Box::new(Page([7; 4096]));
            let (registered, other) = page.0.split_at_mut(2048);
            let start = registered.as_mut_ptr();

            // SAFETY: the page outlives the region, and its first half is reached through `start`
            // only, and not between the posts and their completions.
            unsafe {
                let region = raw::MemoryRegion::new(&pd, start, 2048, Access::LOCAL_WRITE)?;
                in_child(|| {
                    assert_eq!(other, [7; 2048]);
                    other.fill(9);
                    Ok(())
                })?;
                // A write after the fork must reach the page that the device has.
                start.write_bytes(1, 1024);
                qp.recv.post(&[RecvRequest { id: 1, sges: &[region.sge(1024, 1024)] }])?;
                qp.send.post(&[SendRequest::new(2, Operation::Send, &[region.sge(0, 1024)])])?;
                assert_eq!(completions(&mut cq)?.map(|wc| wc.status), [WcStatus::SUCCESS; 2]);
                region.deregister()?;
            }
            assert_eq!(page.0[..], [[1; 2048], [7; 2048]].concat());
        }
        Ok(())
    })
}

#[test]
fn an_open_device_goes_on_working_after_a_change_of_user() -> Result<()> {
    in_guests(|| {
        for (device, provider) in PAIRINGS {
            let context = open(device, provider)?;
            let pd = context.create_pd()?;
            let [mut a, mut b] = connected(&pd, &QpOptions::rc())?;
            for user in [USER, Uid::from_raw(0)] {
                seteuid(user)?;
                transfer(&mut a, &mut b, b"as another user")?;
                works(&context)?;
                // These commands carry a driver's own data both ways, and the last can fail.
                let mut cq = context.create_cq(1)?;
                cq.resize(100)?;
                pd.create_srq(4, 1, &mut cq)?.arm(2)?;
                pd.register(vec![0; 8])?.into_vec()?;
                refused(context.port(9), ErrorKind::NotFound, &["no port 9"]);
            }
        }
        Ok(())
    })
}

/// Makes the device's file refuse every command, by putting another in its place.
fn break_the_command_file() -> Result<()> {
    let unwritable = File::open("/dev/null")?;
    for entry in fs::read_dir("/proc/self/fd")?.flatten() {
        if entry.path().read_link().is_ok_and(|it| it.starts_with("/dev/infiniband")) {
            let fd = entry.file_name().to_string_lossy().parse()?;
            // SAFETY: the descriptor stays open, and its owner checks each call on it.
            unsafe { nix::libc::dup2(unwritable.as_raw_fd(), fd) };
        }
    }
    Ok(())
}

#[test]
fn a_failed_doorbell_keeps_its_request_and_poisons_the_queue() -> Result<()> {
    in_guests(|| {
        for provider in ON_RXE {
            let pd = open("rxe0", provider)?.create_pd()?;
            let [mut a, _b] = connected(&pd, &QpOptions::rc())?;
            let (first, second) = (pd.buffer(8)?, pd.buffer(16)?);
            break_the_command_file()?;

            // The kernel can see the first request, so its buffer must stay with the queue.
            a.send.post(first)?;
            let (error, second) = a.send.post(second).unwrap_err().into_parts();
            refused(Err::<(), _>(error), ErrorKind::InvalidInput, &["doorbell", "Bad file"]);
            assert_eq!((second.into_buffer().len(), a.send.cq().outstanding()), (16, 1));
        }
        Ok(())
    })
}

#[test]
fn the_memlock_error_names_the_limit_and_the_mend() -> Result<()> {
    in_guests(|| {
        setrlimit(Resource::RLIMIT_MEMLOCK, 65536, 65536)?;
        setuid(USER)?;
        for (device, provider) in PAIRINGS {
            let context = open(device, provider)?;
            let too_much = context.create_pd()?.buffer(1 << 20);
            refused(too_much, ErrorKind::MemoryLock, &["1048576", "65536", "ulimit -l"]);
            works(&context)?;
        }
        Ok(())
    })
}

#[test]
fn a_node_that_the_user_may_not_open_says_so() -> Result<()> {
    in_guests(|| {
        shell(
            "cp -a /dev/infiniband /tmp/private; mount -t tmpfs none /dev/infiniband
             mv /tmp/private/* /dev/infiniband; rmdir /tmp/private
             chmod 600 /dev/infiniband/uverbs*",
        )?;
        setuid(USER)?;
        refused(
            Devices::system().open(),
            ErrorKind::PermissionDenied,
            &["may not read and write", "udev"],
        );
        Ok(())
    })
}
