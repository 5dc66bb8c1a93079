//! Finding the ports that have a umad device.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{fmt, fs, io};

use ib_types::{Gid, Lid, PKey};

use super::{Error, Result};

const UMADS: &str = "/sys/class/infiniband_mad";
const DEVICES: &str = "/sys/class/infiniband";

/// A local InfiniBand port, from which a subnet administrator can be asked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    device: String,
    number: u8,
    gid: Gid,
    active: bool,
    umad: String,
}

impl Port {
    /// Every such port, in the order of their devices' names. RoCE has no administrator.
    pub fn all() -> Result<Vec<Self>> {
        let unreadable = |error| Error::io(format!("read {UMADS}"), error);
        let entries = match fs::read_dir(UMADS) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(unreadable)?,
        };
        let mut ports = Vec::new();
        for entry in entries {
            let name = entry.map_err(unreadable)?.file_name();
            if let Some(umad) = name.to_str().filter(|name| name.starts_with("umad")) {
                ports.extend(Self::of_umad(umad)?);
            }
        }
        ports.sort_by(|a, b| (&a.device, a.number).cmp(&(&b.device, b.number)));
        Ok(ports)
    }

    /// The first active port with this device name and this number, where they are given.
    pub fn find(device: Option<&str>, number: Option<u8>) -> Result<Self> {
        let all = Self::all()?;
        let matching = all.iter().filter(|port| {
            device.is_none_or(|name| name == port.device) && number.is_none_or(|n| n == port.number)
        });
        match matching.min_by_key(|port| !port.active) {
            Some(port) if port.active => Ok(port.clone()),
            Some(port) => Err(Error::NoManager(port.to_string())),
            None if all.is_empty() => Err(Error::NoPort(
                "no InfiniBand port has a umad device; with an adapter, run `modprobe ib_umad` \
                 (RoCE and the embedded device have no subnet administrator)"
                    .into(),
            )),
            None => {
                let all: Vec<_> = all.iter().map(Self::to_string).collect();
                let text = format!("no such InfiniBand port; there are: {}", all.join(", "));
                Err(Error::NoPort(text))
            }
        }
    }

    fn of_umad(umad: &str) -> Result<Option<Self>> {
        let directory = Path::new(UMADS).join(umad);
        let mut port = Self {
            device: read(directory.join("ibdev"))?,
            number: read(directory.join("port"))?,
            gid: Gid::ZERO,
            active: false,
            umad: umad.into(),
        };
        if read::<String>(port.file("link_layer")).is_ok_and(|link| link != "InfiniBand") {
            return Ok(None);
        }
        port.gid = read(port.file("gids/0"))?;
        port.active = read::<String>(port.file("state"))?.starts_with("4:");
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
        match read::<Lid>(self.file("sm_lid"))? {
            lid if lid.is_unicast() => Ok((lid, read(self.file("sm_sl"))?)),
            _ => Err(Error::NoManager(self.to_string())),
        }
    }

    /// Where the default partition, which the administrator is in, lies in the P_Key table.
    pub(super) fn default_pkey_index(&self) -> u16 {
        let mut table = (0..=u16::MAX).map_while(|i| read(self.file(&format!("pkeys/{i}"))).ok());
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

fn read<T: FromStr>(file: PathBuf) -> Result<T> {
    let parse = |text: String| {
        let nonsense = |_| io::Error::new(io::ErrorKind::InvalidData, format!("it holds {text:?}"));
        text.trim().parse().map_err(nonsense)
    };
    fs::read_to_string(&file)
        .and_then(parse)
        .map_err(|error| Error::io(format!("read {}", file.display()), error))
}
