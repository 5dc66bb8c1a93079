//! A copy that is held up at the very start of its system call, while its target gives way to
//! another program.

use std::fs;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use ib_verbs::{Access, QpOptions, Request, WcStatus, raw};
use ibkit_testing::needs::Missing;
use nix::sched::{CloneFlags, unshare};
use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous};
use nix::sys::ptrace;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{Pid, getpid};

use crate::rig::*;

const SUCCESSOR: &str = "IBKIT_TEST_SUCCESSOR";
const UNTOUCHED: u64 = 0x5ec2e7;

/// A word that is at the same address in every process that calls this.
fn fixed_word() -> Outcome<&'static AtomicU64> {
    let (address, len) = (std::num::NonZeroUsize::new(0x20_0000_0000), 8.try_into()?);
    let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_FIXED_NOREPLACE;
    let rights = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
    // SAFETY: the mapping replaces nothing, is aligned, and is never unmapped.
    let word: &AtomicU64 = unsafe { mmap_anonymous(address, len, rights, flags)?.cast().as_ref() };
    word.store(UNTOUCHED, SeqCst);
    Ok(word)
}

/// A process that exposes that word, and a requester that is stopped on its way into the call
/// that would read or write it. The target runs `then` when it is next spoken to.
fn held_up(reads: bool, then: impl FnOnce() -> Outcome) -> Outcome<(Peer, Peer)> {
    let mut target = Peer::fork(|link| {
        let (pd, word) = (open()?, fixed_word()?.as_ptr());
        let _connection = link.connection(&pd, &QpOptions::rc())?;
        let access = Access::LOCAL_WRITE | Access::REMOTE_READ | Access::REMOTE_WRITE;
        // SAFETY: the word is an atomic that is never unmapped.
        let region = unsafe { raw::MemoryRegion::new(&pd, word.cast(), 8, access) }?;
        link.say(region.remote())?;
        link.pause()?;
        then()
    })?;
    let mut requester = Peer::fork(|link| {
        let pd = open()?;
        let mut connection = link.connection(&pd, &QpOptions::rc())?;
        let (buffer, remote) = (pd.buffer(8)?, link.hear()?);
        let calls = [libc::SYS_process_vm_readv, libc::SYS_process_vm_writev];
        filter_system_calls(&calls, libc::SECCOMP_RET_TRACE, libc::SECCOMP_RET_ALLOW)?;
        let request = if reads { Request::read } else { Request::write };
        connection.send.post(request(buffer, remote))?;
        let completion = connection.send.wait(PATIENCE)?;
        let status = completion.status();
        let fetched = completion.finish().unwrap_or_else(|failure| failure.into_inner());
        link.say(word(&fetched))?;
        link.say(status.0)
    })?;
    for _ in 0..2 {
        let lines: [String; 2] = [target.hear()?, requester.hear()?];
        target.say(&lines[1])?;
        requester.say(&lines[0])?;
    }
    ptrace::seize(requester.pid(), ptrace::Options::PTRACE_O_TRACESECCOMP)?;
    requester.say(target.hear::<String>()?)?;
    let stop = waitpid(requester.pid(), None)?;
    assert!(matches!(stop, WaitStatus::PtraceEvent(.., libc::PTRACE_EVENT_SECCOMP)), "{stop:?}");
    Ok((target, requester))
}

/// Lets the call go ahead. It must fetch nothing, and end as one to a dead peer does.
fn release(mut requester: Peer) -> Outcome {
    ptrace::detach(requester.pid(), None)?;
    assert_eq!(requester.hear::<u64>()?, 0, "it has read another program's memory");
    assert_eq!(WcStatus(requester.hear()?), WcStatus::RETRY_EXC_ERR);
    requester.join()
}

#[test]
fn a_copy_never_reaches_the_program_that_its_target_has_become() {
    if std::env::var_os(SUCCESSOR).is_some() {
        let mut link = UnixStream::from(nix::unistd::dup(std::io::stdin()).unwrap());
        let word = fixed_word().unwrap();
        link.write_all(&[0]).and_then(|()| link.read_exact(&mut [0])).unwrap();
        return assert_eq!(word.load(SeqCst), UNTOUCHED, "the write has landed here");
    }
    let name = std::thread::current().name().unwrap().to_owned();
    isolated(|| {
        for reads in [false, true] {
            let (mut successor, far) = UnixStream::pair()?;
            let (mut target, requester) = held_up(reads, || {
                let mut this = Command::new("/proc/self/exe");
                this.args(["--exact", &name, "--nocapture"]).env(SUCCESSOR, "1");
                Err(this.stdin(OwnedFd::from(far)).exec().into())
            })?;
            target.say("exec")?;
            successor.read_exact(&mut [0])?;
            let released = release(requester);
            successor.write_all(&[0])?;
            target.join().and(released)?;
        }
        Ok(())
    });
}

const LAST_ID: &str = "/proc/sys/kernel/ns_last_pid";
const NAMESPACES: CloneFlags = CloneFlags::CLONE_NEWUSER.union(CloneFlags::CLONE_NEWPID);

/// Runs `init` as the first process of a new PID namespace, where it can choose ids.
fn in_pid_namespace(init: impl FnOnce(&mut Link) -> Outcome) -> Outcome<Peer> {
    let user = nix::unistd::geteuid();
    Peer::fork(|link| {
        unshare(NAMESPACES)?;
        fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
        Peer::fork(|_| init(link))?.join()
    })
}

fn pid_namespaces() -> Result<(), Missing> {
    let mut trial = Command::new("unshare");
    trial.args(["-rpf", "sh", "-c", &format!("echo 9 >{LAST_ID}")]);
    if nix::unistd::geteuid().is_root() {
        trial.uid(USER).gid(USER);
    }
    let works = trial.output().is_ok_and(|output| output.status.success());
    works.then_some(()).ok_or(Missing::new("PID namespaces for users who are not root"))
}

#[test]
fn a_copy_never_reaches_a_process_that_has_taken_over_its_targets_ids() {
    ibkit_testing::require!(pid_namespaces());
    let take_over = |reads| {
        fs::write(LAST_ID, "99")?;
        let (target, requester) = held_up(reads, || Ok(()))?;
        target.kill()?;
        // The target's threads were numbered from 100, among the requester's.
        let is_free = |id: &i32| nix::sys::signal::kill(Pid::from_raw(*id), None).is_err();
        let mut successors = Vec::new();
        for id in (100..110).filter(is_free) {
            fs::write(LAST_ID, (id - 1).to_string())?;
            successors.push(Peer::fork(|link| {
                let word = fixed_word()?;
                assert_eq!(getpid().as_raw(), id);
                link.meet()?;
                link.pause()?;
                assert_eq!(word.load(SeqCst), UNTOUCHED, "the write has landed in {id}");
                Ok(())
            })?);
        }
        successors.iter_mut().try_for_each(|it| it.meet())?;
        let released = release(requester);
        successors.into_iter().try_for_each(|mut it| it.say("look").and_then(|()| it.join()))?;
        released
    };
    isolated(|| in_pid_namespace(|_| [false, true].into_iter().try_for_each(take_over))?.join());
}

/// The ids that a member gives for its threads mean other processes outside its namespace.
#[test]
fn a_member_in_another_pid_namespace_is_reached_all_the_same() {
    ibkit_testing::require!(pid_namespaces());
    isolated(|| {
        let mut bystander = Peer::fork(|link| {
            let word = fixed_word()?;
            link.meet().and_then(|()| link.pause())?;
            assert_eq!(word.load(SeqCst), UNTOUCHED, "the write has landed in a bystander");
            Ok(())
        })?;
        bystander.meet()?;
        let mut target = in_pid_namespace(|link| {
            fs::write(LAST_ID, (bystander.pid().as_raw() - 1).to_string())?;
            let (pd, word) = (open()?, fixed_word()?);
            let _connection = link.connection(&pd, &QpOptions::rc())?;
            let (start, access) = (word.as_ptr(), Access::LOCAL_WRITE | Access::REMOTE_WRITE);
            // SAFETY: the word is an atomic that is never unmapped.
            let region = unsafe { raw::MemoryRegion::new(&pd, start.cast(), 8, access) }?;
            link.say(region.remote())?;
            link.pause()?;
            link.say(word.load(SeqCst))
        })?;
        let pd = open()?;
        let mut connection = target.connection(&pd, &QpOptions::rc())?;
        let seven = pd.register(7_u64.to_ne_bytes().into())?;
        finish(&mut connection, Request::write(seven, target.hear()?))?;
        target.say("look")?;
        assert_eq!(target.hear::<u64>()?, 7);
        bystander.say("look")?;
        bystander.join().and_then(|()| target.join())
    });
}
