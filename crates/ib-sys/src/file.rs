//! Device files, and what their errors mean.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::unistd::{AccessFlags, faccessat};

use crate::error::{Error, Result};
use crate::sysfs;

/// A character device that sysfs announces. Its node may be missing, as in a container.
///
/// ```no_run
/// use std::path::Path;
///
/// let directory = Path::new("/sys/class/infiniband_verbs/uverbs0");
/// let described = ib_sys::DeviceFile::described_by(directory, "/dev/infiniband/uverbs0".into())?;
/// let file = described.open()?;
/// # Ok::<(), ib_sys::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceFile {
    path: PathBuf,
    number: (u32, u32),
    version: u32,
}

impl DeviceFile {
    /// The device that the sysfs `directory` describes, whose node should be at `path`.
    ///
    /// # Errors
    ///
    /// As [`sysfs::value`], for the files `dev` and `abi_version`.
    pub fn described_by(directory: &Path, path: PathBuf) -> Result<Self> {
        let number = sysfs::parsed(&directory.join("dev"), |text| {
            let (major, minor) = text.split_once(':')?;
            major.parse().ok().zip(minor.parse().ok())
        })?;
        Ok(Self { path, number, version: sysfs::value(&directory.join("abi_version"))? })
    }

    /// Where its node should be.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Its `abi_version`. For a uverbs file, that is the version of the driver's own data.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// Checks without opening it that the node is there, is the right one and may be used.
    ///
    /// # Errors
    ///
    /// `ENOENT` if the node is missing, `ENODEV` if it is another device's, and `EACCES` if this
    /// user may not read and write it. The text gives the fix.
    pub fn check(&self) -> Result<()> {
        let node = fs::metadata(&self.path).map_err(|error| self.refused(error))?;
        self.check_number(&node)?;
        let rights = AccessFlags::R_OK | AccessFlags::W_OK;
        match faccessat(AT_FDCWD, &self.path, rights, AtFlags::AT_EACCESS) {
            Err(errno @ nix::errno::Errno::EACCES) => Err(self.refused(errno.into())),
            _ => Ok(()),
        }
    }

    /// Opens it for commands, close-on-exec.
    ///
    /// # Errors
    ///
    /// As [`check`](Self::check), and `EPERM` if a container's device list or another network
    /// namespace withholds the device.
    pub fn open(&self) -> Result<File> {
        let mut options = File::options();
        let options = options.read(true).write(true).custom_flags(libc::O_NOCTTY);
        let file = options.open(&self.path).map_err(|it| self.refused(it))?;
        self.check_number(&file.metadata().map_err(|it| self.refused(it))?)?;
        Ok(file)
    }

    fn check_number(&self, node: &Metadata) -> Result<()> {
        let (path, (major, minor)) = (self.path.display(), self.number);
        if node.file_type().is_char_device() && node.rdev() == libc::makedev(major, minor) {
            return Ok(());
        }
        let text = format!(
            "{path} is not character device {major}:{minor}, as sysfs says it should be; in a \
             container, pass each node in under its own name"
        );
        Err(Error::new(libc::ENODEV, text))
    }

    fn refused(&self, error: io::Error) -> Error {
        let path = self.path.display();
        let text = match error.raw_os_error() {
            Some(libc::ENOENT) => {
                format!("{path} does not exist; in a container, pass it in with `--device {path}`")
            }
            Some(libc::EACCES) => format!(
                "this user may not read and write {path}; rdma-core's udev rules give it mode 0666"
            ),
            Some(libc::EPERM) => format!(
                "{path} is withheld, by the container's device list or because the device \
                 belongs to another network namespace"
            ),
            _ => format!("{path}: {error}"),
        };
        Error::explaining(&error, text)
    }
}

/// The error for a command that the kernel answered with `errno`. It does not allocate.
///
/// The kernel takes commands only from the very credentials that opened the file
/// (`ib_safe_file_access`). Any change replaces those for good, even one that is undone.
#[cold]
pub fn command_error(errno: i32) -> Error {
    let text = "the kernel takes commands only from the credentials that opened the device, and \
                the process has changed its user, groups or capabilities; open the device after \
                doing that";
    Error::new(errno, if errno == libc::EACCES { text } else { "" })
}
