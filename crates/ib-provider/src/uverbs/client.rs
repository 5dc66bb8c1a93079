//! Typed commands on a channel.

use std::any::Any;
use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use ib_sys::{Mapping, lock};
use zerocopy::{FromBytes, IntoBytes};

use super::channel::Channel;
use crate::{Error, ObjectKind, Result};
use ib_uverbs::abi::{DeallocMw, DeallocPd, DeregMr, DestroyAh, DestroyCq, DestroyQp, DestroySrq};
use ib_uverbs::codec::{Command, Encoder, Extras};

/// Room for any command without a tail, or any response, with a driver's data.
const ROOM: usize = 512;

/// Whatever owns the memory of an object's queues.
type Kept = Arc<dyn Any + Send + Sync>;

/// Encodes commands in a channel's version, sends them and decodes the responses.
///
/// ```
/// use ib_provider::abi::{PortState, QueryPort};
/// use ib_provider::uverbs::Client;
///
/// let client = Client::new(ib_soft::Fabric::private()?.channel()?);
/// // SAFETY: these commands hold no address but their response's.
/// let port = unsafe {
///     client.call(&ib_provider::abi::GetContext::default())?;
///     client.call(&QueryPort { port_num: 1, ..QueryPort::default() })?
/// };
/// assert_eq!(port.state, PortState::ACTIVE);
/// # Ok::<(), ib_provider::Error>(())
/// ```
#[derive(Clone)]
pub struct Client {
    pub(super) channel: Arc<dyn Channel>,
    pub(super) encoder: Encoder,
    queues: Arc<Mutex<HashMap<(ObjectKind, u32), Kept>>>,
}

impl Client {
    /// A client of `channel`.
    pub fn new(channel: Arc<dyn Channel>) -> Self {
        Self { encoder: Encoder::new(channel.version()), channel, queues: Arc::default() }
    }

    /// The channel.
    pub fn channel(&self) -> &dyn Channel {
        &*self.channel
    }

    /// Sends a command that has no driver data.
    ///
    /// # Errors
    ///
    /// As [`Channel::command`]. Without sending it,
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the command or its response passes 512
    /// bytes, and the [codec's error](crate::codec::Error) if the channel's version cannot carry
    /// it.
    ///
    /// # Safety
    ///
    /// As for [`Channel::command`]; the response's address is taken care of.
    pub unsafe fn call<C: Command>(&self, command: &C) -> Result<C::Response> {
        // SAFETY: the contract is the same.
        unsafe { self.call_with(command, &[]) }.map(|(response, ())| response)
    }

    /// Sends a command with the `driver`'s bytes, and reads a driver's response of type `D` too.
    ///
    /// # Errors
    ///
    /// As [`call`](Self::call), counting the driver's bytes.
    ///
    /// # Safety
    ///
    /// As for [`call`](Self::call).
    pub unsafe fn call_with<C: Command, D: FromBytes>(
        &self,
        command: &C,
        driver: &[u8],
    ) -> Result<(C::Response, D)> {
        // SAFETY: the contract is the same.
        unsafe { self.exchange(command, Extras { driver, ..Extras::default() }) }
    }

    pub(super) unsafe fn exchange<C: Command, D: FromBytes>(
        &self,
        command: &C,
        mut extras: Extras<'_>,
    ) -> Result<(C::Response, D)> {
        let (mut request, mut response) = ([0; ROOM], [0u64; ROOM / 8]);
        let len = self.encoder.response_len(command).saturating_add(size_of::<D>());
        let too_long = || Error::out_of_bounds("the response has {} bytes; {} fit", len, ROOM);
        let response = response.as_mut_bytes().get_mut(..len).ok_or_else(too_long)?;
        extras.response = response.as_mut_ptr().expose_provenance() as u64;
        extras.driver_response_len = size_of::<D>();
        let bytes = self.encoder.encode(&mut request, command, &extras)?;
        // SAFETY: the response has the room that the command claims; the caller answers for the rest.
        unsafe { self.channel.command(bytes) }?;
        let (core, rest) = self.encoder.decode_response(command, response)?;
        Ok((core, D::read_from_suffix(rest).map_err(|_| too_long())?.1))
    }

    /// Maps the ring of a new object, and destroys the object if that fails.
    ///
    /// # Errors
    ///
    /// That of `map`. If the object cannot be destroyed either, it leaks.
    ///
    /// # Safety
    ///
    /// As for [`destroy`](Self::destroy).
    pub unsafe fn map_or_destroy<T>(
        &self,
        kind: ObjectKind,
        handle: u32,
        map: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        map(self).inspect_err(|_| {
            // SAFETY: the contract is the same.
            let _ = unsafe { self.destroy(kind, handle) };
        })
    }

    /// Maps the ring or the doorbell page that a response announced at `offset`.
    ///
    /// # Errors
    ///
    /// As [`Channel::map`].
    pub fn map(&self, offset: u64, len: usize) -> Result<Mapping> {
        self.channel.map(offset, len)
    }

    /// Holds whatever owns the memory of an object's queues until [`destroy`](Self::destroy) has succeeded, in
    /// place of any that it held for the object before. It is for an adapter whose queues lie in
    /// the process's [own memory](Mapping::for_queue), since their ends are dropped first.
    pub fn keep(&self, kind: ObjectKind, handle: u32, memory: Arc<dyn Any + Send + Sync>) {
        lock(&self.queues).insert((kind, handle), memory);
    }

    /// What it [keeps](Self::keep) for an object.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if it keeps nothing for the object, or no
    /// `T`.
    pub fn kept<T: Any + Send + Sync>(&self, kind: ObjectKind, handle: u32) -> Result<Arc<T>> {
        let memory = lock(&self.queues).get(&(kind, handle)).cloned();
        let unknown = || Error::invalid("the handle names no such object");
        memory.and_then(|it| it.downcast().ok()).ok_or_else(unknown)
    }

    /// Destroys an object.
    ///
    /// # Errors
    ///
    /// [`Busy`](crate::ErrorKind::Busy) while other objects use it, and as [`call`](Self::call). On
    /// a removed device it fails, and must: the kernel refuses commands before it has stopped the
    /// hardware.
    ///
    /// # Safety
    ///
    /// The handle must be the caller's to destroy.
    pub unsafe fn destroy(&self, kind: ObjectKind, handle: u32) -> Result<()> {
        // Taken first, because the kernel may give the handle to another thread's object at once.
        let memory = lock(&self.queues).remove(&(kind, handle));
        // SAFETY: these commands hold no address but their response's.
        let destroyed = unsafe {
            match kind {
                ObjectKind::Pd => self.call(&DeallocPd { pd_handle: handle }),
                ObjectKind::Mr => self.call(&DeregMr { mr_handle: handle }),
                ObjectKind::Mw => self.call(&DeallocMw { mw_handle: handle }),
                ObjectKind::Ah => self.call(&DestroyAh { ah_handle: handle }),
                ObjectKind::Cq => {
                    self.call(&DestroyCq { cq_handle: handle, ..Default::default() }).map(drop)
                }
                ObjectKind::Qp => {
                    self.call(&DestroyQp { qp_handle: handle, ..Default::default() }).map(drop)
                }
                ObjectKind::Srq => {
                    self.call(&DestroySrq { srq_handle: handle, ..Default::default() }).map(drop)
                }
            }
        };
        destroyed.inspect_err(|_| memory.into_iter().for_each(|it| self.keep(kind, handle, it)))
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Client(ABI {})", self.encoder.version())
    }
}
