//! A domain's open adapters.

use std::sync::OnceLock;

use ib_cm::Manager;
use ib_sys::{Process, nonce};
use ib_verbs::raw::{Mapping, MemoryRegion};
use ib_verbs::{Access, CompletionChannel, Context, Device, DeviceAttributes, Error, ErrorKind};
use ib_verbs::{ProtectionDomain, Quirks, Result};

use crate::location::Location;
use crate::options::Options;

pub(crate) const MOST_ADAPTERS: usize = 16;
pub(crate) const MOST_QUEUE_PAIRS: u8 = 4;
pub(crate) const LONGEST_NAME: usize = 64;
/// Shorter requests spread more evenly, and less is repeated after a failure.
const LONGEST_REQUEST: u32 = 1 << 20;

/// What a domain's regions and peers share.
#[derive(Debug)]
pub(crate) struct Adapters {
    pub(crate) name: String,
    /// Tells its descriptors from those of any other domain.
    pub(crate) id: u64,
    pub(crate) list: Vec<Adapter>,
    pub(crate) options: Options,
    pub(crate) process: Process,
    /// The most bytes in one work request, and in one memory region, on any of them.
    pub(crate) longest_request: u32,
    pub(crate) largest_mr: u64,
    manager: OnceLock<Result<Manager>>,
}

#[derive(Debug)]
pub(crate) struct Adapter {
    pub(crate) pd: ProtectionDomain,
    pub(crate) port: u8,
    pub(crate) channel: CompletionChannel,
    pub(crate) location: Location,
    pub(crate) quirks: Quirks,
    pub(crate) is_iwarp: bool,
    pub(crate) max_qp_wr: u32,
    /// The read depth to connect with, if no more reads than that may be posted.
    pub(crate) read_limit: Option<u8>,
    /// A page that means nothing. Peers read it to see that a queue pair works, and such reads of
    /// this side's land in it.
    pub(crate) probe: MemoryRegion,
}

impl Adapters {
    pub(crate) fn open(name: &str, devices: &[Device], options: &Options) -> Result<Self> {
        check(name, devices, options)?;
        let (mut list, mut longest_request, mut largest_mr) = (vec![], LONGEST_REQUEST, u64::MAX);
        for device in devices {
            let mut open = || {
                let context = device.open()?;
                let (attributes, port) = (context.attributes()?, context.default_port());
                // A driver that has no limit may report 0.
                let message = Some(context.port(port)?.max_message).filter(|&it| it > 0);
                longest_request = longest_request.min(message.unwrap_or(u32::MAX));
                let mr = Some(attributes.max_mr_size).filter(|&it| it > 0);
                largest_mr = largest_mr.min(mr.unwrap_or(u64::MAX));
                Adapter::new(&context, port, &attributes, options)
            };
            list.push(open().map_err(|error| on(device.name(), error))?);
        }
        let (name, options, process) = (name.into(), options.clone(), Process::current());
        let (id, manager) = (nonce(), OnceLock::new());
        Ok(Self { name, id, list, options, process, longest_request, largest_mr, manager })
    }

    /// The connection manager of those that speak iWARP.
    pub(crate) fn manager(&self) -> Result<Manager> {
        let devices =
            self.list.iter().filter(|it| it.is_iwarp).map(|it| it.context().device().clone());
        self.manager.get_or_init(|| Manager::kernel(devices.collect())).clone()
    }
}

fn check(name: &str, devices: &[Device], options: &Options) -> Result<()> {
    let is_absent = |name: &&String| devices.iter().all(|device| device.name() != *name);
    let text = if name.len() > LONGEST_NAME || name.contains(char::is_control) {
        format!("a domain's name has up to {LONGEST_NAME} bytes, and no control characters")
    } else if !(1..=MOST_ADAPTERS).contains(&devices.len()) {
        format!("a domain has 1 to {MOST_ADAPTERS} adapters, not {}", devices.len())
    } else if !(1..=MOST_QUEUE_PAIRS).contains(&options.queue_pairs) {
        format!(
            "two adapters have 1 to {MOST_QUEUE_PAIRS} queue pairs, not {}",
            options.queue_pairs
        )
    } else if options.timeout.is_zero() {
        "the timeout is 0".into()
    } else if let Some(name) = options.locations.iter().map(|it| &it.0).find(is_absent) {
        format!("the options locate {name:?}, which is not among the adapters")
    } else {
        return Ok(());
    };
    Err(Error::new(ErrorKind::InvalidInput, text))
}

impl Adapter {
    fn new(
        context: &Context,
        port: u8,
        limits: &DeviceAttributes,
        options: &Options,
    ) -> Result<Self> {
        let (device, pd, quirks) = (context.device(), context.create_pd()?, context.quirks());
        let given = options.locations.iter().rfind(|it| it.0 == device.name());
        let found = || Some(Location::of(&device.kernel()?.hardware()?));
        let mut access = Access::LOCAL_WRITE | Access::REMOTE_READ;
        access.set(Access::REMOTE_WRITE, quirks.reads_need_remote_write);
        let read_depth = limits.max_initiator_depth.min(limits.max_responder_resources);
        let read_depth = read_depth.try_into().unwrap_or(u8::MAX);
        Ok(Self {
            probe: scratch(&pd, 8, access)?.0,
            channel: context.create_channel()?,
            location: given.map(|it| it.1.clone()).or_else(found).unwrap_or_default(),
            is_iwarp: device.is_iwarp(),
            read_limit: quirks.waiting_reads_block_responses.then_some(read_depth),
            pd,
            port,
            quirks,
            max_qp_wr: limits.max_qp_wr,
        })
    }

    pub(crate) fn context(&self) -> &Context {
        self.pd.context()
    }

    pub(crate) fn name(&self) -> &str {
        self.context().device().name()
    }
}

/// New registered memory for the library's own use.
pub(crate) fn scratch(
    pd: &ProtectionDomain,
    len: usize,
    access: Access,
) -> Result<(MemoryRegion, Mapping)> {
    let memory = pd.context().allocate(len)?;
    // SAFETY: the registration keeps the mapping, which lends no reference.
    let region = unsafe { MemoryRegion::new(pd, memory.start().as_ptr(), len, access) }?;
    region.keep(memory.clone());
    Ok((region, memory))
}

/// Names the adapter in an error.
pub(crate) fn on(adapter: &str, error: Error) -> Error {
    let text = format!("{adapter}: {error}");
    match error.kind() {
        ErrorKind::Completion(_) => Error::new(ErrorKind::Disconnected, text),
        _ => error.reworded(text),
    }
}
