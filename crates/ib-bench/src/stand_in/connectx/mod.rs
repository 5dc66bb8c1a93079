//! A kernel and a ConnectX that do nothing unasked.
//!
//! An [`Adapter`] answers commands and remembers where the queues are. It shares only the layouts
//! with the embedded device's model.

mod commands;
mod rings;

use std::fs::File;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard};

use ib_provider::uverbs::Channel;
use ib_provider::{GidEntry, GidKind, Mapping, Provider, Quirks, Result};
use ib_sys::{lock, page_size};
use ib_types::{Gid, PKey};
use ib_uverbs::codec::AbiVersion;
use mlx5::abi::MmapCommand;
use nix::sys::memfd::{MFdFlags, memfd_create};

pub use self::commands::Command;
use self::commands::Objects;
pub use self::rings::{Receive, Send, cqe};

/// The pages of a context's 16 BlueFlame registers.
const UARS: usize = 8;
/// How many more it may have for thread domains.
const DYNAMIC_BFREGS: u32 = 128;

/// A device for one context. Its clones are the same device.
///
/// ```
/// use ib_bench::{stand_in::connectx::Adapter, verbs::Device};
///
/// let adapter = Adapter::new(false)?;
/// let opener = adapter.clone();
/// let context = Device::new("stand-in", "mlx5", move || opener.open()).open()?;
/// adapter.take_commands();
/// let _pd = context.create_pd()?;
/// assert_eq!(adapter.take_commands().len(), 1);
/// # Ok::<(), ib_bench::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Adapter(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    objects: Mutex<Objects>,
    file: File,
    uars: Mapping,
}

impl Adapter {
    /// One whose port is on InfiniBand, or else on `roce`.
    ///
    /// # Errors
    ///
    /// `Exhausted` if the process has no descriptor or memory left for the file of the UARs.
    pub fn new(roce: bool) -> Result<Self> {
        let file =
            File::from(memfd_create(c"uars", MFdFlags::MFD_CLOEXEC).map_err(std::io::Error::from)?);
        file.set_len((UARS * page_size()) as u64)?;
        let uars = Mapping::shared(file.as_fd(), 0, UARS * page_size())?;
        Ok(Self(Arc::new(Shared { objects: Mutex::new(Objects::new(roce)), file, uars })))
    }

    /// Gives it doorbell registers for thread domains, which libmlx5 maps as it needs them.
    ///
    /// # Errors
    ///
    /// The errno of `ftruncate`, if that file cannot grow.
    pub fn with_thread_domains(self) -> Result<Self> {
        self.objects().dynamic_bfregs = DYNAMIC_BFREGS;
        let last = MmapCommand::ALLOC_WC.offset(DYNAMIC_BFREGS as u16, page_size());
        Ok(self.0.file.set_len(last).map(|()| self.clone())?)
    }

    /// Starts its context with the mlx5 provider.
    ///
    /// # Errors
    ///
    /// As [`mlx5::open`].
    pub fn open(&self) -> Result<Box<dyn Provider>> {
        // SAFETY: it poses as that driver, and nothing else uses the context.
        unsafe { mlx5::open(Arc::new(self.clone())) }
    }

    /// Refuses from now on to start a context, and to make or resize a queue.
    pub(crate) fn seal(&self) {
        self.objects().is_sealed = true;
    }

    fn objects(&self) -> MutexGuard<'_, Objects> {
        lock(&self.0.objects)
    }

    /// What a mapping of the device file maps: the UARs.
    pub fn file(&self) -> &File {
        &self.0.file
    }

    /// The commands since the last call.
    pub fn take_commands(&self) -> Vec<Command> {
        std::mem::take(&mut self.objects().log)
    }

    /// The words that have been written to the UARs since the last call, each after its offset in them.
    ///
    /// # Safety
    ///
    /// No other thread may use the adapter or its queues during the call.
    pub unsafe fn take_doorbells(&self) -> Vec<(usize, [u8; 8])> {
        const BLANK: [u8; 256] = [0; 256];
        let (uars, mut words) = (&self.0.uars, Vec::new());
        // SAFETY: the mapping is live, and the caller keeps other threads from it.
        let bytes = unsafe { std::slice::from_raw_parts_mut(uars.start().as_ptr(), uars.size()) };
        for (part, bytes) in bytes.chunks_mut(BLANK.len()).enumerate().filter(|it| *it.1 != BLANK) {
            let all = (part * BLANK.len()..).step_by(8).zip(bytes.as_chunks().0.iter().copied());
            words.extend(all.filter(|(_, word)| *word != [0; 8]));
            bytes.fill(0);
        }
        words
    }
}

// SAFETY: it writes only responses, and the rings as its owner says.
unsafe impl Channel for Adapter {
    fn version(&self) -> AbiVersion {
        AbiVersion::V6
    }

    fn driver_version(&self) -> u32 {
        mlx5::abi::VERSION
    }

    unsafe fn command(&self, bytes: &[u8]) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe { self.objects().answer(bytes) }
    }

    fn map(&self, offset: u64, len: usize) -> Result<Mapping> {
        Ok(Mapping::shared(self.0.file.as_fd(), offset, len)?)
    }

    fn gids(&self, _: u8) -> Result<Vec<GidEntry>> {
        let kind = if self.objects().roce { GidKind::RoceV2 } else { GidKind::InfiniBand };
        Ok(vec![GidEntry::new(0, Gid::link_local(1.into()), kind)])
    }

    fn pkeys(&self, _: u8) -> Result<Vec<PKey>> {
        Ok(vec![PKey::DEFAULT])
    }

    fn quirks(&self) -> Quirks {
        Quirks::of(ib_uverbs::abi::DriverId::MLX5, None, false)
    }
}
