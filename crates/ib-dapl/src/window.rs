//! Remote windows, on devices with and without their own.

use std::ops::Range;

use ib_verbs::MwType;

use crate::dispatcher::Special;
use crate::region::{BoundRange, Registration, access, has_windows};
use crate::zone::foreign_memory;
use crate::{Dispatcher, Endpoint, Error, Privileges, Region, RemoteBuffer, Result, ReturnType};

/// A key to part of a [`Region`], for the peers of the region's zone. Dropping it closes it.
///
/// A bind or an unbind goes through an endpoint, in order with its transfers, and ends in a
/// [`Completion`](crate::Completion). Keep the window until then, or the connection may break.
///
/// Where the device has no windows, each bind registers the range. So it does for a region in
/// another zone than that of its first buffer.
///
/// ```
#[doc = include_str!("doctest_adapter.txt")]
#[doc = include_str!("doctest_endpoints.txt")]
#[doc = include_str!("doctest_connected.txt")]
/// let region = zone.expose(zone.register(b"public secret".into())?, Privileges::empty())?;
/// let mut window = region.create_window()?;
/// let key = window.bind(&server, &mut server_events, 0..6, Privileges::REMOTE_READ, 1)?;
/// server_events.wait(WAIT)?.into_completion()?.finish()?;
///
/// client.post(&mut client_events, Transfer::read(zone.allocate(6)?, key), 2)?;
/// assert_eq!(&client_events.wait(WAIT)?.into_completion()?.finish()?[..], b"public");
/// # Ok::<(), ib_dapl::Error>(())
/// ```
#[derive(Debug)]
#[doc(alias = "DAT_RMR_HANDLE")]
pub struct Window {
    key: Key,
    region: Region,
}

#[derive(Debug)]
enum Key {
    Native(ib_verbs::Window),
    Registered(Option<BoundRange>),
}

impl Region {
    /// Makes an unbound window onto it.
    ///
    /// # Errors
    ///
    /// `INSUFFICIENT_RESOURCES` if the device has no window left.
    #[doc(alias = "dat_rmr_create", alias = "dapls_ib_mw_alloc")]
    pub fn create_window(&self) -> Result<Window> {
        let Registration { pd, memory, .. } = &*self.0;
        let key = match has_windows(&pd.context().attributes()?) && pd.is(&memory.home) {
            true => Key::Native(memory.bytes.window(MwType::TYPE_1)?),
            false => Key::Registered(None),
        };
        Ok(Window { key, region: self.clone() })
    }
}

impl Window {
    /// What it opens once the binds and unbinds posted so far have succeeded.
    pub fn remote(&self) -> Option<RemoteBuffer> {
        match &self.key {
            Key::Native(window) => window.remote(),
            Key::Registered(bound) => bound.as_ref().map(|it| it.grant.remote()),
        }
    }

    /// Opens it onto `range` of its region under a new key, which a send posted after this may
    /// carry. Once the completion has been dequeued, the key before opens nothing.
    ///
    /// # Errors
    ///
    /// As [`Endpoint::post`], with `PROTECTION_VIOLATION` for another zone's endpoint.
    /// `INVALID_PARAMETER` if `range` does not lie within the region.
    #[doc(alias = "dat_rmr_bind", alias = "dapls_ib_mw_bind")]
    pub fn bind(
        &mut self,
        endpoint: &Endpoint,
        requests: &mut Dispatcher,
        range: Range<usize>,
        privileges: Privileges,
        cookie: u64,
    ) -> Result<RemoteBuffer> {
        let wq = self.sender(endpoint, requests)?;
        match &mut self.key {
            Key::Native(window) => {
                let (queue, cq) = requests.send_queue(wq);
                Ok(queue.bind(cq, window, range, access(privileges), cookie)?)
            }
            Key::Registered(bound) => {
                let Registration { pd, memory, .. } = &*self.region.0;
                let grant = memory.bytes.grant(pd, range, access(privileges))?;
                let remote = grant.remote();
                requests.post_empty_write(wq, cookie)?;
                let earlier = bound.replace(BoundRange { grant, _region: self.region.clone() });
                requests.mark_last(wq, Special::Bind(earlier));
                Ok(remote)
            }
        }
    }

    /// Closes it. Once the completion has been dequeued, its key opens nothing.
    ///
    /// # Errors
    ///
    /// As [`bind`](Self::bind), and `INVALID_STATE` if it is not bound.
    #[doc(alias = "dapls_ib_mw_unbind")]
    pub fn unbind(
        &mut self,
        endpoint: &Endpoint,
        requests: &mut Dispatcher,
        cookie: u64,
    ) -> Result<()> {
        let wq = self.sender(endpoint, requests)?;
        match &mut self.key {
            Key::Native(window) => {
                let (queue, cq) = requests.send_queue(wq);
                Ok(queue.unbind(cq, window, cookie)?)
            }
            Key::Registered(None) => {
                Err(Error::new(ReturnType::INVALID_STATE, "the window is not bound"))
            }
            Key::Registered(bound) => {
                requests.post_empty_write(wq, cookie)?;
                requests.mark_last(wq, Special::Bind(bound.take()));
                Ok(())
            }
        }
    }

    fn sender(&self, endpoint: &Endpoint, requests: &Dispatcher) -> Result<usize> {
        let is_ours = endpoint.zone().pd.is(&self.region.0.pd);
        if is_ours { endpoint.sender(requests) } else { Err(foreign_memory()) }
    }
}
