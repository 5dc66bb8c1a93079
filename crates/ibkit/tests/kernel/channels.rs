//! Connections under a limit on descriptors.

use std::fs::File;
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::Result;
use ibkit::{ErrorKind, Notify, QpOptions};
use nix::sys::resource::{Resource, setrlimit};

use crate::rig::*;

fn threads() -> Result<usize> {
    Ok(std::fs::read_dir("/proc/self/task")?.count())
}

#[test]
fn connections_take_no_descriptors_each() -> Result<()> {
    in_guests(|| {
        setrlimit(Resource::RLIMIT_NOFILE, 64, 64)?;
        let options = QpOptions::rc().send_depth(1).recv_depth(1);
        for provider in ON_RXE {
            let context = open("rxe0", provider)?;
            let (pd, before) = (context.create_pd()?, threads()?);
            let links = (0..33).map(|_| connected(&pd, &options));
            let mut links = links.collect::<Result<Vec<_>>>()?;
            let [mut a, mut b] = links.pop().unwrap();
            b.recv.cq().arm(Notify::Next)?;
            let channel = b.recv.cq().channel().unwrap().clone();
            b.recv.post(pd.buffer(8)?)?;
            a.send.post(pd.buffer(8)?)?;
            assert_eq!(channel.next_event(PATIENCE)?, Some(b.recv.cq().id()));
            b.recv.wait(PATIENCE)?.finish()?;
            a.send.wait(PATIENCE)?.finish()?;

            // A sleeper wakes, with no descriptor to spare.
            let hoard: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
            b.recv.post(pd.buffer(8)?)?;
            std::thread::scope(|scope| {
                let sleeper = scope.spawn(|| b.recv.wait(Duration::MAX));
                std::thread::sleep(Duration::from_millis(100));
                a.send.post(pd.buffer(8)?)?;
                anyhow::Ok(sleeper.join().unwrap()?.finish()?)
            })?;
            // Whoever wants one to watch is told.
            let unused = a.recv.cq().channel().unwrap();
            let _ = unused.as_fd();
            refused(unused.next_event(PATIENCE), ErrorKind::Exhausted, &["descriptor"]);
            drop((hoard, channel, a, b, links));
            eventually(|| Ok(threads()? <= before))?;
        }
        Ok(())
    })
}
