//! Choosing a fabric, and doing things to it.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use ib_cm::Manager;
use ib_provider::Provider;
use ib_provider::uverbs::Channel;
use ib_sys::Mapping;
use ib_verbs::codec::AbiVersion;
use ib_verbs::{Device, Error, ErrorKind, Result};

use crate::cm::CmFile;
use crate::commands::DeviceFile;
use crate::member::Member;
use crate::shared::records::REMOVED;
use crate::shared::space::file_offset;
use crate::trace::{self, TracedCm, TracedVerbs};
use crate::{Faults, NAME, limits};

/// The embedded device on the [current](Fabric::current) fabric, which is joined when it is opened.
pub fn device() -> Device {
    Device::new(NAME, ipath::NAME, || Fabric::current()?.open())
}

/// A set of processes that can reach each other through the embedded device.
///
/// The process is a member while it holds this, or anything opened from it.
#[derive(Clone)]
pub struct Fabric {
    pub(crate) member: Arc<Member>,
    version: AbiVersion,
    driver_version: u32,
    is_traced: bool,
}

impl Fabric {
    /// The environment variable that names the current fabric.
    pub const VARIABLE: &str = "IBKIT_FABRIC";

    /// Joins the fabric that `IBKIT_FABRIC` names, or `default` if that is unset or empty.
    pub fn current() -> Result<Self> {
        let name = std::env::var_os(Self::VARIABLE).filter(|name| !name.is_empty());
        let name = name.as_deref().map_or(Some("default"), |name| name.to_str());
        Self::named(
            name.ok_or_else(|| Error::new(ErrorKind::InvalidInput, "IBKIT_FABRIC is not UTF-8"))?,
        )
    }

    /// Joins this user's fabric of that name, and starts it if it has no members.
    pub fn named(name: &str) -> Result<Self> {
        if !(1..=limits::NAME_BYTES).contains(&name.len()) {
            let text = "a fabric's name has 1 to {} bytes, but this one has {}";
            let numbers = [limits::NAME_BYTES as u64, name.len() as u64];
            return Err(Error::with_numbers(ErrorKind::InvalidInput, text, numbers));
        }
        let (member, is_traced) = (Member::of(name)?, trace::destination().is_some());
        Ok(Self { member, version: AbiVersion::V6, driver_version: 2, is_traced })
    }

    /// Starts a fabric under a fresh name, so that parallel tests never meet. To let a child
    /// process in, set [`VARIABLE`](Self::VARIABLE) to its [`name`](Self::name).
    pub fn private() -> Result<Self> {
        // A forked child has its parent's hash keys, but not its PID or the time.
        let salt = (std::process::id(), std::time::Instant::now());
        Self::named(&format!("private-{:016x}", RandomState::new().hash_one(salt)))
    }

    /// The name.
    pub fn name(&self) -> &str {
        &self.member.name
    }

    /// The device `soft0` on this fabric. A forked child that opens it joins the fabric too.
    pub fn device(&self) -> Device {
        let fabric = self.clone();
        Device::new(NAME, ipath::NAME, move || fabric.joined()?.open())
    }

    /// The connection manager of this fabric's device. It reaches the fabric's listeners at
    /// loopback and at any of the machine's own addresses, in port spaces that are the fabric's.
    pub fn manager(&self) -> Manager {
        let fabric = self.clone();
        Manager::new(vec![self.device()], move || fabric.joined()?.cm_channel())
    }

    /// A fresh opening of the device file, for a client that speaks uverbs commands itself.
    pub fn channel(&self) -> Result<Arc<dyn Channel>> {
        let file = DeviceFile::open(self.member.clone(), self.version, self.driver_version)?;
        Ok(if self.is_traced { Arc::new(TracedVerbs(file)) } else { Arc::new(file) })
    }

    /// A fresh opening of the connection manager's file, likewise.
    #[doc(hidden)]
    pub fn cm_channel(&self) -> Result<Box<dyn ib_cm::Channel>> {
        let file = CmFile::open(self.member.clone())?;
        Ok(if self.is_traced { Box::new(TracedCm(file)) } else { Box::new(file) })
    }

    /// The file and the offset at which a ring from [`Channel::map`] can be mapped a second time.
    ///
    /// # Safety
    ///
    /// The file holds every member's buffers, so it may be used only to map that ring. It must not
    /// be duplicated: closing a duplicate may release the lock that shows this process to be alive.
    #[doc(hidden)]
    pub unsafe fn backing(&self, ring: &Mapping) -> Option<(BorrowedFd<'_>, libc::off_t)> {
        let node = &self.member.node;
        let place = node.space.place_of(node.slot(), ring.start().addr().get() as u64, 1)?;
        Some((node.space.file(), file_offset(node.slot(), place).ok()?))
    }

    /// The same fabric through a device that poses as an older kernel's: `version` for the commands
    /// (6 by default), and `driver_version` for the ipath provider (2 by default; 1 has no rings).
    #[must_use]
    pub fn posing_as(&self, version: AbiVersion, driver_version: u32) -> Self {
        Self { version, driver_version, ..self.clone() }
    }

    /// The same fabric with files that write no [`trace`], for a layer that writes its own.
    #[must_use]
    pub fn untraced(&self) -> Self {
        Self { is_traced: false, ..self.clone() }
    }

    /// Replaces the faults for the requests that this process posts on the fabric, those from
    /// [the environment](crate::Script::VARIABLE) included, and starts to count them anew.
    pub fn set_faults(&self, faults: &Faults) -> Result<()> {
        self.member.process.check()?;
        self.member.node.faults.set(faults)
    }

    /// Has this process wait in three cases where programs that were written for hardware count on
    /// its timing:
    ///
    /// - A post whose transfer needs the peer's process to run waits up to 1 s for that. Programs
    ///   post their last sends and then leave, without looking for the completions.
    /// - A request to a peer that has died fails only after its retry budget. Programs send more
    ///   than their peer waits for, and are done before they would hear of that.
    /// - While the process has a connection, a request for another waits up to 5 s for a listener.
    ///   Programs agree to connect, and then one end listens just as the other calls.
    pub fn be_patient(&self) -> Result<()> {
        self.member.process.check()?;
        self.member.node.patient.store(true, SeqCst);
        Ok(())
    }

    /// Takes the port down or brings it up, for every process on the fabric.
    ///
    /// Each context gets `PORT_ERR` or `PORT_ACTIVE`. While the port is down, datagrams are lost,
    /// and reliable requests wait: they go through if it comes up within their retry budget.
    pub fn set_port_active(&self, active: bool) -> Result<()> {
        self.member.process.check()?;
        let next =
            |changes: u32| (changes.is_multiple_of(2) != active).then(|| changes.wrapping_add(1));
        let _ = self.member.node.space.hub().port_changes.fetch_update(SeqCst, SeqCst, next);
        self.announce();
        Ok(())
    }

    /// Removes the device from every process on the fabric, as unplugging it would, until the
    /// last of them has left.
    ///
    /// Each context gets `DEVICE_FATAL`, and every queue pair fails and flushes. Commands then fail
    /// with [`ErrorKind::DeviceRemoved`], but completions can be awaited and objects dropped.
    pub fn remove_device(&self) -> Result<()> {
        self.member.process.check()?;
        let space = &self.member.node.space;
        // A newcomer takes its slot and then reads this, so it sees the store or is reached below.
        space.hub().removed.store(1, SeqCst);
        space.slots().for_each(|slot| _ = space.member(slot).outage.fetch_or(REMOVED, SeqCst));
        self.announce();
        Ok(())
    }

    /// This fabric with the calling process as a member, which a forked child is not yet.
    fn joined(&self) -> Result<Self> {
        if self.member.process.is_current() {
            return Ok(self.clone());
        }
        Ok(Self { member: Member::of(self.name())?, ..self.clone() })
    }

    fn announce(&self) {
        let node = &self.member.node;
        node.collect_port_events();
        node.space.slots().filter(|&slot| node.is_alive(slot)).for_each(|slot| node.ring(slot));
    }

    fn open(&self) -> Result<Box<dyn Provider>> {
        // SAFETY: the device speaks the ipath ABI, and the channel is the provider's alone.
        unsafe { ipath::open(self.channel()?) }
    }
}

impl fmt::Debug for Fabric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Fabric({:?})", self.name())
    }
}
