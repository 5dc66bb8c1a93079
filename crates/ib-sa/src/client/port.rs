//! Finding the ports that have a umad device.

use std::fmt;
use std::path::{Path, PathBuf};

use ib_sys::sysfs;
use ib_types::{Gid, Lid, PKey};

use super::{Error, Result};

const UMADS: &str = "/sys/class/infiniband_mad";
const DEVICES: &str = "/sys/class/infiniband";

/// A local InfiniBand port, from which a subnet administrator can be asked.
///
/// ```
/// for port in ib_sa::Port::all()? {
///     println!("{port} has the GID {:#}", port.gid());
/// }
/// assert!(matches!(ib_sa::Port::find(Some("absent"), None), Err(ib_sa::Error::NoPort(_))));
/// # Ok::<(), ib_sa::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(alias = "umad_port", alias = "umad_port_t")]
pub struct Port {
    device: String,
    number: u8,
    gid: Gid,
    active: bool,
    umad: String,
}

impl Port {
    /// Every such port, in the order of their devices' names. RoCE has no administrator.
    ///
    /// A port that cannot be read is left out, as are those of other network namespaces.
    ///
    /// # Errors
    ///
    /// [`Error::Sysfs`] if the list of umad devices exists and cannot be read.
    pub fn all() -> Result<Vec<Self>> {
        Ok(Self::survey()?.0)
    }

    /// The ports, and why each other umad device was left out, unless it is not InfiniBand's.
    fn survey() -> Result<(Vec<Self>, Vec<String>)> {
        let (mut ports, mut problems) = (Vec::new(), Vec::new());
        for umad in sysfs::names(UMADS.as_ref())?.iter().filter(|name| name.starts_with("umad")) {
            match Self::of_umad(umad) {
                Ok(port) => ports.extend(port),
                Err(error) => problems.push(format!("{umad} is left out: {error}")),
            }
        }
        ports.sort_by(|a, b| (&a.device, a.number).cmp(&(&b.device, b.number)));
        problems.sort();
        Ok((ports, problems))
    }

    /// The first active port with this device name and this number, where they are given. A name
    /// such as `mlx5_0:1` gives both.
    ///
    /// # Errors
    ///
    /// [`Error::NoPort`] if none matches, with what there is instead, and [`Error::NoManager`] if
    /// none that matches is active. Otherwise as [`all`](Self::all).
    #[doc(alias = "umad_get_port")]
    pub fn find(device: Option<&str>, number: Option<u8>) -> Result<Self> {
        let (all, mut notes) = Self::survey()?;
        let matching = all.iter().filter(|port| {
            let is_named =
                |name| name == port.device || name == format!("{}:{}", port.device, port.number);
            device.is_none_or(is_named) && number.is_none_or(|n| n == port.number)
        });
        // A container sees every port in sysfs, and is given the device files of some.
        let summary = match matching.min_by_key(|port| (!port.active, !port.device_file().exists()))
        {
            Some(port) if port.active => return Ok(port.clone()),
            Some(port) => return Err(Error::NoManager(port.to_string())),
            None if all.is_empty() && notes.is_empty() => {
                "no InfiniBand port has a umad device; with an adapter, run `modprobe ib_umad` \
                 (RoCE and the embedded device have no subnet administrator)"
                    .into()
            }
            None if all.is_empty() => "no InfiniBand port can ask a subnet administrator".into(),
            None => {
                let all: Vec<_> = all.iter().map(Self::to_string).collect();
                format!("no such InfiniBand port; there are: {}", all.join(", "))
            }
        };
        notes.insert(0, summary);
        Err(Error::NoPort(notes.join("; ")))
    }

    fn of_umad(umad: &str) -> Result<Option<Self>> {
        let directory = Path::new(UMADS).join(umad);
        let mut port = Self {
            device: sysfs::value(&directory.join("ibdev"))?,
            number: sysfs::value(&directory.join("port"))?,
            gid: Gid::ZERO,
            active: false,
            umad: umad.into(),
        };
        let name = &port.device;
        let device = Path::new(DEVICES).join(name);
        if !device.exists() {
            return Err(Error::NoPort(format!("{name} is in another network namespace")));
        }
        if is_smi(&device, name) {
            return Err(Error::NoPort(format!("{name} carries only subnet management packets")));
        }
        if sysfs::text(&port.file("link_layer")).is_ok_and(|link| link != "InfiniBand") {
            return Ok(None);
        }
        port.gid = sysfs::value(&port.file("gids/0"))?;
        port.active = sysfs::text(&port.file("state"))?.starts_with("4:");
        Ok(Some(port))
    }

    /// The device's name, such as `mlx5_0`.
    pub fn device(&self) -> &str {
        &self.device
    }

    /// The port's number, from 1.
    pub fn number(&self) -> u8 {
        self.number
    }

    /// The port's first GID.
    pub fn gid(&self) -> Gid {
        self.gid
    }

    /// Whether it was active when it was found.
    pub fn is_active(&self) -> bool {
        self.active
    }

    pub(super) fn device_file(&self) -> PathBuf {
        Path::new("/dev/infiniband").join(&self.umad)
    }

    /// The manager's LID and service level now. They change when a standby takes over.
    pub(super) fn manager(&self) -> Result<(Lid, u8)> {
        match sysfs::value::<Lid>(&self.file("sm_lid"))? {
            lid if lid.is_unicast() => Ok((lid, sysfs::value(&self.file("sm_sl"))?)),
            _ => Err(Error::NoManager(self.to_string())),
        }
    }

    /// Where the default partition, which the administrator is in, lies in the P_Key table.
    pub(super) fn default_pkey_index(&self) -> u16 {
        let mut table =
            (0..=u16::MAX).map_while(|i| sysfs::value(&self.file(&format!("pkeys/{i}"))).ok());
        let index = table.position(|key: PKey| key.partition() == PKey::DEFAULT.partition());
        index.unwrap_or(0) as u16
    }

    fn file(&self, name: &str) -> PathBuf {
        format!("{DEVICES}/{}/ports/{}/{name}", self.device, self.number).into()
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} port {}", self.device, self.number)
    }
}

/// Whether it is one of the devices that an adapter with several planes adds for managing them.
/// Those have the adapter's parent, and no verbs of their own.
fn is_smi(device: &Path, name: &str) -> bool {
    let verbs = device.join("device/infiniband_verbs");
    let is_another = |node| sysfs::text(&verbs.join(node).join("ibdev")).is_ok_and(|it| it != name);
    verbs.is_dir() && sysfs::names(&verbs).is_ok_and(|nodes| nodes.into_iter().all(is_another))
}

/// Whether the kernel has IP over InfiniBand, which then takes every InfiniBand port, though its
/// interfaces may be in another network namespace.
pub(super) fn has_ipoib() -> bool {
    Path::new("/sys/module/ib_ipoib").exists()
}
