//! Choosing a fabric, and doing things to it.

use std::fmt;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use ib_cm::Manager;
use ib_fabric::{Direction, FaultReport, Faults, Member, Partition, PathCounts};
use ib_provider::Provider;
use ib_provider::uverbs::Channel;
use ib_sys::Mapping;
use ib_verbs::codec::AbiVersion;
use ib_verbs::{Device, Error, Result};

use crate::cm::CmFile;
use crate::commands::DeviceFile;
use crate::connectx::Observer;
use crate::environment;
use crate::model::{Model, Rings};
use crate::rings::Node;
use crate::setup::Setup;
use crate::trace::{self, TracedCm, TracedVerbs};

/// The first of the [`devices`].
pub fn device() -> Device {
    devices().swap_remove(0)
}

/// The embedded devices on the [current](Fabric::current) fabric, which is joined when one is
/// opened. There is one, unless [the environment](Setup::from_environment) asks for more.
#[doc(alias = "ibv_get_device_list")]
pub fn devices() -> Vec<Device> {
    // Opening the device reports what is wrong with the environment.
    let models = Setup::from_environment().unwrap_or_default().models();
    let device = |(index, model): (u8, Model)| {
        Device::new(model.name, model.provider(), move || {
            let fabric = Fabric { index, ..Fabric::current()? };
            // Unlike a `Fabric`'s, these devices cannot become more than the environment says.
            environment::check_faults(|faults| fabric.setup.check(faults))?;
            fabric.open()
        })
    };
    (0..).zip(models).map(device).collect()
}

/// A set of processes that can reach each other through the embedded device.
///
/// The process is a member while it holds this, or anything opened from it.
///
/// ```
/// use ib_soft::verbs::QpOptions;
/// use ib_soft::{Fabric, Faults, WcStatus};
/// use std::time::Duration;
///
/// let fabric = Fabric::private()?;
/// let pd = fabric.device().open()?.create_pd()?;
/// let mut looped = pd.create_connection(&QpOptions::rc())?;
/// looped.connect(&looped.address()?)?;
///
/// fabric.set_faults(&Faults::new().fail_request(1, WcStatus::RETRY_EXC_ERR))?;
/// looped.send.post(pd.buffer(8)?)?;
/// assert_eq!(looped.send.wait(Duration::from_secs(10))?.status(), WcStatus::RETRY_EXC_ERR);
/// # Ok::<(), ib_soft::Error>(())
/// ```
#[derive(Clone)]
pub struct Fabric {
    node: Arc<Node>,
    setup: Setup,
    /// Which of the devices it stands for.
    index: u8,
    /// Those of the commands and of the ipath provider's own data.
    versions: (AbiVersion, u32),
    is_traced: bool,
}

impl Fabric {
    /// The environment variable that names the current fabric.
    pub const VARIABLE: &str = "IBKIT_FABRIC";

    /// The one that holds the [process's name](Self::set_process_name).
    pub const PROCESS_VARIABLE: &str = environment::PROCESS;

    /// Joins the fabric that `IBKIT_FABRIC` names, or `default` if that is unset or empty.
    ///
    /// # Errors
    ///
    /// As [`named`](Self::named), and `InvalidInput` if the variable is not UTF-8.
    pub fn current() -> Result<Self> {
        let name = std::env::var_os(Self::VARIABLE).filter(|name| !name.is_empty());
        let name = name.as_deref().map_or(Some("default"), |name| name.to_str());
        Self::named(name.ok_or(Error::invalid("IBKIT_FABRIC is not UTF-8"))?)
    }

    /// Joins this user's fabric of that name, and starts it if it has no members.
    ///
    /// # Errors
    ///
    /// As [`ib_fabric::Node::join`]. Also `InvalidInput` for a wrong value in a variable of the
    /// [`Setup`], in `IBKIT_FAULTS` or in `IBKIT_PROCESS`.
    pub fn named(name: &str) -> Result<Self> {
        let setup = Setup::from_environment()?;
        let node = Node::join(name, environment::playback)?;
        let is_traced = trace::destination().is_some();
        Ok(Self { node, setup, index: 0, versions: (AbiVersion::V6, 2), is_traced })
    }

    /// Starts a fabric under a fresh name, so that parallel tests never meet. To let a child
    /// process in, set [`VARIABLE`](Self::VARIABLE) to its [`name`](Self::name).
    ///
    /// # Errors
    ///
    /// As [`named`](Self::named).
    pub fn private() -> Result<Self> {
        Self::named(&Self::fresh_name())
    }

    /// A name that no fabric has, for a [private](Self::private) one that only children will join.
    pub fn fresh_name() -> String {
        format!("private-{:016x}", ib_sys::nonce())
    }

    /// The name.
    pub fn name(&self) -> &str {
        self.node.name()
    }

    /// The device on this fabric, by default `soft0`. A forked child that opens it joins too.
    pub fn device(&self) -> Device {
        let (fabric, model) = (self.clone(), self.model());
        Device::new(model.name, model.provider(), move || fabric.joined()?.open())
    }

    /// That device's identity and limits.
    pub fn model(&self) -> Model {
        self.setup.model.nth(self.index)
    }

    /// The same fabric through each of its devices in turn: `soft0`, `soft1` and so on.
    pub fn adapters(&self) -> impl Iterator<Item = Self> {
        (0..self.setup.devices).map(|index| Self { index, ..self.clone() })
    }

    /// All of those devices.
    pub fn devices(&self) -> Vec<Device> {
        self.adapters().map(|it| it.device()).collect()
    }

    /// The connection manager of this fabric's device. It reaches the fabric's listeners at
    /// loopback and at any of the machine's own addresses, in port spaces that are the fabric's.
    pub fn manager(&self) -> Manager {
        let fabric = self.clone();
        Manager::new(vec![self.device()], move || fabric.joined()?.cm_channel())
    }

    /// A fresh opening of the device file, for a client that speaks uverbs commands itself.
    ///
    /// # Errors
    ///
    /// `DeviceRemoved` after [`remove_device`](Self::remove_device), and `Forked` in a child that
    /// has inherited the fabric.
    pub fn channel(&self) -> Result<Arc<dyn Channel>> {
        let observer: Observer = trace::destination().map(|_| trace::observe as _);
        let file = DeviceFile::open(self.node.clone(), (self.model(), observer), self.versions)?;
        Ok(if self.is_traced { Arc::new(TracedVerbs(file, self.index)) } else { Arc::new(file) })
    }

    /// A fresh opening of the connection manager's file, for a client that speaks rdma_cm's
    /// commands itself.
    ///
    /// # Errors
    ///
    /// `Exhausted` if the process has no descriptor or thread left for it, and `Forked` in a child
    /// that has inherited the fabric.
    pub fn cm_channel(&self) -> Result<Box<dyn ib_cm::Channel>> {
        let file = CmFile::open(self.node.clone(), self.model().port)?;
        Ok(if self.is_traced { Box::new(TracedCm(file)) } else { Box::new(file) })
    }

    /// The file and the offset at which a ring from [`Channel::map`] can be mapped a second time.
    ///
    /// # Safety
    ///
    /// The file holds every member's buffers, so it may be used only to map that ring. It must not
    /// be duplicated: closing a duplicate may release the lock that shows this process to be alive.
    pub unsafe fn backing(&self, ring: &Mapping) -> Option<(BorrowedFd<'_>, libc::off_t)> {
        // SAFETY: the contract is the same.
        unsafe { self.node.backing(ring.start().addr().get() as u64, 1) }
    }

    /// The same fabric through devices with another identity, link or limits. Processes reach each
    /// other whatever their models, if their ports have the same link layer.
    ///
    /// ```
    /// let mut model = ib_soft::Model::IPATH;
    /// (model.name, model.sges) = ("small0", 2);
    /// let context = ib_soft::Fabric::private()?.with_model(model).device().open()?;
    /// assert_eq!(context.device().name(), "small0");
    /// # Ok::<(), ib_soft::Error>(())
    /// ```
    #[must_use]
    pub fn with_model(&self, model: Model) -> Self {
        Self { setup: Setup { model, ..self.setup }, ..self.clone() }
    }

    /// The same fabric with this many [devices](Self::devices), through the first.
    ///
    /// ```
    /// let devices = ib_soft::Fabric::private()?.with_devices(2)?.devices();
    /// assert_eq!(devices[1].open()?.port(1)?.lid.get(), 2);
    /// # Ok::<(), ib_soft::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `InvalidInput` unless `count` is from 1 to [`DEVICES`](crate::limits::DEVICES).
    pub fn with_devices(&self, count: u8) -> Result<Self> {
        let devices = Setup::parse_devices(&count.to_string())?;
        Ok(Self { setup: Setup { devices, ..self.setup }, index: 0, ..self.clone() })
    }

    /// The same fabric through a device that poses as an older kernel's: `version` for the commands
    /// (6 by default), and `driver_version` for the ipath provider (2 by default; 1 has no rings).
    #[must_use]
    pub fn posing_as(&self, version: AbiVersion, driver_version: u32) -> Self {
        Self { versions: (version, driver_version), ..self.clone() }
    }

    /// The same fabric with files that [`trace`] only WQEs, for a layer that traces the commands
    /// and the events itself.
    #[must_use]
    pub fn untraced(&self) -> Self {
        Self { is_traced: false, ..self.clone() }
    }

    /// Replaces the faults for the requests that this process posts on the fabric, those from [the
    /// environment](crate::Script::VARIABLE) included, and starts to count them anew.
    ///
    /// # Errors
    ///
    /// As [`Setup::check`], and `Forked` in a child that has inherited the fabric.
    pub fn set_faults(&self, faults: &Faults) -> Result<()> {
        self.setup.check(faults)?;
        self.node.faults().set(self.member()?, faults)
    }

    /// [Sets](Self::set_faults) the faults for this process, and for each that joins the fabric
    /// from now on, as a forked or a spawned child does. Each counts for itself.
    ///
    /// That ends when this process leaves the fabric or sets other faults. Those that have joined
    /// keep theirs.
    ///
    /// # Errors
    ///
    /// As [`set_faults`](Self::set_faults) and [`Injector::share`](ib_fabric::Injector::share).
    pub fn share_faults(&self, faults: &Faults) -> Result<()> {
        self.setup.check(faults)?;
        self.node.faults().share(self.member()?, faults)
    }

    /// Which of the faults have fired since they were set: in this process, or in any that
    /// [shares](Self::share_faults) them.
    ///
    /// ```
    /// let fabric = ib_soft::Fabric::private()?;
    /// fabric.set_faults(&ib_soft::Faults::new().lose_ack(3))?;
    /// let report = fabric.fault_report()?;
    /// assert_eq!(report.to_string(), "no fault fired\nfaults that never fired: lost-ack=3");
    /// # Ok::<(), ib_soft::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As [`Injector::report`](ib_fabric::Injector::report), and `Forked` in a child that has
    /// inherited the fabric.
    pub fn fault_report(&self) -> Result<FaultReport> {
        self.node.faults().report(self.member()?)
    }

    /// Gives this process the name by which faults are [aimed](crate::Fault::process) at it on the
    /// fabric. Until then it has the name in `IBKIT_PROCESS`, or else its program's.
    ///
    /// # Errors
    ///
    /// As [`ib_fabric::Node::set_process_name`], and `Forked` in a child that has inherited the
    /// fabric.
    pub fn set_process_name(&self, name: &str) -> Result<()> {
        self.member().and_then(|_| self.node.set_process_name(name))
    }

    /// Cuts this process off from the `peer` with this [name or number](crate::Fault::process), or
    /// from all, until the result is dropped. [`Fault::partition`](crate::Fault::partition) has the
    /// effects.
    ///
    /// ```
    /// # use ib_soft::{Direction, Fabric};
    /// let partition = Fabric::private()?.partition(Direction::Inbound, Some("server"))?;
    /// partition.heal();
    /// # Ok::<(), ib_soft::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As [`Partition::new`], and `Forked` in a child that has inherited the fabric.
    pub fn partition(&self, direction: Direction, peer: Option<&str>) -> Result<Partition> {
        self.member().and_then(|_| Partition::new(&self.node, direction, peer))
    }

    /// How many of the work requests that this process has posted on the fabric took the fast
    /// path, and how many the queued one.
    ///
    /// A connection's request is fast if it can succeed at once, has at most one scatter entry on
    /// each side and up to 1 MiB, and no other waits before it. While faults are set, none is,
    /// unless they only [fail adapters](Faults::fail_adapter) and a post has found those all down.
    ///
    /// # Errors
    ///
    /// `Forked` in a child that has inherited the fabric.
    pub fn path_counts(&self) -> Result<PathCounts> {
        self.member().map(|_| self.node.path_counts())
    }

    /// Has this process's own threads copy all that moves between its ordinary memory and another
    /// process, for as long as it is a member. That is slower, but a memory checker then sees each
    /// access. It does not see a peer's `process_vm_writev`.
    ///
    /// # Errors
    ///
    /// `Forked` in a child that has inherited the fabric.
    pub fn proxy_transfers(&self) -> Result<()> {
        self.member().map(Member::require_proxy)
    }

    /// Carries out the work that this process has posted, so far as that waits only for threads
    /// and processes that are runnable.
    ///
    /// The device does this itself before any command that could end such work, and when the
    /// process calls `exit`. Call it before `_exit` or `exec`.
    pub fn settle(&self) {
        self.node.settle();
    }

    /// Takes the port of this [device](Self::device) down or brings it up, for every process on the
    /// fabric. The other [adapters](Self::adapters) carry on.
    ///
    /// Each context of the device gets `PORT_ERR` or `PORT_ACTIVE`. While the port is down,
    /// datagrams from it or to it are lost, and such reliable requests wait: they go through if it
    /// comes up within their retry budget.
    ///
    /// ```
    /// # use ib_soft::verbs::PortState;
    /// let fabric = ib_soft::Fabric::private()?.with_devices(2)?;
    /// fabric.adapters().nth(1).unwrap().set_port_active(false)?;
    /// assert_eq!(fabric.devices()[0].open()?.port(1)?.state, PortState::ACTIVE);
    /// assert_eq!(fabric.devices()[1].open()?.port(1)?.state, PortState::DOWN);
    /// # Ok::<(), ib_soft::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `Forked` in a child that has inherited the fabric.
    pub fn set_port_active(&self, active: bool) -> Result<()> {
        self.member().map(|member| member.set_port_active(self.model().port.adapter, active))
    }

    /// Removes all the devices from every process on the fabric, as unplugging them would, until
    /// the last of them has left.
    ///
    /// Each context gets `DEVICE_FATAL`, and every queue pair fails and flushes. Commands then fail
    /// with [`DeviceRemoved`](ib_verbs::ErrorKind::DeviceRemoved), but completions can be awaited
    /// and objects dropped.
    ///
    /// # Errors
    ///
    /// `Forked` in a child that has inherited the fabric.
    pub fn remove_device(&self) -> Result<()> {
        self.member().map(Member::remove_device)
    }

    fn member(&self) -> Result<&Member> {
        Ok(self.node.process().check().map(|()| self.node.member())?)
    }

    /// This fabric with the calling process as a member, which a forked child is not yet.
    fn joined(&self) -> Result<Self> {
        if self.node.process().is_current() {
            return Ok(self.clone());
        }
        Ok(Self { node: Node::join(self.name(), environment::playback)?, ..self.clone() })
    }

    fn open(&self) -> Result<Box<dyn Provider>> {
        // SAFETY: the device speaks its rings' ABI, and the channel is the provider's alone.
        unsafe {
            match self.model().rings {
                Rings::Ipath => ipath::open(self.channel()?),
                Rings::Mlx5 => mlx5::open(self.channel()?),
            }
        }
    }
}

impl fmt::Debug for Fabric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Fabric({:?})", self.name())
    }
}
