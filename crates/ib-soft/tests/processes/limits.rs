//! Limits on the process: an error names the one that is in the way, and no other process suffers.

use std::fs::File;

use ib_cm::abi::{PortSpace, RejectReason};
use ib_cm::{EventKind, Params};
use ib_soft::Fabric;
use ib_types::Qpn;
use ib_verbs::ErrorKind;
use nix::sys::resource::{Resource, setrlimit};

use crate::managed::{next, routed};
use crate::rig::*;

/// Takes every descriptor that is left.
fn hoard() -> Outcome<Vec<File>> {
    setrlimit(Resource::RLIMIT_NOFILE, 64, 64)?;
    Ok(std::iter::from_fn(|| File::open("/dev/null").ok()).collect())
}

/// Why the device, its connection manager or a connection on it cannot be had, if so.
fn failure() -> Option<ib_verbs::Error> {
    let all = || {
        let fabric = Fabric::current()?;
        let pd = fabric.device().open()?.create_pd()?;
        let _channel = fabric.manager().create_channel()?;
        pd.create_connection(&ib_verbs::QpOptions::rc()).map(drop)
    };
    all().err()
}

#[test]
fn a_want_of_descriptors_is_named_wherever_it_strikes() {
    isolated(|| {
        for is_first in [true, false] {
            let _member = (!is_first).then(open).transpose()?;
            let user = Peer::fork(|_| {
                let mut hoard = hoard()?;
                assert!(failure().is_some());
                while let Some(error) = failure() {
                    assert_eq!(error.errno(), Some(libc::EMFILE), "{error}");
                    assert!(error.to_string().contains("`ulimit -n`"), "{error}");
                    hoard.pop().ok_or("descriptors have leaked")?;
                }
                Ok(())
            })?;
            user.join()?;
        }
        Ok(())
    });
}

#[test]
fn a_member_with_no_descriptor_left_still_answers_others() {
    isolated(|| {
        let mut member = Peer::fork(|link| {
            let listener = Fabric::current()?.manager().create_id(PortSpace::TCP)?;
            listener.bind(crate::managed::ADDRESS)?;
            listener.listen(1)?;
            let _hoard = hoard()?;
            link.meet().and_then(|()| link.pause())
        })?;
        member.meet()?;
        for _ in 0..3 {
            let id = routed(&Fabric::current()?, PortSpace::TCP)?;
            id.connect(&Params::new(Qpn::new(1)))?;
            assert_eq!(next(&id)?, (EventKind::REJECTED, RejectReason::NO_RESOURCES.0.into()));
        }
        member.say("done")?;
        member.join()
    });
}

#[test]
fn a_limit_on_threads_or_on_file_size_is_named() {
    let cases = [
        (Resource::RLIMIT_NPROC, ErrorKind::Exhausted, libc::EAGAIN, "`ulimit -u`"),
        (Resource::RLIMIT_FSIZE, ErrorKind::Other, libc::EFBIG, "`ulimit -f unlimited`"),
    ];
    isolated(|| {
        cases.into_iter().try_for_each(|(resource, kind, errno, fix)| {
            let user = Peer::fork(|_| {
                setrlimit(resource, 1, 1)?;
                let error = failure().ok_or("the limit has no effect")?;
                assert_eq!((error.kind(), error.errno()), (kind, Some(errno)));
                assert!(error.to_string().contains(fix), "{error}");
                assert_eq!(fabric_socket()?, None);
                Ok(())
            })?;
            user.join()
        })
    });
}
